"""The clause search, on which sets of words each text has any of."""

import numpy as np
import pandas as pd

from neurologic import search
from neurologic.grounding.lexicon.grouping import SetClause
from neurologic.grounding.lexicon.training_set import TrainingSet
from neurologic.logic import Clause, Column, Compare
from neurologic.logic.rows import Rows

_PENALTY = 0.001
_MAX_LENGTH = 3
_EFFORT = 0.05


def find_lines(
    presence: np.ndarray,
    training_set: TrainingSet,
    start: list[SetClause],
    *,
    n_clauses: int,
    rng: np.random.Generator,
) -> list[SetClause]:
    columns = [Column(str(number)) for number in range(presence.shape[1])]
    rows = Rows(pd.DataFrame(presence, columns=[column.name for column in columns], dtype=float))
    labels = np.arange(training_set.soft_labels.shape[1])
    has = {number: Compare(column, ">", 0) for number, column in enumerate(columns)}
    lacks = {number: Compare(column, "<=", 0) for number, column in enumerate(columns)}

    def opening(size: int) -> list[Clause]:
        return [c.to_clause(has, lacks, labels) for c in start[:-1][: size - 1] + start[-1:]]

    cuts = search.Cuts(rows, columns, [], max(_PENALTY, 1.5 / len(rows)), rng)
    weights = training_set.weights / training_set.weights.sum()
    refinement = search.Refinement(
        cuts, labels, training_set.codes, weights, _MAX_LENGTH, _EFFORT, opening
    )
    return list(map(SetClause.from_clause, refinement.at_size(n_clauses)))
