"""Opening image files and PIL images in any mode, and preprocessing them for a model."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

_USUAL_KEYS = ("pixel_values", "image", "img")


def is_image(value: object) -> bool:
    """Tell whether this is a path or a raw image, as opposed to preprocessed pixels."""
    is_stored = getattr(value, "dtype", None) in (np.uint8, torch.uint8)
    return is_stored or hasattr(value, "getpixel") or isinstance(value, str | os.PathLike)


def images_among(columns: Any) -> Any:
    """Pick the images out of a batch that is a dict. Return any other batch unchanged."""
    if not isinstance(columns, Mapping):
        return columns

    def rank(column: Any) -> int:
        if isinstance(column[0], str):
            return 1 if Path(column[0]).suffix else 0  # a string with no suffix is only a name
        return 2 if is_image(column[0]) or np.ndim(column[0]) >= 2 else 0

    ranks = {key: rank(column) for key, column in columns.items()}
    keys = [key for key in ranks if ranks[key] == max(ranks.values())]
    usual = [key for key in _USUAL_KEYS if key in keys]
    if len(keys) > 1 and ranks[keys[0]] and not usual:
        raise ValueError(
            f"Each item has several images, {keys}. Have the data set give the one that the "
            "model reads under the key 'image'."
        )
    return columns[(usual or keys)[0]]


def open_image(image: Any, mode: str) -> Any:
    """Turn a path or PIL image into an upright PIL image in ``mode``. Return anything else as is.

    Transparency is dropped, as transformers, timm and torchvision drop it.
    """
    if isinstance(image, str | os.PathLike):
        image = _read(Path(image).expanduser())
    if not hasattr(image, "getpixel"):
        return image
    # Pillow may open 16-bit files of these formats in its 32-bit mode.
    is_widened = image.mode == "I" and image.format in ("PNG", "PPM")
    is_sixteen_bit = is_widened or image.mode.startswith("I;16")
    if image.mode in ("I", "F") and not is_sixteen_bit:
        raise ValueError(
            f"An image in Pillow's mode {image.mode!r} has no fixed value for white. Convert "
            "all the images to 8 bits, using the value for white that the model was trained "
            "with: Image.fromarray(np.uint8(255 * (np.asarray(image) / white).clip(0, 1)))."
        )
    image = ImageOps.exif_transpose(image)
    if is_sixteen_bit:  # converting would clip it to 8 bits, and leave most of it white
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    if image.mode == "P":  # converting a transparent palette directly makes Pillow warn
        image = image.convert("RGBA")
    return image.convert(mode)


class ImagePreprocessor(ABC):
    """Turns a batch of paths or images into the pixel tensor that a model takes."""

    def __call__(self, batch: Any) -> Any:
        images = images_among(batch)
        is_prepared = torch.is_tensor(images) and images.is_floating_point()
        return images if is_prepared else self._prepare(images)

    @abstractmethod
    def _prepare(self, images: Iterable[object]) -> Tensor | Mapping[str, Tensor]: ...


@dataclass
class HubImages(ImagePreprocessor):
    processor: Callable[..., Mapping[str, Tensor]]  # a Hugging Face image processor
    mode: str = "RGB"

    def _prepare(self, images: Iterable[object]) -> Mapping[str, Tensor]:
        opened = [open_image(image, self.mode) for image in images]
        return self.processor(opened, return_tensors="pt")


@dataclass
class TimmImages(ImagePreprocessor):
    to_pixels: Callable[[Image.Image], Tensor]  # the transform that the model's config describes
    mode: str

    @classmethod
    def of(cls, module: nn.Module) -> Self:
        from timm import data

        config = data.resolve_model_data_config(module)
        return cls(data.create_transform(**config), "L" if config["input_size"][0] == 1 else "RGB")

    def _prepare(self, images: Iterable[object]) -> Tensor:
        opened = (open_image(_array_to_pil(image), self.mode) for image in images)
        return torch.stack([self.to_pixels(image) for image in opened])


def _array_to_pil(image: object) -> object:
    if not hasattr(image, "shape"):
        return image
    array = np.asarray(image)
    channels_first = array.ndim == 3 and array.shape[0] in (1, 3)
    return Image.fromarray((np.moveaxis(array, 0, -1) if channels_first else array).squeeze())


def _read(path: Path) -> Image.Image:
    try:
        # Given a file name, Pillow memory-maps an uncompressed TIFF, and garbles a rotated one.
        with path.open("rb") as file, Image.open(file) as image:
            image.load()
            return image
    except OSError as error:
        raise ValueError(f"Cannot read an image from {path}: {error}. Drop that row.") from None
