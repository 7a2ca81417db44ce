"""From a layer's tensor to one value per neuron and row."""

import torch
from torch import Tensor

POOLINGS = (None, "first", "last", "mean", "max")


def pool(values: Tensor, how: str, last: Tensor | None = None) -> Tensor:
    """Reduce (rows, positions, neurons). ``last`` gives each row's last position that counts."""
    if how == "first":
        return values[:, 0]
    if how == "last":
        return values[torch.arange(len(values), device=values.device), -1 if last is None else last]
    if how == "max":
        return values.amax(1)
    return values.mean(1, dtype=torch.promote_types(values.dtype, torch.float32))


def by_position(values: Tensor, channels_first: bool) -> Tensor:
    """Lay a sequence, image or volume out as (rows, positions, neurons)."""
    return values.flatten(2).transpose(1, 2) if channels_first else values.flatten(1, -2)
