"""Giving changed rows back in the user's own container, with its dtypes where they still fit.

The user's code expects that, and ``Inputs`` forgets it: a Series becomes a list, and polars pandas.
"""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from neurologic.data.inputs import Inputs

_Plain = str | int | float

# -- Row by row, for feature functions


def labelled_rows(X: Any) -> list[tuple[Hashable, Any]]:
    """Return (index label or position, row) pairs."""
    if _is_polars(X, "Series"):
        return list(enumerate(X.to_list()))
    if _is_polars(X, "DataFrame"):
        return labelled_rows(pd.DataFrame(X.to_dict(as_series=False), dtype=object))
    if isinstance(X, pd.DataFrame):
        # As objects, or one float column would turn a row's integers into floats.
        rows = zip(X.index, X.astype(object).to_numpy(), strict=True)
        return [(label, pd.Series(row, X.columns, dtype=object, name=label)) for label, row in rows]
    if isinstance(X, pd.Series):
        return list(X.items())
    if isinstance(X, np.ndarray) and X.ndim > 0:
        # Fixed-width strings would cut a longer replacement short.
        return list(enumerate(X.astype(object) if X.dtype.kind == "U" else X))
    if isinstance(X, list | tuple):
        return list(enumerate(X))
    raise TypeError(
        "X must be a list, a NumPy array, or a Series or DataFrame of pandas or polars; got "
        f"{type(X).__name__}. Convert it to one of those, and put a single text in a list."
    )


def take(X: Any, indices: np.ndarray) -> Any:
    """Select rows by position, keeping the container."""
    if isinstance(X, list | tuple):
        return [X[row] for row in indices]
    return X.iloc[indices] if isinstance(X, pd.DataFrame | pd.Series) else X[indices]


def like(X: Any, rows: list[Any]) -> Any:
    """Return ``rows`` in the kind of container that ``X`` is."""
    if isinstance(X, list | tuple):
        return rows if isinstance(X, list) else tuple(rows)
    if _is_polars(X, "Series"):
        return _polars_column_like(X, rows)
    if _is_polars(X, "DataFrame"):
        columns = [_polars_column_like(column, [row[column.name] for row in rows]) for column in X]
        return type(X)(columns)
    if X.size == 0:
        return X.copy()
    if isinstance(X, pd.Series):
        return _column_like(X, rows).set_axis(X.index)
    if isinstance(X, pd.DataFrame):
        cells = zip(X.items(), np.array([row.to_numpy() for row in rows]).T, strict=True)
        columns = [_column_like(column, list(values)) for (_, column), values in cells]
        return pd.concat(columns, axis=1).set_axis(X.index).set_axis(X.columns, axis=1)
    if X.dtype == object and X.ndim == 1:
        return np.fromiter(rows, dtype=object)
    return np.array(rows, dtype={"O": object, "U": str, "T": X.dtype}.get(X.dtype.kind))


def same(first: Any, second: Any) -> bool:
    """Return whether two rows hold equal values. A missing value equals a missing value."""
    if isinstance(first, _Plain) and isinstance(second, _Plain) and first == second:
        return True
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    nested = [pd.api.types.is_list_like(row) for row in (first, second)]
    if any(nested):
        return all(nested) and len(first) == len(second) and all(map(same, first, second))
    missing = [pd.isna(first), pd.isna(second)]
    return all(missing) if any(missing) else bool(first == second)


# -- Many rows at once, for the steps of a pipeline that come before the network


def can_be_rebuilt(X: Any) -> bool:
    """Tell whether edited rows would reach an earlier step in the container that it expects."""
    is_usual = isinstance(X, pd.DataFrame | pd.Series | np.ndarray | list | tuple)
    return is_usual or hasattr(X, "tocsr") or hasattr(X, "detach") or is_foreign_table(X)


def contained_like(X: Any, rows: Inputs) -> Any:
    if isinstance(X, pd.Series):
        return _column_like(X, list(rows.data))
    if isinstance(X, np.ndarray) and isinstance(rows.data, list):
        return like(X, rows.data)
    return rows.data.tolist() if isinstance(X, list) and hasattr(rows.data, "tolist") else rows.data


def is_foreign_table(X: Any) -> bool:
    """Tell whether X is a polars or pyarrow table, whose dtypes would change in pandas."""
    is_arrow = type(X).__module__.startswith("pyarrow") and hasattr(X, "set_column")
    return is_arrow or _is_polars(X, "DataFrame")


def edit_foreign_table(X: Any, indices: np.ndarray, changes: pd.DataFrame) -> Any:
    """Select rows, and replace the columns that ``changes`` names."""
    if _is_polars(X, "DataFrame"):
        columns = []
        for name, values in changes.items():
            if X[name].has_nulls():  # which pandas has turned into NaN
                values = values.astype(object).where(values.notna(), None)
            columns.append(_polars_column_like(X[name], values.tolist()))
        return X[indices].with_columns(columns)
    table = X.take(indices)
    for name, values in changes.items():
        position = table.schema.get_field_index(name)
        table = table.set_column(position, name, _arrow_column_like(X[name], values))
    return table


# -- One column. It keeps its name, and its dtype if that loses nothing.


def _column_like(column: pd.Series, values: list[Any]) -> pd.Series:
    result = pd.Series(values, dtype=object, name=column.name)
    if column.dtype == object:
        return result
    if isinstance(column.dtype, pd.CategoricalDtype):
        new = result[~result.isin(column.cat.categories)].dropna().unique().tolist()
        return result.astype(column.cat.add_categories(new).dtype if new else column.dtype)
    with suppress(TypeError, ValueError, OverflowError):
        cast = result.astype(column.dtype)
        if same(cast, result):
            return cast
    return result.infer_objects()


def _polars_column_like(column: Any, values: list[Any]) -> Any:
    if same(values, column.to_list()) and values.count(None) == column.null_count():
        return column.clone()  # Python's own types would lose nanoseconds
    result = type(column)(column.name, values, strict=False)
    cast = result.cast(column.dtype, strict=False)
    return cast if same(cast.to_list(), values) else result


def _arrow_column_like(column: Any, values: pd.Series) -> Any:
    import pyarrow

    result = pyarrow.array(values, from_pandas=column.null_count > 0)
    with suppress(pyarrow.ArrowException):
        return result.cast(column.type)
    return result


def _is_polars(X: object, kind: str) -> bool:
    return type(X).__module__.startswith("polars.") and type(X).__name__ == kind
