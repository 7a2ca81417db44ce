"""Which columns hold numbers, which categories, and which nothing that a rule can use."""

import re
from collections import Counter
from datetime import date, time, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurologic._utils.warn import warn
from neurologic.logic.rows import EXACT_INTEGERS, Rows, Scalar, holds_numbers

COMMON_ROWS = 3  # a category that fewer rows hold may be a person's name
_TIMES = (date, time, timedelta, np.datetime64, np.timedelta64, pd.Period)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMS = [  # as a CSV file gives them back
    r"\d{4}([-/.]\d\d?){2}",
    r"(\d\d?[-/.]){2}\d{4}",
    r"(\d\d?[-/]){2}\d\d|(\d\d\.){2}\d\d",
    rf"(\d\d?\w*\.?[-/ ]?{_MONTH}|{_MONTH}[-/ ]\d\d?\w*),?[-/ ]?(\d\d){{1,2}}",
]
_WRITTEN_DATE = re.compile(rf"({'|'.join(_DATE_FORMS)})([T ]\d\d?:\d\d.*)?", re.IGNORECASE)
_EMAIL = re.compile(r"[^\s@]@[\w-]+\.[^\W\d]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # also the parts of customerID
_PERSON = "customer|client|patient|user|member|employee|student|person|first|last|full|sur"
_ID_NAME = re.compile(rf"^id\b|\b(u?id|mrn|ssn)$|^name$|\b({_PERSON}) ?(id|name)$")
_NUMBER_NAME = re.compile(r"\b(key|no|nr|number|account|phone|mobile|serial)$")
_ROWS_PER_ID = 10  # an identifier may come back, as a patient does
_FEW_VALUES = 10
_LONG, _VERY_LONG = 6, 7  # digits
_NEARLY_ALL = 0.9
_REPEATS = 5
_LARGEST_COUNT = 1000

_DATES = "dates or times. Convert them to numbers"
_TEXT = (
    "free text or identifiers. Give numbers a numeric dtype, and categories the category dtype. "
    "Merge rare categories, since a rule names only those that three or more rows hold"
)
_ADDRESSES = "e-mail addresses, which are identifiers. Replace them with codes"
NESTED = "lists, complex numbers or other compound values. Split them into columns"
HUGE = "integers that a float cannot tell apart. Subtract an offset, or use the category dtype"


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


def common_categories(rows: Rows, name: str) -> list[Scalar]:
    """Return the values that may be shown, commonest first. True and False name nobody."""
    codes, values = rows.categories(name)
    counts = np.bincount(codes + 1)[1:]
    order = np.argsort(-counts, kind="stable")
    return [values[i] for i in order if counts[i] >= COMMON_ROWS or isinstance(values[i], bool)]


def usable_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that rules cannot use, and say why."""
    flaws = flaws_of(frame)
    reasons = explained(flaws)
    usable = frame.drop(columns=list(flaws))
    if usable.columns.empty:
        raise ValueError(f"Rules need columns of numbers or categories. {reasons}")
    if flaws:
        warn(f"No rule will use some columns. {reasons}")
    return usable


def flaws_of(frame: pd.DataFrame) -> dict[str, str]:
    """Say what each column that rules cannot use holds."""
    others = ((name, column) for name, column in frame.items() if column.dtype.kind != "f")
    return {name: flaw for name, column in others if (flaw := _flaw_of(name, column.dropna()))}


def explained(flaws: dict[str, str]) -> str:
    return " ".join(
        f"The columns {[name for name in flaws if flaws[name] == flaw]} hold {flaw}."
        for flaw in dict.fromkeys(flaws.values())
    )


def numeric_identifiers(rows: Rows) -> set[str]:
    """Return the columns of whole numbers that look like account, record or serial numbers."""
    return {name for name in kinds_of(rows).numeric if _is_identifier(name, rows.numbers(name))}


def may_be_an_amount(name: str, values: np.ndarray) -> bool:
    """Six digits with a name such as ``price`` look just like an identifier."""
    return not _is_named_as_identifier(name) and np.nanmax(values) < 10**_VERY_LONG


def _is_identifier(name: str, values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    if not len(values) or (values != values.round()).any():
        return False
    distinct, counts = np.unique(values, return_counts=True)
    if counts.max() > _ROWS_PER_ID:  # the commonest value may stand for "unknown"
        distinct, counts = np.delete(distinct, counts.argmax()), np.delete(counts, counts.argmax())
    n_rows = counts.sum()
    if len(distinct) < max(n_rows / _ROWS_PER_ID, 2):
        return False
    if _is_named_as_identifier(name, may_be_a_count=distinct[-1] < _LARGEST_COUNT):
        return True
    if distinct[0] >= 10 ** (_VERY_LONG - 1) and (distinct % 10).any():
        return True
    is_long = distinct[0] >= 10 ** (_LONG - 1) and distinct[-1] < 10 * distinct[0]
    # Numbers that are handed out never repeat, where measurements of that range would.
    by_chance = n_rows * (n_rows - 1) / 2 / (np.ptp(distinct) + 1)
    is_serial = len(distinct) == n_rows and by_chance >= _REPEATS
    return bool(is_serial or (is_long and len(distinct) >= _NEARLY_ALL * n_rows))


def _is_named_as_identifier(name: str, may_be_a_count: bool = False) -> bool:
    """``account`` names an identifier, but the small numbers of ``years_with_account`` are none."""
    words = " ".join(_WORD.findall(str(name))).lower()
    return bool(_ID_NAME.search(words) or (_NUMBER_NAME.search(words) and not may_be_a_count))


def _flaw_of(name: str, known: pd.Series) -> str | None:
    if known.dtype.kind in "mM":
        return _DATES
    if holds_numbers(known):
        return HUGE if _lose_digits(known) else None
    values = known.tolist()
    types = set(map(type, values))
    if any(issubclass(kind, _TIMES) for kind in types):
        return _DATES
    others = [] if types == {str} else values
    if any(not pd.api.types.is_hashable(value) or isinstance(value, complex) for value in others):
        return NESTED
    texts = Counter(map(str, values))
    del texts[""]
    if any(map(_EMAIL.search, texts)):
        return _ADDRESSES
    if texts and sum(bool(_WRITTEN_DATE.fullmatch(text)) for text in texts) >= len(texts) / 2:
        return _DATES
    if len(texts) < max(_FEW_VALUES, texts.total() / _ROWS_PER_ID):
        return None
    if max(texts.values()) < COMMON_ROWS:
        return _TEXT
    n_others = texts.total() - max(texts.values())  # the commonest value may stand for "unknown"
    distinct_fraction = 0.9 if isinstance(known.dtype, pd.CategoricalDtype) else 0.5
    is_text = _is_named_as_identifier(name) or len(texts) >= distinct_fraction * n_others
    return _TEXT if is_text else None


def _lose_digits(known: pd.Series) -> bool:
    if known.dtype.kind == "f" or known.between(-EXACT_INTEGERS, EXACT_INTEGERS).all():
        return False
    distinct = set(known.tolist())
    try:
        return len(set(map(float, distinct))) < 0.9 * len(distinct)
    except OverflowError:
        return True
