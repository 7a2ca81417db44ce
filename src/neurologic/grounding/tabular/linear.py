"""A logistic regression on a table, as a baseline that rules ought to beat."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from neurologic.grounding.tabular.sample import Sample
from neurologic.logic.kinds import common_categories, kinds_of
from neurologic.logic.rows import Data, Rows, Scalar

_CATEGORIES = 32  # of a column; the commonest
_MAX_ROWS = 5000
_MIN_ROWS = 2000
_MAX_CELLS = 2_000_000
_ITERATIONS = 40
_OUTLYING = 20  # standard deviations


@dataclass(frozen=True, eq=False)
class LinearModel:
    """It reads standardised numbers, and a flag for each common category and each missing value."""

    columns: tuple[str, ...]  # all, by which an array is read
    numeric: list[str]
    means: np.ndarray
    scales: np.ndarray
    categories: dict[str, list[Scalar]]
    incomplete: list[str]
    labels: np.ndarray
    weights: np.ndarray  # (classes, features and then the intercept)

    @classmethod
    def fit(cls, sample: Sample) -> "LinearModel | None":
        """Fit to some real rows. Their number is capped, since every table fit pays for it."""
        count = np.clip(_MAX_CELLS // sample.frame.shape[1], _MIN_ROWS, _MAX_ROWS)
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
        model = cls(
            sample.rows.columns, numeric, means, scales, categories, incomplete, labels, means
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(C=10, max_iter=_ITERATIONS, fit_intercept=False).fit(
                model._features(rows, numbers), codes, row_weights / row_weights.mean()
            )
        weights = np.vstack([0 * fitted.coef_, fitted.coef_]) if len(labels) == 2 else fitted.coef_
        return replace(model, weights=weights)

    def predict(self, X: Data) -> np.ndarray:
        rows = X if isinstance(X, Rows) else Rows(X, self.columns)
        count = -(-len(rows) * self.weights.shape[1] // _MAX_CELLS)
        parts = map(rows.take, np.array_split(np.arange(len(rows)), count))
        scores = (
            self._features(part, _numbers(part, self.numeric)) @ self.weights.T for part in parts
        )
        return self.labels[np.concatenate([part.argmax(1) for part in scores])]

    def _features(self, rows: Rows, numbers: np.ndarray) -> np.ndarray:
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
