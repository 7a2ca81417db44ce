"""Resolving the user's ``layer`` argument to a Layer, by running the model."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from neurologic._utils.checks import suggestion
from neurologic._utils.warn import warn
from neurologic.data.inputs import Inputs
from neurologic.models.adapters.huggingface import HubNetwork, TokenNetwork
from neurologic.models.adapters.sentences import SentenceNetwork, pooling_of
from neurologic.models.layers import INPUT, Layer
from neurologic.models.network import Network, Reducer
from neurologic.models.runtime.sizes import halving
from neurologic.models.runtime.tensors import named_parts
from neurologic.models.tracing.axes import find_layout
from neurologic.models.tracing.batching import find_padding, ignores_padding, needs_single_rows
from neurologic.models.tracing.concept_defaults import layer_for_concepts, pooled_for_concepts
from neurologic.models.tracing.trace import Trace, find_calling

Names = Sequence[int | str | None]  # of layers, or their numbers. None is the default layer.

_NAME = re.compile(rf"(?P<path>.*?)(?P<input>{INPUT})?(?::(?P<run>[1-9]\d*))?")
_WRAPPER_PREFIX = re.compile(r"^((_orig_mod|module)\.)+")
_STANDS_OUT = 2  # a position counts if it moves the output this many times as far as another


def first_trace(network: Network, rows: Inputs) -> Trace:
    """Find how to call the network, and trace one pass."""

    def trace(divisor: int) -> Trace:
        if divisor > 1:  # not even two rows fit in memory
            network.batch_size = 1
        network.calling = find_calling(network.for_worker(0), rows)
        return Trace(network.for_worker(0), rows)

    return halving(trace)


def locate_layers(
    network: Network,
    trace: Trace,
    rows: Inputs,
    wanted: Names | None,
    reducer: Reducer,
    for_concepts: bool = False,
) -> list[Layer]:
    """Resolve the wanted layers (None for all numbered ones), with their layout and pooling."""
    ran = list(dict.fromkeys(step.path for step in trace.steps))
    numbered = [layer for layer in network.layers(ran) if trace.runs_of(layer)]
    if wanted is None:
        chosen = numbered or [_resolve(trace, numbered, 1)]
    else:
        default = layer_for_concepts(trace, numbered) if for_concepts else -1
        chosen = [_resolve(trace, numbered, default if name is None else name) for name in wanted]
    layers = [_one_run(trace, layer, layer in numbered) for layer in chosen]
    layers = [replace(layer, layout=find_layout(trace, layer)) for layer in layers]
    if isinstance(network, HubNetwork) and numbered:
        layers = _pooled_like_the_head(trace, network, numbered[-1], layers)
    if for_concepts:
        layers = [pooled_for_concepts(trace, network, rows, numbered, layer) for layer in layers]
    if is_plain := not (isinstance(network, HubNetwork) and network.is_from_hub):
        padding = find_padding(trace)
        layers = [replace(layer, padding=padding) for layer in layers]
    if isinstance(network, TokenNetwork):
        if network.sizes.pads:
            check = partial(ignores_padding, network.for_worker(0), rows, layers, reducer)
            network.may_pad = halving(check)
        return layers
    parts = [part for part in named_parts(trace.batch).values() if isinstance(part, Tensor)]
    network.values_per_row = sum(part.numel() for part in parts if part.ndim > 2) // trace.n_rows
    may_mix_rows = (is_plain or not network.takes_images) and network.batch_size != 1
    if may_mix_rows and halving(partial(needs_single_rows, trace, rows, layers, reducer)):
        network.batch_size = 1
    return layers


def _resolve(trace: Trace, numbered: list[Layer], wanted: int | str) -> Layer:
    paths = [path for path, _ in trace.module.named_modules(remove_duplicate=False) if path]
    is_number = isinstance(wanted, Integral) and not isinstance(wanted, bool)
    if is_number and (layer := _by_number(trace.network.layers(), numbered, int(wanted))):
        return layer
    name = _NAME.fullmatch(wanted) if isinstance(wanted, str) else None
    if name and (path := _path_among(paths, name["path"])):
        call = int(name["run"]) - 1 if name["run"] else None
        layer = Layer(path, bool(name["input"]), call)
        if trace.runs_of(layer) > (call or 0):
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


def _path_among(paths: list[str], given: str) -> str | None:
    """Find a submodule by its name with or without the wrappers around the model."""
    for path in (given, _WRAPPER_PREFIX.sub("", given)):
        if path in paths:
            return path
    inside_wrapper = [path for path in paths if path.endswith(f"model.{given}")]
    return inside_wrapper[0] if len(inside_wrapper) == 1 else None


def _by_number(listed: list[Layer], numbered: list[Layer], number: int) -> Layer | None:
    """Number the layers in execution order, which ``list_layers`` cannot see without rows."""
    if not numbered or not 1 <= abs(number) <= max(len(listed), len(numbered)):
        return None
    if number < 0:
        return numbered[max(number, -len(numbered))]
    layer = numbered[min(number, len(numbered)) - 1]
    shown = listed[number - 1].name if number <= len(listed) else None
    if layer.name != shown and not layer.name.startswith(f"{shown}."):
        warn(
            f"This model runs its layers in another order than it defines them, so layer={number} "
            f"reads {layer.name!r}, unlike what list_layers shows. They run as "
            f"{[other.name for other in numbered]}. Pass one of those names."
        )
    return layer


def _one_run(trace: Trace, layer: Layer, is_numbered: bool) -> Layer:
    runs = trace.runs_of(layer)
    if runs == 1 or layer.call is not None:
        return layer
    problem = f"Layer {layer.name!r} ran {runs} times in one pass"
    advice = f"Name one run, as in '{layer.name}:1', or a layer that runs once."
    if not is_numbered:
        raise ValueError(f"{problem}, so its activations are ambiguous. {advice}")
    warn(f"{problem}, and its last run is read. {advice}")
    return replace(layer, call=-1)


def _pooled_like_the_head(
    trace: Trace, network: HubNetwork, last_block: Layer, layers: list[Layer]
) -> list[Layer]:
    def positions(layer: Layer) -> int:
        return math.prod(trace.shape_of(layer)) // trace.n_rows // (layer.layout.width or 1)

    if not network.is_from_hub or all(positions(layer) == 1 for layer in layers):
        return layers
    last_block = replace(last_block, call=-1)
    last_block = replace(last_block, layout=find_layout(trace, last_block))
    if isinstance(network, TokenNetwork):
        if network.usual_pooling() == "last":  # an encoder's extra positions are padding instead
            extra = positions(last_block) - trace.batch["input_ids"].shape[1]
            last_block = replace(last_block, prefix=max(extra, 0))
        alike = layers
    else:  # an image's earlier stages may lack the class token that the last one has
        alike = [layer for layer in layers if positions(layer) == positions(last_block)]
    pooling = network.pooling or _head_pooling(trace, network, last_block)
    prefix = last_block.prefix
    return [replace(x, pooling=pooling, prefix=prefix) if x in alike else x for x in layers]


def _head_pooling(trace: Trace, network: HubNetwork, last_block: Layer) -> str:
    """Return "first" or "last" if the head singles that position out, else "mean" or "max"."""
    if isinstance(network, SentenceNetwork) and (declared := pooling_of(network.module)):
        return declared
    shape = trace.shape_of(last_block)
    layout = last_block.layout
    if len(shape) != 3 or layout.rows is None or layout.folded or len(layout.neurons) > 1:
        return "mean"
    (axis,) = {0, 1, 2} - {layout.rows, layout.neurons[0] % 3}
    last = shape[axis] - 1
    if (lengths := network.lengths_read(trace.batch)) is not None:
        last = min(int(lengths[0]) + last_block.prefix - 1, last)

    def summary(position: int, strength: int) -> Any:
        perturb = partial(_perturbed, axis, position, strength)
        return network.summary(trace.output((last_block, perturb)))

    def effect(position: int, strength: int = 1) -> float:
        return float((summary(position, strength) - baseline).abs().max())

    baseline = summary(0, strength=0)
    if last < 2 or baseline is None:
        return network.usual_pooling()
    in_middle = effect(last // 2)
    reads_first, reads_last = (effect(end) > _STANDS_OUT * in_middle for end in (0, last))
    if reads_first != reads_last:
        return "first" if reads_first else "last"
    if in_middle > 0 and not reads_first:
        return "max" if effect(last // 2, strength=-1) == 0 else "mean"
    raise ValueError(
        "Cannot tell how this model's head pools its input: it reads neither one end nor all "
        "positions alike. Pass pooling='first', 'last', 'mean' or 'max'."
    )


def _perturbed(axis: int, position: int, strength: int, values: Tensor) -> Tensor:
    """Make all positions equal, so that only their index tells them apart, and perturb one."""
    perturbed = values.mean(axis, keepdim=True).expand_as(values).clone()
    selected = perturbed.select(axis, position)
    # A LayerNorm would remove a constant perturbation.
    pattern = torch.arange(selected.numel(), device=selected.device).cos().view(selected.shape) + 1
    selected.add_((strength * pattern * perturbed.abs().max()).to(selected.dtype))
    return perturbed
