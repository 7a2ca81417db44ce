"""Matplotlib plots of what the estimators found."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count, check_option
from neurologic._utils.intervals import wilson_high, wilson_low
from neurologic.audit.certification import candidates_for, coverage_curve
from neurologic.audit.context import AuditContext
from neurologic.grounding.lexicon.grounder import LexiconGrounder
from neurologic.grounding.regions.grounder import CausalRegionGrounder
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.grounding.tabular.scorecard.grounder import ScorecardGrounder
from neurologic.grounding.tokens.evidence import TOO_LITTLE
from neurologic.grounding.tokens.grounder import CausalTokenGrounder
from neurologic.grounding.tokens.summary import THIN_NOTE, why_untested, with_evidence
from neurologic.logic import Clause
from neurologic.logic.clause import points_in
from neurologic.logic.rows import Scalar
from neurologic.logic.scorecard import entries_of
from neurologic.predicates.extractor import PredicateExtractor
from neurologic.predicates.truth_table import provenance_of
from neurologic.report.plots.axes import axes_for, check_step, literal
from neurologic.rules.base import target_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 40
_MAX_CLASSES = 10
_MAX_ROWS = 30  # of crops


def plot_layers(sweep: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot purity and fidelity by layer, from ``sweep_layers``.

    A sweep of several settings is shown at its largest ``top_k`` and its first method.
    """
    rows = sweep.drop_duplicates(["layer", "top_k"])
    sizes = rows["top_k"].astype(float).fillna(np.inf)
    rows = rows[sizes == sizes.max()]
    ax = axes_for(ax)
    x = np.arange(len(rows))
    for name in (name for name in ("fidelity", "accuracy") if name in rows):
        ax.plot(x, rows[name], marker="o", label=name)
    ax.plot(x, rows["purity"] - 1, marker="s", linestyle="--", label="mean purity (right)")
    ax.axhline(rows["baseline"].iloc[0], color="grey", linestyle=":", label="majority baseline")
    shift = (lambda y: np.add(y, 1), lambda y: np.subtract(y, 1))
    ax.secondary_yaxis("right", functions=shift).set_ylabel("purity")
    ax.set_xticks(x, map(literal, rows["layer"]))
    ax.set(xlabel="layer", ylabel="fraction of held-out rows", ylim=(0, 1.02))
    ax.legend()
    return ax


