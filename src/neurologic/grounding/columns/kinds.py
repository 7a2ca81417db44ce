"""Which columns hold numbers, which categories, and which nothing that a rule can use."""

import re
import warnings
from datetime import date, time, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurologic.logic.rows import EXACT_INTEGERS, Rows, holds_numbers

_TIMES = (date, time, timedelta, np.datetime64, np.timedelta64, pd.Period)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")  # as a CSV file gives them back
_FEW_VALUES = 10
_DISTINCT_SHARE = 0.5  # of the rows; more, and most values are too rare to learn anything about
_DECLARED_DISTINCT_SHARE = 0.9

_DATES = "dates or times. Convert them to numbers"
_TEXT = "free text or identifiers. Give numbers a numeric dtype, and categories the category dtype"
_NESTED = "lists, complex numbers or other compound values. Split them into columns"
_HUGE = "integers that a float cannot tell apart. Subtract an offset, or use the category dtype"


class Kinds(NamedTuple):
    numeric: list[str]
    categorical: list[str]


def kinds_of(rows: Rows) -> Kinds:
    """Sort usable columns into numbers and categories."""
    kinds = Kinds([], [])
    for name in rows.columns:
        (kinds.numeric if holds_numbers(rows.column(name)) else kinds.categorical).append(name)
    return kinds


def usable_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that rules cannot use, and say why."""
    left_out: dict[str, list[str]] = {}
    for name, column in frame.items():
        if flaw := _flaw_of(column.dropna()):
            left_out.setdefault(flaw, []).append(name)
    reasons = " ".join(f"The columns {names} hold {flaw}." for flaw, names in left_out.items())
    usable = frame.drop(columns=[name for names in left_out.values() for name in names])
    if usable.columns.empty:
        raise ValueError(f"Rules need columns of numbers or categories. {reasons}")
    if left_out:
        warnings.warn(f"No rule will use some columns. {reasons}", stacklevel=5)
    return usable


def _flaw_of(known: pd.Series) -> str | None:
    if known.dtype.kind in "mM":
        return _DATES
    if holds_numbers(known):
        return _HUGE if _lose_digits(known) else None
    values = known.tolist()
    if any(isinstance(value, _TIMES) for value in values):
        return _DATES
    if any(pd.api.types.is_list_like(value) or isinstance(value, complex) for value in values):
        return _NESTED
    is_declared = isinstance(known.dtype, pd.CategoricalDtype)
    if values and not is_declared and all(_ISO_DATE.fullmatch(str(value)) for value in values):
        return _DATES
    # The commonest value may only stand for "nothing to say".
    others = np.sort(np.bincount(pd.factorize(known)[0]))[:-1]
    share = _DECLARED_DISTINCT_SHARE if is_declared else _DISTINCT_SHARE
    return _TEXT if len(others) >= max(_FEW_VALUES, share * others.sum()) else None


def _lose_digits(known: pd.Series) -> bool:
    if known.dtype.kind == "f" or known.between(-EXACT_INTEGERS, EXACT_INTEGERS).all():
        return False
    distinct = set(known.tolist())
    try:
        return len(set(map(float, distinct))) < len(distinct)
    except OverflowError:
        return True
