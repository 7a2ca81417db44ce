"""Rows in the user's own container. ``as_inputs`` picks the class that wraps each one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neurologic.data import digests
from neurologic.data.digests import Digests


@dataclass(eq=False)
class Inputs:
    """Some rows, with pandas' index if they had one. This base class wraps any list."""

    data: Any
    index: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.data)

    @property
    def width(self) -> int | None:
        """The number of columns, if the container has them."""
        return self.data.shape[1] if getattr(self.data, "ndim", 1) == 2 else None

    @property
    def labels(self) -> pd.Index | None:
        """The user's own names for the columns, if there are any."""
        return None

    @property
    def has_columns(self) -> bool:
        """Whether the container itself has columns. Unlike ``is_table``, this reads no row."""
        return self.width is not None or self.labels is not None

    @property
    def is_table(self) -> bool:
        return np.ndim(self.data[:1]) == 2

    @property
    def holds_pairs(self) -> bool:
        """Whether each row is two texts."""
        if self.width != 2 or self.sparse is not None or not len(self):
            return False
        return all(isinstance(value, str) for value in self.head().table.iloc[0])

    @property
    def sparse(self) -> Any:
        """The table as a scipy matrix, if it is stored without its zeros."""
        return None

    @cached_property
    def table(self) -> pd.DataFrame:
        values = _matrix(self.data)
        try:
            return pd.DataFrame(values, copy=False)
        except UnicodeEncodeError:  # pandas' own strings cannot hold a lone surrogate
            return pd.DataFrame(values, dtype=object)

    @cached_property
    def digests(self) -> Digests | None:
        """A hash of each row, to recognise it later. None where hashing would be expensive."""
        if not 0 < len(self) <= digests.MAX_ROWS:
            return None
        if (matrix := self.sparse) is not None:
            return digests.of_sparse(matrix)
        dtype = getattr(self.data, "dtype", None)
        if dtype is not None and getattr(dtype, "kind", "f") in "biuf":  # a tensor's has no kind
            return digests.of_array(self.data)
        if type(self) in (Inputs, Texts) or not self.is_table:
            return digests.of_items(self.data)
        return digests.of_table(self.table)

    def column(self, position: int) -> pd.Series:
        return self.table.iloc[:, position]

    def select(self, positions: list[int]) -> pd.DataFrame:
        return self.table.iloc[:, positions]

    def take(self, indices: np.ndarray) -> "Inputs":
        """Select rows by position."""
        return replace(self, data=[self.data[row] for row in indices], index=None)

    def head(self, count: int = 1) -> "Inputs":
        return self.take(np.arange(min(count, len(self))))

    def spread(self, count: int) -> "Inputs":
        """Select up to ``count`` evenly spaced rows."""
        return self.take(np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(int))

    def copy(self) -> Any:
        """Return the rows in a container that shares nothing with the user's."""
        # deepcopy would copy all the memory that a tensor is a slice of.
        return self.data.detach().clone() if hasattr(self.data, "detach") else deepcopy(self.data)

    def parts(self) -> Iterator[Any]:
        """Yield copies of the rows in the user's container, in as few pieces as fit in memory."""
        is_series = self.index is not None and isinstance(self.data, list)
        yield pd.Series(self.copy(), self.index) if is_series else self.copy()

    def edited(self, indices: np.ndarray, changes: pd.DataFrame) -> "Inputs":
        """Take some rows, with new values in the columns whose positions label ``changes``."""
        kept = np.setdiff1d(np.arange(self.table.shape[1]), changes.columns)
        # drop and sort_index would split a wide table into a piece for each column, which is slow.
        parts = [self.table.take(kept, axis=1).take(indices), changes]
        table = pd.concat([x.reset_index(drop=True) for x in parts], axis=1, ignore_index=True)
        table = table.take(np.argsort([*kept, *changes.columns]), axis=1)
        return type(self)(self._to_container(table.set_axis(self.table.columns, axis=1), indices))

    def _to_container(self, table: pd.DataFrame, indices: np.ndarray) -> Any:
        return list(table.to_numpy())


@dataclass(eq=False)
class Records(Inputs):
    """A list of dicts, which need not all have every key."""

    keys: list[Any] | None = None  # of the whole data, which a subset may lack
    is_table = True

    @property
    def labels(self) -> pd.Index:
        return self.table.columns

    @property
    def holds_pairs(self) -> bool:
        return set(self.keys or ()) == {"text", "text_pair"}  # as transformers' pipelines take them

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.data, columns=self.keys)

    def _to_container(self, table: pd.DataFrame, indices: np.ndarray) -> Any:
        """Drop the NaNs that stand for absent keys, but keep those that the user gave."""
        records = []
        for new, old in zip(table.to_dict("records"), self.take(indices).data, strict=True):
            given = {key: value for key, value in old.items() if pd.isna(value) is True}
            records.append(given | {k: v for k, v in new.items() if pd.isna(v) is not True})
        return records


