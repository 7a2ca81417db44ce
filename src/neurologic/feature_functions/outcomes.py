"""A classifier's score on the test rows, and its paired gain over another classifier.

A row may be tested in any number of splits, or in none. It still counts as one row of evidence.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.stats import norm, t
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.parallel import Parallel, delayed

from neurologic.data.containers import take

Split = tuple[np.ndarray, np.ndarray]
Gain = tuple[float, float, float]  # with the ends of its 95% interval

_GROUPS = 40


class Fold(BaseEstimator):
    """A proxy for one split's model, which caches its predictions across calls to a scorer."""

    def __init__(self, fitted_model: BaseEstimator, test_rows: np.ndarray, test_X: Any) -> None:
        self.fitted_model = fitted_model
        self.test_rows = test_rows
        self.test_X = test_X
        self._responses: dict[str, np.ndarray] = {}
        self._indices, self._X = np.arange(0), None  # the test rows that are being scored

    def score_on(self, mask: np.ndarray, y: np.ndarray, scorer: Callable[..., float]) -> float:
        self._indices = np.flatnonzero(mask[self.test_rows])
        if not len(self._indices):
            return np.nan
        self._X = take(self.test_X, self._indices)
        return scorer(self, self._X, y[self.test_rows[self._indices]])

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.fitted_model, name)
        if name not in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
            return attribute

        def respond(X: Any) -> np.ndarray:
            if X is not self._X:  # the user's own scorer may query other rows
                return attribute(X)
            if name not in self._responses:
                self._responses[name] = np.asarray(attribute(self.test_X))
            return self._responses[name][self._indices]

        respond.__name__ = name
        return respond

    def __getitem__(self, step: Any) -> Any:
        return self.fitted_model[step]

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.fitted_model)


def fit_folds(
    estimator: BaseEstimator, X: Any, y: np.ndarray, splits: Sequence[Split], n_jobs: int | None
) -> list[Fold]:
    jobs = (delayed(clone(estimator).fit)(take(X, train), y[train]) for train, _ in splits)
    fitted = zip(Parallel(n_jobs)(jobs), splits, strict=True)
    return [Fold(model, test, take(X, test)) for model, (_, test) in fitted]


class Accuracy:
    """Accuracy, kept for each row so that two classifiers can be compared row by row."""

    def __init__(self, folds: Sequence[Fold], y: np.ndarray) -> None:
        indices = np.concatenate([fold.test_rows for fold in folds])
        right = np.concatenate([fold.predict(fold.test_X) == y[fold.test_rows] for fold in folds])
        self.times = np.bincount(indices, minlength=len(y))
        self.right = np.bincount(indices, right, len(y)) / np.maximum(self.times, 1)
        self.score = float(right.mean())

    def gain_over(self, other: Any, mask: np.ndarray) -> Gain:
        differences = (self.right - other.right)[mask]
        times = self.times[mask]
        # Add a pseudo-count of one win and one loss, so that a few rows cannot look certain.
        padded = np.append(differences, [1, -1])
        weights = np.append(times, [times.mean()] * 2)
        mean = np.average(padded, weights=weights)
        margin = norm.ppf(0.975) * np.linalg.norm(weights * (padded - mean)) / weights.sum()
        gain = np.average(differences, weights=times)
        return gain, max(mean - margin, -1), min(mean + margin, 1)


class Scores:
    """Any scorer's mean over the splits. Its interval is a jackknife over groups of rows."""

    def __init__(self, folds: Sequence[Fold], y: np.ndarray, scorer: Callable[..., float]) -> None:
        self._folds = folds
        self._y = y
        self._scorer = scorer
        mask = np.ones(len(y), dtype=bool)
        self.score = float(np.mean([fold.score_on(mask, y, scorer) for fold in folds]))

    def gain_over(self, other: Any, mask: np.ndarray) -> Gain:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(mask))
        gain = self._difference(other, rows)
        n_groups = min(_GROUPS, len(rows))
        kept = (np.delete(rows, slice(group, None, n_groups)) for group in range(n_groups))
        without = [self._difference(other, subset) for subset in kept]
        margin = t.ppf(0.975, n_groups - 1) * np.sqrt((n_groups - 1) * np.var(without))
        return gain, gain - margin, gain + margin

    def _difference(self, other: "Scores", rows: np.ndarray) -> float:
        """Average the difference over splits, weighted by the fraction of each among ``rows``."""
        mask = np.isin(np.arange(len(self._y)), rows)
        differences, weights = [], []
        for pair in zip(self._folds, other._folds, strict=True):
            # A score can be undefined on some of the rows, as with too few classes.
            with warnings.catch_warnings(action="ignore"), suppress(ValueError):
                score, other_score = (fold.score_on(mask, self._y, self._scorer) for fold in pair)
                if not np.isnan(score - other_score):
                    differences.append(score - other_score)
                    weights.append(mask[pair[0].test_rows].mean())
        return float(np.average(differences, weights=weights)) if differences else np.nan
