"""scikit-learn's MLPs, and its wrappers: thresholds, calibration and transformed targets.

An MLP is converted to a torch module. A wrapper is copied, with its network replaced by an
identity estimator, so that its own code turns the module's outputs into predictions.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from neurologic.logic.rows import require_columns
from neurologic.models.interventions.erasure import Eraser, erasures_of
from neurologic.models.network import Network
from neurologic.models.outputs import OutputSpec

Wrapper: TypeAlias = (
    CalibratedClassifierCV
    | FixedThresholdClassifier
    | TransformedTargetRegressor
    | TunedThresholdClassifierCV
)

UNFITTED = "This %(name)s is not fitted yet. Train it before explaining it."
_MLP_ACTIVATIONS = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "logistic": nn.Sigmoid,
    "identity": nn.Identity,
}
_GRID_POINTS = 4096


@dataclass
class _ByName:
    columns: list[str]

    def __call__(self, rows: object) -> object:
        if not isinstance(rows, pd.DataFrame):
            return rows
        require_columns(self.columns, list(map(str, rows.columns)))
        return rows[self.columns]


class _Exp(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.exp()


def from_mlp(mlp: MLPClassifier | MLPRegressor) -> Network:
    check_is_fitted(mlp, msg=UNFITTED)
    weights, biases = list(mlp.coefs_), list(mlp.intercepts_)
    if isinstance(mlp, MLPRegressor):
        output_spec = OutputSpec("regression")
        classes = None
    else:
        is_multilabel = mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1
        output_spec = OutputSpec("multilabel" if is_multilabel else "multiclass", gives_logits=True)
        classes = None if is_multilabel else mlp.classes_.tolist()
    if classes and mlp.n_outputs_ == 1:  # add a logit of zero for the first class
        weights[-1], biases[-1] = np.pad(weights[-1], [(0, 0), (1, 0)]), np.pad(biases[-1], (1, 0))
    module = nn.Sequential()
    for weight, bias in zip(weights, biases, strict=True):
        linear = nn.Linear(len(weight), len(bias), device="meta")  # leaves the user's seed alone
        linear.weight = nn.Parameter(torch.tensor(weight.T, device="cpu"))
        linear.bias = nn.Parameter(torch.tensor(bias, device="cpu"))
        module.extend([linear, _MLP_ACTIVATIONS[mlp.activation]()])
    del module[-1]
    if mlp.out_activation_ == "exp":
        module.append(_Exp())
    for erasure in erasures_of(mlp):
        Eraser(module, erasure)
    names = getattr(mlp, "feature_names_in_", None)
    steps = [] if names is None else [_ByName(list(names))]
    return Network(module, steps, classes, output_spec=output_spec)


def wrapped_estimator(wrapper: Wrapper) -> BaseEstimator:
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


def outputs_of(wrapper: Wrapper, inner: OutputSpec) -> OutputSpec:
    """Describe a wrapper's outputs, given those of the estimator inside it."""
    clone = copy.copy(wrapper)
    if isinstance(wrapper, TransformedTargetRegressor):
        clone.regressor = None
        clone.regressor_ = _StandIn()
        return OutputSpec("regression", finish=_InNumpy(inner, clone.predict))
    clone.estimator = _StandIn(wrapper.classes_)
    if isinstance(wrapper, CalibratedClassifierCV):
        calibrated = copy.copy(wrapper.calibrated_classifiers_[0])
        calibrated.estimator = clone.estimator
        clone.calibrated_classifiers_ = [calibrated]
        finish = _InNumpy(inner, clone.predict_proba)
        return replace(inner, task="multiclass", gives_logits=False, threshold=None, finish=finish)
    clone.estimator_ = clone.estimator
    threshold = _threshold_of(clone)
    return replace(inner, task="multiclass", threshold=threshold, finish=_SecondClass(inner))


class _StandIn(ClassifierMixin, BaseEstimator):
    """An identity estimator: it predicts its input unchanged."""

    def __init__(self, classes: np.ndarray | None = None) -> None:
        self.classes = self.classes_ = classes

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
            if self.inner.gives_logits:
                values = values.softmax(1) if values.shape[1] > 1 else values.sigmoid()
            if values.shape[1] == 1:
                values = torch.hstack([1 - values, values])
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


def _threshold_of(clone: Wrapper) -> float:
    """Return the highest probability of the second class at which the first is still predicted.

    Searching for it leaves ties, ``pos_label`` and ``threshold="auto"`` to the wrapper.
    """
    low, high = 0.0, 1.0
    while np.nextafter(low, 1) < high and high > np.finfo(float).eps:
        grid = np.linspace(low, high, _GRID_POINTS)
        is_first = clone.predict(np.column_stack([1 - grid, grid])) == clone.classes_[0]
        last = int(np.clip(np.count_nonzero(is_first) - 1, 0, _GRID_POINTS - 2))
        low, high = grid[last], grid[last + 1]
    return float(low)
