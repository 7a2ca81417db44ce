"""Each class as its concepts: their names, how often they hold, and examples."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from markupsafe import Markup

from neurologic._display.formats import shown_value
from neurologic._display.rendering import render
from neurologic.audit.context import TABLE, AuditContext
from neurologic.audit.examples import inputs_at, shown_input
from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import as_passages
from neurologic.logic.rows import Scalar
from neurologic.models.colours import images_of
from neurologic.predicates.concepts.clusters import Cluster, as_matrix
from neurologic.predicates.concepts.showing import (
    highlighted_text,
    outlined_image,
    read_cluster_codes,
)

Examples = dict[tuple[Scalar, Cluster], list[str]]  # by class and members
Quote = Callable[[np.ndarray, list[str]], Markup]  # lays out some rows, with some columns first

CLUSTER_PREFIX = "cluster_"
_KEYS = ["class", "members"]
_CLASSES = 25
_IMAGES = 6
_OTHER_EXAMPLES = 3
_COLUMNS = 6


def profiles_of(context: AuditContext, labels: np.ndarray) -> pd.DataFrame:
    """Describe each predicate, on rows of which ``labels`` gives the classes."""
    predicate_set = context.predicate_set
    fitted = predicate_set.predicates
    conditions = predicate_set.conditions.values()
    concepts, positions = predicate_set.concepts, predicate_set.neurons
    names = [f"n{i}" if concepts is None else concepts["name"][i] for i in positions]
    truth = context.response.table.to_numpy()
    is_member = labels[:, None] == fitted["class"].to_numpy()
    with np.errstate(invalid="ignore"):  # a class may have no rows, or all of them
        columns = {
            "class": fitted["class"].to_numpy(),
            "neuron" if concepts is None else "concept": positions,
            "name": names,
            "name_precision": [getattr(part, "name_precision", None) for part in conditions],
            "threshold": [part.threshold for part in conditions],
            "holds": (truth & is_member).sum(0) / is_member.sum(0),
            "holds_elsewhere": (truth & ~is_member).sum(0) / (~is_member).sum(0),
        }
    if concepts is not None:
        columns["cluster"] = concepts["cluster"].to_numpy()[positions]
    index = pd.Index(list(predicate_set.conditions), name="predicate")
    return pd.DataFrame(columns, index).astype({"name_precision": float})


def cluster_leaders(profiles: pd.DataFrame) -> pd.DataFrame:
    """Return each class's purest predicate in each cluster of several concepts."""
    if "cluster" not in profiles:
        return profiles[:0]
    return profiles[profiles["cluster"].map(len) > 1].drop_duplicates(["class", "cluster"])


def entries_of(profiles: pd.DataFrame) -> pd.DataFrame:
    """Give each predicate its ``members``, and add a row for each cluster that was tested."""
    features = profiles["concept" if "concept" in profiles else "neuron"]
    entries = profiles.assign(members=[(feature,) for feature in features])
    leaders = cluster_leaders(profiles)
    figures = leaders.filter(regex=f"^{CLUSTER_PREFIX}")
    if figures.empty:
        return entries
    figures.columns = figures.columns.str.removeprefix(CLUSTER_PREFIX)
    clusters = leaders.assign(
        members=leaders["cluster"],
        name="cluster of " + leaders["name"],
        name_precision=np.nan,
        **figures,
    )
    return pd.concat([entries, clusters])


def examples_of(
    context: AuditContext,
    profiles: pd.DataFrame,
    labels: np.ndarray,
    limit: int = _IMAGES,
    quote: Quote | None = None,
) -> Examples:
    """Show each concept of the commonest classes on the class's rows where it is strongest."""
    count = min(limit, _OTHER_EXAMPLES if context.colours is None else _IMAGES)
    entries = entries_of(profiles)
    common = entries[entries["class"].isin(pd.Series(labels).value_counts().index[:_CLASSES])]
    chosen = {}
    names = {}
    for key, levels in common.groupby(_KEYS):
        predicate = levels["threshold"].idxmin()
        rows = np.flatnonzero(context.response.table[predicate].to_numpy() & (labels == key[0]))
        strongest = rows[np.argsort(-context.activations(predicate)[rows], kind="stable")[:count]]
        if len(strongest):
            chosen[key] = strongest
            names[key] = f" {levels['name'].iloc[0]} ".replace("`", " ")
    if not chosen:
        return {}
    if context.kind == TABLE and context.colours is None:
        quote = quote or (lambda indices, first: _table(context, indices, first))
        columns = context.columns.columns
        named = {key: [name for name in columns if f" {name} " in names[key]] for key in chosen}
        return {key: [quote(rows, named[key])] for key, rows in chosen.items()}
    indices = np.concatenate(list(chosen.values()))
    clusters = as_matrix([members for (_, members), rows in chosen.items() for _ in rows])
    shown = iter(_with_firing(context, indices, clusters))
    return {key: [next(shown) for _ in rows] for key, rows in chosen.items()}


def _with_firing(context: AuditContext, indices: np.ndarray, clusters: np.ndarray) -> list[str]:
    """Show each row with where its concepts fire in it, if the input is a text or an image."""
    predicate_set = context.predicate_set
    if not (context.colours or reads_words(context)):
        items = inputs_at(context, indices)
        # A data set's item may carry names beside the network's input, so only its keys are shown.
        return [", ".join(map(str, x)) if isinstance(x, dict) else shown_input(x) for x in items]
    network = predicate_set.network()
    rows = [context.prepared.take(np.array([row])) for row in indices]
    all_codes = read_cluster_codes(predicate_set, context.prepared, indices, clusters)
    pairs = zip(rows, (codes.max(1) for codes in all_codes), strict=True)
    if (colours := context.colours) is None:
        return [highlighted_text(network, as_passages(row)[0], codes) for row, codes in pairs]
    images = ((colours.of(images_of(network, row))[0], codes) for row, codes in pairs)
    return [render("image", outlined_image(image, codes, crops=True)) for image, codes in images]


def reads_words(context: AuditContext) -> bool:
    """Whether the network itself takes texts, or pairs of them."""
    predicate_set = context.predicate_set
    return predicate_set.reads_text or predicate_set.input_kind is InputKind.TEXT_PAIRS


def _table(context: AuditContext, indices: np.ndarray, first_columns: list[str]) -> Markup:
    names = list(dict.fromkeys([*first_columns, *context.columns.columns]))[:_COLUMNS]
    columns = [map(shown_value, context.columns.column(name).iloc[indices]) for name in names]
    return render("table", zip(*columns, strict=True), names, (), "cells")


def by_class(
    profiles: pd.DataFrame, examples: Examples, names: Mapping[Scalar, str]
) -> dict[Scalar, list[dict[str, object]]]:
    """Arrange ``profiles_of``, with any effects, for the ``profiles`` macro: strongest first."""
    entries = entries_of(profiles)
    strength = entries[["lost", "gained"] if "lost" in entries else ["holds"]].sum(axis=1)
    classes: dict[Scalar, list[dict[str, object]]] = {label: [] for label in profiles["class"]}
    ordered = entries.iloc[np.argsort(-strength.to_numpy(), kind="stable")]
    for (label, members), levels in ordered.groupby(_KEYS, sort=False):
        entry = {
            "predicates": levels.sort_values("threshold").to_dict("records"),
            "examples": examples.get((label, members), []),
            "is_cluster": len(members) > 1,
        }
        classes[label].append(entry)
    return {names.get(label, label): concepts for label, concepts in classes.items()}
