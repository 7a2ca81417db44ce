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
_EMAIL = re.compile(r"[^\s@]@[\w-]+\.[^\W\d]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # also the parts of customerID
_ID_WORDS = {"id", "uid", "key", "no", "nr", "number", "account", "mrn", "phone", "serial", "ssn"}
_ROWS_AN_ID = 10  # an identifier may come back, as a patient does
_FEW_VALUES = 10
_NOTE_WORDS, _FEW_NOTES = 5, 3

_DATES = "dates or times. Convert them to numbers"
_TEXT = "free text or identifiers. Give numbers a numeric dtype, and categories the category dtype"
_ADDRESSES = "e-mail addresses, which are identifiers. Replace them with codes"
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
    flaws = flaws_of(frame)
    reasons = " ".join(
        f"The columns {[name for name in flaws if flaws[name] == flaw]} hold {flaw}."
        for flaw in dict.fromkeys(flaws.values())
    )
    usable = frame.drop(columns=list(flaws))
    if usable.columns.empty:
        raise ValueError(f"Rules need columns of numbers or categories. {reasons}")
    if flaws:
        warnings.warn(f"No rule will use some columns. {reasons}", stacklevel=5)
    return usable


def flaws_of(frame: pd.DataFrame) -> dict[str, str]:
    """Say what each column that rules cannot use holds."""
    others = ((name, column) for name, column in frame.items() if column.dtype.kind != "f")
    return {name: flaw for name, column in others if (flaw := _flaw_of(name, column.dropna()))}


def is_named_as_identifier(name: str, n_distinct: int, n_rows: int) -> bool:
    words = [word.lower() for word in _WORD.findall(str(name))]
    is_named = bool(words) and (words[-1] in _ID_WORDS or words[0] == "id")
    return is_named and n_distinct * _ROWS_AN_ID >= n_rows


def _flaw_of(name: str, known: pd.Series) -> str | None:
    if known.dtype.kind in "mM":
        return _DATES
    if holds_numbers(known):
        return _HUGE if _lose_digits(known) else None
    values = known.tolist()
    if any(isinstance(value, _TIMES) for value in values):
        return _DATES
    if any(not pd.api.types.is_hashable(value) or isinstance(value, complex) for value in values):
        return _NESTED
    written = {value for value in values if isinstance(value, str) and value}
    if written and sum(bool(_EMAIL.search(text)) for text in written) >= len(written) / 2:
        return _ADDRESSES
    if isinstance(known.dtype, pd.CategoricalDtype):
        return _TEXT if known.nunique() > max(_FEW_VALUES, 0.9 * len(known)) else None
    texts = Counter(str(value) for value in values if value != "")
    if texts and all(map(_WRITTEN_DATE.fullmatch, texts)):
        return _DATES
    if len(texts) >= _FEW_VALUES and is_named_as_identifier(name, len(texts), texts.total()):
        return _TEXT
    notes = [text for text, n in texts.items() if n == 1 and len(text.split()) >= _NOTE_WORDS]
    if len(notes) >= max(_FEW_NOTES, len(texts) / 2):  # however many rows have a stock phrase
        return _TEXT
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