def plot_top_k(sweep: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot accuracy by ``top_k`` for each layer of a sweep, or fidelity if it had no labels."""
    ax = axes_for(ax)
    measure = "accuracy" if "accuracy" in sweep else "fidelity"
    rows = sweep.drop_duplicates(["layer", "top_k"]).dropna(subset="top_k")
    rows = rows.sort_values("top_k", kind="stable")
    for layer, curve in rows.groupby("layer", sort=False):
        ax.plot(curve["top_k"], curve[measure], marker="o", label=literal(f"layer {layer}"))
    ax.set_xticks(rows["top_k"].unique().astype(int))
    ax.set(xlabel="predicates per class (top_k)", ylabel=f"held-out {measure}")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_neuron(
    extractor: PredicateExtractor,
    X: object,
    y: ArrayLike | None = None,
    *,
    predicate: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot one neuron's or concept's activations by class, with its threshold.

    ``predicate`` is a name in ``predicates_``, the purest by default. Without ``y`` the classes
    are the network's predictions. If there are over ten, all but the predicate's are pooled.
    """
    check_step(extractor, PredicateExtractor)
    context = AuditContext.of(extractor, X, "plot_neuron")
    by_name = extractor.predicates_.set_index("name")
    predicate = by_name["purity"].idxmax() if predicate is None else predicate
    check_option("predicate", predicate, list(by_name.index))
    chosen = by_name.astype(object).loc[predicate]  # or a row of numbers would all become floats
    values = context.activations(predicate)
    classes = target_of(extractor, provenance_of(context.response.table), y, len(values))

    is_pooled = len(np.unique(classes)) > _MAX_CLASSES
    labels = [chosen["class"]] if is_pooled else np.unique(classes).tolist()
    name_of = context.predicate_set.classes.name_of
    groups = {f"class {name_of(label)}": values[classes == label] for label in labels}
    if is_pooled:
        groups["all other classes"] = values[classes != chosen["class"]]
    ax = axes_for(ax)
    bins = _edges_through(chosen["threshold"], values)
    for name, group in groups.items():
        weights = np.ones(len(group)) / max(len(group), 1)
        ax.hist(group, bins, weights=weights, alpha=0.5, label=literal(name))
    ax.axvline(chosen["threshold"], color="grey", linestyle="--", label="threshold")
    unit = "concept" if "concept" in chosen else "neuron"
    ax.set(xlabel=f"activation of {unit} {chosen[unit]}", ylabel="fraction of the class")
    ax.set_title(literal(f"{chosen.get('meaning', predicate)}: purity {chosen['purity']:.2f}"))
    ax.legend()
    return ax


def plot_size_curve(
    grounder: TableGrounder | LexiconGrounder, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot held-out fidelity by the number of clauses, lines or words, and mark the size in use."""
    check_step(grounder, TableGrounder, LexiconGrounder)
    if (curve := grounder.size_curve_) is None:
        is_list = "max_clauses" in grounder.get_params() and isinstance(grounder, TableGrounder)
        how = " with refine=True and no max_clauses," if is_list else ""
        raise ValueError(f"This grounder has no size_curve_. Fit it{how} on at least 50 rows.")
    ax = axes_for(ax)
    size = next(name for name in ("words", "lines", "clauses") if name in curve)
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


def plot_scorecard(
    grounder: ScorecardGrounder, cls: Scalar | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the points of each column's ranges, and of each line of two conditions.

    With more than two classes, ``cls`` says whose score to plot.
    """
    check_step(grounder, ScorecardGrounder)
    if not (tables := points_in(grounder.rules_.clauses)):
        raise ValueError("This scorecard is a constant, so it has no points to plot.")
    points = tables[0]
    names = points.scored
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


def plot_top_words(
    grounder: CausalTokenGrounder, cls: Scalar, k: int = 10, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the flip rate of a class's top words, with 95% intervals. Grey means few flips."""
    top = _top_words(grounder, cls, k)
    flips, total = top[["flips", "total"]].to_numpy().T
    rate = flips / total
    errors = np.clip([rate - wilson_low(flips, total), wilson_high(flips, total) - rate], 0, None)
    colours = np.where(top["evidence"] == TOO_LITTLE, "lightgrey", "C0")
    ax = axes_for(ax, with_evidence(top))
    ax.barh(-np.arange(len(top)), rate, xerr=errors, color=colours.tolist(), ecolor="grey")
    ax.set_xlim(0, 1)
    return _titled(ax, grounder, cls, top, "fraction of maskings that flip")


def plot_positions(
    grounder: CausalTokenGrounder, cls: Scalar, k: int = 10, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot flip rate by top word and tenth of the text. A blank cell had no occurrence."""
    top = _top_words(grounder, cls, k)
    cells = grounder.positions_[grounder.positions_["class"] == grounder.label_of(cls)]
    rates = cells.pivot(index="word", columns="tenth", values="rate")
    grid = rates.reindex(top["word"], columns=range(10))
    ax = axes_for(ax, with_evidence(top))
    image = ax.imshow(grid, vmin=0, vmax=1, aspect="auto", extent=(0, 100, 0.5 - len(top), 0.5))
    ax.figure.colorbar(image, ax=ax, label="fraction of maskings that flip")
    return _titled(ax, grounder, cls, top, "position in the text (%)")


def plot_regions(
    grounder: CausalRegionGrounder,
    cls: Scalar | None = None,
    k: int = 1,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a row of example crops for up to ``k`` predicates of each clause, or of one class's.

    Each row's label has the fraction of its images on which a region switched the predicate off.
    """
    check_step(grounder, CausalRegionGrounder)
    check_count("k", k)
    clauses = list(grounder.rules_.clauses)
    if cls is not None:
        label = grounder.resolve_classes([cls])[0]
        clauses = [c for c in clauses if c.label == label] or [Clause((), label)]
    rows = [row for rows in grounder.groundings_under(clauses, k) for row in rows.itertuples()]
    if not (shown := [row for row in rows[:_MAX_ROWS] if row.examples]):
        raise ValueError(f"No predicate of {cls!r} was tested. Add it to classes, and fit again.")
    labels = [f"{grounder.title_of(row.predicate)}: off on {row.switched_off:.0%}" for row in shown]
    ax = axes_for(ax, labels, min_lines=3.5)
    for y, row in enumerate(shown):
        for x, example in enumerate(row.examples):
            extent = x + 0.02, x + 0.98, -y - 0.48, -y + 0.48
            ax.imshow(example.picture, extent=extent, alpha=1 if example.switched_off else 0.45)
    width = max(len(row.examples) for row in shown)
    ax.set(xticks=[], xlim=(0, width), ylim=(0.5 - len(shown), 0.5), frame_on=False)
    return ax


def plot_gain(gains: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the result of ``feature_function_gain``, with its 95% intervals."""
    rows = gains[gains["functions"].map(len) > 0]
    names = [f"{name} (best)" if best else name for name, best in rows["best"].items()]
    ax = axes_for(ax, names)
    scale, unit = (100, "accuracy (points)") if "accuracy" in gains else (1, "score")
    for name, label, shift in (("gain", "all rows", 0.12), ("changed_gain", "changed rows", -0.12)):
        low, gain, high = (scale * rows[name + end].to_numpy() for end in ("_low", "", "_high"))
        y = shift - np.arange(len(rows))
        ax.errorbar(gain, y, xerr=np.abs([gain - low, high - gain]), fmt="o", label=label)
    ax.axvline(0, color="grey", linestyle=":")
    ax.set(xlabel=f"gain in {unit}", ylim=(0.4 - len(rows), 0.6))
    ax.legend()
    return ax


def _edges_through(threshold: float, values: np.ndarray) -> list[float]:
    """Return bin edges that include the threshold, so that no bar straddles it."""
    low, high = min(values.min(), threshold), max(values.max(), threshold)
    width = (high - low) / _BINS or 1.0
    steps = np.arange((low - threshold) // width - 1, (high - threshold) // width + 3)
    return (threshold + width * steps).tolist()


def _top_words(grounder: CausalTokenGrounder, cls: Scalar, k: int) -> pd.DataFrame:
    check_step(grounder, CausalTokenGrounder)
    if (top := grounder.top_word_rows(cls, k)).empty:
        reason = why_untested(grounder.words_of(grounder.label_of(cls)))
        cause = f"flipped for '{cls}'" if reason is None else f"of '{cls}' was tested ({reason})"
        raise ValueError(f"No word {cause}, so there is nothing to plot.")
    return top


def _titled(
    ax: "Axes", grounder: CausalTokenGrounder, cls: Scalar, top: pd.DataFrame, xlabel: str
) -> "Axes":
    if (top["evidence"] == TOO_LITTLE).any():
        xlabel += f"\n{literal(THIN_NOTE, 45)}"
    name = grounder.fitted_predicates().classes.name_of(grounder.label_of(cls))
    ax.set(title=literal(name), xlabel=xlabel)
    return ax
