"""Taking rows out of a list, array, Series or DataFrame, and putting them back.

``as_inputs`` cannot do this: it turns a Series into a list, and polars' dtypes into pandas'.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from neurologic.feature_functions.apply import same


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
        return _column_like(X, rows)
    if isinstance(X, pd.DataFrame):
        cells = zip(X.items(), np.array([row.to_numpy() for row in rows]).T, strict=True)
        columns = [_column_like(column, list(values)) for (_, column), values in cells]
        return pd.concat(columns, axis=1).set_axis(X.columns, axis=1)
    if X.dtype == object and X.ndim == 1:
        return np.fromiter(rows, dtype=object)
    return np.array(rows, dtype={"O": object, "U": str, "T": X.dtype}.get(X.dtype.kind))


def _column_like(column: pd.Series, values: list[Any]) -> pd.Series:
    """Return ``values`` with the column's index and name, and its dtype if that loses nothing."""
    result = pd.Series(values, column.index, dtype=object, name=column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        new = result[~result.isin(column.cat.categories)].dropna().unique().tolist()
        return result.astype(column.cat.add_categories(new).dtype if new else column.dtype)
    with suppress(TypeError, ValueError, OverflowError):
        cast = result.astype(column.dtype)
        if same(cast, result):
            return cast
    return result.infer_objects()


def _is_polars(X: object, kind: str) -> bool:
    return type(X).__module__.startswith("polars.") and type(X).__name__ == kind


def _polars_column_like(column: Any, values: list[Any]) -> Any:
    """Return ``values`` as a polars Series, in the column's dtype if that loses nothing."""
    if same(values, column.to_list()) and values.count(None) == column.null_count():
        return column.clone()  # Python's own types would lose nanoseconds
    result = type(column)(column.name, values, strict=False)
    cast = result.cast(column.dtype, strict=False)
    return cast if same(cast.to_list(), values) else result
