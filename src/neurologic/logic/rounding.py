"""Rounding a threshold to few digits without changing which rows it selects."""

import math

_FLOAT32_STEP = 2**-23


def shortest_between(low: float, high: float, *, or_low: bool = False) -> float:
    """Return a number with few digits above ``low`` (or equal, if allowed) and below ``high``.

    Of equally short numbers it takes the most central. If there is no room it returns ``low``.

    >>> shortest_between(0.4812, 0.5177), shortest_between(30, 31, or_low=True)
    (0.5, 30.0)
    """
    low, high = float(low), float(high)
    if math.isinf(low) or math.isinf(high):
        finite = [value for value in (low, high) if math.isfinite(value)] or [0.0]
        room = abs(finite[0]) / 2 + 1
        low, high = max(low, finite[0] - room), min(high, finite[0] + room)
    middle = low / 2 + high / 2
    largest = max(abs(low), abs(high))
    first = -math.floor(math.log10(largest)) - 1 if 0 < largest < 1e307 else 0
    # Keep clear of the ends: the float32 that prints as 0.4 is a little above 0.4.
    half_gap = high / 2 - low / 2
    margin = min(max(half_gap / 100, largest * _FLOAT32_STEP), half_gap / 2)
    for digits in range(first, first + 18):
        if low + margin < (number := round(middle, digits)) < high - margin:
            return number + 0.0
        if or_low and round(low, digits) == low:
            return low
    return low
