"""Finding the pictures in a network's input, and running it with part of each covered."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from neurologic.networks.hooks import Hook, capture, run_with_hooks
from neurologic.networks.layers import Layer
from neurologic.networks.layouts import Values
from neurologic.networks.network import Network, Reducer
from neurologic.networks.outputs import Reduced
from neurologic.networks.tensors import arguments

_SMALLEST_SIDE = 4
_MOST_CHANNELS = 4  # on a last axis; any number may come first


class Pixels(NamedTuple):
    """Where a batch holds its pictures, and which axis their channels."""

    key: Any  # a name, or a position among the arguments
    channel_axis: int | None

    @classmethod
    def of(cls, batch: Any) -> "Pixels | None":
        """Take the first tensor of real numbers that has a height and a width."""
        parts = batch.items() if isinstance(batch, Mapping) else enumerate(arguments(batch))
        for key, part in parts:
            if isinstance(part, Tensor) and part.is_floating_point() and part.ndim in (3, 4):
                is_last = part.shape[-1] <= _MOST_CHANNELS and part.shape[-1] < part.shape[1]
                found = cls(key, None if part.ndim == 3 else -1 if is_last else 1)
                if min(found.canonical(part).shape[2:]) >= _SMALLEST_SIDE:
                    return found
        return None

    def as_given(self, batch: Any) -> Tensor:
        return (batch if isinstance(batch, Mapping) else arguments(batch))[self.key]

    def canonical(self, given: Tensor) -> Tensor:
        """Return (rows, channels, height, width)."""
        return given[:, None] if self.channel_axis is None else given.movedim(self.channel_axis, 1)

    def read(self, batch: Any) -> Tensor:
        return self.canonical(self.as_given(batch))

    def write(self, batch: Any, pictures: Tensor) -> Any:
        axis = self.channel_axis
        given = (pictures[:, 0] if axis is None else pictures.movedim(1, axis)).contiguous()
        if isinstance(batch, Mapping):
            return {**batch, self.key: given}
        return tuple(given if at == self.key else one for at, one in enumerate(arguments(batch)))


@dataclass
class Scene:
    """A batch of pictures, each with what covers it and a neuron to watch.

    A mask is (rows, height, width): true where covered, or a share of the way from 0 to 1.
    Use it only while the module is borrowed.
    """

    network: Network
    layer: Layer
    batch: Any
    pixels: Pixels
    cover: Tensor
    neurons: Tensor

    def __len__(self) -> int:
        return len(self.neurons)

    @property
    def pictures(self) -> Tensor:
        return self.pixels.read(self.batch)

    def take(self, at: Tensor) -> "Scene":
        batch = _taken(self.batch, at, len(self))
        return replace(self, batch=batch, cover=self.cover[at], neurons=self.neurons[at])

    def uncovered(self) -> Tensor:
        return torch.zeros_like(self.pictures[:, 0], dtype=torch.bool)

    def activations(self, masks: Tensor, *hooks: tuple[Layer, Hook]) -> Tensor:
        """Run only as far as the layer, with gradients if the masks or a hook ask for them."""
        with torch.set_grad_enabled(masks.requires_grad):
            run = partial(self._run, masks, stop_early=True)
            return run_with_hooks(self.network.module, run, hooks)[0]

    def outputs(self, masks: Tensor, reducer: Reducer) -> Reduced | None:
        return reducer(self.network, self._run(masks, stop_early=False)[1], len(self))

    def _run(self, masks: Tensor, stop_early: bool) -> tuple[Tensor, Any]:
        pictures, masks = self.pictures, masks[:, None]
        if masks.is_floating_point():
            covered = pictures + masks.to(pictures.dtype) * (self.cover - pictures)
        else:
            covered = torch.where(masks, self.cover, pictures)
        # A copy of the other inputs too, which the model is free to alter.
        others = _taken(self.batch, torch.arange(len(self), device=masks.device), len(self))
        batch = self.pixels.write(others, covered)
        forward, reduce = partial(self.network.forward, batch), partial(self._own_neuron, batch)
        (values,), output = capture(self.network.module, forward, [self.layer], reduce, stop_early)
        return values, output

    def _own_neuron(self, batch: Any, values: Values, layer: Layer) -> Tensor:
        pooled = self.network.pooled(batch, len(self), values, layer)
        return pooled.gather(1, self.neurons.to(pooled.device)[:, None])[:, 0]


def _taken(batch: Any, at: Tensor, n_rows: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _taken(part, at, n_rows) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_taken(part, at, n_rows) for part in batch)
    return batch[at] if batch.shape[:1] == (n_rows,) else batch
