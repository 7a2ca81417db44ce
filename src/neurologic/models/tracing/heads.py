"""Finding which positions a Hugging Face model's head reads, by marking one at a time."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from neurologic.models.adapters.huggingface import HubNetwork
from neurologic.models.layers import Layer
from neurologic.models.tracing.trace import Trace

_STANDS_OUT = 2  # a position counts if it moves the output this many times as far as another


def head_pooling(trace: Trace, network: HubNetwork, last_block: Layer) -> str:
    """Return "first" or "last" if the head singles that position out, else "mean" or "max"."""
    shape = trace.shape_of(last_block)
    layout = last_block.layout
    if len(shape) != 3 or layout.rows is None or layout.folded or len(layout.neurons) > 1:
        return "mean"
    (axis,) = {0, 1, 2} - {layout.rows, layout.neurons[0] % 3}
    last = shape[axis] - 1
    if (lengths := network.lengths_read(trace.batch)) is not None:
        last = min(int(lengths[0]) + last_block.prefix - 1, last)

    def summary(position: int, strength: int) -> Any:
        mark = partial(_marked, axis, position, strength)
        return network.summary(trace.output((last_block, mark)))

    def effect(position: int, strength: int = 1) -> float:
        return float((summary(position, strength) - unmarked).abs().max())

    unmarked = summary(0, strength=0)
    if last < 2 or unmarked is None:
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


def _marked(axis: int, position: int, strength: int, values: Tensor) -> Tensor:
    """Make all positions equal, so that only their place tells them apart, and then mark one."""
    marked = values.mean(axis, keepdim=True).expand_as(values).clone()
    place = marked.select(axis, position)
    # Uneven, or a LayerNorm would take it out again.
    pattern = torch.arange(place.numel(), device=place.device).cos().view(place.shape) + 1
    place.add_((strength * pattern * marked.abs().max()).to(place.dtype))
    return marked
