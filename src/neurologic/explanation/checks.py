"""What ``explain`` checks before any long work: its options, the target and the labels."""

import inspect
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_array

from neurologic._utils.checks import check_row_order, suggestion
from neurologic.data.inputs import Inputs
from neurologic.models.network import Network
from neurologic.models.runtime.workers import read_rows
from neurologic.models.tracing.locating import first_trace
from neurologic.predicates.classes import check_labels, unique_names
from neurologic.predicates.decoders import BANDS, USE_ARGMAX, OutputDecoder, bands_for
from neurologic.predicates.extractor import PredicateExtractor, run_model
from neurologic.predicates.predictor import check_rows
from neurologic.targets import Bands

_FEWEST_ROWS = 40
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
        raise ValueError(
            f"explain needs at least {_FEWEST_ROWS} rows, since it holds some out to check the "
            f"rules. X has {len(rows)}. Pass more: a few thousand are best, and need no labels."
        )
    return rows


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
    """A regressor's true values fall in the same bands as its outputs."""
    check_row_order(rows.index, y=y)
    if isinstance(target, Bands):
        y = np.digitize(check_array(y, ensure_2d=False, input_name="y"), target.edges)
    return check_labels(y, len(rows))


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
