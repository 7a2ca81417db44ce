"""The rows that activate each predicate most, and those nearest its threshold."""

from collections.abc import Mapping
from itertools import islice
from os import PathLike

import numpy as np
import pandas as pd
from markupsafe import Markup
from PIL import Image
from sklearn.base import BaseEstimator
from torch import Tensor

from neurologic._display.formats import and_more, shown_value
from neurologic._display.notebook import View
from neurologic._display.rendering import marked_text, render
from neurologic._display.thumbnails import thumbnail
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count
from neurologic.audit.context import TABLE, TEXTS, AuditContext, some_of
from neurologic.data.inputs import as_passages
from neurologic.logic.bands import shown_labels
from neurologic.models.colours import images_of
from neurologic.models.network import index_chunks
from neurologic.models.runtime.tensors import to_numpy
from neurologic.predicates.concepts.explanation import where_fired
from neurologic.rules.base import names_of

_IMAGE_BATCH = 32
_CELLS = 30
_CHANNELS, _POINTS = 3, 300  # of a signal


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
        thumbnail, or else the item itself. Concepts add the predicate's ``meaning``, and show
        where they fire: by a text's ``words`` and their ``spans``, or outlined in the thumbnail.
    """
    check_count("k", k)
    check_count("max_rows", max_rows, optional=True)
    context = AuditContext.of(pipeline, X, "top_examples")
    default_rows = 100_000 if context.kind == TABLE else 5000
    sampled = some_of(len(context.rows), max_rows or default_rows)
    index = context.index[sampled]
    context = context.take(sampled)
    predicate_set = context.predicate_set
    parts = {}
    for name, threshold in zip(predicate_set.conditions, predicate_set.thresholds, strict=True):
        values = context.activations(name)
        strongest = np.argsort(-values, kind="stable")[:k]
        rows = np.append(strongest, np.argsort(np.abs(values - threshold), kind="stable")[:k])
        kinds = np.repeat(["strongest", "borderline"], len(strongest))
        part = pd.DataFrame({"kind": kinds, "row": rows, "activation": values[rows]})
        parts[name] = part.assign(holds=values[rows] >= threshold)
    examples = pd.concat(parts, names=["predicate", "example"])
    rows = examples["row"].to_numpy()
    if context.response.outputs is not None:
        predictions = context.outputs.predictions[rows]
        examples["prediction"] = shown_labels(predictions, predicate_set.classes.printed)
    examples["input"] = pd.Series(inputs_at(context, rows), examples.index, dtype=object)
    if predicate_set.concepts is not None:
        _add_concepts(examples, context)
    return Examples(examples.assign(row=index[rows].tolist()))


def _add_concepts(examples: pd.DataFrame, context: AuditContext) -> None:
    fitted = context.predicate_set
    predicates = examples.index.get_level_values("predicate")
    examples.insert(0, "meaning", predicates.map(names_of(fitted)))
    # After earlier steps, the network's text is not the one that is shown.
    if context.colours or (context.kind == TEXTS and not context.earlier):
        rows = examples["row"].to_numpy()
        concepts = np.array([fitted.conditions[name].neuron for name in predicates])
        places = where_fired(fitted, context.prepared, context.colours, rows, concepts)
        columns = {"input": "picture"} if context.colours else {"words": "words", "spans": "spans"}
        for column, key in columns.items():
            examples[column] = pd.Series([place[key] for place in places], examples.index, object)


def inputs_at(context: AuditContext, indices: np.ndarray) -> list[object]:
    """Return some raw rows, one object each. An image is a thumbnail of what the network sees."""
    distinct, inverse = np.unique(indices, return_inverse=True)
    items: list[object]
    if context.colours is not None:
        rows = context.take(distinct).prepared
        items = []
        for batch in index_chunks(len(rows), _IMAGE_BATCH):
            pixels = images_of(context.predicate_set.network(), rows.take(batch))
            items += [Image.fromarray(thumbnail(image)) for image in context.colours.of(pixels)]
    elif context.kind == TABLE:
        table = context.columns.inputs.take(distinct).table
        items = table.set_axis(context.column_labels, axis=1).to_dict("records")
    elif context.kind == TEXTS:
        rows = context.rows.take(distinct)
        items = list(as_passages(rows if context.earlier else context.predicate_set.prepare(rows)))
    else:
        items = [_item(context, row) for row in distinct]
    return [items[index] for index in inverse]


def _item(context: AuditContext, row: int) -> object:
    batch = context.rows.take(np.array([row])).copy()
    if isinstance(batch, dict):
        return {key: part[0] for key, part in batch.items()}
    return tuple(part[0] for part in batch) if isinstance(batch, tuple) else batch[0]


def shown_input(item: object) -> str:
    """Show an image, a text, a row's values, a signal, or else the item's type and shape."""
    if isinstance(item, Image.Image):
        return render("image", item)
    if isinstance(item, str | PathLike):
        return shown_value(item)
    if isinstance(item, Mapping):
        cells = [f"{name} = {shown_value(value)}" for name, value in islice(item.items(), _CELLS)]
        return ", ".join(and_more(cells, len(item)))
    values = to_numpy(item) if isinstance(item, Tensor) and item.ndim == 2 else item
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f":
        return _sparklines(values)
    shape = getattr(item, "shape", None) or getattr(item, "size", ())
    return f"{type(item).__name__} {' x '.join(map(str, np.atleast_1d(shape)))}".strip()


def _sparklines(signal: np.ndarray) -> Markup:
    """Draw a signal's first channels along its longer axis, with heights from 0 to 100."""
    channels = (signal.T if len(signal) > signal.shape[1] else signal)[:_CHANNELS]
    points = np.nan_to_num(channels[:, :: -(-channels.shape[1] // _POINTS)].astype(float))
    heights = 100 * (points.max() - points) / (np.ptp(points) or 1)
    return render("sparklines", heights.round().astype(int).tolist())


class Examples(View):
    def _html(self, shown: pd.DataFrame) -> Markup:
        names = shown.columns.drop(["input", "words", "spans"], errors="ignore")
        inputs = map(shown_input, shown["input"])
        if "spans" in shown:
            inputs = map(marked_text, shown["input"], map(dict.fromkeys, shown["spans"]))
        predicates = shown.index.get_level_values("predicate")
        headings = np.where(predicates.duplicated(), "", predicates)
        columns = [headings, *(shown[name] for name in names), inputs]
        return render("table", zip(*columns, strict=True), ["predicate", *names, "input"])
