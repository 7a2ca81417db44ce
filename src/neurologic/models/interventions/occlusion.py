"""Finding the images in a network's input, and running it with part of each occluded."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from neurologic.models.layers import Layer
from neurologic.models.network import Batch, Network, Reducer
from neurologic.models.outputs import Reduced
from neurologic.models.runtime.borrowing import Result, borrowing
from neurologic.models.runtime.hooks import Hook, StopForward
from neurologic.models.runtime.tensors import cloned, named_parts

_SMALLEST_SIDE = 4
_MOST_COLOURS = 4  # more channels than this are bands, and may outnumber a side's pixels


class Pixels(NamedTuple):
    """Which part of a batch holds the images, and which axis holds their channels."""

    key: int | str  # a name, or a position among the arguments
    channel_axis: int | None

    @classmethod
    def of(cls, batch: Batch, network: Network | None = None) -> "Pixels | None":
        """Return None unless the batch has just one input of images.

        With many channels the shape is ambiguous, so the ``network`` is run to find their axis.
        """
        if len(candidates := cls.all_in(batch)) != 1:
            return None
        pixels = candidates[0]
        shape = pixels.as_given(batch).shape
        if network is None or len(shape) == 3 or min(shape[1], shape[3]) <= _MOST_COLOURS:
            return pixels
        axis = borrowing(network.module, partial(_axis_convolved, network, batch, pixels))
        return pixels if axis is None else cls(pixels.key, axis)

    @classmethod
    def all_in(cls, batch: Batch) -> list["Pixels"]:
        """Find the tensors of real numbers that have a height and a width."""
        parts = named_parts(batch)
        candidates: dict[Pixels, torch.Size] = {}
        for key, part in parts.items():
            if isinstance(part, Tensor) and part.is_floating_point() and part.ndim in (3, 4):
                pixels = cls(key, _axis_by_shape(part.shape))
                if min(sides := pixels.canonical(part).shape[2:]) >= _SMALLEST_SIDE:
                    candidates[pixels] = sides
        image_sides = {sides for pixels, sides in candidates.items() if pixels.channel_axis}

        def is_image(pixels: Pixels) -> bool:
            """Beside other images, three axes may as well hold a mask or a sequence."""
            if len(candidates) == 1 or pixels.channel_axis is not None:
                return True
            part = parts[pixels.key]
            is_mask = bool(((part == 0) | (part == 1)).all())
            return not is_mask and (not image_sides or candidates[pixels] in image_sides)

        return list(filter(is_image, candidates))

    def name_in(self, module: nn.Module) -> str:
        """Return what the module's ``forward`` calls this input."""
        if isinstance(self.key, str):
            return self.key
        parameters = inspect.signature(module.forward).parameters.values()
        names = [arg.name for arg in parameters if arg.kind <= arg.POSITIONAL_OR_KEYWORD]
        return names[self.key] if self.key < len(names) else f"argument {self.key + 1}"

    def as_given(self, batch: Batch) -> Tensor:
        return named_parts(batch)[self.key]

    def canonical(self, given: Tensor) -> Tensor:
        """Return (rows, channels, height, width)."""
        return given[:, None] if self.channel_axis is None else given.movedim(self.channel_axis, 1)

    def read(self, batch: Batch) -> Tensor:
        return self.canonical(self.as_given(batch))

    def write(self, batch: Batch, images: Tensor) -> Batch:
        axis = self.channel_axis
        given = (images[:, 0] if axis is None else images.movedim(1, axis)).contiguous()
        parts = named_parts(batch) | {self.key: given}
        return parts if isinstance(batch, Mapping) else tuple(parts.values())


def _axis_by_shape(shape: torch.Size) -> int | None:
    """Guess the channel axis: a short one, or else the one least like the middle axis in size."""
    if len(shape) == 3:
        return None
    _, first, middle, last = shape
    if min(first, last) <= _MOST_COLOURS:
        return -1 if last < first else 1
    return -1 if max(first / middle, middle / first) < max(last / middle, middle / last) else 1


def _axis_convolved(network: Network, batch: Batch, pixels: Pixels) -> int | None:
    """Put NaN at one end of the last axis, and see if a convolution gets a channel or a column."""
    received: list[Tensor] = []

    def stop(values: Any) -> None:
        received.append(values.isnan())
        raise StopForward

    marked = cloned(batch)
    pixels.as_given(marked)[..., 0] = torch.nan
    children = network.module.named_modules()
    hooks = [(Layer(path, True), stop) for path, child in children if isinstance(child, nn.Conv2d)]
    try:
        if hooks:
            network.forward(marked, hooks)
    except (AssertionError, ValueError):  # a network that checks its input
        return None
    if not received or received[0].all() or not received[0].any():
        return None
    return -1 if received[0].float().mean((-2, -1)).max() > 0.5 else 1


@dataclass
class OccludedBatch:
    """A batch of images, each with a fill to occlude it with and a neuron to read.

    A mask is (rows, height, width): true where occluded, or the fraction of fill to blend in.
    Use it only inside ``occluding``.
    """

    network: Network
    layer: Layer
    batch: Batch
    pixels: Pixels
    fill: Tensor
    neurons: Tensor

    def __len__(self) -> int:
        return len(self.neurons)

    @property
    def images(self) -> Tensor:
        return self.pixels.read(self.batch)

    def take(self, indices: Tensor) -> "OccludedBatch":
        """Select rows. The indices must be on the CPU, since some of the inputs may be."""
        batch = _take_rows(self.batch, indices, len(self))
        return replace(self, batch=batch, fill=self.fill[indices], neurons=self.neurons[indices])

    def empty_masks(self) -> Tensor:
        return torch.zeros_like(self.images[:, 0], dtype=torch.bool)

    def activations(self, masks: Tensor, *hooks: tuple[Layer, Hook]) -> Tensor:
        """Run only as far as the layer, with gradients if the masks or a hook ask for them."""
        with torch.set_grad_enabled(masks.requires_grad):
            batch = self._occluded(masks)
            (pooled,), _ = self.network.capture(batch, len(self), [self.layer], True, hooks)
            return pooled.gather(1, self.neurons.to(pooled.device)[:, None])[:, 0]

    def outputs(self, masks: Tensor, reducer: Reducer) -> Reduced | None:
        return reducer(self.network, self.network.forward(self._occluded(masks)), len(self))

    def _occluded(self, masks: Tensor) -> Batch:
        images = self.images
        masks = masks[:, None]
        if masks.is_floating_point():
            occluded = images + masks.to(images.dtype) * (self.fill - images)
        else:
            occluded = torch.where(masks, self.fill, images)
        return self.pixels.write(cloned(self.batch), occluded)  # the model may alter its inputs


def occluding(network: Network, work: Callable[[], Result]) -> Result:
    """Call ``work`` with the module borrowed, in a mode that allows gradients for saliency."""
    with torch.inference_mode(False):
        return borrowing(network.module, work)


def _take_rows(batch: Batch, indices: Tensor, n_rows: int) -> Batch:
    if isinstance(batch, Mapping):
        return {key: _take_rows(part, indices, n_rows) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_take_rows(part, indices, n_rows) for part in batch)
    return batch[indices] if getattr(batch, "shape", ())[:1] == (n_rows,) else batch