class Texts(Inputs):
    """A list with strings in it. ``as_texts`` raises if any row is something else."""


class Array(Inputs):
    """A numpy array, a tensor, or anything else that can be sliced, such as an HDF5 data set."""

    def take(self, indices: np.ndarray) -> Inputs:
        return as_inputs(self.data[_as_slice(indices)])

    def _to_container(self, table: pd.DataFrame, indices: np.ndarray) -> Any:
        if hasattr(self.data, "new_tensor"):
            values = table.to_numpy()
            holds_all = self.data.is_floating_point() or not (values % 1).any()
            return (self.data if holds_all else self.data[:0].float()).new_tensor(values)
        is_text = self.data.dtype.kind == "U"  # whose fixed width would cut a longer text
        return table.to_numpy(dtype=str) if is_text else _cast_like(self.data, table)


class Sparse(Array):
    """A scipy matrix or array, in compressed rows. Only selected columns are made dense."""

    is_table = True

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def sparse(self) -> Any:
        return self.data

    def column(self, position: int) -> pd.Series:
        return pd.Series(self._by_column[:, [position]].toarray()[:, 0])

    def select(self, positions: list[int]) -> pd.DataFrame:
        return pd.DataFrame(self._by_column[:, positions].toarray())

    def edited(self, indices: np.ndarray, changes: pd.DataFrame) -> "Inputs":
        import scipy.sparse  # only here, so that saved rules load quickly

        blocks = [self.data[indices], scipy.sparse.csc_array(_cast_like(self.data, changes))]
        order = np.arange(self.data.shape[1])
        order[changes.columns] = len(order) + np.arange(changes.shape[1])
        return Sparse(type(self.data)(scipy.sparse.hstack(blocks, format="csc")[:, order]))

    @cached_property
    def _by_column(self) -> Any:
        return self.data.tocsc()


class Frame(Inputs):
    """A pandas DataFrame."""

    is_table = True

    @property
    def labels(self) -> pd.Index:
        return self.data.columns

    @property
    def sparse(self) -> Any:
        types = self.data.dtypes
        zero_filled = all(isinstance(x, pd.SparseDtype) and x.fill_value == 0 for x in types)
        return self.data.sparse.to_coo().tocsr() if zero_filled else None

    @property
    def table(self) -> pd.DataFrame:
        return self.data

    def take(self, indices: np.ndarray) -> Inputs:
        return Frame(self.data.iloc[_as_slice(indices)])

    def copy(self) -> Any:
        frame = self.data.copy()
        for position in np.flatnonzero(frame.dtypes == "object"):  # cells may be lists or arrays
            column = frame.iloc[:, position]
            frame.isetitem(position, pd.Series(deepcopy(column.to_numpy()), column.index, object))
        return frame

    def _to_container(self, table: pd.DataFrame, indices: np.ndarray) -> Any:
        return table


def as_inputs(X: Any) -> Inputs:
    """Wrap whatever the user passed as rows."""
    if isinstance(X, Inputs):
        return X
    if isinstance(X, pd.DataFrame):
        # A shallow copy, which in pandas 3 later edits of the user's frame cannot reach.
        return Frame(X.copy(deep=False), X.index)
    if type(X).__module__.startswith("datasets.") and hasattr(X, "column_names"):
        raise TypeError(
            f"X is a Hugging Face {type(X).__name__}, with the columns {X.column_names}. Pass the "
            "column that the model reads, of one split, as in X['text'] or X['train']['text']."
        )
    if type(X).__module__.startswith("pyarrow"):
        return as_inputs(X.to_pandas())
    if type(X).__name__ == "LazyFrame":
        raise TypeError("X is a LazyFrame, which has no rows yet. Pass X.collect().")
    if hasattr(X, "columns"):  # polars
        return Frame(pd.DataFrame(X.to_dict(as_series=False)))
    if hasattr(X, "tocsr"):
        return Sparse(X.tocsr())
    if hasattr(X, "detach"):
        if not str(X.layout).endswith("strided"):
            raise TypeError("X is a sparse tensor. Pass a scipy sparse matrix, or X.to_dense().")
        return Array(X)
    if isinstance(X, pd.Series):
        return replace(as_inputs(list(X)), index=X.index)
    if isinstance(X, str | bytes):
        raise TypeError(
            "Expected a sequence of rows, got one string. Wrap it in a list: [text]. If it is a "
            "path, read the table first, or list the folder's images."
        )
    if isinstance(X, Mapping | set) or not (hasattr(X, "__len__") or hasattr(X, "__array__")):
        raise TypeError(
            f"X must be an array, a tensor, a DataFrame or a list, got a {type(X).__name__}. Put "
            "a single image in a list, and pass texts as they are, not tokenised."
        )
    if hasattr(X, "__iter__") and getattr(X, "ndim", 1) == 1 and _has_text(X):
        return Texts(list(X))
    if not (hasattr(X, "__getitem__") or hasattr(X, "__array__")):
        raise TypeError(
            f"X is a {type(X).__name__}, which cannot be indexed by row. If it wraps a DataLoader, "
            "pass that loader or its data set."
        )
    if not isinstance(X, list | tuple):
        return Array(X if hasattr(X, "__getitem__") else np.asarray(X))
    if X and all(isinstance(row, Mapping) for row in X):
        return Records(list(X), keys=list(dict.fromkeys(key for row in X for key in row)))
    return Array(_matrix(X)) if X and isinstance(X[0], list | tuple) else Inputs(list(X))


