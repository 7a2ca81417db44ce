"""Table rules as standalone Python and as SQL. Names and values are always written as literals."""

import keyword
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, cast

from neurologic.logic.clause import Clause, Condition
from neurologic.logic.conditions import AtLeast, Compare, IsMissing, IsTrue, OneOf
from neurologic.logic.formulas import Call, Column, Formula
from neurologic.logic.lexicons import MostPoints, Points
from neurologic.logic.rows import Scalar, scalar

_PYTHON_HELPERS = '''\
    """Return the class of one row, given as a mapping from column name to value."""
    import math

    row = {str(name): row[name] for name in row.keys()}  # rules know every column by a string

    def missing(name):
        if name not in row:
            raise ValueError(f"The row lacks the column {name!r}. Name it as it was in fit.")
        try:
            return row[name] is None or bool(row[name] != row[name])
        except TypeError:  # pandas.NA has no truth value
            return True

    def number(name):
        if missing(name):
            return math.nan
        try:
            if getattr(getattr(row[name], "dtype", None), "kind", "") in ("m", "M", "c"):
                raise TypeError(f"its type is {row[name].dtype}.")
            return float(row[name])
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"Column {name!r} must hold numbers: {error}") from None

    def truth(name):
        if missing(name) or row[name] not in (0, 1):
            raise ValueError(f"Column {name!r} must be true or false, got {row[name]!r}.")
        return bool(row[name])

    def listed(name, values):
        value = row[name].item() if hasattr(row[name], "item") else row[name]
        if isinstance(value, (list, dict, set)):
            raise ValueError(f"Column {name!r} must hold one value a row, got {value!r}.")
        value = value if isinstance(value, (str, int, float)) else str(value)
        if all(isinstance(value, str) != isinstance(other, str) for other in values):
            raise ValueError(
                f"Column {name!r} holds {value!r}, but the rules expect values such as "
                f"{values[0]!r}. Convert it to the type used in fit."
            )
        return value in values

    def defined(value):
        return value if math.isfinite(value) else math.nan

    def call(function, *values):
        try:
            return math.nan if any(map(math.isnan, values)) else defined(function(*values))
        except (ArithmeticError, ValueError):
            return math.nan
'''
_PYTHON_OWN_FUNCTIONS = """
    def own(name):
        import numpy

        return lambda *values: float(functions[name](*numpy.array(values)[:, None])[0])
"""
# Infinity fails this test, and so does NaN where a database has it.
_SQL_DEFINED = f"CASE WHEN ABS({{0}}) <= {sys.float_info.max!r} THEN {{0}} END"
_EXACT_DIGITS = 15


class _Language:
    """Writes conditions from a table of patterns, so that both exports have one meaning."""

    words: ClassVar[dict[str, str]]

    def __init__(self) -> None:
        self.points: dict[Points, int] = {}  # numbered as they are met, to be counted only once

    def literal(self, value: Scalar) -> str:
        raise NotImplementedError

    def name(self, name: str) -> str:
        raise NotImplementedError

    def own(self, name: str, arguments: list[str]) -> str:
        raise NotImplementedError

    def write(self, word: str, *parts: object) -> str:
        return self.words[word].format(*parts)

    def premise(self, clause: Clause) -> str:
        return self.words["and"].join(map(self.condition, clause.conditions))

    def formula(self, formula: Formula) -> str:
        if isinstance(formula, Column):
            return self.write("number", self.name(formula.name))
        if isinstance(formula, Call):
            arguments = [self.formula(part) for part in formula.arguments]
            if formula.function is None:
                return self.write("defined", self.write(formula.name, *arguments))
            return self.write("defined", self.own(formula.name, arguments))
        terms = [f"{self.literal(float(x))} * {self.formula(part)}" for x, part in formula.terms]
        constant = [self.literal(float(formula.constant))] if formula.constant else []
        return self.write("defined", " + ".join(terms + constant))

    def condition(self, part: Condition) -> str:
        if isinstance(part, Compare):
            value = self.formula(part.formula)
            test = f"{value} {part.operator} {self.literal(float(part.threshold))}"
            undefined = self.write("undefined", value)
            return self.write("or", test, undefined) if part.or_missing else test
        if isinstance(part, OneOf):
            column, values = self.name(part.column), ", ".join(map(self.literal, part.values))
            test = self.write("not in" if part.negated else "in", column, values)
            missing = self.write("missing", column)
            return self.write("or", missing, test) if part.or_missing else test
        if isinstance(part, IsMissing):
            test = self.write("missing", self.name(part.column))
        elif isinstance(part, IsTrue):
            test = self.write("true", self.name(part.column))
        elif isinstance(part, AtLeast):
            votes = (self.write("count", self.condition(member)) for member in part.members)
            test = f"{' + '.join(votes)} >= {part.count:d}"
        elif isinstance(part, MostPoints) and not part.reads_text:
            number = self.points.setdefault(part.points, len(self.points))
            test = self.write("wins", number, part.points.names.index(part.name))
        else:
            raise ValueError("Only rules over a table can be exported. Use save for word rules.")
        return self.write("not", test) if part.negated else test

    def totals(self, points: Points) -> list[str]:
        totals = []
        for name, awards in points.awards.items():
            terms = [f"{points.start[name]:d}"]
            for member, award in awards.items():
                counted = self.write("count", self.condition(cast(IsTrue, member)))
                terms.append(f"{award:d} * {counted}")
            totals.append(" + ".join(terms))
        return totals


