"""Rows as a person reads them, in a notebook or a report."""

from collections.abc import Mapping
from itertools import islice
from os import PathLike

import numpy as np
import pandas as pd
from PIL import Image

from neurologic._display.formats import and_more
from neurologic._display.rendering import render

_CELLS = 30
_CHARACTERS = 600


def shown_value(value: object) -> str:
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e15 else f"{value:.5g}"
    return _cut(str(value))


def shown_input(item: object) -> str:
    """Show an image, a text, a row's values, or else the item's type and shape."""
    if isinstance(item, Image.Image):
        return render("image", item)
    if isinstance(item, str | PathLike):
        return _cut(str(item))
    if isinstance(item, Mapping):
        cells = [f"{name} = {shown_value(value)}" for name, value in islice(item.items(), _CELLS)]
        return ", ".join(and_more(cells, len(item)))
    shape = getattr(item, "shape", None) or getattr(item, "size", ())
    return f"{type(item).__name__} {' x '.join(map(str, np.atleast_1d(shape)))}".strip()


def _cut(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}\u2026"
