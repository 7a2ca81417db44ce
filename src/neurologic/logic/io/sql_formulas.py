"""Formulas as SQL.

PostgreSQL raises an error where a float overflows or underflows, so each operation first tests
for both. Where a formula is undefined its SQL may be NULL, infinite or NaN: see ``_finite``.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from neurologic.logic.formulas import Call, Column, Formula, Sum
from neurologic.logic.io.language import joined
from neurologic.logic.io.sql_syntax import double, float_literal, quoted

LARGEST = float_literal(sys.float_info.max)
# The tests repeat each operand, so the SQL grows exponentially with a formula's depth.
_MAX_LENGTH_PER_TERM = 30_000
_MAX_LENGTH = 50_000_000
# Testing every partial sum takes quadratic space, so of a longer sum only the total is tested.
_SHORT_SUM = 4

# Multiplying by a power of two is exact. Floats overflow at 2**1024, and round to 0 at 2**-1075.
_2_75, _2_512, _2_1000 = (float_literal(2.0**power) for power in (75, 512, 1000))
_PATTERNS = {
    "product": (
        f"CASE WHEN ABS({{0}}) > 1 AND ABS({{1}}) > 1"
        f" AND ABS({{0}} / {_2_512} * ({{1}} / {_2_512})) >= 1 THEN NULL"
        f" WHEN ABS({{0}}) < 1 AND ABS({{1}}) < 1"
        f" AND ABS({{0}}) * {_2_1000} <= 1 / NULLIF(ABS({{1}}) * {_2_75}, 0) THEN 0"
        " ELSE {0} * {1} END"
    ),
    "ratio": (
        f"CASE WHEN ABS({{1}}) < 1 AND ABS({{0}}) >= ABS({{1}}) * {_2_512} * {_2_512} THEN NULL"
        f" WHEN ABS({{0}}) < 1 AND -ABS({{1}}) < -1"
        f" AND ABS({{0}}) * {_2_1000} <= ABS({{1}}) / {_2_75} THEN 0"
        " ELSE {0} / {1} END"
    ),
    "abs": "ABS({0})",
    "sqrt": "SQRT(CASE WHEN {0} >= 0 THEN {0} END)",
    "log": "LN(CASE WHEN {0} > 0 THEN {0} END)",
}


class FormulaWriter:
    """Writes the formulas of one rule set, given the way to write a column's name."""

    def __init__(self, column: Callable[[str], str]) -> None:
        self.column = column
        self.length = 0  # of all that was written, inner parts included

    def write(self, formula: Formula) -> str:
        if isinstance(formula, Column):
            return double(self.column(formula.name))
        sql = self._call(formula) if isinstance(formula, Call) else self._sum(formula)
        if len(sql) > _MAX_LENGTH_PER_TERM * formula.size:
            raise ValueError(
                f"A formula over {list(formula.columns)!r:.80} is nested so deep that its SQL "
                "would be too large. Store its inner part in a column, and write the rule over it."
            )
        self.length += len(sql)
        if self.length > _MAX_LENGTH:
            raise ValueError(
                "These rules' formulas are too large for SQL. Use to_python, or fit again with a "
                "lower max_clauses."
            )
        return sql

    def _call(self, call: Call) -> str:
        arguments = [self.write(part) for part in call.arguments]
        # Infinity counts as a number in a column, but as undefined in a formula's result.
        defined = [
            sql if isinstance(part, Column) else _finite(sql)
            for part, sql in zip(call.arguments, arguments, strict=True)
        ]
        if call.function is not None:
            # This finds NULL, and NaN too: databases that have it sort it above every number.
            unknown = " OR ".join(f"COALESCE(-ABS({sql}), 1) > 0" for sql in defined)
            result = double(f"""{quoted(call.name, '"')}({", ".join(arguments)})""")
            return f"CASE WHEN {unknown} THEN NULL ELSE {result} END"
        if call.name in ("sin", "cos"):
            return f"{call.name.upper()}({_finite(arguments[0])})"
        if call.name in ("square", "cube"):
            return _multiplied(arguments[0], 1.0, 2 if call.name == "square" else 3)
        if call.name == "ratio":  # only a division can turn an infinite number into a finite one
            return _PATTERNS["ratio"].format(arguments[0], defined[1])
        return _PATTERNS[call.name].format(*arguments)

    def _sum(self, total: Sum) -> str:
        terms = [_multiplied(self.write(part), float(w), 1) for w, part in total.terms]
        constant = [double(float_literal(total.constant))] if total.constant else []
        sql = " + ".join([joined(" + ", terms), *constant])
        count = len(terms + constant)
        if count == 1:
            return f"({sql})"
        # Scaled down, the sum cannot overflow. Adding 1 first keeps a tiny term from underflowing.
        scale = 2 ** len(terms).bit_length()
        scaled = [f"({term} + 1) / {scale}" for term in terms + constant]
        limit = float_literal(sys.float_info.max / scale)
        ends = range(2, count + 1) if count <= _SHORT_SUM else [count]
        fits = " AND ".join(f"ABS({joined(' + ', scaled[:end])}) <= {limit}" for end in ends)
        return f"CASE WHEN {fits} THEN {sql} END"


def _finite(number: str) -> str:
    """Return the number, or NULL in place of infinity and NaN."""
    return f"CASE WHEN ABS({number}) <= {LARGEST} THEN {number} END"


def _multiplied(number: str, weight: float, power: int) -> str:
    """Write ``weight * number ** power``: 0 where it underflows, and NULL where it overflows."""
    factors = [] if weight == 1 else [float_literal(weight)]
    product = " * ".join(factors + [number] * power)
    tiny, huge = _limits(abs(weight), power)
    cases = [f"WHEN ABS({number}) <= {float_literal(tiny)} THEN 0"] if tiny else []
    if huge < sys.float_info.max:
        cases.append(f"WHEN ABS({number}) > {float_literal(huge)} THEN NULL")
    return f"CASE {' '.join(cases)} ELSE {product} END" if cases else product


@lru_cache(maxsize=1024)
def _limits(weight: float, power: int) -> tuple[float, float]:
    """Return the largest x for which ``weight * x ** power`` is 0, and for which it is finite."""

    def as_float(bits: int) -> float:
        return float(np.int64(bits).view(np.float64))

    def result(bits: int) -> float:
        return math.prod([weight, *[as_float(bits)] * power])

    floats = range(np.float64(np.inf).view(np.int64))  # their bits are in the same order
    first_positive = bisect_left(floats, math.ulp(0), key=result)
    first_infinite = bisect_left(floats, math.inf, key=result)
    return as_float(first_positive - 1), as_float(first_infinite - 1)
