"""What the plots share: axes that fit their labels, and bars with intervals."""

import textwrap
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_WIDTH = 32  # characters per line
_LINE_INCHES = 0.19


def axes_for(
    ax: "Axes | None", rows: Collection[str] = (), min_lines: float = 0, width: int = _LABEL_WIDTH
) -> "Axes":
    """Return the user's axes or new ones. Any ``rows`` label the heights 0, -1, -2 and so on."""
    labels = [literal(row, width) for row in rows]
    if ax is None:
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error
        lines = max([min_lines, *(len(label.splitlines()) for label in labels)])
        height = max(4, 1 + len(labels) * (lines + 0.3) * _LINE_INCHES)
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    if labels:
        ax.set_yticks(-np.arange(len(labels)), labels)
    return ax


def bars(
    ax: "Axes | None", rows: Collection, series: Mapping[str, tuple[pd.DataFrame, str]], xlabel: str
) -> "Axes":
    """Draw a bar per row for each named (frame, column), with an interval if the frame has one."""
    labels = [", ".join(map(str, row)) if isinstance(row, tuple) else str(row) for row in rows]
    ax = axes_for(ax, labels, len(series) / 2)
    height = 0.8 / len(series)
    drawn = []
    for index, (frame, column) in enumerate(series.values()):
        values = frame[column].to_numpy()
        bounds = [f"{column}_low", f"{column}_high"]
        errors = np.abs(frame[bounds].to_numpy().T - values) if bounds[0] in frame else None
        centres = 0.4 - np.arange(len(labels)) - (index + 0.5) * height
        drawn.append(ax.barh(centres, values, height, xerr=errors, ecolor="grey"))
    ax.set_xlabel(literal(xlabel, width=70))
    if len(series) > 1:
        names = [literal(name) for name in series]
        ax.legend(drawn, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def check_step(step: object, *kinds: type) -> None:
    if not isinstance(step, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        raise TypeError(
            f"This plot takes a {wanted}, not a {type(step).__name__}. From a pipeline, "
            "pass that step, such as pipe[0] or pipe[-1]."
        )
    check_is_fitted(step)


def literal(text: object, width: int = _LABEL_WIDTH) -> str:
    """Wrap the user's text, and keep matplotlib from reading its dollar signs as mathematics."""
    return textwrap.fill(str(text), width).replace("$", r"\$")
