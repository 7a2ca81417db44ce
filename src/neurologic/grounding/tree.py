"""DecisionTreeGrounder: conditions on single columns."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from neurologic.grounding.columns.kinds import kinds_of
from neurologic.grounding.table import TableGrounder
from neurologic.logic import Column, Compare, Condition, IsMissing, OneOf, RuleSet
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows, Scalar
from neurologic.logic.simplify import RowSets, from_leaves
from neurologic.rules.trees import leaf_clauses, prunings

_LEAVES = 8
_COMMONEST_CATEGORIES = 32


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
        rows = Rows(X)
        kinds = kinds_of(rows)
        features: list[np.ndarray] = []
        splits: list[Callable[[float, bool], Condition]] = []
        for name in kinds.numeric:
            # Ranks survive the tree's float32, which the values might not.
            values = rows.numbers(name)
            ranks = np.where(np.isnan(values), np.nan, np.unique(values, return_inverse=True)[1])
            features.append(ranks)
            splits.append(partial(_above, name, values))
        for name in kinds.categorical:
            codes, categories = rows.categories(name)
            counts = np.bincount(codes + 1)
            commonest = np.argsort(-counts, kind="stable")[:_COMMONEST_CATEGORIES]
            for code in commonest[counts[commonest] > 0]:
                features.append(codes + 1 == code)
                splits.append(partial(_is, name, categories[code - 1] if code else None))

        seed = int(rng.integers(2**31))
        grower = DecisionTreeClassifier(max_leaf_nodes=_LEAVES, random_state=seed)
        tree = grower.fit(np.array(features, dtype=np.float32).T, holds).tree_
        ends = prunings(tree)[-1]
        leaves = leaf_clauses(tree, ends, lambda j, *cut: splits[j](*cut), [False, True])
        return RuleSet(tuple(from_leaves(leaves, RowSets(rows))))


def _above(name: str, values: np.ndarray, rank: float, missing_goes_left: bool) -> Condition:
    distinct = np.unique(values[~np.isnan(values)])
    if rank >= len(distinct) - 1:
        return IsMissing(name)
    threshold = shortest_between(distinct[int(rank)], distinct[int(rank) + 1], or_low=True)
    or_missing = not missing_goes_left and bool(np.isnan(values).any())
    return Compare(Column(name), ">", threshold, or_missing)


def _is(name: str, category: Scalar | None, *_: object) -> Condition:
    return IsMissing(name) if category is None else OneOf(name, (category,))
