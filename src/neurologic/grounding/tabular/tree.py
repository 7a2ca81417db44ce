"""DecisionTreeGrounder: conditions on single columns."""

from functools import partial

import numpy as np
import pandas as pd

from neurologic import search
from neurologic.grounding.tabular.grounder import Grounding, TableGrounder
from neurologic.logic import Clause, Column, RuleSet
from neurologic.logic.kinds import kinds_of
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets, simplify

_LEAVES = 8
_MIN_ROWS = 1000
_MAX_CELLS = 5_000_000


class DecisionTreeGrounder(TableGrounder):
    """Ground the hidden rules in conditions on single columns.

    Each predicate gets a decision tree of up to eight leaves. The parameters and attributes are
    those of ``TableGrounder``.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.pipeline import make_pipeline
    >>> from torch import nn, tensor
    >>> from neurologic import DecisionTreeGrounder, DNFRuleLearner, PredicateExtractor
    >>> network = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 1))
    >>> weights = {"0.weight": [[1.0]], "0.bias": [-60.0], "2.weight": [[1.0]], "2.bias": [-4.5]}
    >>> _ = network.load_state_dict({name: tensor(value) for name, value in weights.items()})
    >>> extractor = PredicateExtractor(network, class_names=["working", "retired"])
    >>> pipe = make_pipeline(extractor, DNFRuleLearner(), DecisionTreeGrounder(random_state=0))
    >>> pipe.fit(pd.DataFrame({"age": range(20, 80)}))[-1].rules_
    if age > 64 then retired  [covers 25.0%, precision 100.0%]
    otherwise working  [covers 75.0%, precision 100.0%]
    """

    def ground(self, X: pd.DataFrame, holds: np.ndarray, rng: np.random.Generator) -> RuleSet:
        """Fit a small tree to one predicate, and return it as rules."""
        return _tree_on(_features_of(X), holds, rng)

    def _grounding_on(self, X: pd.DataFrame) -> Grounding:
        if type(self).ground is not DecisionTreeGrounder.ground:
            return super()._grounding_on(X)
        return partial(_tree_on, _features_of(X))  # binned once for all the predicates


def _features_of(X: pd.DataFrame) -> "search.Features":
    rows = Rows(X.iloc[: max(_MAX_CELLS // X.shape[1], _MIN_ROWS)])
    numeric, categorical = kinds_of(rows)
    return search.Features(rows, [*map(Column, numeric)], categorical)


def _tree_on(features: "search.Features", holds: np.ndarray, _: np.random.Generator) -> RuleSet:
    leaves = search.tree_leaves(features, holds[: len(features.rows)], _LEAVES)
    cases = [leaf for leaf in leaves if leaf.label]
    sets = RowSets(features.rows)
    cases.sort(key=lambda leaf: -sets.weight(sets.of_all(leaf.conditions)))
    return RuleSet(tuple(simplify([*cases, Clause((), False)], sets)))
