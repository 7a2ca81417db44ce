"""The user's own columns for rows of any kind."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from neurologic.data.inputs import Inputs, as_inputs


def ready_to_describe(describe: Any, rows: Inputs, target: np.ndarray) -> Any:
    """Return a function or a fitted transformer as it is, and a fitted clone of any other."""
    if not hasattr(describe, "fit"):
        return describe
    try:
        check_is_fitted(describe)
        return describe
    except NotFittedError:
        first, *others = rows.parts()
    if others:
        raise ValueError("X is a data set that is read in batches, so fit describe beforehand.")
    return clone(describe).fit(first, target)


def described(describe: Any, rows: Inputs) -> pd.DataFrame:
    call = describe.transform if hasattr(describe, "transform") else describe
    table = pd.concat([_as_frame(call(part), describe) for part in rows.parts()])
    if len(table) != len(rows):
        raise ValueError(
            f"describe returned {len(table)} rows for {len(rows)}. It must return a DataFrame with "
            "one row for each, in the same order."
        )
    orders = [pd.RangeIndex(len(rows)), *([] if rows.index is None else [rows.index])]
    is_kept = any(table.index.equals(order) for order in orders)
    if not is_kept and any(set(table.index) == set(order) for order in orders):
        raise ValueError("describe returned the rows in another order. Do not sort them.")
    return table.set_axis(orders[-1])


def _as_frame(result: Any, describe: Any) -> pd.DataFrame:
    if isinstance(result, pd.Series):
        return result.to_frame("x0" if result.name is None else result.name)
    if isinstance(result, Mapping):
        tensors = {name: x.cpu().numpy() for name, x in result.items() if hasattr(x, "detach")}
        return pd.DataFrame({**result, **tensors})
    inputs = as_inputs([] if result is None else result)
    if not inputs.is_table:
        raise TypeError(
            f"describe must return a DataFrame, with a named column for each thing that it "
            f"measures, got {result!r:.80}."
        )
    if inputs.labels is not None:
        return inputs.table
    try:
        names = describe.get_feature_names_out()
    except (AttributeError, ValueError):
        names = [f"x{index}" for index in range(inputs.table.shape[1])]
    return inputs.table.set_axis(names, axis=1)
