"""Pictures as people have them: files, and PIL pictures in any mode."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps


def is_picture(value: Any) -> bool:
    """Tell a path, or a picture as it is stored, from pixels that are ready for a model."""
    is_stored = getattr(value, "dtype", None) in (np.uint8, torch.uint8)
    return is_stored or hasattr(value, "getpixel") or isinstance(value, str | os.PathLike)


def pictures_among(columns: Mapping[str, Any]) -> Any:
    """Pick the pictures out of a batch of dicts, where a string may be a path or only a name."""

    def rank(column: Any) -> int:
        if isinstance(column[0], str):
            return 1 if Path(column[0]).suffix else 0
        return 2 if is_picture(column[0]) or np.ndim(column[0]) >= 2 else 0

    return max(columns.values(), key=rank)


def open_picture(picture: Any, mode: str) -> Any:
    """Return a path or a PIL picture as a PIL picture in that mode, and anything else as it is."""
    if isinstance(picture, str | os.PathLike):
        picture = _read(Path(picture).expanduser())
    if not hasattr(picture, "getpixel"):
        return picture
    if picture.mode.startswith("I") and np.asarray(picture).max() > 255:
        # Converting would clip 16 bits to 8, and leave most of the picture white.
        picture = Image.fromarray((np.asarray(picture) // 257).clip(0, 255).astype(np.uint8))
    return picture.convert(mode)


@dataclass
class TimmPictures:
    """From pictures to pixels, as a timm model's own config says."""

    to_pixels: Any
    mode: str

    @classmethod
    def of(cls, module: Any) -> "TimmPictures":
        from timm import data

        config = data.resolve_model_data_config(module)
        return cls(data.create_transform(**config), "L" if config["input_size"][0] == 1 else "RGB")

    def __call__(self, pictures: Any) -> Any:
        if isinstance(pictures, Mapping):  # a data set's items
            pictures = pictures_among(pictures)
        if torch.is_tensor(pictures) and pictures.is_floating_point():
            return pictures
        opened = (open_picture(_from_bytes(picture), self.mode) for picture in pictures)
        return torch.stack([self.to_pixels(picture) for picture in opened])


def _from_bytes(picture: Any) -> Any:
    if not hasattr(picture, "shape"):
        return picture
    array = np.asarray(picture)
    is_first = array.ndim == 3 and array.shape[0] in (1, 3)
    return Image.fromarray((np.moveaxis(array, 0, -1) if is_first else array).squeeze())


def _read(path: Path) -> Any:
    try:
        with Image.open(path) as picture:
            return ImageOps.exif_transpose(picture)  # upright, as a viewer shows it
    except OSError as error:
        raise ValueError(f"Cannot read a picture from {path}: {error}. Drop that row.") from None
