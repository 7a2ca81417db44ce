"""Noticing a network that weighs many columns a little, which no few clauses can follow."""

import warnings

import numpy as np
import pandas as pd

from neurologic.grounding.tabular.kinds import kinds_of
from neurologic.grounding.tabular.sample import Sample
from neurologic.logic import RuleSet
from neurologic.logic.formulas import LONG_SUM
from neurologic.logic.rows import Rows

_BARELY = 2 / 3  # rules that leave more than this share of a constant's errors


def warn_if_diffuse(rules: RuleSet, sample: Sample, max_clauses: int | None) -> None:
    """Suggest a long sum where there are many numbers, and the rules add little to a guess."""
    rows, sizes = Rows(sample.frame), np.bincount(pd.factorize(sample.target)[0], sample.weights)
    has_one = any(len(c.columns) > LONG_SUM for one in rules.clauses for c in one.conditions)
    lacks_clauses = max_clauses is not None and max_clauses < len(sizes)
    if has_one or lacks_clauses or len(kinds_of(rows).numeric) <= LONG_SUM:
        return
    fidelity = np.average(rules.predict(rows) == sample.target, weights=sample.weights)
    constant = sizes.max() / sizes.sum()
    if 1 - fidelity > _BARELY * (1 - constant):
        warnings.warn(
            f"These rules do little better than a constant: {fidelity:.1%} against {constant:.1%}, "
            "on the rows searched. If the network weighs many columns a little, a long sum does "
            f"better: SynthesisGrounder(max_columns=32, max_clauses={len(sizes)}, max_length=1).",
            stacklevel=4,
        )
