"""Columns of numbers that name a person or a thing, and so are neither stored nor quoted."""

import numpy as np

from neurologic.grounding.columns.kinds import is_named_as_identifier, kinds_of
from neurologic.logic.rows import Rows

_LONG, _VERY_LONG = 6, 7  # digits
_NEARLY_ALL = 0.9
_REPEATS = 5


def numeric_identifiers(rows: Rows) -> set[str]:
    """Return the columns of whole numbers that look like account, record or serial numbers."""
    return {name for name in kinds_of(rows).numeric if _is_identifier(name, rows.numbers(name))}


def rounded(values: np.ndarray) -> np.ndarray:
    """Drop the digits that are finer than the gaps between values, and so only identify."""
    distinct = np.unique(values[np.isfinite(values)])
    gap = np.ptp(distinct) / len(distinct)
    return values.round(-int(np.log10(max(gap, 1))))


def _is_identifier(name: str, values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    if not len(values) or (values != values.round()).any():
        return False
    distinct = np.unique(values)
    if is_named_as_identifier(name, len(distinct), len(values)):
        return True
    if len(distinct) < _NEARLY_ALL * len(values):
        return False
    is_long = distinct[0] >= 10 ** (_LONG - 1) and distinct[-1] < 10 * distinct[0]
    # Numbers that are handed out never repeat, where measurements of that range would.
    by_chance = len(values) * (len(values) - 1) / 2 / (np.ptp(distinct) + 1)
    is_serial = len(distinct) == len(values) and by_chance >= _REPEATS
    return bool(is_long or is_serial or distinct[0] >= 10 ** (_VERY_LONG - 1))
