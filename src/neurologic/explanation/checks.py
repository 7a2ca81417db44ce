"""What ``explain`` refuses, as early as it can: its options, rows, target and labels."""

import inspect
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from neurologic._utils.checks import check_row_order, suggestion
from neurologic.data.inputs import Inputs
from neurologic.models.network import Network
from neurologic.models.runtime.workers import read_rows
from neurologic.models.tracing.locating import first_trace
from neurologic.predicates.classes import check_labels, in_bands, unique_names
from neurologic.predicates.decoders import BANDS, USE_ARGMAX, OutputDecoder, bands_for
from neurologic.predicates.extractor import PredicateExtractor, run_model
from neurologic.predicates.predictor import check_rows

_FEWEST_ROWS = 40
_FEWEST_OF_A_CLASS = 4
_TRIED_ROWS = 200


def check_options(model: object, names: Collection[str]) -> None:
    if model is None:
        raise TypeError("explain needs a model. For bare activations, use PredicateExtractor().")
    known = [name for name in inspect.signature(PredicateExtractor).parameters if name != "model"]
    if unknown := [name for name in names if name not in known]:
        raise TypeError(
            f"explain has no option {unknown[0]!r}.{suggestion(unknown[0], known)} It takes those "
            f"of PredicateExtractor: {', '.join(known)}. For others, go on from its result: edit "
            "result.code, or pass result.pipeline to write_report."
        )


def enough_rows(X: object) -> Inputs:
    rows = check_rows(X, has_model=True)
    if len(rows) < _FEWEST_ROWS:
        advice = "Pass more: a few thousand are best, and need no labels."
        if isinstance(X, tuple):
            advice += " If the model takes several tensors, pass TensorDataset(*X)."
        raise ValueError(
            f"explain needs at least {_FEWEST_ROWS} rows, since it holds some out to check the "
            f"rules. X has {len(rows)}. {advice}"
        )
    if rows.width == 1 and _holds_texts(rows):
        raise ValueError(
            "X is a table with one column of texts. Pass that column itself, as in X['text']. If "
            "the model takes a table, also pass a preprocessor that makes one from a list of texts."
        )
    return rows


def _holds_texts(table: Inputs) -> bool:
    """Tell texts from categories, which repeat."""
    values = table.head(_FEWEST_ROWS).column(0)
    return isinstance(values.iloc[0], str) and values.nunique() > len(values) / 2


def check_rows_per_class(predictions: np.ndarray) -> None:
    counts = np.unique(predictions, return_counts=True)[1]
    if counts[counts < _FEWEST_OF_A_CLASS].sum() > len(predictions) / 2:
        raise ValueError(
            f"The network predicts {len(counts):,} classes on {len(predictions):,} rows, too few "
            "of each to find rules. Pass more rows, or group the classes that you care about, as "
            "in target=neurologic.targets.Groups({'first': [0, 1], 'second': [2, 3]})."
        )


def check_is_classifier(network: Network, rows: Inputs, y: ArrayLike | None) -> None:
    """Tell a regressor's user a target that suits its outputs. A plain module's y gives it away."""
    spec = network.output_spec
    if not (spec.task == "regression" or (spec.task is None and _is_continuous(y))):
        return
    first_trace(network, rows)  # finds how to call it
    outputs = read_rows(network, rows.spread(_TRIED_ROWS), [], None, OutputDecoder().reduce).outputs
    target = BANDS if outputs is None else bands_for(outputs.values)
    is_sure = spec.task == "regression" and spec.is_sure
    raise ValueError(
        f"This model {'is' if is_sure else 'seems to be'} a regressor, but rules predict classes. "
        f"Say where to bin its output, as in explain(model, X, {target})."
        + ("" if is_sure else f" {USE_ARGMAX}")
    )


def _is_continuous(y: ArrayLike | None) -> bool:
    values = np.asarray(y.cpu() if hasattr(y, "cpu") else y)  # type: ignore[union-attr]
    return values.dtype.kind == "f" and bool((values % 1 > 0).any())


def true_labels(y: ArrayLike, rows: Inputs, target: object) -> np.ndarray:
    check_row_order(rows.index, y=y)
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        raise ValueError(
            f"y has {np.shape(y)[1]} columns, but rules predict one class per row. If it is "
            "one-hot, pass y.argmax(1). For a multilabel model, pass one column of y, and the "
            "same output as target=neurologic.targets.Threshold(0.5, output=0)."
        )
    return check_labels(in_bands(y, target), len(rows))


def class_names_from(
    y: np.ndarray, extractor: PredicateExtractor, rows: Inputs
) -> list[object] | None:
    """Refuse labels that are not the network's classes. If they name its outputs, return them."""
    shuffled = pd.Series(y).sample(frac=1, random_state=0)
    balanced = shuffled.groupby(shuffled).head(max(_TRIED_ROWS // shuffled.nunique(), 1))
    indices = np.sort(balanced.index)
    without_concepts = clone(extractor).set_params(concepts=None)
    with warnings.catch_warnings(action="ignore"):  # the fit itself gives any that apply
        predictor = run_model(without_concepts, rows.take(indices), y[indices], []).predictor
    names: list[object] = list(predictor.classes.names)
    own_names = unique_names(predictor.decoder.names or range(len(names)))
    return names if extractor.target is None and names != own_names else None
