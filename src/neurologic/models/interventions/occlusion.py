"""Finding the images in a network's input, and running it with part of each covered."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from neurologic.models.layers import Layer
from neurologic.models.network import Network, Reducer
from neurologic.models.outputs import Reduced
from neurologic.models.runtime.borrowing import borrowing
from neurologic.models.runtime.hooks import Hook, StopForward, capture, run_with_hooks
from neurologic.models.runtime.tensors import cloned, named_parts

_SMALLEST_SIDE = 4
_MOST_COLOURS = 4  # more channels than this are bands, and may outnumber a side's pixels


class Pixels(NamedTuple):
    """Where a batch holds its images, and which axis their channels."""

    key: Any  # a name, or a position among the arguments
    channel_axis: int | None

    @classmethod
    def of(cls, batch: Any, network: Network | None = None) -> "Pixels | None":
        """Return None unless the batch has just one input of images.

        Where there are many bands, the ``network`` shows on which axis. Else the shape is judged.
        """
        if len(found := cls.all_in(batch)) != 1:
            return None
        pixels = found[0]
        shape = pixels.as_given(batch).shape
        if network is None or len(shape) == 3 or min(shape[1], shape[3]) <= _MOST_COLOURS:
            return pixels
        axis = borrowing(network.module, partial(_axis_convolved, network, batch, pixels))
        return pixels if axis is None else cls(pixels.key, axis)

    @classmethod
    def all_in(cls, batch: Any) -> list["Pixels"]:
        """Find the tensors of real numbers that have a height and a width."""
        parts = named_parts(batch)
        found: dict[Pixels, torch.Size] = {}
        for key, part in parts.items():
            if isinstance(part, Tensor) and part.is_floating_point() and part.ndim in (3, 4):
                pixels = cls(key, _axis_by_shape(part.shape))
                if min(sides := pixels.canonical(part).shape[2:]) >= _SMALLEST_SIDE:
                    found[pixels] = sides
        in_channels = {found[one] for one in found if one.channel_axis is not None}

        def is_image(pixels: Pixels) -> bool:
            """Beside other images, three axes may as well hold a mask or a sequence."""
            if len(found) == 1 or pixels.channel_axis is not None:
                return True
            part = parts[pixels.key]
            is_mask = bool(((part == 0) | (part == 1)).all())
            return not is_mask and (not in_channels or found[pixels] in in_channels)

        return list(filter(is_image, found))

    def name_in(self, module: nn.Module) -> str:
        """Return what the module's ``forward`` calls this input."""
        if isinstance(self.key, str):
            return self.key
        parameters = inspect.signature(module.forward).parameters.values()
        names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
        return names[self.key] if self.key < len(names) else f"argument {self.key + 1}"

    def as_given(self, batch: Any) -> Tensor:
        return named_parts(batch)[self.key]

    def canonical(self, given: Tensor) -> Tensor:
        """Return (rows, channels, height, width)."""
        return given[:, None] if self.channel_axis is None else given.movedim(self.channel_axis, 1)

    def read(self, batch: Any) -> Tensor:
        return self.canonical(self.as_given(batch))

    def write(self, batch: Any, images: Tensor) -> Any:
        axis = self.channel_axis
        given = (images[:, 0] if axis is None else images.movedim(1, axis)).contiguous()
        parts = named_parts(batch) | {self.key: given}
        return parts if isinstance(batch, Mapping) else tuple(parts.values())


def _axis_by_shape(shape: torch.Size) -> int | None:
    """Colours are few. Of many bands, the two axes that are most alike are taken for the sides."""
    if len(shape) == 3:
        return None
    _, first, middle, last = shape
    if min(first, last) <= _MOST_COLOURS:
        return -1 if last < first else 1
    return -1 if max(first / middle, middle / first) < max(last / middle, middle / last) else 1


def _axis_convolved(network: Network, batch: Any, pixels: Pixels) -> int | None:
    """Put NaN at one end of the last axis, and see if a convolution gets a channel or a column."""
    received: list[Tensor] = []

    def stop(values: Any) -> None:
        received.append(values.isnan())
        raise StopForward

    marked = cloned(batch)
    pixels.as_given(marked)[..., 0] = torch.nan
    children = network.module.named_modules()
    hooks = [(Layer(path, True), stop) for path, one in children if isinstance(one, nn.Conv2d)]
    try:
        if hooks:
            run_with_hooks(network.module, partial(network.forward, marked), hooks)
    except (AssertionError, ValueError):  # a network that checks its input
        return None
    if not received or received[0].all() or not received[0].any():
        return None
    return -1 if received[0].float().mean((-2, -1)).max() > 0.5 else 1


@dataclass
class OccludedBatch:
    """A batch of images, each with what covers it and a neuron to watch.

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
    def images(self) -> Tensor:
        return self.pixels.read(self.batch)

    def take(self, at: Tensor) -> "OccludedBatch":
        """Select rows by positions on the host, where some of the inputs may be too."""
        batch = _taken(self.batch, at, len(self))
        return replace(self, batch=batch, cover=self.cover[at], neurons=self.neurons[at])

    def uncovered(self) -> Tensor:
        return torch.zeros_like(self.images[:, 0], dtype=torch.bool)

    def activations(self, masks: Tensor, *hooks: tuple[Layer, Hook]) -> Tensor:
        """Run only as far as the layer, with gradients if the masks or a hook ask for them."""
        with torch.set_grad_enabled(masks.requires_grad):
            run = partial(self._run, masks, stop_early=True)
            return run_with_hooks(self.network.module, run, hooks)[0]

    def outputs(self, masks: Tensor, reducer: Reducer) -> Reduced | None:
        return reducer(self.network, self._run(masks, stop_early=False)[1], len(self))

    def _run(self, masks: Tensor, stop_early: bool) -> tuple[Tensor, Any]:
        images = self.images
        masks = masks[:, None]
        if masks.is_floating_point():
            covered = images + masks.to(images.dtype) * (self.cover - images)
        else:
            covered = torch.where(masks, self.cover, images)
        batch = self.pixels.write(cloned(self.batch), covered)  # the model may alter its inputs
        forward = partial(self.network.forward, batch)
        pool = partial(self.network.pooled, batch, len(self))
        (pooled,), output = capture(self.network.module, forward, [self.layer], pool, stop_early)
        return pooled.gather(1, self.neurons.to(pooled.device)[:, None])[:, 0], output


def _taken(batch: Any, at: Tensor, n_rows: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _taken(part, at, n_rows) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_taken(part, at, n_rows) for part in batch)
    return batch[at] if getattr(batch, "shape", ())[:1] == (n_rows,) else batch
