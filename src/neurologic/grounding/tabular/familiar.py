"""What a row must be like to resemble the training rows. Certified rules answer no others."""

from collections.abc import Iterable

import numpy as np

from neurologic.logic import Column, Compare, IsMissing, OneOf
from neurologic.logic.kinds import common_categories
from neurologic.logic.lexicons import LinePart
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows, holds_numbers

_NEAR, _FAR = 0.1, 0.3  # of a column's range. Each bound is a round number so far beyond it.


def familiar_conditions(training: Rows, names: Iterable[str]) -> tuple[LinePart, ...]:
    """Bound each number and list each category, with no row's own number and no rare category."""
    conditions: list[LinePart] = []
    for name in names:
        rows = Rows(training.column(name).to_frame(name))  # so that a wide table is never cached
        has_gaps = bool(rows.missing(name).any())
        if holds_numbers(rows.column(name)) and np.isfinite(numbers := rows.numbers(name)).any():
            low, high = _bounds(numbers[np.isfinite(numbers)])
            conditions.append(Compare(Column(name), ">", low, has_gaps))
            conditions.append(Compare(Column(name), "<=", high, has_gaps))
        elif categories := common_categories(rows, name):
            conditions.append(OneOf(name, tuple(categories), has_gaps))
        elif not has_gaps:
            conditions.append(IsMissing(name, negated=True))
    return tuple(conditions)


def _bounds(numbers: np.ndarray) -> tuple[float, float]:
    low, high = np.clip([numbers.min(), numbers.max()], -1e307, 1e307)
    span = high - low or abs(high) or 1
    return (
        shortest_between(low - _FAR * span, low - _NEAR * span),
        shortest_between(high + _NEAR * span, high + _FAR * span),
    )
