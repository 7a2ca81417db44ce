"""The input of rules: tables, read by column name, and texts, read by word."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurologic.data.inputs import Inputs, Texts, as_inputs, as_passages, column_names
from neurologic.text.entries import LexicalIndex
from neurologic.text.templates import Corpus, Nlp

Scalar = str | bool | int | float
Data: TypeAlias = "ArrayLike | pd.DataFrame | Inputs | Rows"  # a table, or texts
_Number = int | float | Decimal | np.integer | np.floating

EXACT_INTEGERS = 2**53  # up to here, a float holds every integer


def scalar(value: Any) -> Scalar:
    """Return a label or a category as the plain Python value that rules store."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        return str.__str__(value)  # an enum's member would print its name
    plain_type = next((kind for kind in (bool, int, float) if isinstance(value, kind)), str)
    return plain_type(value)


def comparable(values: Iterable[object], others: Iterable[object]) -> bool:
    """Return False if one side holds only text and the other none, so that nothing can match."""
    return bool({isinstance(x, str) for x in values} & {isinstance(x, str) for x in others})


def require_columns(needed: Sequence[str], present: Sequence[str]) -> None:
    available = set(present)
    if absent := [name for name in needed if name not in available]:
        close = get_close_matches(absent[0], list(available.difference(needed)), n=1)
        hint = f" Is {close[0]!r} meant to be {absent[0]!r}?" if close else ""
        raise ValueError(
            f"X lacks the columns {absent[:10]}. Pass them under the names used in fit.{hint}"
        )


def as_numbers(column: pd.Series, name: str) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    try:
        if column.dtype.kind in "mMc" or isinstance(column.dtype, pd.PeriodDtype):
            raise TypeError(f"its type is {column.dtype}.")
        if _may_hold_objects(column) and holds_numbers(column):
            column = column.astype(object).map(float, na_action="ignore")
        if column.dtype.kind not in "iuf":
            column = _parsed(column)
        values = column.to_numpy(np.float64, na_value=np.nan)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must hold numbers: {error}") from None
    return np.ascontiguousarray(values)


def holds_numbers(column: pd.Series) -> bool:
    if not _may_hold_objects(column):
        return column.dtype.kind in "iuf"
    types = set(map(type, column.dropna()))
    return all(issubclass(t, _Number) and not issubclass(t, bool | np.timedelta64) for t in types)


def _may_hold_objects(column: pd.Series) -> bool:
    """Whether a column could hold Python numbers, such as decimals: an object or Arrow column."""
    return column.dtype.kind == "O" and isinstance(column.dtype, np.dtype | pd.ArrowDtype)


def _parsed(column: pd.Series) -> pd.Series:
    """Parse strings with ``float``: pandas validates them, but can be off in the last digit."""
    numbers = pd.to_numeric(column)
    if column.dtype.kind == "b":
        return numbers
    return column.astype(object).where(numbers.notna()).map(float, na_action="ignore")


class Rows:
    """An input as conditions see it. Each column is converted once, on first use.

    An array takes the names in ``columns`` by position, or else x0, x1, ...
    """

    def __init__(self, X: Data, columns: Sequence[str] = (), nlp: Nlp = None) -> None:
        self.inputs = as_inputs(X)
        self.nlp = nlp
        self._given = tuple(columns)
        self._numbers: dict[str, np.ndarray] = {}
        self._truths: dict[str, np.ndarray] = {}
        self._categories: dict[str, tuple[np.ndarray, list[Scalar]]] = {}
        self.computed: dict[object, np.ndarray] = {}  # for lines and points, which clauses share

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of a table's columns. Texts have none."""
        if isinstance(self.inputs, Texts) and not self._given:
            return ()
        width = self.inputs.width or self.inputs.table.shape[1]
        numbered = tuple(f"x{index}" for index in range(width))
        if self.inputs.labels is not None:
            names = column_names(self.inputs.labels)
            # Rules fitted on an array know only positions, so they read any frame in order.
            return numbered if self._given == numbered and not set(names) & set(numbered) else names
        if self._given and width != len(self._given):
            raise ValueError(
                f"X has {width} features, but RuleSet is expecting {len(self._given)} features as "
                "input. Pass the columns used in fit, in that order, or a named DataFrame."
            )
        return self._given or numbered

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.columns)}

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(as_passages(self.inputs), self.nlp)

    @cached_property
    def lexical(self) -> LexicalIndex:
        return LexicalIndex(self.corpus.texts)

    def column(self, name: str) -> pd.Series:
        return self.inputs.column(self.positions[name])

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """Return the named columns."""
        require_columns(names, self.columns)
        chosen = self.inputs.select([self.positions[name] for name in names])
        return chosen.set_axis(list(names), axis=1)

    def take(self, indices: np.ndarray) -> "Rows":
        return Rows(self.inputs.take(indices), self.columns)

    def edited(self, indices: np.ndarray, changes: pd.DataFrame) -> Inputs:
        """Take some rows in the user's own container, with new values in some columns."""
        positions = [self.positions[name] for name in changes.columns]
        return self.inputs.edited(indices, changes.set_axis(positions, axis=1))

    def mixed(self, indices: np.ndarray, donors: Mapping[str, np.ndarray]) -> Inputs:
        """Take rows, with each column in ``donors`` copied from the rows listed for it."""
        changes = {
            name: self.column(name).iloc[rows].reset_index(drop=True)
            for name, rows in donors.items()
        }
        return self.edited(indices, pd.DataFrame(changes))

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with NaN where it is missing."""
        if name not in self._numbers:
            self._numbers[name] = as_numbers(self.column(name), name)
        return self._numbers[name]

    def categories(self, name: str) -> tuple[np.ndarray, list[Scalar]]:
        """Return each row's code (-1 where missing), and the value that each code stands for."""
        if name not in self._categories:
            column = self.column(name)
            try:
                codes, values = pd.factorize(column)
                if column.dtype == object and not all(isinstance(x, Scalar) for x in values):
                    # Equal objects can print differently, as Decimal("1.5") and Decimal("1.50") do.
                    plain = np.array([scalar(value) for value in column], dtype=object)
                    codes, values = pd.factorize(np.where(codes < 0, np.array(None), plain))
            except (NotImplementedError, TypeError) as error:
                raise ValueError(f"Column {name!r} must hold one value a row: {error}") from None
            self._categories[name] = codes, [scalar(value) for value in values]
        return self._categories[name]

    def missing(self, name: str) -> np.ndarray:
        return self.column(name).isna().to_numpy()

    def truth(self, name: str) -> np.ndarray:
        if name not in self._truths:
            column = self.column(name)
            if column.dtype != bool and not column.isin([0, 1]).all():
                raise ValueError(
                    f"Column {name!r} must hold only true and false, with no NaN or inf. Rules "
                    "over predicates run on the truth table from PredicateExtractor.transform."
                )
            self._truths[name] = np.ascontiguousarray(column.to_numpy(dtype=bool))
        return self._truths[name]
