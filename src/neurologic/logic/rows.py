"""The one reader of what rules run on: tables by column name, and texts by word."""

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neurologic.logic.words import Corpus

Scalar = str | bool | int | float

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def scalar(value: Any) -> Scalar:
    """Return a label or a category as the plain Python value that rules store."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, Scalar) else str(value)


def is_text(X: Any) -> bool:
    """Tell a sequence of texts from a table."""
    if isinstance(X, pd.DataFrame) or getattr(X, "ndim", 1) != 1 or hasattr(X, "detach"):
        return False
    return isinstance(X, str) or any(isinstance(item, str) for item in X)


def as_texts(X: Any) -> list[str]:
    """Return the texts as a list, or say which row is not one."""
    if isinstance(X, str | bytes):
        raise TypeError("Expected a sequence of texts, got one string. Wrap it in a list: [text].")
    if getattr(X, "ndim", 1) == 2 and X.shape[1] == 1:
        X = np.asarray(X, dtype=object)[:, 0]
    if getattr(X, "ndim", 1) != 1 or isinstance(X, Mapping | set):
        raise ValueError("Expected a list or Series of texts. From a table, pass the text column.")
    texts = list(X)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(
                f"Row {row} is {text!r:.40}, not a text. Drop the row, or fill it with ''."
            )
    return [str(text) for text in texts]


def column_names(X: Any) -> tuple[str, ...] | None:
    """Return the names by which rules know a data frame's columns. Arrays have none."""
    if not hasattr(X, "columns"):
        return None
    names = tuple(map(str, X.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Columns must have distinct names, but {repeated} repeat. Rename them.")
    return names


def require_columns(needed: Sequence[str], present: Sequence[str]) -> None:
    there = set(present)
    if absent := [name for name in needed if name not in there]:
        close = get_close_matches(absent[0], list(there.difference(needed)), n=1)
        hint = f" Is {close[0]!r} meant to be {absent[0]!r}?" if close else ""
        raise ValueError(
            f"X lacks the columns {absent[:10]}. Pass them under the names used in fit.{hint}"
        )


def as_frame(X: Any, columns: Sequence[str] = ()) -> pd.DataFrame:
    """Return a table with string column names.

    An array takes the names in ``columns`` by position, or else x0, x1, ...
    """
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        X = pd.DataFrame(X)
    names = column_names(X)
    if names is not None:
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.to_dict(as_series=False))
        # Rules fitted on an array know positions only, so any frame of that width is read in order.
        if columns and tuple(columns) == _numbered(len(names)) and set(names).isdisjoint(columns):
            names = tuple(columns)
        return pd.DataFrame(frame).set_axis(list(names), axis=1)
    if hasattr(X, "detach"):
        X = (X.double() if X.is_floating_point() else X).detach().cpu()
    values = X.toarray() if hasattr(X, "toarray") else np.asarray(X)
    if values.dtype.kind == "U":  # numpy would have turned the numbers into text too
        values = np.asarray(X, dtype=object)
    if values.ndim != 2:
        raise ValueError(
            f"Expected a table of shape (rows, columns), got shape {values.shape}. Reshape your "
            "data: a single row is a table of one row, such as X.iloc[[0]]."
        )
    if columns and values.shape[1] != len(columns):
        raise ValueError(
            f"X has {values.shape[1]} features, but RuleSet is expecting {len(columns)} features "
            "as input. Pass the columns used in fit, in that order, or a named DataFrame."
        )
    return pd.DataFrame(values, columns=list(columns or _numbered(values.shape[1])), copy=False)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def holds_numbers(column: pd.Series) -> bool:
    if column.dtype == object:
        return pd.api.types.infer_dtype(column, skipna=True) in _NUMBER_KINDS
    return column.dtype.kind in "iuf"


class Rows:
    """An input as conditions see it. Each column is converted once, when first asked for."""

    def __init__(self, X: Any, columns: Sequence[str] = (), nlp: Any = None) -> None:
        self._input, self._columns, self.nlp = X, columns, nlp
        self._numbers: dict[str, np.ndarray] = {}
        self._truths: dict[str, np.ndarray] = {}
        self._categories: dict[str, tuple[np.ndarray, list[Scalar]]] = {}

    def __len__(self) -> int:
        return self._input.shape[0] if hasattr(self._input, "shape") else len(self._input)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return as_frame(self._input, self._columns)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of a table's columns. Texts have none."""
        return () if is_text(self._input) else tuple(self.frame.columns)

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(as_texts(self._input), self.nlp)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with NaN where it is missing."""
        if name not in self._numbers:
            try:
                if self.frame[name].dtype.kind in "mMc":
                    raise TypeError(f"its type is {self.frame[name].dtype}.")
                values = pd.to_numeric(self.frame[name]).to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Column {name!r} must hold numbers: {error}") from None
            self._numbers[name] = np.ascontiguousarray(values)
        return self._numbers[name]

    def categories(self, name: str) -> tuple[np.ndarray, list[Scalar]]:
        """Return each row's code (-1 where missing), and the value that each code stands for."""
        if name not in self._categories:
            codes, values = pd.factorize(self.frame[name])
            self._categories[name] = codes, [scalar(value) for value in values]
        return self._categories[name]

    def missing(self, name: str) -> np.ndarray:
        return self.frame[name].isna().to_numpy()

    def truth(self, name: str) -> np.ndarray:
        if name not in self._truths:
            column = self.frame[name]
            if column.dtype != bool and not column.isin([0, 1]).all():
                raise ValueError(
                    f"Column {name!r} must hold only true and false, with no NaN or inf. Rules "
                    "over predicates run on the truth table from PredicateExtractor.transform."
                )
            self._truths[name] = np.ascontiguousarray(column.to_numpy(dtype=bool))
        return self._truths[name]
