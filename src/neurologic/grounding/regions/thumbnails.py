"""Small square pictures, with a region outlined and the rest dimmed."""

import base64
import io
from html import escape
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from neurologic.logic.display import Html

SIDE = 112
_OUTLINE = (255, 214, 0)
_BACKGROUND = 128
_DIMMED = 0.6
_MARGIN = 1.3
_LEAST_CROP = 0.45  # of the shorter side, so that a small region keeps its surroundings


def thumbnail(picture: np.ndarray) -> np.ndarray:
    return _padded(_fitted(picture))


def outlined(picture: np.ndarray, mask: np.ndarray, crops: bool) -> np.ndarray:
    if crops and mask.any():
        box = _around(mask)
        picture, mask = picture[box], mask[box]
    picture, inside = _fitted(picture), _fitted(mask.astype(np.uint8) * 255) > 127
    shown = np.where(inside[:, :, None], picture, _DIMMED * picture).astype(np.uint8)
    shown[ndimage.binary_dilation(inside) & ~inside] = _OUTLINE
    return _padded(shown)


def picture_html(picture: Any, caption: str = "") -> Html:
    """Return a picture that needs no other file. It may be a thumbnail, or a PIL one."""
    Image.fromarray(np.asarray(picture)).save(file := io.BytesIO(), "WEBP", quality=88)
    source = f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
    return Html(f'<img src="{source}" alt="{escape(caption)}" title="{escape(caption)}">')


def _fitted(picture: np.ndarray) -> np.ndarray:
    """A small picture keeps its pixels sharp."""
    how = (
        Image.Resampling.NEAREST if max(picture.shape[:2]) < SIDE / 2 else Image.Resampling.BICUBIC
    )
    return np.asarray(ImageOps.contain(Image.fromarray(picture), (SIDE, SIDE), how))


def _padded(picture: np.ndarray) -> np.ndarray:
    return np.asarray(
        ImageOps.pad(Image.fromarray(picture), (SIDE, SIDE), color=(_BACKGROUND,) * 3)
    )


def _around(mask: np.ndarray) -> tuple[slice, ...]:
    places = np.argwhere(mask)
    low, high = places.min(0), places.max(0) + 1
    side = max(_MARGIN * (high - low).max(), _LEAST_CROP * min(mask.shape))
    sides = np.minimum(round(side), mask.shape)
    starts = np.clip((low + high - sides) // 2, 0, mask.shape - sides)
    return tuple(slice(start, start + size) for start, size in zip(starts, sides, strict=True))
