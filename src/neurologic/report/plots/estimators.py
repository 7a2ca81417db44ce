"""Matplotlib plots of what the estimators found."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from neurologic._utils.checks import check_count, check_option
from neurologic._utils.intervals import wilson_high, wilson_low
from neurologic.grounding.lexicon.grounder import LexiconGrounder
from neurologic.grounding.regions.grounder import CausalRegionGrounder
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.grounding.tokens.evidence import TOO_LITTLE
from neurologic.grounding.tokens.grounder import CausalTokenGrounder
from neurologic.grounding.tokens.summary import THIN_NOTE, why_untested, with_evidence
from neurologic.logic import Clause
from neurologic.models.adapters.datasets import as_rows
from neurologic.predicates.extractor import PredicateExtractor
from neurologic.predicates.truth_table import Provenance
from neurologic.report.plots.axes import axes_for, literal
from neurologic.rules.base import target_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 40
_MOST_CLASSES = 10
_MOST_ROWS = 30  # of crops


def plot_layers(sweep: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot purity and fidelity by layer, from ``sweep_layers``.

    A sweep of several settings is shown at its largest ``top_k`` and its first method.
    """
    rows = _first_method(sweep)
    rows = rows[_sizes(rows) == _sizes(rows).max()]
    ax, at = axes_for(ax), np.arange(len(rows))
    for name in (name for name in ("fidelity", "accuracy") if name in rows):
        ax.plot(at, rows[name], marker="o", label=name)
    ax.plot(at, rows["purity"] - 1, marker="s", linestyle="--", label="mean purity (right)")
    ax.axhline(rows["baseline"].iloc[0], color="grey", linestyle=":", label="majority baseline")
    shift = (lambda y: np.add(y, 1), lambda y: np.subtract(y, 1))
    ax.secondary_yaxis("right", functions=shift).set_ylabel("purity")
    ax.set_xticks(at, map(literal, rows["layer"]))
    ax.set(xlabel="layer", ylabel="share of held-out rows", ylim=(0, 1.02))
    ax.legend()
    return ax


