"""Giving edited rows to a pipeline's earlier steps in the container that those were fitted on."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from neurologic.data.inputs import Inputs


def can_be_rebuilt(X: Any) -> bool:
    """Tell whether edited rows would reach an earlier step in the container that it expects."""
    is_usual = isinstance(X, pd.DataFrame | pd.Series | np.ndarray | list | tuple)
    return is_usual or hasattr(X, "tocsr") or hasattr(X, "detach") or foreign_table(X) is not None


def contained_like(X: Any, rows: Inputs) -> Any:
    if isinstance(X, pd.Series):
        return pd.Series(list(rows.data), name=X.name)
    if isinstance(X, np.ndarray) and isinstance(rows.data, list):
        return np.array(rows.data, dtype=object if X.dtype == object else None)
    return rows.data.tolist() if isinstance(X, list) and hasattr(rows.data, "tolist") else rows.data


def foreign_table(X: Any) -> "PolarsTable | ArrowTable | None":
    """Wrap a table that is edited in its own library, as a trip through pandas changes types."""
    library = type(X).__module__.partition(".")[0]
    if library == "polars" and hasattr(X, "get_column"):
        return PolarsTable(X)
    return ArrowTable(X) if library == "pyarrow" and hasattr(X, "set_column") else None


@dataclass
class PolarsTable:
    data: Any

    def take(self, at: np.ndarray) -> Any:
        return self.data[at]

    def edited(self, at: np.ndarray, changes: pd.DataFrame) -> Any:
        return self.take(at).with_columns(self._column(*item) for item in changes.items())

    def _column(self, name: str, values: pd.Series) -> Any:
        """Return new values in the column's own type, if that can hold them."""
        import polars

        old = self.data.get_column(name)
        if old.has_nulls():  # which pandas has turned into NaN
            values = values.astype(object).where(values.notna(), None)
        new = polars.Series(name, values.tolist(), strict=False)
        cast = new.cast(old.dtype, strict=False)
        is_rounded = old.dtype.is_integer() and new.dtype.is_float() and (cast != new).any()
        return new if is_rounded or cast.null_count() > new.null_count() else cast


@dataclass
class ArrowTable:
    data: Any

    def take(self, at: np.ndarray) -> Any:
        return self.data.take(at)

    def edited(self, at: np.ndarray, changes: pd.DataFrame) -> Any:
        import pyarrow

        table = self.take(at)
        for name, values in changes.items():
            old = self.data.column(name)
            new = pyarrow.array(values, from_pandas=old.null_count > 0)
            with suppress(pyarrow.ArrowException):  # the column's own type cannot hold them
                new = new.cast(old.type)
            table = table.set_column(table.schema.get_field_index(name), name, new)
        return table
