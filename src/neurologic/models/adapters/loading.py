"""Turning whatever the user passes as ``model`` into a Network."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import nn

from neurologic._utils.call_cache import once_per_call
from neurologic.models.adapters import pipelines, scikit_learn, sentences
from neurologic.models.adapters.hub import HubNetwork, class_names_in
from neurologic.models.network import Network
from neurologic.models.outputs import OutputSpec
from neurologic.models.runtime.borrowing import unwrapped
from neurologic.models.runtime.devices import portable

_KERAS_RECIPE = """Keras hides its layers from torch. With KERAS_BACKEND=torch, expose one as here:

class Tapped(torch.nn.Module):
    def __init__(self, model, name):
        super().__init__()
        self.both = keras.Model(model.inputs, [model.get_layer(name).output, model.outputs[0]])
        self.hidden = torch.nn.Identity()

    def forward(self, x):
        hidden, output = self.both([x], training=False)
        self.hidden(hidden)
        return output

extractor = PredicateExtractor(Tapped(model, model.layers[-2].name), layer="hidden")"""


def list_layers(model: object) -> pd.DataFrame:
    """List the layers that ``PredicateExtractor(layer=...)`` can take by number.

    Any other submodule can be given by its dotted name. ``"name:input"`` means what that
    submodule receives, which exposes an activation that is called as a function.

    Layers are listed in the order in which the model defines them. The extractor numbers them in
    the order in which they run, and warns if the two orders differ for the chosen layer.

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
    submodule = network.module.get_submodule
    rows = [(layer.name, type(submodule(layer.path)).__name__) for layer in network.layers()]
    index = pd.RangeIndex(1, len(rows) + 1, name="layer")
    return pd.DataFrame(rows, columns=["name", "module"], index=index)


def refreshed(network: Network) -> Network:
    """Convert a scikit-learn model again, to pick up any training since the extractor's fit."""
    if network.estimator is None:
        return network
    current = once_per_call(network.estimator, "wrapped", partial(wrap, network.estimator))
    if current.class_names != network.class_names:
        raise ValueError(
            f"The model's classes are now {current.class_names}, not {network.class_names}. Fit "
            "the PredicateExtractor again."
        )
    if network.output_spec.threshold not in (None, current.output_spec.threshold):
        raise ValueError("The model's threshold has changed. Fit the PredicateExtractor again.")
    steps = [step for step in (network.preprocessor, *current.preprocessors) if step is not None]
    output_spec = replace(network.output_spec, finish=current.output_spec.finish)
    return replace(
        network, module=current.module, preprocessors=steps, output_spec=output_spec, estimator=None
    )


def portable_model(model: Any) -> Any:
    """Return what to pickle in the place of the user's model, so that it loads without a GPU."""
    if isinstance(model, nn.Module):
        return portable(model)
    modules = {k: v for k, v in getattr(model, "__dict__", {}).items() if isinstance(v, nn.Module)}
    if all(portable(module) is module for module in modules.values()):
        return model
    clone = object.__new__(type(model))
    clone.__dict__.update(vars(model), **{key: portable(value) for key, value in modules.items()})
    if pipelines.is_hub_pipeline(model):
        clone.device = torch.device("cpu")
    return clone


def wrap(model: Any, needs_head: bool = False) -> Network:
    """Find a model's torch module, its preprocessing steps and its class names."""
    if isinstance(model, str | os.PathLike):
        model = once_per_call(model, needs_head, partial(_load, os.fspath(model), needs_head))
    if isinstance(model, nn.Module):
        model = unwrapped(model)
    if isinstance(model, FrozenEstimator):
        return wrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return wrap(model.best_estimator_)
    if isinstance(model, Pipeline):
        network = wrap(model[-1])
        steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        network.preprocessors = [*steps, *network.preprocessors]
        return network
    if isinstance(model, MLPClassifier | MLPRegressor):
        return scikit_learn.from_mlp(model)
    if isinstance(model, scikit_learn.Wrapper):
        network = wrap(scikit_learn.wrapped_estimator(model))
        network.output_spec = scikit_learn.outputs_of(model, network.output_spec)
        if network.output_spec.task == "multiclass":
            network.class_names = model.classes_.tolist()
        return network
    if pipelines.is_hub_pipeline(model):
        network = wrap(model.model)
        network.output_spec = pipelines.outputs_of(model, network.output_spec)
        return network
    if any(cls.__module__.startswith("keras.") for cls in type(model).__mro__):
        raise TypeError(_KERAS_RECIPE)
    if isinstance(model, nn.Module):
        return _from_module(model)
    if isinstance(getattr(model, "module_", None), nn.Module):  # skorch, and SentenceCNN
        classes = list(getattr(model, "classes_", ())) or None
        network = Network(unwrapped(model.module_), [], classes)
        if hasattr(model, "encode"):
            output_spec = OutputSpec("multiclass", gives_logits=True)
            return replace(network, preprocessors=[model.encode], output_spec=output_spec)
        return replace(network, output_spec=OutputSpec.by_skorch(model), columns_by_name=True)
    if hasattr(model, "fit"):
        check_is_fitted(model, msg=scikit_learn.UNFITTED)
    raise TypeError(
        f"Cannot read the layers of a {type(model).__name__}. model must be a torch Module; a "
        "Hugging Face model, pipeline, name or folder; a fitted MLPClassifier, MLPRegressor, "
        "skorch net or SentenceCNN; or a fitted scikit-learn Pipeline that ends in one. For "
        "anything else, pass model=None and activations."
    )


def _from_module(module: nn.Module) -> Network:
    if isinstance(module, torch.jit.ScriptModule):
        raise TypeError("A TorchScript module's layers cannot be read. Pass the original module.")
    base_names = {cls.__name__ for cls in type(module).__mro__}  # the library may be absent
    if "SentenceTransformer" in base_names:
        return sentences.SentenceNetwork(module)
    if "CrossEncoder" in base_names:
        return sentences.CrossEncoderNetwork.of(module)
    network = HubNetwork(module)
    if not network.is_from_hub:
        configs = (getattr(child, "config", None) for child in module.modules())
        tasks = {OutputSpec.by_config(config, is_stock=False).task for config in configs}
        if "multilabel" in tasks:  # a module around a multilabel model is most likely one too
            return Network(module, output_spec=OutputSpec("multilabel", is_sure=False))
        return Network(module)
    if network.has_head:
        has_adapters = type(module).__module__.startswith("peft.")
        network.output_spec = OutputSpec.by_config(network.config, network.is_stock or has_adapters)
        network.class_names = class_names_in(network.config)
    return network


def _load(name: str, needs_head: bool) -> nn.Module:
    import transformers

    if (model := sentences.load_sentence_model(name)) is not None:
        return model
    saved_as = " ".join(transformers.AutoConfig.from_pretrained(name).architectures or ())
    # Any other checkpoint would get a random head, and the rules would explain noise.
    heads = (head for head in ("SequenceClassification", "ImageClassification") if head in saved_as)
    fallback = saved_as if needs_head and hasattr(transformers, saved_as) else "AutoModel"
    loader = next((f"AutoModelFor{head}" for head in heads), fallback)
    return getattr(transformers, loader).from_pretrained(name)
