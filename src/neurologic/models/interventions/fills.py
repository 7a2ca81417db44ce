"""The fills that occlude a region. No built-in one depends on how the pixels are normalised."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from neurologic.models.interventions.occlusion import Pixels
from neurologic.models.interventions.saliency import cell_means
from neurologic.models.runtime.sizes import is_out_of_memory

Fill = str | Callable[[Tensor], Any]

_BLUR_CELLS = 7  # along the shorter side, at most
_SMALLEST_CELL = 16  # pixels


def _blurred(images: Tensor) -> Tensor:
    sides = images.shape[2:]
    cell = min(max(min(sides) / _BLUR_CELLS, _SMALLEST_CELL), min(sides) / 2)
    coarse = cell_means(images, cell)
    return functional.interpolate(coarse, sides, mode="bilinear")


FILLS: dict[str, Callable[[Tensor], Tensor]] = {
    "blur": _blurred,
    "mean": partial(torch.mean, dim=(2, 3), keepdim=True),
    "dark": partial(torch.amin, dim=(2, 3), keepdim=True),
}


def second_fill(fill: Fill) -> str:
    return "blur" if fill == "mean" else "mean"


def fill_values(fill: Fill, batch: Any, pixels: Pixels) -> Tensor:
    """Return the fill for a batch, as (rows, channels, height, width)."""
    given, images = pixels.as_given(batch), pixels.read(batch)
    if isinstance(fill, str):
        return FILLS[fill](images.float()).to(images.dtype).expand_as(images)
    result = fill(given.clone())
    try:
        values = torch.as_tensor(result).to(given).expand_as(given)
    except (RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise ValueError(
            f"fill must return images like those that it gets, of shape {tuple(given.shape)}, or "
            f"a colour that broadcasts to that. Got {getattr(result, 'shape', result)!r:.80}."
        ) from None
    if not values.isfinite().all():
        raise ValueError("fill returned NaN or infinity. It must return finite pixel values.")
    return pixels.canonical(values)
