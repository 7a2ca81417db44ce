"""Finding which positions a Hugging Face model's head reads, by marking one at a time."""

import warnings
from functools import partial

import torch
from torch import Tensor

from neurologic.networks.huggingface import HubNetwork
from neurologic.networks.layers import Layer
from neurologic.networks.trial import Trial

_STANDS_OUT = 2  # a position counts if it moves the output this many times as far as another


def head_pooling(trial: Trial, network: HubNetwork, last_block: Layer) -> str:
    """Return "first" or "last" if the head singles that position out, and else "mean"."""
    shape, layout = trial.steps[trial.step_of(last_block)].shape or (), last_block.layout
    if len(shape) != 3 or layout.rows is None or layout.folded or len(layout.neurons) > 1:
        return "mean"
    (axis,) = {0, 1, 2} - {layout.rows, layout.neurons[0] % 3}
    lengths = network.lengths_read(trial.batch)
    last = shape[axis] - 1 if lengths is None else min(int(lengths[0]), shape[axis]) - 1

    def summary(position: int | None) -> Tensor | None:
        return network.summary(trial.output((last_block, partial(_marked, axis, position))))

    if last < 2 or (plain := summary(None)) is None:
        return network.usual_pooling()
    at_first, in_middle, at_last = (
        float((summary(position) - plain).abs().max())  # type: ignore[operator]
        for position in (0, last // 2, last)
    )
    reads_first, reads_last = (one > _STANDS_OUT * in_middle for one in (at_first, at_last))
    if reads_first != reads_last:
        return "first" if reads_first else "last"
    if reads_first or not in_middle > 0:
        warnings.warn(
            "This model's head reads neither one end of its input nor all of it alike, so its "
            "layers are pooled by the mean. Pass pooling='first', 'last', 'mean' or 'max'.",
            stacklevel=2,
        )
    return "mean"


def _marked(axis: int, position: int | None, values: Tensor) -> Tensor:
    """Make all positions equal, so that only their place tells them apart, and then mark one."""
    marked = values.mean(axis, keepdim=True).expand_as(values).clone()
    if position is not None:
        place = marked.select(axis, position)
        pattern = torch.arange(place.numel(), device=place.device).cos().view(place.shape)
        place.add_((pattern * marked.abs().max()).to(place.dtype))
    return marked
