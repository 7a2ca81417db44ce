"""A plot of a scorecard's points, column by column."""

from typing import TYPE_CHECKING

import numpy as np

from neurologic.grounding.tabular.scorecard.grounder import ScorecardGrounder
from neurologic.logic.clause import points_in
from neurologic.logic.rows import Scalar
from neurologic.logic.scorecard import entries_of
from neurologic.report.plots.axes import axes_for, check_step, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_scorecard(
    grounder: ScorecardGrounder, cls: Scalar | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the points of each column's ranges, and of each line of two conditions.

    With more than two classes, ``cls`` says whose score to plot.
    """
    check_step(grounder, ScorecardGrounder)
    if not (tables := points_in(grounder.rules_.clauses)):
        raise ValueError("This scorecard is a constant, so it has no points to plot.")
    names = (points := tables[0]).scored
    name = names[0] if len(names) == 1 else None
    if cls is not None:
        name = str(grounder.rules_.class_names.get(cls, cls))
    if name is None or name not in names:
        raise ValueError(f"cls must be one of {list(names)!r:.300}, got {cls!r}.")
    entries = list(entries_of(points))
    ax = axes_for(ax, [entry.test for entry in entries], width=55)
    heights = -np.arange(len(entries))
    values = [points.value(entry.points[names.index(name)]) for entry in entries]
    ax.barh(heights, values, color=["C0" if value > 0 else "C1" for value in values])
    for height, before, entry in zip(heights[1:], entries, entries[1:], strict=False):
        if before.column != entry.column:
            ax.axhline(height + 0.5, color="lightgrey", linewidth=0.5)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set(xlabel=literal(f"points for {name}"), ylim=(0.4 - len(entries), 0.6))
    return ax
