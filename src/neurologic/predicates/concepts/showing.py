"""Where a concept fires in a text or an image, and how to show that.

Two functions read codes from the network. Each other one takes a row's code at each position.
"""

import math
from functools import cache

import numpy as np
import pandas as pd
from markupsafe import Markup
from PIL import Image

from neurologic._display.rendering import marked_text
from neurologic._display.thumbnails import outlined
from neurologic.data.inputs import Inputs
from neurologic.models.network import Network
from neurologic.models.positions import read_positions, word_values
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.text.words import Word

_OF_PEAK = 0.5  # a concept fires where it reaches this fraction of its peak in the row
_EXTRA_TOKENS = 8  # class and register tokens, which come before an image's patches
_MISFIT_PER_TOKEN = 0.02
_EXCERPT = 300  # characters


def read_codes(
    predicate_set: PredicateSet, rows: Inputs, indices: np.ndarray, concepts: np.ndarray
) -> list[np.ndarray]:
    """Return, for each pair of a prepared row's index and a concept, the code at each position.

    A row is run once, however many pairs it is in. Positions that are not pooled hold NaN.
    """
    if not len(indices):
        return []
    distinct, places = np.unique(indices, return_inverse=True)
    slots = pd.Series(places).groupby(places).cumcount().to_numpy()
    features = np.zeros((len(distinct), slots.max() + 1), dtype=int)
    features[places, slots] = concepts
    layer, n_jobs = predicate_set.layer, predicate_set.predictor.n_jobs
    assert layer is not None
    codes = read_positions(predicate_set.network(), rows.take(distinct), layer, features, n_jobs)
    return [codes[place][:, slot] for place, slot in zip(places, slots, strict=True)]


def read_cluster_codes(
    predicate_set: PredicateSet, rows: Inputs, indices: np.ndarray, clusters: np.ndarray
) -> list[np.ndarray]:
    """Do the same for pairs of an index and a row of ``clusters``, as (positions, concepts)."""
    width = clusters.shape[1]
    codes = read_codes(predicate_set, rows, np.repeat(indices, width), clusters.ravel())
    return [np.column_stack(codes[start : start + width]) for start in range(0, len(codes), width)]


def _level(codes: np.ndarray) -> float:
    return _OF_PEAK * np.nanmax(codes, initial=0)


def firing_words(network: Network, text: str, codes: np.ndarray) -> list[Word]:
    """Return the words on which a concept fires, strongest first. None do without a tokenizer."""
    pairs = word_values(network, text, codes[:, None]) or []
    level = _level(codes)  # the peak may be at a punctuation mark, which is no word
    return [word for word, value in sorted(pairs, key=lambda pair: -pair[1][0]) if value > level]


def firing_pixels(codes: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Return a mask of the pixels at which a concept fires: none, if the layer has no map."""
    if len(codes) == 1:
        return np.zeros(sides, dtype=bool)
    height, width = _grid(len(codes), sides)
    cells = np.nan_to_num(codes[-height * width :]).reshape(height, width).astype(np.float32)
    smooth = Image.fromarray(cells).resize((sides[1], sides[0]), Image.Resampling.BILINEAR)
    return np.asarray(smooth) > _level(np.asarray(smooth))


@cache
def _grid(n_positions: int, sides: tuple[int, ...]) -> tuple[int, int]:
    """Return the height and width of the map that is most like the image in shape."""

    def misfit(grid: tuple[int, int]) -> float:
        stretch = abs(math.log(grid[0] * sides[1] / (grid[1] * sides[0])))
        return stretch + _MISFIT_PER_TOKEN * (n_positions - math.prod(grid))

    counts = range(n_positions - _EXTRA_TOKENS, n_positions + 1)
    return min(((h, n // h) for n in counts for h in range(1, n + 1) if n % h == 0), key=misfit)


def highlighted_text(network: Network, text: str, codes: np.ndarray) -> Markup:
    """Highlight the words on which a concept fires. A long text is cut around the strongest."""
    words = firing_words(network, text, codes)
    middle = words[0].start if words else 0
    start = max(min(middle - _EXCERPT // 2, len(text) - _EXCERPT), 0)
    end = start + _EXCERPT
    spans = [(w.start - start, w.end - start) for w in words if start <= w.start and w.end <= end]
    excerpt = marked_text(text[start:end], dict.fromkeys(spans))
    return ("\u2026" if start else "") + excerpt + ("\u2026" if end < len(text) else "")


def outlined_image(image: np.ndarray, codes: np.ndarray, crops: bool) -> Image.Image:
    """Outline where a concept fires in an image from ``Colours.of``, and dim the rest."""
    mask = firing_pixels(codes, image.shape[:2])
    return Image.fromarray(outlined(image, mask if mask.any() else ~mask, crops))
