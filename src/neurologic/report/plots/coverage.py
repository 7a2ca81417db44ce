"""A plot of how many rows the rules can answer at each precision."""

from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call
from neurologic.audit.certification import candidates_for, coverage_curve
from neurologic.audit.context import AuditContext
from neurologic.report.plots.axes import axes_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@one_call()
def plot_coverage(
    pipeline: BaseEstimator, X: object, *, confidence: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """Plot the fraction of rows answered against precision, as measured and as ``certify`` shows.

    The arguments are those of ``certify``. You may choose its ``precision`` from this plot, and
    then pass it the same rows.
    """
    context = AuditContext.of(pipeline, X, "plot_coverage")
    curve = coverage_curve(context, candidates_for(context, confidence), confidence).dropna()
    curve = curve.sort_values("answered", ascending=False)
    best = curve[curve["bound"] >= curve["bound"].cummax()]  # no wider rules have a higher bound
    ax = axes_for(ax)
    label = f"certified, with {100 * confidence:g}% confidence"
    ax.step(best["bound"], best["answered"], "o-", where="pre", markersize=3, label=label)
    ax.plot(curve["precision"], curve["answered"], ".:", color="grey", label="measured")
    ax.set(xlabel="precision: agreement with the network", ylabel="fraction of rows answered")
    ax.set_ylim(0, 1.02)
    ax.legend(frameon=False)
    return ax
