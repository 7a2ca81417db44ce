"""Matplotlib plots of the results of the audit functions."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neurologic._utils.checks import check_count
from neurologic.report.plots.axes import bars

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
        return bars(ax, found.index, {measure: (found, measure)}, measure)
    stages = found.index.unique("stage")
    shown = [name for name in stages if name.endswith("rules")][-1:]
    shown += [name for name in stages if name.endswith(("surrogate", "baseline"))]
    series = {name: (found.xs(name, level="stage"), measure) for name in shown or stages}
    return bars(ax, next(iter(series.values()))[0].index, series, measure)


def plot_column_effects(found: pd.DataFrame, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the ``k`` strongest columns from ``column_effects``, for the network and the rules."""
    _check_result(found, "network", "column_effects")
    top = _largest(found, found[["network", "rules"]].max(axis=1), k)
    top = top.sort_values("network", ascending=False, kind="stable")
    series = {side: (top, side) for side in ("network", "rules")}
    return bars(ax, top.index, series, "fraction of predictions changed by permutation")


def plot_neuron_effects(found: pd.DataFrame, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the activation patching in ``neuron_effects``, for the ``k`` most common classes."""
    _check_result(found, "lost", "neuron_effects")
    top = _largest(found, found["rows"], k)
    names = {"its predicates": "lost", "as many at random": "lost_random"}
    series = {name: (top, column) for name, column in (names | {"all": "lost_all"}).items()}
    return bars(ax, top.index, series, "fraction of predictions changed by patching")


def plot_word_effects(found: pd.DataFrame, k: int = 5, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each word's shifts from ``word_effects``, for the ``k`` classes that move most."""
    _check_result(found, "shift", "word_effects")
    moved = found["shift"].abs().groupby(found["class"], sort=False).max().fillna(0)
    classes = moved.index[-1:] if len(moved) == 2 else _largest(moved, moved, k).index
    series = {label: (found[found["class"] == label], "shift") for label in classes}
    words = found[found["class"] == classes[0]]
    labels = [f"{row.word}, {row.edit} ({row.texts})" for row in words.itertuples()]
    whose = f"of {classes[0]} " if len(classes) == 1 else ""
    ax = bars(ax, labels, series, f"shift in the probability {whose}".strip())
    ax.axvline(0, color="grey", linewidth=1)
    return ax


def plot_stability(found: pd.DataFrame, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the ``k`` most frequent rows of ``stability``. Those not in the rules are grey."""
    _check_result(found, "in_rules", "stability")
    top = _largest(found, found["share"], k)
    ax = bars(ax, top.index, {"share": (top, "share")}, "fraction of the refits that use it")
    for bar, is_used in zip(ax.containers[-1], top["in_rules"], strict=True):
        bar.set_color("C0" if is_used else "lightgrey")
    return ax


def _check_result(frame: object, column: str, function: str) -> None:
    if not isinstance(frame, pd.DataFrame) or column not in frame or frame.empty:
        raise TypeError(f"This plot takes the DataFrame that neurologic.{function} returns.")


def _largest(frame: pd.DataFrame, sizes: pd.Series, k: int) -> pd.DataFrame:
    check_count("k", k)
    return frame.iloc[np.argsort(-sizes.to_numpy(), kind="stable")[:k]]
