"""Table rules as standalone Python and as SQL. Names and values are always written as literals."""

import keyword
from collections.abc import Sequence
from typing import ClassVar

from neurologic.logic.clause import Clause
from neurologic.logic.conditions import AtLeast, Compare, Condition, IsMissing, IsTrue, OneOf
from neurologic.logic.formulas import Call, Column, Formula
from neurologic.logic.rows import Scalar, scalar

_PYTHON_HELPERS = '''\
    """Return the class of one row, given as a mapping from column name to value."""
    import math

    def missing(name):
        try:
            return row[name] is None or bool(row[name] != row[name])
        except TypeError:  # pandas.NA has no truth value
            return True

    def number(name):
        return math.nan if missing(name) else float(row[name])

    def category(name):
        value = row[name].item() if hasattr(row[name], "item") else row[name]
        return value if isinstance(value, (str, int, float)) else str(value)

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


class _Language:
    """Writes conditions from a table of patterns, so that both exports have one meaning."""

    words: ClassVar[dict[str, str]]

    def literal(self, value: Scalar) -> str:
        raise NotImplementedError

    def name(self, name: str) -> str:
        raise NotImplementedError

    def own(self, name: str, arguments: str) -> str:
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
                return self.write(formula.name, *arguments)
            return self.own(formula.name, ", ".join(arguments))
        terms = [f"{float(weight)!r} * {self.formula(part)}" for weight, part in formula.terms]
        constant = [repr(float(formula.constant))] if formula.constant else []
        return self.write("sum", " + ".join(terms + constant))

    def condition(self, part: Condition) -> str:
        if isinstance(part, Compare):
            value = self.formula(part.formula)
            test = f"{value} {part.operator} {float(part.threshold)!r}"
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
        else:
            raise ValueError("Only rules over a table can be exported. Use save for word rules.")
        return self.write("not", test) if part.negated else test


class _Python(_Language):
    words: ClassVar[dict[str, str]] = {
        "and": " and ",
        "or": "({} or {})",
        "not": "not ({})",
        "number": "number({})",
        "missing": "missing({})",
        "undefined": "math.isnan({})",
        "true": "bool(row[{}])",
        "count": "int({})",
        "in": "(not missing({0}) and category({0}) in [{1}])",
        "not in": "(not missing({0}) and category({0}) not in [{1}])",
        "sum": "defined({})",
        "product": "defined({} * {})",
        "ratio": "call(lambda a, b: a / b, {}, {})",
        "square": "call(lambda a: a * a, {})",
        "cube": "call(lambda a: a * a * a, {})",
        "abs": "call(abs, {})",
    } | {name: f"call(math.{name}, {{}})" for name in ("sqrt", "log", "sin", "cos")}

    uses_own_functions = False

    def literal(self, value: Scalar) -> str:
        return repr(scalar(value))

    def name(self, name: str) -> str:
        return repr(name)

    def own(self, name: str, arguments: str) -> str:
        self.uses_own_functions = True
        return f"call(own({name!r}), {arguments})"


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
        "in": "{} IN ({})",
        "not in": "{} NOT IN ({})",
        "sum": "({})",
        "product": "({} * {})",
        "ratio": "({} / NULLIF({}, 0))",
        "square": "({0} * {0})",
        "cube": "({0} * {0} * {0})",
        "abs": "ABS({})",
        "sqrt": "SQRT(CASE WHEN {0} >= 0 THEN {0} END)",
        "log": "LN(CASE WHEN {0} > 0 THEN {0} END)",
        "sin": "SIN({})",
        "cos": "COS({})",
    }

    def __init__(self, table: str | None) -> None:
        self.prefix = "" if table is None else _quoted(table, '"') + "."

    def literal(self, value: Scalar) -> str:
        value = scalar(value)
        return _quoted(value, "'") if isinstance(value, str) else repr(value).upper()

    def name(self, name: str) -> str:
        return self.prefix + _quoted(name, '"')

    def own(self, name: str, arguments: str) -> str:
        return _quoted(name, '"') + f"({arguments})"


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}. Rename it.")
    return mark + text.replace(mark, mark * 2) + mark


def to_python(clauses: Sequence[Clause], name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"name must be a valid name for a Python function, got {name!r}.")
    python = _Python()
    body = "".join(
        f"    if {python.premise(clause)}:\n        return {clause.label!r}\n"
        for clause in clauses[:-1]
    )
    if python.uses_own_functions:
        head = f"def {name}(row, functions):\n{_PYTHON_HELPERS}{_PYTHON_OWN_FUNCTIONS}"
    else:
        head = f"def {name}(row):\n{_PYTHON_HELPERS}"
    return f"{head}\n{body}    return {clauses[-1].label!r}\n"


def to_sql(clauses: Sequence[Clause], table: str | None) -> str:
    sql = _Sql(table)
    cases = [f"  WHEN {sql.premise(c)} THEN {sql.literal(c.label)}" for c in clauses[:-1]]
    default = sql.literal(clauses[-1].label)
    return "\n".join(["CASE", *(cases or ["  WHEN 1 = 0 THEN NULL"]), f"  ELSE {default}", "END"])
