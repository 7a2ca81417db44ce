"""Matplotlib plots of the answers to the audit's questions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from neurologic._utils.checks import check_count
from neurologic.report.plots.axes import axes_for, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_fidelity(found: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the result of ``evaluate``, with its 95% intervals.

    With groups, it shows the final rules beside the baselines in each.
    """
    measure = "accuracy" if "fidelity" not in getattr(found, "columns", ()) else "fidelity"
    _check_result(found, f"{measure}_low", "evaluate")
    if "stage" not in found.index.names or found.index.nlevels == 1:
        found = found.drop("network", errors="ignore")
        return _bars(ax, found.index, {measure: (found, measure)}, measure)
    stages = found.index.unique("stage")
    shown = [stages[stages.str.endswith("rules")][-1]] if stages.str.endswith("rules").any() else []
    shown += [name for name in stages if name.endswith(("surrogate", "baseline"))]
    series = {name: (found.xs(name, level="stage"), measure) for name in shown or stages}
    return _bars(ax, next(iter(series.values()))[0].index, series, measure)


def plot_column_effects(found: pd.DataFrame, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the ``k`` strongest columns from ``column_effects``, for the network and the rules."""
    _check_result(found, "network", "column_effects")
    top = _largest(found, found[["network", "rules"]].max(axis=1), k)
    top = top.sort_values("network", ascending=False, kind="stable")
    series = {side: (top, side) for side in ("network", "rules")}
    return _bars(ax, top.index, series, "share of answers that another row's value changes")


def plot_neuron_effects(found: pd.DataFrame, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
    """Plot what the ``k`` commonest classes lose to a swap, from ``neuron_effects``."""
    _check_result(found, "lost", "neuron_effects")
    top = _largest(found, found["rows"], k)
    names = {"its predicates' neurons": "lost", "as many at random": "lost_random"}
    series = {name: (top, column) for name, column in (names | {"all": "lost_all"}).items()}
    return _bars(ax, list(top.index), series, "share of the class's answers that a swap changes")


def plot_word_effects(found: pd.DataFrame, k: int = 5, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each word's shifts from ``word_effects``, for the ``k`` classes that move most."""
    _check_result(found, "shift", "word_effects")
    moved = found["shift"].abs().groupby(found["class"], sort=False).max().fillna(0)
    classes = moved.index[-1:] if len(moved) == 2 else _largest(moved, moved, k).index
    series = {label: (found[found["class"] == label], "shift") for label in classes}
    words = found[found["class"] == classes[0]]
    labels = [f"{one.word}, {one.edit} ({one.texts})" for one in words.itertuples()]
    whose = f"of {classes[0]} " if len(classes) == 1 else ""
    ax = _bars(ax, labels, series, f"shift in the probability {whose}".strip())
    ax.axvline(0, color="grey", linewidth=1)
    return ax


def plot_stability(found: pd.DataFrame, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the ``k`` that recur most, from ``stability``. Those that the rules lack are grey."""
    _check_result(found, "in_rules", "stability")
    top = _largest(found, found["share"], k)
    ax = _bars(ax, top.index, {"share": (top, "share")}, "share of the refits that use it")
    for bar, is_used in zip(ax.containers[-1], top["in_rules"], strict=True):
        bar.set_color("C0" if is_used else "lightgrey")
    return ax


def _check_result(found: Any, column: str, function: str) -> None:
    if not isinstance(found, pd.DataFrame) or column not in found or found.empty:
        raise TypeError(f"This plot takes the DataFrame that neurologic.{function} returns.")


def _largest(found: Any, sizes: pd.Series, k: int) -> Any:
    check_count("k", k)
    return found.iloc[np.argsort(-sizes.to_numpy(), kind="stable")[:k]]


def _bars(
    ax: "Axes | None",
    labels: Sequence[Any],
    series: Mapping[Any, tuple[pd.DataFrame, str]],
    quantity: str,
) -> "Axes":
    """Draw a bar of each series for each label, with an interval where its frame has one."""
    labels = [", ".join(map(str, one)) if isinstance(one, tuple) else str(one) for one in labels]
    ax, height = axes_for(ax, labels, len(series) / 2), 0.8 / len(series)
    bars = []
    for place, (frame, column) in enumerate(series.values()):
        values, errors = frame[column].to_numpy(), None
        if f"{column}_low" in frame:
            errors = np.abs(frame[[f"{column}_low", f"{column}_high"]].to_numpy().T - values)
        at = 0.4 - np.arange(len(labels)) - (place + 0.5) * height
        bars.append(ax.barh(at, values, height, xerr=errors, ecolor="grey"))
    ax.set_yticks(-np.arange(len(labels)), map(literal, labels))
    ax.set_xlabel(literal(quantity, width=70))
    if len(series) > 1:
        names = [literal(name) for name in series]
        ax.legend(bars, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
