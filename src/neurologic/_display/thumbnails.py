"""Small square images, with a region outlined and the rest dimmed."""

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

SIDE = 112
_OUTLINE = (255, 214, 0)
_BACKGROUND = 128
_DIMMED = 0.6
_MARGIN = 1.3
_MIN_CROP = 0.45  # of the shorter side, so that a small region keeps its surroundings


def thumbnail(image: np.ndarray) -> np.ndarray:
    return _padded(_fitted(image))


def outlined(image: np.ndarray, mask: np.ndarray, crops: bool) -> np.ndarray:
    if crops and mask.any():
        box = _around(mask)
        image, mask = image[box], mask[box]
    image = _fitted(image)
    inside = _fitted(mask.astype(np.uint8) * 255) > 127
    shown = np.where(inside[:, :, None], image, _DIMMED * image).astype(np.uint8)
    shown[ndimage.binary_dilation(inside) & ~inside] = _OUTLINE
    return _padded(shown)


def _fitted(image: np.ndarray) -> np.ndarray:
    """Resize an image to fit the thumbnail, keeping a small one's pixels sharp."""
    is_small = max(image.shape[:2]) < SIDE / 2
    method = Image.Resampling.NEAREST if is_small else Image.Resampling.BICUBIC
    return np.asarray(ImageOps.contain(Image.fromarray(image), (SIDE, SIDE), method))


def _padded(image: np.ndarray) -> np.ndarray:
    return np.asarray(ImageOps.pad(Image.fromarray(image), (SIDE, SIDE), color=(_BACKGROUND,) * 3))


def _around(mask: np.ndarray) -> tuple[slice, ...]:
    pixels = np.argwhere(mask)
    low, high = pixels.min(0), pixels.max(0) + 1
    side = max(_MARGIN * (high - low).max(), _MIN_CROP * min(mask.shape))
    sides = np.minimum(round(side), mask.shape)
    starts = np.clip((low + high - sides) // 2, 0, mask.shape - sides)
    return tuple(slice(start, start + size) for start, size in zip(starts, sides, strict=True))
