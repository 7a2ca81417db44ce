"""From the user's ``layer`` to a place that can be read, found by running the model."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch

from neurologic._checks import suggestion
from neurologic.logic.inputs import Inputs
from neurologic.networks.axes import find_layout
from neurologic.networks.heads import head_pooling
from neurologic.networks.huggingface import HubNetwork, TokenNetwork
from neurologic.networks.layers import INPUT, Layer
from neurologic.networks.network import Network, Reducer
from neurologic.networks.trial import Trial

_NAME = re.compile(rf"(?:_orig_mod\.)?(?P<path>.*?)(?P<input>{INPUT})?(?::(?P<run>[1-9]\d*))?")
_ORDER_ROWS = 16
_MEASURED_TEXTS = 1000
_ROUNDING = 1e-3  # of the largest value


def locate_layers(
    network: Network, rows: Inputs, wanted: Sequence[Any] | None, reducer: Reducer
) -> list[Layer]:
    """Resolve numbers and names, or every number, and find how to read and pool each layer."""
    trial = Trial(network.for_worker(0), rows)
    ran = list(dict.fromkeys(step.path for step in trial.steps))
    numbered = [layer for layer in network.layers(ran) if trial.runs_of(layer)]
    if wanted is None:
        chosen = numbered or [_resolve(trial, numbered, 1)]
    else:
        chosen = [_resolve(trial, numbered, one) for one in wanted]
    layers = [_one_run(trial, layer, layer in numbered) for layer in chosen]
    layers = [replace(layer, layout=find_layout(trial, layer)) for layer in layers]
    if isinstance(network, HubNetwork) and numbered:
        layers = _pooled_like_the_head(trial, network, numbered[-1], layers)
    if trial.packs and not _keeps_order(trial.network, rows, layers):
        warnings.warn(
            "This model's results for a row depend on the rest of its batch, as when it sorts rows "
            "by length, so it is run on one row at a time. Pass batch_size=1 to say so.",
            stacklevel=2,
        )
        network.batch_size = 1
    if isinstance(network, TokenNetwork) and network.sizes.pads:
        network.may_pad = _ignores_padding(trial.network, rows, layers, reducer)
    return layers


def _resolve(trial: Trial, numbered: list[Layer], wanted: Any) -> Layer:
    is_number = isinstance(wanted, Integral) and not isinstance(wanted, bool)
    paths = [path for path, _ in trial.module.named_modules(remove_duplicate=False) if path]
    if is_number and (layer := _by_number(trial.network.layers(), numbered, int(wanted))):
        return layer
    name = _NAME.fullmatch(wanted) if isinstance(wanted, str) else None
    if name and name["path"] in paths:
        call = int(name["run"]) - 1 if name["run"] else None
        layer = Layer(name["path"], bool(name["input"]), call)
        if trial.runs_of(layer) > (call or 0):
            return layer
        problem = f"Layer {wanted!r} never ran."
    else:
        problem = f"This model has no layer {wanted!r}.{suggestion(wanted, paths) if name else ''}"
    numbers = ", ".join(f"{n} ({layer.name!r})" for n, layer in enumerate(numbered, 1)) or "none"
    raise ValueError(
        f"{problem} Its numbered layers are {numbers}; -1 is the last. A submodule's dotted name "
        f"works too, such as {paths[-1] if paths else 'hidden'!r}, with {INPUT!r} after it for its "
        "input."
    )


def _by_number(listed: list[Layer], numbered: list[Layer], number: int) -> Layer | None:
    """Count in the order of running, which ``list_layers`` cannot see without rows."""
    if not numbered or not 1 <= abs(number) <= max(len(listed), len(numbered)):
        return None
    if number < 0:
        return numbered[max(number, -len(numbered))]
    layer = numbered[min(number, len(numbered)) - 1]
    shown = listed[number - 1].name if number <= len(listed) else None
    if layer.name != shown and not layer.name.startswith(f"{shown}."):
        warnings.warn(
            f"This model does not run its layers as it defines them, so layer={number} reads "
            f"{layer.name!r}, unlike what list_layers shows. They run as "
            f"{[one.name for one in numbered]}. Pass one of those names.",
            stacklevel=2,
        )
    return layer


def _one_run(trial: Trial, layer: Layer, is_numbered: bool) -> Layer:
    runs = trial.runs_of(layer)
    if runs == 1 or layer.call is not None:
        return layer
    problem = f"Layer {layer.name!r} ran {runs} times in one pass"
    advice = f"Name one run, as in '{layer.name}:1', or a layer that runs once."
    if not is_numbered:
        raise ValueError(f"{problem}, so its activations are ambiguous. {advice}")
    warnings.warn(f"{problem}, and its last run is read. {advice}", stacklevel=2)
    return replace(layer, call=-1)


def _pooled_like_the_head(
    trial: Trial, network: HubNetwork, last_block: Layer, layers: list[Layer]
) -> list[Layer]:
    def positions(layer: Layer) -> int:
        size = np.prod(trial.steps[trial.step_of(layer)].shape or ())
        return int(size) // trial.n_rows // (layer.layout.width or 1)

    if not network.is_from_hub or all(positions(layer) == 1 for layer in layers):
        return layers
    last_block = replace(last_block, call=-1)
    last_block = replace(last_block, layout=find_layout(trial, last_block))
    if isinstance(network, TokenNetwork):
        if network.usual_pooling() == "last":  # an encoder's extra positions are padding instead
            extra = positions(last_block) - trial.batch["input_ids"].shape[1]
            last_block = replace(last_block, prefix=max(extra, 0))
        alike = layers
    else:  # a picture's earlier stages may lack the class token that the last one has
        alike = [layer for layer in layers if positions(layer) == positions(last_block)]
    pooling = network.pooling or head_pooling(trial, network, last_block)
    prefix = last_block.prefix
    return [replace(x, pooling=pooling, prefix=prefix) if x in alike else x for x in layers]


def _ignores_padding(network: Any, rows: Inputs, layers: list[Layer], reducer: Reducer) -> bool:
    """Tell whether long and short texts give the same results together as they do apart."""
    lengths = network.lengths(rows.take(np.arange(min(len(rows), _MEASURED_TEXTS))))
    some = rows.take(
        np.unique([lengths.argmin(), lengths.argsort()[len(lengths) // 2], lengths.argmax()])
    )
    if lengths.min() == lengths.max():
        return False

    def results(may_pad: bool) -> list[np.ndarray]:
        twin = replace(network, may_pad=may_pad, batch_size=None)
        activations, outputs = twin.read(twin.batches(some), layers, None, reducer)
        return activations if outputs is None else [*activations, outputs.values]

    apart = results(may_pad=False)
    try:
        together = results(may_pad=True)
    except (IndexError, RuntimeError, ValueError):
        return False
    types = {weight.dtype for weight in network.module.parameters() if weight.is_floating_point()}
    slack = max([_ROUNDING, *(4 * torch.finfo(dtype).eps for dtype in types)])
    return len(together) == len(apart) and all(map(partial(_are_close, slack), together, apart))


def _are_close(slack: float, one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape or one.dtype.kind != "f":  # labels could agree by chance
        return False
    return bool(np.abs(one - other).max() <= slack * np.abs(other).max())


def _keeps_order(network: Network, rows: Inputs, layers: list[Layer]) -> bool:
    """Tell whether some rows give the same activations together as they do alone."""
    some = rows.take(np.unique(np.linspace(0, len(rows) - 1, _ORDER_ROWS).astype(int)))
    together, alone = (
        np.hstack(one.read(one.batches(some), layers).activations)
        for one in (network, replace(network, batch_size=1))
    )
    return not np.abs(together - alone).max() > 0.01 * np.abs(alone).max()
