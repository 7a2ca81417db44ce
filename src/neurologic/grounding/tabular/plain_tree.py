"""An ordinary decision tree on a table, which knows nothing of the network but its predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurologic.grounding.tabular.sample import Sample
from neurologic.logic import Column, Compare, Condition, IsMissing, OneOf, RuleSet
from neurologic.logic.kinds import Kinds, common_categories, kinds_of
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets
from neurologic.rules.trees import tree_clauses
from neurologic.search.screening import SEARCH_COLUMNS, by_relevance

_CATEGORIES = 32  # of a column; the commonest
_MAX_ROWS = 10_000


def plain_surrogate(sample: Sample, n_clauses: int) -> RuleSet | None:
    """Fit a tree to the real rows, and prune it until it makes a list of so many clauses."""
    rng = np.random.default_rng(0)
    indices = rng.permutation(len(sample.rows))[:_MAX_ROWS]
    rows, target = Rows(sample.frame.iloc[indices]), sample.target[indices]
    numeric, categorical = kinds_of(rows)
    numeric = by_relevance(rows, numeric, pd.factorize(target)[0], SEARCH_COLUMNS)
    features = TreeFeatures.of_table(rows, Kinds(numeric, categorical))
    if not features.meanings:
        return None
    sets = RowSets(rows, sample.weights[indices])
    clauses = tree_clauses(features.matrix, target, features.split, sets, n_clauses, None, rng)
    return RuleSet(tuple(clauses), sample.rows.columns)


class _Ranks(NamedTuple):
    """A numeric column, by each row's rank among its values, which float32 holds exactly."""

    name: str
    distinct: np.ndarray
    has_missing: bool


@dataclass
class TreeFeatures:
    """A matrix for scikit-learn's trees, and what each of its columns stands for."""

    matrix: np.ndarray
    meanings: list[Any]  # ranks, or a condition

    @classmethod
    def of_conditions(cls, conditions: list[Any], rows: Rows) -> "TreeFeatures":
        held = [condition.holds(rows) for condition in conditions]
        return cls(np.array(held, np.float32).reshape(len(held), len(rows)).T, conditions)

    @classmethod
    def of_table(cls, rows: Rows, kinds: Kinds) -> "TreeFeatures":
        numeric, categorical = kinds
        tests = [test for name in categorical for test in _category_tests(rows, name)]
        flags = cls.of_conditions(tests, rows)
        matrix = np.full((len(rows), len(numeric)), np.nan, np.float32, order="F")
        ranks = []
        for column, name in zip(matrix.T, numeric, strict=True):
            known = ~np.isnan(rows.numbers(name))
            distinct, column[known] = np.unique(rows.numbers(name)[known], return_inverse=True)
            ranks.append(_Ranks(name, distinct, not known.all()))
        return cls(np.hstack([matrix, flags.matrix]), [*ranks, *tests])

    def split(self, feature: int, threshold: float, missing_go_left: bool) -> Condition:
        meaning = self.meanings[feature]
        if not isinstance(meaning, _Ranks):
            return meaning
        if threshold >= len(meaning.distinct) - 1:
            return IsMissing(meaning.name)
        low, high = meaning.distinct[int(threshold) : int(threshold) + 2]
        cut = shortest_between(low, high, or_low=True)
        return Compare(Column(meaning.name), ">", cut, meaning.has_missing and not missing_go_left)


def _category_tests(rows: Rows, name: str) -> list[Condition]:
    commonest = common_categories(rows, name)[:_CATEGORIES]
    tests: list[Condition] = [OneOf(name, (value,)) for value in commonest]
    return [*tests, IsMissing(name)] if rows.missing(name).any() else tests