def as_texts(X: Any) -> list[str]:
    """Return the texts as a list, or raise an error that names a row that is not a text."""
    inputs = as_inputs(list(X) if hasattr(X, "__next__") else X)
    if getattr(inputs.data, "ndim", 1) != 1 and inputs.width != 1:
        raise ValueError("Expected a list or Series of texts. From a table, pass the text column.")
    texts = list(inputs.column(0) if inputs.width == 1 else inputs.data)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(
                f"Row {row} is {text!r:.40}, not a text. Drop the row, or fill it with ''."
            )
    return [text if isinstance(text, Pair) else str(text) for text in texts]


def as_texts_or_pairs(X: Any) -> list[str] | list[tuple[str, str]]:
    """Return texts, or pairs of them from two columns, as a tokenizer takes them."""
    inputs = as_inputs(X)
    if not inputs.holds_pairs:
        return as_texts(inputs)
    first, second = _side_columns(inputs)
    return list(zip(as_texts(inputs.column(first)), as_texts(inputs.column(second)), strict=True))


class Pair(str):
    """Two texts joined by a newline, so that words and offsets work as in a single text."""

    boundary: int  # where the second starts

    @classmethod
    def of(cls, first: str, second: str) -> "Pair":
        pair = cls(f"{first}\n{second}")
        pair.boundary = len(first) + 1
        return pair

    @property
    def sides(self) -> tuple[str, str]:
        return self[: self.boundary - 1], self[self.boundary :]


def as_passages(X: Any) -> list[str]:
    """Return one string for each row: its text, or its Pair."""
    rows = as_texts_or_pairs(list(X) if hasattr(X, "__next__") else X)
    return [Pair.of(*row) if isinstance(row, tuple) else row for row in rows]


def passages_like(rows: Inputs, passages: Sequence[Any]) -> Inputs:
    """Undo ``as_passages``: put pairs in the container that some other rows came in."""
    if not rows.holds_pairs:
        return Texts(list(passages))
    changes = Inputs([pair.sides for pair in passages]).table.set_axis(_side_columns(rows), axis=1)
    return rows.edited(np.zeros(len(passages), dtype=int), changes)


def _side_columns(pairs: Inputs) -> list[int]:
    return [1, 0] if isinstance(pairs, Records) and pairs.labels[0] == "text_pair" else [0, 1]


def column_names(labels: pd.Index) -> tuple[str, ...]:
    """Return the names that rules use for a data frame's columns."""
    names = tuple(map(str, labels))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Columns must have distinct names, but {repeated} repeat. Rename them.")
    return names


def _has_text(items: Any) -> bool:
    """Stop at the first item that settles it, since reading one may decode an image."""
    for item in items:
        if isinstance(item, str) or not pd.api.types.is_scalar(item):
            return isinstance(item, str)
    return False


def _as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Write consecutive positions as a slice, which copies nothing."""
    consecutive = len(indices) > 0 and bool((np.diff(indices) == 1).all())
    return slice(indices[0], indices[-1] + 1) if consecutive else indices


def _cast_like(data: Any, table: pd.DataFrame) -> np.ndarray:
    """Return a table's values in an array's dtype, unless integers cannot hold them."""
    values = table.to_numpy(dtype=data.dtype)
    if data.dtype.kind in "biu" and (values != table.to_numpy()).any():
        return table.to_numpy()
    return values


def _matrix(X: Any) -> np.ndarray:
    if hasattr(X, "detach"):
        X = X.detach().cpu()  # first, as some devices have no float64
        X = X.double() if X.is_floating_point() else X
    values = X.toarray() if hasattr(X, "toarray") else np.asarray(X)
    if values.dtype.kind == "U":  # numpy would have turned the numbers into text too
        values = np.asarray(X, dtype=object)
    if values.ndim != 2:
        raise ValueError(
            f"Expected a table of shape (rows, columns), got shape {values.shape}. Reshape your "
            "data: a single row is a table of one row, such as X.iloc[[0]]."
        )
    return values
