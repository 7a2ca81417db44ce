"""Finding which positions a Hugging Face model's head reads, by perturbing one at a time."""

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