class _Python(_Language):
    words: ClassVar[dict[str, str]] = {
        "and": " and ",
        "or": "({} or {})",
        "not": "not ({})",
        "number": "number({})",
        "missing": "missing({})",
        "undefined": "math.isnan({})",
        "true": "truth({})",
        "count": "int({})",
        "wins": "winner_{} == {}",
        "in": "(not missing({0}) and listed({0}, [{1}]))",
        "not in": "(not missing({0}) and not listed({0}, [{1}]))",
        "defined": "defined({})",
        "product": "{} * {}",
        "ratio": "call(lambda a, b: a / b, {}, {})",
        "square": "call(lambda a: a * a, {})",
        "cube": "call(lambda a: a * a * a, {})",
        "abs": "call(abs, {})",
    } | {name: f"call(math.{name}, {{}})" for name in ("sqrt", "log", "sin", "cos")}

    uses_own_functions = False

    def literal(self, value: Scalar) -> str:
        value = scalar(value)
        return repr(value) if _is_finite(value) else f"float('{value}')"

    def name(self, name: str) -> str:
        return repr(name)

    def own(self, name: str, arguments: list[str]) -> str:
        self.uses_own_functions = True
        return f"call(own({name!r}), {', '.join(arguments)})"

    def winner(self, points: Points, number: int) -> str:
        totals = "".join(f"        {total},\n" for total in self.totals(points))
        return f"    totals = [\n{totals}    ]\n    winner_{number} = totals.index(max(totals))\n"


class _Sql(_Language):
    # A comparison with NULL never holds, which is the rules' own meaning of a missing value.
    words: ClassVar[dict[str, str]] = {
        "and": " AND ",
        "or": "({} OR {})",
        "not": "NOT ({})",
        "number": "CAST({} AS DOUBLE PRECISION)",
        "missing": "{} IS NULL",
        "undefined": "{} IS NULL",
        "true": "{}",
        "count": "CASE WHEN {} THEN 1 ELSE 0 END",
        "wins": '"winner of points {}" = {}',
        "in": "{} IN ({})",
        "not in": "{} NOT IN ({})",
        "defined": _SQL_DEFINED,
        "product": "{} * {}",
        "ratio": "{} / NULLIF({}, 0)",
        "square": "{0} * {0}",
        "cube": "{0} * {0} * {0}",
        "abs": "ABS({})",
        "sqrt": "SQRT(CASE WHEN {0} >= 0 THEN {0} END)",
        "log": "LN(CASE WHEN {0} > 0 THEN {0} END)",
        "sin": f"SIN({_SQL_DEFINED})",
        "cos": f"COS({_SQL_DEFINED})",
    }

    def __init__(self, table: str | None) -> None:
        super().__init__()
        self.prefix = "" if table is None else _quoted(table, '"') + "."

    def literal(self, value: Scalar) -> str:
        value = scalar(value)
        if isinstance(value, str):
            return _quoted(value, "'")
        if not _is_finite(value):
            raise ValueError(f"SQL has no way to write {value}. Replace that value, and fit again.")
        text = repr(value).upper()
        # With no exponent it is read as a decimal, and a long one can round to another float.
        is_long = isinstance(value, float) and "E" not in text and len(text) > _EXACT_DIGITS
        return f"{text}E0" if is_long else text

    def name(self, name: str) -> str:
        return self.prefix + _quoted(name, '"')

    def own(self, name: str, arguments: list[str]) -> str:
        known = " AND ".join(f"{argument} IS NOT NULL" for argument in arguments)
        function = _quoted(name, '"')
        return f"CASE WHEN {known} THEN {function}({', '.join(arguments)}) END"

    def winner(self, points: Points, number: int) -> str:
        rows = (f"  ({place}, {total})" for place, total in enumerate(self.totals(points)))
        lines = [
            '(WITH "all scores" (place, total) AS (VALUES',
            ",\n".join(rows),
            f') SELECT place AS "winner of points {number}" FROM "all scores"',
            f'ORDER BY total DESC, place LIMIT 1) AS "points {number}"',
        ]
        return "\n".join(lines)


def _is_finite(value: Scalar) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}. Rename it.")
    return mark + text.replace(mark, mark * 2) + mark


def to_python(clauses: Sequence[Clause], name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"name must be a valid name for a Python function, got {name!r}.")
    python = _Python()
    body = "".join(
        f"    if {python.premise(clause)}:\n        return {python.literal(clause.label)}\n"
        for clause in clauses[:-1]
    )
    if python.uses_own_functions:
        head = f"def {name}(row, functions):\n{_PYTHON_HELPERS}{_PYTHON_OWN_FUNCTIONS}"
    else:
        head = f"def {name}(row):\n{_PYTHON_HELPERS}"
    winners = "".join(python.winner(points, number) for points, number in python.points.items())
    return f"{head}\n{winners}{body}    return {python.literal(clauses[-1].label)}\n"


def to_sql(
    clauses: Sequence[Clause], columns: Sequence[str], used: Sequence[str], table: str | None
) -> str:
    spellings = defaultdict(set)
    for name in (*columns, *used):
        spellings[name.lower()].add(name)
    if alike := [spellings[name.lower()] for name in used if len(spellings[name.lower()]) > 1]:
        raise ValueError(
            f"The columns {sorted(alike[0])} differ only in case, which many databases ignore. "
            "Rename one, and fit again."
        )
    sql = _Sql(table)
    cases = [f"  WHEN {sql.premise(c)} THEN {sql.literal(c.label)}" for c in clauses[:-1]]
    default = sql.literal(clauses[-1].label)
    case = "\n".join(["CASE", *(cases or ["  WHEN 1 = 0 THEN NULL"]), f"  ELSE {default}", "END"])
    winners = ",\n".join(sql.winner(points, number) for points, number in sql.points.items())
    return f"(SELECT {case}\nFROM {winners})" if winners else case
