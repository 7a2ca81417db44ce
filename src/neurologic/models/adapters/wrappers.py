"""scikit-learn's wrappers around a network: thresholds, calibration and transformed targets.

A copy of the wrapper gets a stand-in for its network, which hands on whatever it is given. So the
wrapper's own code turns the module's outputs into its predictions, also after an intervention.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from neurologic.models.outputs import OutputSpec

Wrapper = (
    CalibratedClassifierCV
    | FixedThresholdClassifier
    | TransformedTargetRegressor
    | TunedThresholdClassifierCV
)

_GRID_POINTS = 4096


def wrapped_estimator(wrapper: Any) -> Any:
    """Return the fitted estimator that a wrapper calls."""
    if isinstance(wrapper, FixedThresholdClassifier) and not hasattr(wrapper, "estimator_"):
        return wrapper.estimator  # which may have been fitted beforehand
    check_is_fitted(wrapper)
    if isinstance(wrapper, TransformedTargetRegressor):
        return wrapper.regressor_
    if not isinstance(wrapper, CalibratedClassifierCV):
        return wrapper.estimator_
    if (count := len(wrapper.calibrated_classifiers_)) > 1:
        raise ValueError(
            f"This CalibratedClassifierCV averages {count} networks, so it has no single layer to "
            "read. Fit CalibratedClassifierCV(network, ensemble=False), or "
            "CalibratedClassifierCV(FrozenEstimator(network)) for one that is trained already."
        )
    return wrapper.calibrated_classifiers_[0].estimator


def outputs_of(wrapper: Any, inner: OutputSpec) -> OutputSpec:
    """Describe a wrapper's outputs, given those of the estimator inside it."""
    twin = copy.copy(wrapper)
    if isinstance(wrapper, TransformedTargetRegressor):
        twin.regressor, twin.regressor_ = None, _StandIn()
        return OutputSpec("regression", finish=_InNumpy(inner, twin.predict))
    stand_in = _StandIn(wrapper.classes_)
    twin.estimator = stand_in
    if isinstance(wrapper, CalibratedClassifierCV):
        calibrated = copy.copy(wrapper.calibrated_classifiers_[0])
        calibrated.estimator = stand_in
        twin.calibrated_classifiers_ = [calibrated]
        finish = _InNumpy(inner, twin.predict_proba)
        return replace(inner, task="multiclass", gives_logits=False, threshold=None, finish=finish)
    twin.estimator_ = stand_in
    return replace(
        inner, task="multiclass", threshold=_threshold_of(twin), finish=_SecondClass(inner)
    )


class _StandIn(ClassifierMixin, BaseEstimator):
    """An estimator whose rows are already its outputs."""

    def __init__(self, classes: np.ndarray | None = None) -> None:
        self.classes = classes
        self.classes_ = classes

    def fit(self, X: np.ndarray, y: np.ndarray) -> "_StandIn":
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X


@dataclass
class _InNumpy:
    """Applies a wrapper's method to the inner estimator's probabilities or regression values."""

    inner: OutputSpec
    method: Callable[[np.ndarray], np.ndarray]

    def __call__(self, outputs: Tensor) -> Tensor:
        values = _finished(self.inner, outputs).cpu().double()
        if self.inner.task != "regression":
            values = _probabilities(values, self.inner.gives_logits)
        return torch.from_numpy(np.asarray(self.method(values.numpy())))


@dataclass
class _SecondClass:
    """Keeps the one logit or probability to which a binary classifier's threshold applies."""

    inner: OutputSpec

    def __call__(self, outputs: Tensor) -> Tensor:
        values = _finished(self.inner, outputs)
        if values.shape[1] == 2 and self.inner.gives_logits:
            return values[:, 1:] - values[:, :1]
        return values[:, -1:]


def _finished(output_spec: OutputSpec, outputs: Tensor) -> Tensor:
    values = outputs if output_spec.finish is None else output_spec.finish(outputs)
    return values.reshape(len(outputs), -1)


def _probabilities(values: Tensor, are_logits: bool | None) -> Tensor:
    if values.shape[1] > 1:
        return values.softmax(1) if are_logits else values
    second = values.sigmoid() if are_logits else values
    return torch.hstack([1 - second, second])


def _threshold_of(twin: Any) -> float:
    """Return the highest probability of the second class at which the first is still predicted.

    Searching for it leaves ties, ``pos_label`` and ``threshold="auto"`` to the wrapper.
    """
    low, high = 0.0, 1.0
    while np.nextafter(low, 1) < high and high > np.finfo(float).eps:
        grid = np.linspace(low, high, _GRID_POINTS)
        is_first = twin.predict(np.column_stack([1 - grid, grid])) == twin.classes_[0]
        last = int(np.clip(np.count_nonzero(is_first) - 1, 0, _GRID_POINTS - 2))
        low, high = grid[last], grid[last + 1]
    return float(low)
