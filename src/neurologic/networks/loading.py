"""From whatever the user passes as ``model`` to a Network."""

import copy
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import nn

from neurologic._checks import check_count, check_option
from neurologic.logic.inputs import Inputs, Texts
from neurologic.logic.rows import require_columns
from neurologic.networks.devices import resolve_device
from neurologic.networks.huggingface import HubNetwork, TokenNetwork
from neurologic.networks.layouts import POOLINGS
from neurologic.networks.network import Network

_UNFITTED = "This %(name)s is not fitted yet. Train it before explaining it."
_MLP_ACTIVATIONS = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "logistic": nn.Sigmoid,
    "identity": nn.Identity,
}


def list_layers(model: Any) -> pd.DataFrame:
    """List the layers that ``PredicateExtractor(layer=...)`` can take by number.

    Any other submodule can be given by its dotted name. ``"name:input"`` means what that
    submodule receives, which is where an activation written as a function can be seen.

    With no rows to run, it follows the order in which the model defines its layers. The extractor
    counts them in the order that they run, and warns where a number then means another layer.

    Parameters
    ----------
    model : object
        Any model that ``PredicateExtractor`` takes.

    Returns
    -------
    DataFrame
        The ``name`` and ``module`` type of each layer, indexed by its number.

    Examples
    --------
    >>> from torch import nn
    >>> from neurologic import list_layers
    >>> list_layers(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)))
          name module
    layer
    1        1   ReLU
    """
    network = wrap(model)
    rows = [(x.name, type(network.module.get_submodule(x.path)).__name__) for x in network.layers()]
    index = pd.RangeIndex(1, len(rows) + 1, name="layer")
    return pd.DataFrame(rows, columns=["name", "module"], index=index)


def open_network(
    model: Any,
    rows: Inputs,
    *,
    tokenizer: Any = None,
    preprocessor: Any = None,
    pooling: str | None = None,
    batch_size: int | None = None,
    device: Any = None,
) -> Network:
    """Wrap the model, ready to run on rows like these."""
    check_option("pooling", pooling, POOLINGS)
    check_count("batch_size", batch_size, optional=True)
    if not (preprocessor is None or callable(preprocessor) or hasattr(preprocessor, "transform")):
        raise TypeError(
            f"preprocessor must be a fitted transformer or a function, got {preprocessor!r:.80}."
        )
    asked = device if isinstance(device, list | tuple) else [device]
    devices = [resolve_device(one) for one in asked]
    network = wrap(model)
    network.pooling, network.batch_size = pooling, batch_size
    if not isinstance(model, nn.Module | str | os.PathLike):
        network.estimator, network.preprocessor = model, preprocessor
    if device is not None or isinstance(model, str | os.PathLike):
        network.devices = devices
    if preprocessor is not None:
        network.preprocessors = [preprocessor, *network.preprocessors]

    takes = getattr(network.module, "main_input_name", None)
    if isinstance(network, HubNetwork) and preprocessor is None:
        name = network.config.name_or_path
        if takes == "input_ids" and tokenizer is None and isinstance(rows, Texts):
            tokenizer = _companion("AutoTokenizer", name, "tokenizer")
        elif takes == "pixel_values" and _are_pictures(rows):
            processor = _companion("AutoImageProcessor", name, "preprocessor")
            network.preprocessors = [_Pictures(processor)]
    if tokenizer is None:
        return network
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _companion("AutoTokenizer", os.fspath(tokenizer), "tokenizer")
    if not hasattr(tokenizer, "all_special_ids"):
        raise TypeError(
            f"tokenizer must be a Hugging Face tokenizer, got {tokenizer!r:.80}. Pass any other "
            "function from texts to tensors as preprocessor."
        )
    # Calling a tokenizer changes its truncation settings, so the user's own is never called.
    return TokenNetwork(**vars(network), tokenizer=copy.deepcopy(tokenizer))


def refreshed(network: Network) -> Network:
    """Follow a scikit-learn model that was trained further, as a torch module is followed."""
    if network.estimator is None:
        return network
    now = wrap(network.estimator)
    if now.class_names != network.class_names:
        raise ValueError(
            f"The model's classes are now {now.class_names}, not {network.class_names}. Fit the "
            "PredicateExtractor again."
        )
    given = [] if network.preprocessor is None else [network.preprocessor]
    steps = [*given, *now.preprocessors]
    return replace(network, module=now.module, preprocessors=steps, estimator=None)


