"""Explanations of texts, which a notebook shows with the words that mattered highlighted."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd
from markupsafe import Markup

from neurologic._display.notebook import View
from neurologic._display.rendering import marked_text, render

Span = tuple[int, int]

_HEADINGS = {
    "network_prediction": "network",
    "hidden_prediction": "hidden rules",
    "prediction": "word rules",
    "rule": "word rule",
}
_SHADING = (
    "Orange words support the network's prediction and blue words oppose it, by how far masking "
    "each shifts its probability. Underlined words are causal, and grey ones were not tested."
)
_NOISE = 1e-5
_LARGE_SHIFT = 0.2
_PALEST, _DEEPEST = 0.3, 0.7


class Shade(NamedTuple):
    shift: float  # NaN for a word that was not tested
    opacity: float
    is_causal: bool


class TextExplanation(View):
    def _html(self, shown: pd.DataFrame) -> Markup:
        has_shifts = "shifts" in shown
        spans = shown["spans"]
        shades = map(_shades, shown["shifts"], spans) if has_shifts else map(dict.fromkeys, spans)
        texts = map(marked_text, shown["text"], shades)
        names = [name for name in _HEADINGS if name in shown]
        rows = zip(shown.index, texts, *(shown[name] for name in names), strict=True)
        table = render("table", rows, ["", "text", *map(_HEADINGS.get, names)])
        return table + render("notes", [_SHADING] if has_shifts else [])


def _shades(
    shifts: Sequence[tuple[str, int, int, float]], causal: Collection[Span]
) -> dict[Span, Shade]:
    largest = max([_NOISE, *(abs(shift) for *_, shift in shifts if not math.isnan(shift))])
    # A confident network barely moves, so shades are relative. Its text is only paler as a whole.
    depth = _PALEST + (_DEEPEST - _PALEST) * min(largest / _LARGE_SHIFT, 1)
    return {
        (start, end): Shade(shift, depth * math.sqrt(abs(shift) / largest), (start, end) in causal)
        for _, start, end, shift in shifts
    }


def text_column(texts: Sequence[str], index: pd.Index) -> pd.Series:
    """pandas' own strings cannot hold a lone surrogate."""
    try:
        return pd.Series(texts, index)
    except UnicodeEncodeError:
        return pd.Series(texts, index, dtype=object)
