"""Pictures as people have them: files, and PIL pictures in any mode."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch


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
        from PIL import Image

        # Converting would clip 16 bits to 8, and leave most of the picture white.
        picture = Image.fromarray((np.asarray(picture) // 257).clip(0, 255).astype(np.uint8))
    return picture.convert(mode)


def _read(path: Path) -> Any:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as picture:
            return ImageOps.exif_transpose(picture)  # upright, as a viewer shows it
    except OSError as error:
        raise ValueError(f"Cannot read a picture from {path}: {error}. Drop that row.") from None
