"""Giving edited rows to a pipeline's earlier steps in the container that those were fitted on."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from neurologic.data.inputs import Inputs


def can_be_rebuilt(X: Any) -> bool:
    """Tell whether edited rows would reach an earlier step in the container that it expects."""
    is_usual = isinstance(X, pd.DataFrame | pd.Series | np.ndarray | list | tuple)
    return is_usual or hasattr(X, "tocsr") or hasattr(X, "detach") or is_foreign_table(X)


def contained_like(X: Any, rows: Inputs) -> Any:
    if isinstance(X, pd.Series):
        return pd.Series(list(rows.data), name=X.name)
    if isinstance(X, np.ndarray) and isinstance(rows.data, list):
        return np.array(rows.data, dtype=object if X.dtype == object else None)
    return rows.data.tolist() if isinstance(X, list) and hasattr(rows.data, "tolist") else rows.data


def is_foreign_table(X: Any) -> bool:
    """Tell whether X is a polars or pyarrow table, whose dtypes would change in pandas."""
    library = type(X).__module__.partition(".")[0]
    has_columns = hasattr(X, "get_column") or hasattr(X, "set_column")
    return library in ("polars", "pyarrow") and has_columns


def edit_foreign_table(X: Any, indices: np.ndarray, changes: pd.DataFrame) -> Any:
    """Select rows and replace columns. A column keeps its dtype if that holds the new values."""
    if hasattr(X, "get_column"):
        columns = [_polars_column(X.get_column(name), new) for name, new in changes.items()]
        return X[indices].with_columns(columns)
    import pyarrow

    table = X.take(indices)
    for name, values in changes.items():
        old = X.column(name)
        new = pyarrow.array(values, from_pandas=old.null_count > 0)
        with suppress(pyarrow.ArrowException):
            new = new.cast(old.type)
        table = table.set_column(table.schema.get_field_index(name), name, new)
    return table


def _polars_column(old: Any, values: pd.Series) -> Any:
    import polars

    if old.has_nulls():  # which pandas has turned into NaN
        values = values.astype(object).where(values.notna(), None)
    new = polars.Series(old.name, values.tolist(), strict=False)
    cast = new.cast(old.dtype, strict=False)
    is_rounded = old.dtype.is_integer() and new.dtype.is_float() and (cast != new).any()
    return new if is_rounded or cast.null_count() > new.null_count() else cast
