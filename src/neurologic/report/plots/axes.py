"""What every plot needs: axes that fit its labels, and the user's text kept as text."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_WIDTH = 32  # characters to a line
_LINE_INCHES = 0.19


def axes_for(ax: "Axes | None", row_labels: Sequence[str] = (), least_lines: float = 0) -> "Axes":
    """Return the user's axes, or new ones that are tall enough for a row per label."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error
    lines: float = max((len(literal(label).splitlines()) for label in row_labels), default=0)
    lines = max(lines, least_lines)
    height = max(4, 1 + len(row_labels) * (lines + 0.3) * _LINE_INCHES)
    return plt.subplots(figsize=(6.4, height), layout="constrained")[1]


def literal(text: Any, width: int = _LABEL_WIDTH) -> str:
    """Wrap the user's text, and keep matplotlib from reading its dollar signs as mathematics."""
    return textwrap.fill(str(text), width).replace("$", r"\$")
