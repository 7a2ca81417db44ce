"""Numbers, lists and images, written the same way wherever a person sees them."""

import base64
import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from PIL.Image import Image

_CHARACTERS = 600


def and_more(shown: Sequence[str], total: int) -> list[str]:
    """Return the items shown, followed by "and N more" if there are fewer than ``total``."""
    return [*shown, f"and {total - len(shown):,} more"] if total > len(shown) else list(shown)


def listed(items: Sequence[str], limit: int = 8) -> str:
    return ", ".join(and_more(items[:limit], len(items)))


def percent(fraction: float | None) -> str:
    """Format a fraction, without rounding an imperfect score up to 100%."""
    if fraction is None or pd.isna(fraction):
        return ""
    text = f"{fraction:.1%}"
    return ">99.9%" if text == "100.0%" and not math.isclose(fraction, 1) else text


def number(count: float) -> str:
    return "" if pd.isna(count) else f"{count:,.0f}"


def shown_value(value: object) -> str:
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e15 else f"{value:.5g}"
    text = str(value)
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}\u2026"


def data_url(image: "Image") -> str:
    file = io.BytesIO()
    image.save(file, "WEBP", quality=88)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
