"""Where to read concepts, and how to pool them, if the user does not say."""

from dataclasses import replace
from itertools import pairwise

from torch import Tensor, nn

from neurologic.data.inputs import Inputs, Texts
from neurologic.models.adapters.hub import HubNetwork
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.layers import Layer, is_stack
from neurologic.models.network import Network
from neurologic.models.runtime.hooks import first_values
from neurologic.models.tracing.trace import Trace

_DEPTH = 2 / 3  # in a transformer's last block, only one token matters


def layer_for_concepts(trace: Trace, numbered: list[Layer]) -> int | str:
    """Choose a late layer that still has positions, so that a concept can be located."""
    if not numbered:
        return -1
    network = trace.network
    if isinstance(network, HubNetwork) and network.is_from_hub and _has_attention(trace.module):
        return round(_DEPTH * len(numbered)) - len(numbered) - 1
    if blocks := _attention_blocks(trace):
        block = blocks[round(_DEPTH * len(blocks)) - 1]
        return replace(block, reads_input=len(blocks) == 1).name
    if network.embeds or _is_feature_map(trace, numbered[-1]) or not (around := _last_map(trace)):
        return -1
    last_map, _ = around
    return (last_map if trace.runs_of(last_map) > 1 else replace(last_map, call=None)).name


def pooled_for_concepts(
    trace: Trace, network: Network, rows: Inputs, numbered: list[Layer], layer: Layer
) -> Layer:
    """Pool tokens by their maximum, and pixels as the network does, unless one position is read."""
    pooling = network.pooling or layer.pooling
    is_last_block = bool(numbered) and layer.name == numbered[-1].name
    if pooling in ("first", "last") and (network.pooling or is_last_block):
        return layer
    has_tokens = isinstance(network, TokenNetwork) or isinstance(rows, Texts) or network.embeds
    has_tokens = has_tokens and getattr(network.module, "main_input_name", "") != "pixel_values"
    pooling = "max" if has_tokens else _pixel_pooling(trace)
    return replace(layer, pooling=pooling, skips_special_tokens=True)


def _has_attention(module: nn.Module) -> bool:
    return any("Attention" in type(child).__name__ for child in module.modules())


def _attention_blocks(trace: Trace) -> list[Layer]:
    """Find a transformer inside a plain module, whose numbered layers are only parts of blocks."""
    stacks = [
        [Layer(f"{path}.{name}".lstrip(".")) for name, _ in child.named_children()]
        for path, child in trace.module.named_modules()
        if is_stack(child) and all(map(_has_attention, child.children()))
    ]
    usable = [blocks for blocks in stacks if all(trace.runs_of(block) == 1 for block in blocks)]
    return max(usable, key=len, default=[])


def _last_map(trace: Trace) -> tuple[Layer, Layer] | None:
    """Return the last feature map that a convolutional network reads, and the step after it."""
    steps = [step for step in trace.steps if step.path and trace.shape_of(step)]
    maps = [pair for pair in pairwise(steps) if _is_feature_map(trace, pair[0])]
    if not any(isinstance(trace.module_of(step), nn.Conv2d) for step, _ in maps):
        return None  # the only maps are the images themselves
    return next((pair for pair in reversed(maps) if _reaches_the_output(trace, pair[0])), None)


def _is_feature_map(trace: Trace, layer: Layer) -> bool:
    shape = trace.shape_of(layer)
    return len(shape) == 4 and shape[0] == trace.n_rows and min(shape[1:]) > 1


def _reaches_the_output(trace: Trace, step: Layer) -> bool:
    """A backbone may return its map beside the pooled one, which is all that the head reads."""
    before = first_values(trace.output())
    after = first_values(trace.output((step, lambda values: 1 - values.flip(1))))
    return not (isinstance(before, Tensor) and isinstance(after, Tensor) and before.equal(after))


def _pixel_pooling(trace: Trace) -> str:
    """Return "max" if the network pools its last feature map so, and else "mean"."""
    if (around := _last_map(trace)) is None:
        return "mean"
    last_map, following = map(trace.values, around)
    return "max" if last_map.amax((2, 3)).flatten().equal(following.flatten()) else "mean"
