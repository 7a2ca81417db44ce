"""Baselines that rules ought to beat: a plain decision tree, and a logistic regression.

They see only the real rows, and know nothing of the network but its predictions.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from neurologic.grounding.tabular.sample import Sample
from neurologic.logic import Column, Compare, Condition, IsMissing, OneOf, RuleSet
from neurologic.logic.kinds import common_categories, kinds_of
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Data, Rows, Scalar
from neurologic.logic.simplify import RowSets
from neurologic.rules.trees import tree_clauses
from neurologic.search.screening import columns_to_search

_CATEGORIES = 32  # of a column; the commonest
_TREE_ROWS = 10_000
_LINEAR_ROWS = (2000, 5000)  # the fewest and the most, by the table's width
_MAX_CELLS = 2_000_000
_ITERATIONS = 40
_OUTLYING = 20  # standard deviations


def plain_tree(sample: Sample, n_clauses: int) -> RuleSet | None:
    """Fit a tree, and prune it until it makes a list of so many clauses."""
    rng = np.random.default_rng(0)
    indices = rng.permutation(len(sample.rows))[:_TREE_ROWS]
    rows = Rows(sample.frame.iloc[indices])
    target = sample.target[indices]
    numeric, categorical = columns_to_search(rows, pd.factorize(target)[0])
    tests = [test for name in categorical for test in _category_tests(rows, name)]
    if not numeric and not tests:
        return None
    # The tree reads each number's rank, which float32 holds exactly.
    ranks = [pd.Series(rows.numbers(name)).rank(method="dense") - 1 for name in numeric]
    features = np.column_stack([*ranks, *(test.holds(rows) for test in tests)])
    values = [np.unique(rows.numbers(name)) for name in numeric]  # with any NaN last

    def split(feature: int, rank: float, missing_go_left: bool) -> Condition:
        if feature >= len(numeric):
            return tests[feature - len(numeric)]
        known = values[feature][~np.isnan(values[feature])]
        if rank >= len(known) - 1:
            return IsMissing(numeric[feature])
        cut = shortest_between(known[int(rank)], known[int(rank) + 1], or_low=True)
        or_missing = len(known) < len(values[feature]) and not missing_go_left
        return Compare(Column(numeric[feature]), ">", cut, or_missing)

    sets = RowSets(rows, sample.weights[indices])
    clauses = tree_clauses(features, target, split, sets, n_clauses, None, rng)
    return RuleSet(tuple(clauses), sample.rows.columns)


def _category_tests(rows: Rows, name: str) -> list[Condition]:
    commonest = common_categories(rows, name)[:_CATEGORIES]
    tests: list[Condition] = [OneOf(name, (value,)) for value in commonest]
    return [*tests, IsMissing(name)] if rows.missing(name).any() else tests


@dataclass(eq=False)
class LinearModel:
    """It reads standardised numbers, and a flag for each common category and each missing value."""

    columns: tuple[str, ...]  # all, by which an array is read
    numeric: list[str]
    means: np.ndarray
    scales: np.ndarray
    categories: dict[str, list[Scalar]]
    incomplete: list[str]
    labels: np.ndarray
    weights: np.ndarray = field(init=False)  # (classes, features and then the intercept)

    @classmethod
    def fit(cls, sample: Sample) -> "LinearModel | None":
        """Fit to some real rows. Their number is capped, since every table fit pays for it."""
        count = np.clip(_MAX_CELLS // sample.frame.shape[1], *_LINEAR_ROWS)
        indices = np.random.default_rng(0).permutation(len(sample.rows))[:count]
        frame, row_weights = sample.frame.iloc[indices], sample.weights[indices]
        labels, codes = np.unique(sample.target[indices], return_inverse=True)
        if len(labels) == 1:
            return None
        rows = Rows(frame)
        numeric, categorical = kinds_of(rows)
        numbers = _numbers(rows, numeric)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # empty, or huge
            means, scales = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
        categories = {name: common_categories(rows, name)[:_CATEGORIES] for name in categorical}
        incomplete = frame.columns[frame.isna().any()].tolist()
        model = cls(sample.rows.columns, numeric, means, scales, categories, incomplete, labels)
        fitted = LogisticRegression(C=10, max_iter=_ITERATIONS, fit_intercept=False)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted.fit(model._features(rows), codes, row_weights / row_weights.mean())
        weights = fitted.coef_
        model.weights = np.vstack([0 * weights, weights]) if len(labels) == 2 else weights
        return model

    def predict(self, X: Data) -> np.ndarray:
        rows = X if isinstance(X, Rows) else Rows(X, self.columns)
        count = -(-len(rows) * self.weights.shape[1] // _MAX_CELLS)
        parts = map(rows.take, np.array_split(np.arange(len(rows)), count))
        scores = (self._features(part) @ self.weights.T for part in parts)
        return self.labels[np.concatenate([part.argmax(1) for part in scores])]

    def _features(self, rows: Rows) -> np.ndarray:
        numbers = _numbers(rows, self.numeric)
        with np.errstate(all="ignore"):
            standardised = ((numbers - self.means) / self.scales).clip(-_OUTLYING, _OUTLYING)
        parts = [np.where(np.isnan(standardised) | (self.scales == 0), 0, standardised)]
        for name, listed in self.categories.items():
            codes, values = rows.categories(name)
            places = pd.Index(listed, dtype=object).get_indexer(pd.Index(values, dtype=object))
            parts.append(np.append(places, -1)[codes, None] == np.arange(len(listed)))
        flags = [rows.missing(name) for name in self.incomplete] + [np.ones(len(rows), bool)]
        return np.hstack([*parts, np.transpose(flags)], dtype=np.float32)


def _numbers(rows: Rows, names: list[str]) -> np.ndarray:
    frame = rows.frame(names)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
        numbers = frame.to_numpy(np.float64)  # at once, or a wide table would be slow
    else:
        numbers = np.column_stack([rows.numbers(name) for name in names])
    return np.where(np.isinf(numbers), np.nan, numbers)
