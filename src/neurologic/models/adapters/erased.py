"""Copying a model of any kind, with an erasure that it applies whenever it is called."""

import copy
from collections.abc import Iterator
from itertools import chain
from types import FunctionType
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data
from torch import Tensor

from neurologic.data.inputs import as_inputs
from neurologic.models.adapters.loading import wrap
from neurologic.models.adapters.scikit_learn import Wrapper, from_mlp, wrapped_estimator
from neurologic.models.interventions.erasure import Eraser, Erasure, Refusal, erasures_of
from neurologic.models.network import reduce_to_scores

_NO_FIT = Refusal(
    "fit would start again, and lose the erasure. Train a skorch net or a SentenceCNN further "
    "with partial_fit. Or pass X and y to erase, to refit the last layer. For a wrapper such as "
    "CalibratedClassifierCV, put this model in a FrozenEstimator."
)
_NO_TRAINING = Refusal(
    "scikit-learn would train this MLP as if nothing were erased. Pass X and y to erase, to refit "
    "the last layer. For a wrapper such as CalibratedClassifierCV, put it in a FrozenEstimator."
)


class ErasedMLP:
    """An MLP's forward pass takes no hooks, so this runs it in torch."""

    erasures_: list[Erasure]

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> None:
        _NO_TRAINING()

    def partial_fit(self, X: ArrayLike, y: ArrayLike, **options: object) -> None:
        _NO_TRAINING()

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        rows = as_inputs(validate_data(self, X, accept_sparse="csr", reset=False))
        network = from_mlp(self)
        outputs = network.read(network.batches(rows), [], reducer=reduce_to_scores).outputs
        assert outputs is not None
        return outputs.values


class ErasedMLPRegressor(ErasedMLP, MLPRegressor):
    """An MLPRegressor from which concepts or neurons were erased."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        outputs = self._outputs(X)
        return outputs.ravel() if self.n_outputs_ == 1 else outputs


class ErasedMLPClassifier(ErasedMLP, MLPClassifier):
    """An MLPClassifier from which concepts or neurons were erased."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._from_logits().predict(self._logits(X))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return self._from_logits().predict_proba(self._logits(X))

    def _logits(self, X: ArrayLike) -> np.ndarray:
        outputs = self._outputs(X)
        return outputs if outputs.shape[1] == self.n_outputs_ else np.diff(outputs)

    def _from_logits(self) -> MLPClassifier:
        """Return a plain MLP of one identity layer, so that scikit-learn decodes the logits."""
        plain = copy.copy(self)
        plain.__class__ = MLPClassifier
        plain.coefs_ = [np.eye(self.n_outputs_, dtype=self.coefs_[-1].dtype)]
        plain.intercepts_ = [np.zeros_like(self.intercepts_[-1])]
        plain.n_layers_ = 2
        plain.n_features_in_ = self.n_outputs_
        plain.__dict__.pop("feature_names_in_", None)
        return plain


@torch.inference_mode(False)  # a copy made in inference mode could not be trained
def erased_copy(model: Any, erasure: Erasure) -> Any:
    """Return a copy that shares no memory with the model, and applies the erasure."""
    module = wrap(model).module
    if isinstance(vars(module).get("forward"), FunctionType):
        raise TypeError(
            "This model's forward was replaced by a function, as by torch.compile(model.forward), "
            "so a copy would still run the original. Fit on the model without that, or on "
            "torch.compile(model)."
        )
    # Pruning keeps its computed weight as a plain attribute, which deepcopy would refuse.
    values = chain(module.buffers(), *(vars(child).values() for child in module.modules()))
    tensors = {id(x): x.detach().clone() for x in values if isinstance(x, Tensor)}
    model = copy.deepcopy(model, tensors)
    erasure = copy.deepcopy(erasure)
    if not erasure.features:
        return model
    *wrappers, inner = nested_estimators(model)
    if isinstance(inner, MLPClassifier | MLPRegressor):
        _erase_from_mlp(inner, erasure)
    else:
        Eraser(wrap(model).module, erasure)
        wrappers.append(inner)
    for wrapper in wrappers:
        if isinstance(wrapper, FrozenEstimator):
            break
        if hasattr(wrapper, "fit") and not isinstance(wrapper, torch.nn.Module):
            wrapper.fit = _NO_TRAINING if isinstance(inner, ErasedMLP) else _NO_FIT
    return model


def nested_estimators(model: Any) -> Iterator[Any]:
    """Yield the model, and then each estimator inside it, down to the one with the network."""
    yield model
    if isinstance(model, FrozenEstimator):
        yield from nested_estimators(model.estimator)
    elif hasattr(model, "best_estimator_"):
        yield from nested_estimators(model.best_estimator_)
    elif isinstance(model, Pipeline):
        yield from nested_estimators(model[-1])
    elif isinstance(model, Wrapper):
        yield from nested_estimators(wrapped_estimator(model))


def _erase_from_mlp(mlp: MLPClassifier | MLPRegressor, erasure: Erasure) -> None:
    erased_types = {MLPClassifier: ErasedMLPClassifier, MLPRegressor: ErasedMLPRegressor}
    if type(mlp) not in (*erased_types, *erased_types.values()):
        raise TypeError(
            f"Cannot erase from a {type(mlp).__name__}, whose own methods would be lost. Use a "
            "plain MLPClassifier or MLPRegressor."
        )
    mlp.__class__ = erased_types.get(type(mlp), type(mlp))
    mlp.erasures_ = [*erasures_of(mlp), erasure]
