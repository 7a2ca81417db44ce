"""Table rules as a standalone Python function of one row."""

import builtins
import keyword
import math
import re
from collections.abc import Sequence
from typing import ClassVar

from neurologic.logic.clause import Clause, labels_of
from neurologic.logic.conditions import Compare, OneOf
from neurologic.logic.formulas import Call, Column, Formula
from neurologic.logic.io.language import Language, joined
from neurologic.logic.lexicons import Points
from neurologic.logic.rows import Scalar, scalar

_HELPERS = '''\
    """Return the rules' result for one row, given as a mapping from column name to value."""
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
            text = row[name] if isinstance(row[name], str) else ""
            if "_" in text or "nan" in text.lower() or not text.isascii():
                raise ValueError(f"got {text!r}.")
            return float(text or "nan") if isinstance(row[name], str) else float(row[name])
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"Column {name!r} must hold numbers: {error}") from None

    def exact(name):
        # A float would round a huge integer.
        value = row[name].item() if hasattr(row[name], "item") else row[name]
        return number(name) if missing(name) or isinstance(value, (str, bytes)) else value

    def truth(name):
        if missing(name) or row[name] not in (0, 1):
            raise ValueError(f"Column {name!r} must be true or false, got {row[name]!r}.")
        return bool(row[name])

    def listed(name, values):
        if missing(name):
            return False
        value = row[name].item() if hasattr(row[name], "item") else row[name]
        if isinstance(value, (list, dict, set)):
            raise ValueError(f"Column {name!r} must hold one value a row, got {value!r}.")
        value = value if isinstance(value, (str, int, float)) else str(value)
        if all(isinstance(value, str) != isinstance(other, str) for other in values):
            raise ValueError(
                f"Column {name!r} holds {value!r}, but the rules expect values such as "
                f"{values[0]!r}. Convert it to the type used in fit. If it mixed text and numbers "
                "there too, convert it all to text, and fit again."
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
_USER_FUNCTIONS = """
    def own(name):
        import numpy

        return lambda *values: float(functions[name](*numpy.array(values)[:, None])[0])
"""


class Python(Language):
    max_depth = 32  # Python parses no more than 200 nested brackets
    patterns: ClassVar[dict[str, str]] = {
        "case": "    if {}:\n        return {}\n",
        "and": " and ",
        "not": "not ({})",
        "count": "int({})",
        "award": "{:d} * int({})",
        "wins": "winner_{} == {}",
        "below": "total_{} < {:d}",
        "close": "lead_{} < {:d}",
        "value": "({}) {} 1e{:d}",
        "product": "defined({} * {})",
        "ratio": "call(lambda a, b: a / b, {}, {})",
        "square": "call(lambda a: a * a, {})",
        "cube": "call(lambda a: a * a * a, {})",
        "abs": "call(abs, {})",
    } | {name: f"call(math.{name}, {{}})" for name in ("sqrt", "log", "sin", "cos")}

    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[str, None] = {}  # each call that reads a column, and may refuse it
        self.has_user_functions = False

    def function(self, clauses: Sequence[Clause], name: str) -> str:
        *labels, default = map(_literal, labels_of(clauses).tolist())
        cases = self.cases(clauses, labels)
        winners = []
        for points, number in self.points.items():
            if points.exponent is not None:
                winners.append(f"    total_{number} = {self.total(points, *points.names)}\n")
                continue
            totals = "".join(f"        {self.total(points, score)},\n" for score in points.names)
            winners.append(f"    totals = [\n{totals}    ]\n")
            winners.append(f"    winner_{number} = totals.index(max(totals))\n")
            if self.needs_lead:
                winners.append(f"    lead_{number} = max(totals) - sorted(totals)[-2]\n")
        return self._defined(name, [*winners, *cases], default)

    def score_function(self, points: Points, score: str, name: str) -> str:
        return self._defined(name, [], self.value(points, score))

    def _defined(self, name: str, statements: list[str], default: str) -> str:
        # As in predict, a bad value is refused even if an earlier clause decides the row.
        checks = [f"    {read}\n" for read in self.reads]
        helpers = _HELPERS + (_USER_FUNCTIONS if self.has_user_functions else "")
        body = "".join([helpers, "\n", *checks, *statements, f"    return {default}\n"])
        if not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"name must be a valid name for a Python function, got {name!r}.")
        if hasattr(builtins, name) and re.search(rf"\b{name}[(,)]", body):
            raise ValueError(f"The function calls Python's own {name}, so give it another name.")
        parameters = "row, functions" if self.has_user_functions else "row"
        return f"def {name}({parameters}):\n{body}"

    def compare(self, condition: Compare) -> str:
        value = self._formula(condition.formula)
        threshold = _literal(float(condition.threshold))
        exact = f"exact({condition.columns[0]!r})" if condition.has_huge_threshold else value
        test = f"{exact} {condition.operator} {threshold}"
        return f"({test} or math.isnan({value}))" if condition.or_missing else test

    def one_of(self, condition: OneOf) -> str:
        values = ", ".join(map(_literal, condition.values))
        listed = self._read(f"listed({condition.column!r}, [{values}])")
        missing = f"missing({condition.column!r})"
        if condition.negated:
            return f"not {listed}" if condition.or_missing else f"not ({missing} or {listed})"
        return f"({missing} or {listed})" if condition.or_missing else listed

    def missing(self, column: str) -> str:
        return self._read(f"missing({column!r})")

    def truth(self, column: str) -> str:
        return self._read(f"truth({column!r})")

    def _read(self, call: str) -> str:
        self.reads[call] = None
        return call

    def _formula(self, formula: Formula) -> str:
        if isinstance(formula, Column):
            return self._read(f"number({formula.name!r})")
        if isinstance(formula, Call):
            arguments = [self._formula(part) for part in formula.arguments]
            if formula.function is None:
                return self.write(formula.name, *arguments)
            self.has_user_functions = True
            return f"call(own({formula.name!r}), {', '.join(arguments)})"
        terms = [f"{_literal(float(w))} * {self._formula(part)}" for w, part in formula.terms]
        constant = f" + {_literal(float(formula.constant))}" if formula.constant else ""
        return f"defined({joined(' + ', terms)}{constant})"


def _literal(value: Scalar | None) -> str:
    value = None if value is None else scalar(value)
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return repr(value) if is_finite else f"float('{value}')"