def plot_top_k(sweep: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot accuracy by ``top_k`` for each layer of a sweep, or fidelity if it had no labels."""
    ax, measure = axes_for(ax), "accuracy" if "accuracy" in sweep else "fidelity"
    rows = _first_method(sweep).dropna(subset="top_k").sort_values("top_k", kind="stable")
    for layer, one in rows.groupby("layer", sort=False):
        ax.plot(one["top_k"], one[measure], marker="o", label=literal(f"layer {layer}"))
    ax.set_xticks(rows["top_k"].unique().astype(int))
    ax.set(xlabel="predicates per class (top_k)", ylabel=f"held-out {measure}")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_neuron(
    extractor: PredicateExtractor,
    X: Any,
    y: Any = None,
    *,
    predicate: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot one neuron's activations by class, with its threshold.

    ``predicate`` is a name in ``predicates_``, the purest by default. Without ``y`` the classes
    are the network's predictions. Of more than ten, all but the predicate's own are pooled.
    """
    _check_step(extractor, PredicateExtractor)
    predicate_set, known = extractor._predicate_set, extractor.predicates_.set_index("name")
    predicate = known["purity"].idxmax() if predicate is None else predicate
    check_option("predicate", predicate, list(known.index))
    chosen = known.astype(object).loc[predicate]  # or a row of numbers would all become floats
    activations, predictions = predicate_set.observe(X)
    values = np.array(activations[:, chosen["neuron"]].tolist())
    classes = target_of(
        extractor, Provenance(predicate_set, as_rows(X), predictions), y, len(values)
    )

    ax, bins = axes_for(ax), _edges_through(chosen["threshold"], values)
    labels, rest = np.unique(classes).tolist(), {}
    if len(labels) > _MOST_CLASSES:
        labels, rest = [chosen["class"]], {"all other classes": values[classes != chosen["class"]]}
    groups = {
        f"class {predicate_set.classes.name_of(c)}": values[classes == c] for c in labels
    } | rest
    for name, own in groups.items():
        shares = np.ones(len(own)) / max(len(own), 1)
        ax.hist(own, bins, weights=shares, alpha=0.5, label=literal(name))
    ax.axvline(chosen["threshold"], color="grey", linestyle="--", label="threshold")
    ax.set(xlabel=f"activation of neuron {chosen['neuron']}", ylabel="share of the class")
    ax.set_title(literal(f"{predicate}: purity {chosen['purity']:.2f}"))
    ax.legend()
    return ax


def plot_size_curve(
    grounder: TableGrounder | LexiconGrounder, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot held-out fidelity by the number of clauses or words, and mark the size in use."""
    _check_step(grounder, TableGrounder, LexiconGrounder)
    size = "words" if isinstance(grounder, LexiconGrounder) else "clauses"
    if (curve := grounder.size_curve_) is None:
        how = "" if size == "words" else " with refine=True and no max_clauses,"
        raise ValueError(f"This grounder chose no size. Fit it{how} on at least 50 rows.")
    ax = axes_for(ax)
    sizes = curve[size].clip(lower=1)  # a log scale has no place for a lexicon of no words
    for name in ("fidelity", "balanced_fidelity"):
        ax.plot(sizes, curve[name], marker="o", label=name.replace("_", " "))
    ax.axvline(sizes[curve["chosen"]].item(), color="grey", linestyle=":", label="chosen")
    if size == "words":
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", integer=True)
    ax.set(xlabel=size, ylabel="on held-out rows")
    ax.legend()
    return ax


def plot_top_words(
    grounder: CausalTokenGrounder, cls: Any, k: int = 10, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the flip rate of a class's top words, with 95% intervals. Thin evidence is grey."""
    top = _top_words(grounder, cls, k)
    flips, total = top["flips"].to_numpy(), top["total"].to_numpy()
    rate, high = flips / total, wilson_high(flips, total)
    errors = np.clip([rate - wilson_low(flips, total), high - rate], 0, None)
    labels = with_evidence(top)
    ax, at = axes_for(ax, labels), -np.arange(len(top))
    colours = np.where(top["evidence"] == TOO_LITTLE, "lightgrey", "C0")
    ax.barh(at, rate, xerr=errors, color=colours.tolist(), ecolor="grey")
    ax.set_yticks(at, map(literal, labels))
    ax.set(xlabel=_noted("share of maskings that flip", top), xlim=(0, 1))
    ax.set_title(_class_title(grounder, cls))
    return ax


def plot_positions(
    grounder: CausalTokenGrounder, cls: Any, k: int = 10, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot flip rate by top word and tenth of the text. A blank cell had no occurrence."""
    top, cells = _top_words(grounder, cls, k), grounder.positions_
    own = cells[cells["class"] == grounder._label(cls)]
    rates = own.pivot(index="word", columns="tenth", values="rate")
    grid, words = rates.reindex(top["word"], columns=range(10)), with_evidence(top)
    ax = axes_for(ax, words)
    image = ax.imshow(grid, vmin=0, vmax=1, aspect="auto", extent=(0, 100, len(words) - 0.5, -0.5))
    ax.figure.colorbar(image, ax=ax, label="share of maskings that flip")
    ax.set_yticks(range(len(words)), map(literal, words))
    ax.set(xlabel=_noted("position in the text (%)", top))
    ax.set_title(_class_title(grounder, cls))
    return ax


def plot_regions(
    grounder: CausalRegionGrounder, cls: Any = None, k: int = 1, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot a row of example crops for up to ``k`` predicates of each clause, or of one class's.

    Each row's label has the share of its images on which a region switched the predicate off.
    """
    _check_step(grounder, CausalRegionGrounder)
    check_count("k", k)
    clauses = list(grounder.rules_.clauses)
    if cls is not None:
        label = grounder._tested_labels([cls])[0]
        clauses = [c for c in clauses if c.label == label] or [Clause((), label)]
    shown = [one for own in grounder._under(clauses, k) for one in own.itertuples()][:_MOST_ROWS]
    if not (shown := [one for one in shown if one.examples]):
        raise ValueError(f"No predicate of {cls!r} was tested. Add it to classes, and fit again.")
    labels = [f"{grounder._title(one.predicate)}: off on {one.switched_off:.0%}" for one in shown]
    ax, width = axes_for(ax, labels, least_lines=3.5), max(len(one.examples) for one in shown)
    for row, one in enumerate(shown):
        for column, example in enumerate(one.examples):
            extent = column + 0.02, column + 0.98, -row - 0.48, -row + 0.48
            ax.imshow(example.picture, extent=extent, alpha=1 if example.switched_off else 0.45)
    ax.set_yticks(-np.arange(len(shown)), map(literal, labels))
    ax.set(xticks=[], xlim=(0, width), ylim=(0.5 - len(shown), 0.5), frame_on=False)
    return ax


def plot_gain(gains: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the result of ``feature_function_gain``, with its 95% intervals."""
    rows = gains[gains["functions"].map(len) > 0]
    names = [f"{name} (best)" if best else name for name, best in rows["best"].items()]
    ax, at = axes_for(ax, names), -np.arange(len(rows))
    scale, unit = (100, "accuracy (points)") if "accuracy" in gains else (1, "score")
    for name, label, shift in (("gain", "all rows", 0.12), ("changed_gain", "changed rows", -0.12)):
        low, gain, high = (scale * rows[name + end].to_numpy() for end in ("_low", "", "_high"))
        ax.errorbar(gain, at + shift, xerr=np.abs([gain - low, high - gain]), fmt="o", label=label)
    ax.axvline(0, color="grey", linestyle=":")
    ax.set_yticks(at, map(literal, names))
    ax.set(xlabel=f"gain in {unit}", ylim=(0.4 - len(rows), 0.6))
    ax.legend()
    return ax


def _edges_through(threshold: float, values: np.ndarray) -> list[float]:
    """Return bins of which none straddles the threshold, so each bar stands on its own side."""
    low, high = min(values.min(), threshold), max(values.max(), threshold)
    width = (high - low) / _BINS or 1.0
    steps = np.arange((low - threshold) // width - 1, (high - threshold) // width + 3)
    return (threshold + width * steps).tolist()


def _check_step(step: Any, *kinds: type) -> None:
    if not isinstance(step, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        raise TypeError(
            f"This plot takes a {wanted}, not a {type(step).__name__}. From a pipeline, "
            "pass that step, such as pipe[0] or pipe[-1]."
        )
    check_is_fitted(step)


def _first_method(sweep: pd.DataFrame) -> pd.DataFrame:
    return sweep.drop_duplicates(["layer", "top_k"])


def _sizes(sweep: pd.DataFrame) -> pd.Series:
    return sweep["top_k"].astype(float).fillna(np.inf)


def _top_words(grounder: CausalTokenGrounder, cls: Any, k: int) -> pd.DataFrame:
    _check_step(grounder, CausalTokenGrounder)
    if (top := grounder._top(cls, k)).empty:
        why = why_untested(grounder.words_[grounder.words_["class"] == grounder._label(cls)])
        cause = f"flipped for '{cls}'" if why is None else f"of '{cls}' was tested ({why})"
        raise ValueError(f"No word {cause}, so there is nothing to plot.")
    return top


def _class_title(grounder: CausalTokenGrounder, cls: Any) -> str:
    return literal(grounder._predicate_set.classes.name_of(grounder._label(cls)))


def _noted(label: str, top: pd.DataFrame) -> str:
    is_thin = (top["evidence"] == TOO_LITTLE).any()
    return f"{label}\n{textwrap.fill(THIN_NOTE, 45)}" if is_thin else label
