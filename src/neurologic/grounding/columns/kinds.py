"""Which columns hold numbers, which categories, and which nothing that a rule can use."""

import re
import warnings
from collections import Counter
from datetime import date, time, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurologic.logic.rows import EXACT_INTEGERS, Rows, holds_numbers

_TIMES = (date, time, timedelta, np.datetime64, np.timedelta64, pd.Period)
# Dates as a CSV file gives them back, with the year first or last.
_WRITTEN_DATE = re.compile(r"(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4})([T ]\d\d?:\d\d.*)?")
_FEW_VALUES = 10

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
    for name, dtype in zip(rows.columns, rows.inputs.table.dtypes, strict=True):
        is_numeric = dtype.kind in "iuf" or holds_numbers(rows.column(name))
        (kinds.numeric if is_numeric else kinds.categorical).append(name)
    return kinds


def usable_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that rules cannot use, and say why."""
    left_out: dict[str, list[str]] = {}
    for name, column in frame.items():
        if column.dtype.kind != "f" and (flaw := _flaw_of(column.dropna())):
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
    if any(not pd.api.types.is_hashable(value) or isinstance(value, complex) for value in values):
        return _NESTED
    if isinstance(known.dtype, pd.CategoricalDtype):
        return _TEXT if known.nunique() > max(_FEW_VALUES, 0.9 * len(known)) else None
    texts = Counter(str(value) for value in values if value != "")
    if texts and all(map(_WRITTEN_DATE.fullmatch, texts)):
        return _DATES
    # Among sentences, the commonest value may only stand for "nothing to say".
    if texts and np.median([len(text.split()) for text in texts]) >= 3:
        del texts[texts.most_common(1)[0][0]]
    return _TEXT if len(texts) >= max(_FEW_VALUES, texts.total() / 2) else None


def _lose_digits(known: pd.Series) -> bool:
    if known.dtype.kind == "f" or known.between(-EXACT_INTEGERS, EXACT_INTEGERS).all():
        return False
    distinct = set(known.tolist())
    try:
        return len(set(map(float, distinct))) < 0.9 * len(distinct)
    except OverflowError:
        return True