def wrap(model: Any) -> Network:
    """Find the module in a model, with the steps before it and the names of its classes."""
    if isinstance(model, str | os.PathLike):
        model = _load(os.fspath(model))
    if isinstance(model, FrozenEstimator):
        return wrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return wrap(model.best_estimator_)
    if isinstance(model, Pipeline):
        network = wrap(model[-1])
        steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        network.preprocessors = [*steps, *network.preprocessors]
        return network
    if isinstance(model, MLPClassifier):
        return _from_mlp(model)
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("A TorchScript module's layers cannot be read. Pass the original module.")
    if isinstance(model, nn.Module):
        model = _uncompiled(model)
        config = getattr(model, "config", None)
        if not hasattr(config, "model_type"):
            return Network(model)
        network = HubNetwork(model)
        labels = getattr(config, "id2label", None) or {}
        names = [labels[index] for index in sorted(labels)]
        return HubNetwork(model, class_names=names if network.has_head and len(names) > 1 else None)
    if isinstance(getattr(model, "module_", None), nn.Module):  # skorch, and SentenceCNN
        encode = [model.encode] if hasattr(model, "encode") else []
        classes = list(getattr(model, "classes_", ())) or None
        return Network(_uncompiled(model.module_), encode, classes, columns_by_name=True)
    if hasattr(model, "fit"):
        check_is_fitted(model, msg=_UNFITTED)
    raise TypeError(
        f"Cannot read the layers of a {type(model).__name__}. model must be a torch Module, a "
        "Hugging Face model, name or folder, a fitted MLPClassifier, skorch net or SentenceCNN, or "
        "a fitted scikit-learn Pipeline that ends in one. Of a transformers pipeline, pass its "
        ".model. For anything else, pass model=None and activations."
    )


def _uncompiled(module: nn.Module) -> nn.Module:
    """Look through torch.compile's wrapper, which hides the model's class and signature."""
    return next(module.children()) if type(module).__name__ == "OptimizedModule" else module


def _load(name: str) -> nn.Module:
    import transformers

    saved_as = " ".join(transformers.AutoConfig.from_pretrained(name).architectures or ())
    # Any other checkpoint would get a random head, and the rules would explain noise.
    heads = (head for head in ("SequenceClassification", "ImageClassification") if head in saved_as)
    loader = next((f"AutoModelFor{head}" for head in heads), "AutoModel")
    return getattr(transformers, loader).from_pretrained(name)


def _companion(loader: str, name: str, parameter: str) -> Any:
    import transformers

    advice = f"Pass the one that the model was trained with as {parameter}=."
    if not name:
        raise ValueError(
            f"This model was not loaded by name, so it brings no {parameter}. {advice}"
        )
    try:
        found = getattr(transformers, loader).from_pretrained(name)
    except (ImportError, OSError, TypeError, ValueError) as error:
        raise ValueError(f"Could not load a {parameter} from {name!r}. {advice}") from error
    # A folder with no vocabulary can still give a tokenizer, to which every word is unknown.
    if hasattr(found, "all_special_ids") and len(found) <= len(found.all_special_ids):
        raise ValueError(f"{name!r} holds no vocabulary. {advice}")
    return found


def _are_pictures(rows: Inputs) -> bool:
    first = rows.data[0]
    return hasattr(first, "getpixel") or getattr(first, "dtype", None) in (np.uint8, torch.uint8)


@dataclass
class _Pictures:
    processor: Any

    def __call__(self, pictures: Any) -> Any:
        return self.processor(list(pictures), return_tensors="pt")


@dataclass
class _ByName:
    columns: list[str]

    def __call__(self, rows: Any) -> Any:
        if not isinstance(rows, pd.DataFrame):
            return rows
        require_columns(self.columns, list(map(str, rows.columns)))
        return rows[self.columns]


def _from_mlp(mlp: MLPClassifier) -> Network:
    check_is_fitted(mlp, msg=_UNFITTED)
    if mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1:
        raise ValueError("This MLPClassifier is multilabel, but rules give one class per row.")
    weights, biases = list(mlp.coefs_), list(mlp.intercepts_)
    if mlp.n_outputs_ == 1:  # the first class gets a score of zero to compete with
        weights[-1], biases[-1] = np.pad(weights[-1], [(0, 0), (1, 0)]), np.pad(biases[-1], (1, 0))
    module = nn.Sequential()
    for weight, bias in zip(weights, biases, strict=True):
        linear = nn.Linear(len(weight), len(bias), device="meta")  # leaves the user's seed alone
        linear.weight, linear.bias = (nn.Parameter(torch.tensor(x)) for x in (weight.T, bias))
        module.extend([linear, _MLP_ACTIVATIONS[mlp.activation]()])
    names = getattr(mlp, "feature_names_in_", None)
    return Network(module[:-1], [] if names is None else [_ByName(list(names))], list(mlp.classes_))
