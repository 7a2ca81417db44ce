"""Columns of numbers that name a person or a thing, and so are neither stored nor quoted."""

import numpy as np

from neurologic.grounding.tabular.kinds import ROWS_AN_ID, is_named_as_identifier, kinds_of
from neurologic.logic.rows import Rows

_LONG, _VERY_LONG = 6, 7  # digits
_NEARLY_ALL = 0.9
_REPEATS = 5
_LARGEST_COUNT = 1000
_STAND_INS = 128


def numeric_identifiers(rows: Rows) -> set[str]:
    """Return the columns of whole numbers that look like account, record or serial numbers."""
    return {name for name in kinds_of(rows).numeric if _is_identifier(name, rows.numbers(name))}


def may_be_an_amount(name: str, values: np.ndarray) -> bool:
    """Six digits with a name such as ``price`` look just like an identifier."""
    return not is_named_as_identifier(name) and np.nanmax(values) < 10**_VERY_LONG


def stand_ins(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced whole numbers over a rounded range, in place of the real ones."""
    known = values[np.isfinite(values)]
    digits = int(np.log10(max(np.ptp(known) / _STAND_INS, 1)))
    low, high = np.round([known.min(), known.max()], -digits)
    return np.unique(np.linspace(low, high, _STAND_INS).round())


def _is_identifier(name: str, values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    if not len(values) or (values != values.round()).any():
        return False
    distinct, counts = np.unique(values, return_counts=True)
    if counts.max() > ROWS_AN_ID:  # the commonest value may stand for "unknown"
        distinct, counts = np.delete(distinct, counts.argmax()), np.delete(counts, counts.argmax())
    n_rows = counts.sum()
    if len(distinct) < max(n_rows / ROWS_AN_ID, 2):
        return False
    if is_named_as_identifier(name, may_be_a_count=distinct[-1] < _LARGEST_COUNT):
        return True
    if distinct[0] >= 10 ** (_VERY_LONG - 1) and (distinct % 10).any():
        return True
    is_long = distinct[0] >= 10 ** (_LONG - 1) and distinct[-1] < 10 * distinct[0]
    # Numbers that are handed out never repeat, where measurements of that range would.
    by_chance = n_rows * (n_rows - 1) / 2 / (np.ptp(distinct) + 1)
    is_serial = len(distinct) == n_rows and by_chance >= _REPEATS
    return bool(is_serial or (is_long and len(distinct) >= _NEARLY_ALL * n_rows))
