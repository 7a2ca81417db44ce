"""Undoing the normalisation of a network's input images, so that they can be shown."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from neurologic.data.inputs import Inputs, as_inputs
from neurologic.models.adapters.images import is_image
from neurologic.models.interventions.occlusion import Pixels
from neurologic.models.network import Network
from neurologic.models.runtime.errors import suppress_unless_out_of_memory
from neurologic.models.runtime.sizes import halving

_SAMPLE = 32
_SWATCHES = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255], [255] * 3, [40, 120, 200]])
# (mean, standard deviation), of values from 0 to 1
_CONVENTIONS: list[tuple[Any, Any]] = [
    (0, 1),
    (0, 1 / 255),
    (0.5, 0.5),
    (0.5, 1),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP
    (0.1307, 0.3081),  # MNIST
]
_SLACK = 0.01


@dataclass(frozen=True, eq=False)
class Colours:
    """An affine map from channels to red, green and blue from 0 to 1. The shift is its last row."""

    matrix: np.ndarray
    is_known: bool = True

    @classmethod
    def find(cls, network: Network, rows: Inputs) -> "Colours | None":
        """Return None if the rows are not images."""
        sample = rows.take(np.unique(np.linspace(0, len(rows) - 1, _SAMPLE).astype(int)))
        if not (images := images_of(network, sample)):
            return None
        # A preprocessor may fail on any files but its own.
        with suppress_unless_out_of_memory(Exception), TemporaryDirectory() as folder:
            if colours := _by_swatches(network, sample, Path(folder)):
                return colours
        values = np.vstack([image.flatten(1).T.numpy() for image in images])
        return _by_convention(values) or _by_range(values)

    @classmethod
    def if_images(cls, network: Network, rows: Inputs) -> "Colours | None":
        """Like ``find``, but only for rows with channels. Three axes may as well hold signals."""
        pixels = Pixels.of(next(network.batches(rows.head()))[1])
        return None if pixels is None or pixels.channel_axis is None else cls.find(network, rows)

    def of(self, images: Iterable[Tensor]) -> list[np.ndarray]:
        """Return each (channels, height, width) tensor as (height, width, 3) bytes."""
        channels = (image.detach().float().cpu().movedim(0, -1).numpy() for image in images)
        colours = (image @ self.matrix[:-1] + self.matrix[-1] for image in channels)
        return [np.rint(255 * np.nan_to_num(rgb).clip(0, 1)).astype(np.uint8) for rgb in colours]


def images_of(network: Network, rows: Inputs) -> list[Tensor]:
    """Return each row as the network gets it, or an empty list if the rows are not images."""

    def read(divisor: int) -> list[Tensor]:
        images: list[Tensor] = []
        for _, batch in replace(network, batch_divisor=divisor).batches(rows):
            if (pixels := Pixels.of(batch, network)) is None:
                return []
            images += pixels.read(batch).float().cpu()
        return images

    return halving(read)


def _by_swatches(network: Network, rows: Inputs, folder: Path) -> Colours | None:
    """If the rows are raw images, fit the map by running the preprocessor on solid colours."""
    example = next(iter(rows.take(np.arange(1)).copy()))
    if not network.preprocessors or not is_image(example):
        return None
    swatches: Any = [_swatch(example, colour, folder) for colour in _SWATCHES]
    if hasattr(rows.data, "shape"):
        swatches = (torch.stack if torch.is_tensor(example) else np.stack)(swatches)
    images = images_of(network, as_inputs(swatches))
    middles = [image[:, image.shape[1] // 2, image.shape[2] // 2] for image in images]
    inputs = np.c_[np.array(middles), np.ones(len(middles))]
    wanted = _SWATCHES / 255
    if inputs.shape[1] == 2 or np.ndim(example) == 2 or getattr(example, "mode", "") == "L":
        inputs, wanted = inputs[[0, 4]], wanted[[0, 4]]  # only black and white survive in grey
    matrix = np.linalg.lstsq(inputs, wanted)[0]
    return Colours(matrix) if np.abs(inputs @ matrix - wanted).max() < _SLACK else None


def _swatch(example: Any, colour: np.ndarray, folder: Path) -> Any:
    """Return an image of one colour, in the same form as another."""
    if isinstance(example, str | os.PathLike):
        path = folder / f"{'-'.join(map(str, colour))}.png"
        Image.new("RGB", (256, 256), tuple(colour.tolist())).save(path)
        return str(path) if isinstance(example, str) else path
    if hasattr(example, "getpixel"):
        return Image.new("RGB", example.size, tuple(colour.tolist())).convert(example.mode)
    if 3 not in example.shape:
        colour = colour[:1]
    elif example.shape[0] == 3:
        colour = colour[:, None, None]
    flat = np.broadcast_to(colour, example.shape).astype(np.uint8)
    return torch.from_numpy(flat) if torch.is_tensor(example) else flat


def _by_convention(values: np.ndarray) -> Colours | None:
    """Try common normalisations. The right one gives whole bytes, unless images were resized."""
    zeros = np.zeros(values.shape[1])
    fitting = []
    for mean, spread in _CONVENTIONS:
        if np.size(mean) in (1, values.shape[1]):
            plain = values * spread + mean
            if plain.min() >= -_SLACK and plain.max() <= 1 + _SLACK:
                colours = Colours(_scaled(zeros + spread, zeros + mean))
                if np.abs(255 * plain - np.rint(255 * plain)).max() < _SLACK:
                    return colours
                if (mean, spread) == (0, 1) or np.ptp(plain, axis=0).min() > 0.9:
                    fitting.append(colours)
    return fitting[0] if fitting else None


def _by_range(values: np.ndarray) -> Colours:
    """Stretch each channel over its range, which is exact if it reaches both 0 and 255."""
    low = np.nanmin(values, 0)
    span = np.nanmax(values, 0) - low
    scale = 1 / np.where(span > 0, span, 1)
    return Colours(_scaled(scale, -low * scale), is_known=False)


def _scaled(scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Show the first three channels as colours, and fewer as the grey of their mean."""
    count = len(scale)
    mix = np.eye(count, 3) if count >= 3 else np.full((count, 3), 1 / count)
    return np.vstack([scale[:, None] * mix, shift @ mix])
