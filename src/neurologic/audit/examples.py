"""The rows that activate each predicate most, and those nearest its threshold."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from markupsafe import Markup
from sklearn.base import BaseEstimator

from neurologic._display.notebook import View
from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count
from neurologic.audit.context import TABLE, TEXTS, AuditContext
from neurologic.audit.views import shown_input
from neurologic.data.inputs import as_passages
from neurologic.logic.bands import shown_labels
from neurologic.models.runtime.tensors import to_numpy

STRONGEST, BORDERLINE = "strongest", "borderline"
_TABLE_ROWS = 100_000
_OTHER_ROWS = 5000
_COLUMNS_SHOWN = ("kind", "row", "activation", "holds", "prediction")


@one_call()
def top_examples(
    pipeline: BaseEstimator, X: object, k: int = 5, *, max_rows: int | None = None
) -> pd.DataFrame:
    """Find the rows that activate each predicate most, and those nearest its threshold.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted, on any kind of input.
    X : rows
    k : int, default=5
        The number of examples of each kind, per predicate.
    max_rows : int, optional
        If X has more rows, a fixed random sample is searched: by default 100,000 rows of a
        table, or 5,000 texts or images.

    Returns
    -------
    DataFrame
        A row per ``predicate`` and ``example``, with its ``kind``, "strongest" or "borderline",
        its ``row`` by X's index, the neuron's ``activation``, whether the predicate ``holds``, the
        network's ``prediction``, and the ``input``: a text, a dict of a row's values, a PIL
        thumbnail, or else the item itself.
    """
    check_count("k", k)
    check_count("max_rows", max_rows, optional=True)
    context = AuditContext.of(pipeline, X, "top_examples")
    default_rows = _TABLE_ROWS if context.kind == TABLE else _OTHER_ROWS
    context = context.sample(max_rows or default_rows, np.random.default_rng(0))
    examples = examples_of(context, context.predicate_set.conditions, k)
    indices = examples["row"].to_numpy()
    inputs = pd.Series(inputs_at(context, indices), examples.index, dtype=object)
    if "prediction" in examples:
        names = context.predicate_set.classes.printed
        examples["prediction"] = shown_labels(examples["prediction"].to_numpy(), names)
    return Examples(examples.assign(row=context.index[indices].tolist(), input=inputs))


def examples_of(context: AuditContext, predicates: Iterable[str], k: int) -> pd.DataFrame:
    """Return each predicate's examples, with each ``row`` as a position."""
    _, values, columns, predictions = context.response
    positions = {name: position for position, name in enumerate(context.predicate_set.conditions)}
    parts = {}
    for name in predicates:
        threshold = context.predicate_set.thresholds[positions[name]]
        column = values[:, columns[positions[name]]]
        column = (to_numpy(column.detach()) if hasattr(column, "detach") else column).astype(float)
        strongest = np.argsort(-column, kind="stable")[:k]
        rows = np.append(strongest, np.argsort(np.abs(column - threshold), kind="stable")[:k])
        kinds = np.repeat([STRONGEST, BORDERLINE], len(strongest))
        part = pd.DataFrame({"kind": kinds, "row": rows, "activation": column[rows]})
        parts[name] = part.assign(holds=column[rows] >= threshold)
    examples = pd.concat(parts, names=["predicate", "example"])
    if predictions is not None:
        examples["prediction"] = predictions.predictions[examples["row"].to_numpy()]
    return examples


def inputs_at(context: AuditContext, indices: np.ndarray) -> list[object]:
    """Return some raw rows, one object each. An image comes as a thumbnail."""
    if context.colours is not None:
        return list(context.thumbnails(indices))
    distinct, inverse = np.unique(indices, return_inverse=True)
    items: Sequence[object]
    if context.kind == TABLE:
        table = context.columns.inputs.take(distinct).table
        items = table.set_axis(context.column_labels, axis=1).to_dict("records")
    elif context.kind == TEXTS:
        rows = context.rows.take(distinct)
        items = as_passages(rows if context.earlier else context.predicate_set.prepare(rows))
    else:
        items = [_item(context, row) for row in distinct]
    return [items[index] for index in inverse]


def _item(context: AuditContext, row: int) -> object:
    batch = context.rows.take(np.array([row])).copy()
    if isinstance(batch, dict):
        return {key: part[0] for key, part in batch.items()}
    return tuple(part[0] for part in batch) if isinstance(batch, tuple) else batch[0]


class Examples(View):
    def _html(self, shown: pd.DataFrame) -> Markup:
        names = [name for name in _COLUMNS_SHOWN if name in shown]
        predicates = shown.index.get_level_values("predicate")
        headings = np.where(predicates.duplicated(), "", predicates)
        columns = [headings, *(shown[name] for name in names), map(shown_input, shown["input"])]
        return render("table", zip(*columns, strict=True), ["predicate", *names, "input"])
