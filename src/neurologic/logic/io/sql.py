"""Table rules as one SQL expression for SQLite, DuckDB and PostgreSQL.

Rules do not know a table's types, so the expression starts with checks that stop the query at a
value that predict would refuse, or that the database would read in another way.
"""

import re
from collections.abc import Sequence
from typing import ClassVar

from neurologic.logic.clause import Clause, labels_of
from neurologic.logic.conditions import Compare, OneOf
from neurologic.logic.formulas import Column
from neurologic.logic.io.language import Language, joined
from neurologic.logic.io.sql_formulas import LARGEST, FormulaWriter
from neurologic.logic.io.sql_syntax import double, float_literal, in_sqlite, quoted, text_literal
from neurologic.logic.lexicons import Points
from neurologic.logic.rows import EXACT_INTEGERS, Scalar, scalar

_FLOAT_TYPES = "'real', 'float', 'double', 'double precision', 'numeric'"
_NUMBER_TYPES = (
    f"{_FLOAT_TYPES}, 'decimal', 'boolean', 'tinyint', 'smallint', 'integer', 'bigint', 'hugeint', "
    "'utinyint', 'usmallint', 'uinteger', 'ubigint', 'uhugeint'"
)
_PRINTED_BYTES = re.compile(r"""b('.*'|".*")""")
_PRINTED_TIME = re.compile(r"(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d")
_LARGEST_INTEGER = 2**127 - 1  # DuckDB's


class Sql(Language):
    max_depth = 5  # SQLite's parser has a small stack
    patterns: ClassVar[dict[str, str]] = {
        "case": "WHEN {} THEN {}",
        "and": " AND ",
        "not": "NOT ({})",
        "count": "CASE WHEN {} THEN 1 ELSE 0 END",
        "award": "CASE WHEN {1} THEN CAST({0:d} AS BIGINT) ELSE 0 END",
        "wins": '"winner of points {}" = {}',
        "below": '"total of points {}" < {:d}',
        "close": '"lead of points {}" < {:d}',
        "value": "CAST({} AS DOUBLE PRECISION) {} 1E{:d}",
    }

    def __init__(self, table: str | None) -> None:
        super().__init__()
        self.prefix = "" if table is None else quoted(table, '"') + "."
        self.formulas = FormulaWriter(self._numbers)
        self.columns: dict[str, None] = {}
        # Each maps a test that finds a bad value to the error's message.
        self.checks: dict[str, str] = {}
        self.sqlite_checks: dict[str, str] = {}

    def expression(self, clauses: Sequence[Clause]) -> str:
        if len({isinstance(c.label, str) for c in clauses if c.label is not None}) > 1:
            raise ValueError(
                "The class labels are both text and numbers, and a SQL column has one type. "
                "Convert them all to text, and fit again."
            )
        *labels, default = map(_label, labels_of(clauses).tolist())
        cases = self.cases(clauses, labels)
        winners = ",\n".join(self._winner(points, n) for points, n in self.points.items())
        case = self._case(cases, default)
        return f"(SELECT {case}\nFROM {winners})" if winners else case

    def score_expression(self, points: Points, score: str) -> str:
        return self._case([], self.value(points, score))

    def _case(self, cases: list[str], default: str) -> str:
        lines = [*self._check_lines(), *(cases or ["WHEN 1 = 0 THEN NULL"]), f"ELSE {default}"]
        return "\n  ".join(["CASE", *lines]) + "\nEND"

    def compare(self, condition: Compare) -> str:
        value = self.formulas.write(condition.formula)
        threshold = float_literal(condition.threshold)
        if not isinstance(condition.formula, Column):
            above = f"NULLIF({value}, {threshold}) BETWEEN {threshold} AND {LARGEST}"
            below = f"{value} BETWEEN -{LARGEST} AND {threshold}"
        else:
            # Databases that have NaN sort it above every number, even when it is negated.
            above = f"-{value} < {float_literal(0 - condition.threshold)}"
            below = f"{value} <= {threshold}"
        if condition.has_huge_threshold and abs(condition.threshold) <= _LARGEST_INTEGER:
            # An integer can round to the threshold. Only then is the column itself compared.
            tie = f"CASE WHEN {value} = {threshold} THEN {self._name(condition.columns[0])} + 0"
            above = f"{tie} > {int(condition.threshold)} ELSE {above} END"
            below = f"{tie} <= {int(condition.threshold)} ELSE {below} END"
        test, opposite = (above, below) if condition.operator == ">" else (below, above)
        return f"{self.write('count', opposite)} = 0" if condition.or_missing else test

    def one_of(self, condition: OneOf) -> str:
        column = condition.column
        values = [scalar(value) for value in condition.values]
        texts = [value for value in values if isinstance(value, str)]
        numbers = [value for value in values if not isinstance(value, str)]
        if texts and numbers:
            raise ValueError(
                f"Column {column!r} has both text and numbers as categories, such as {texts[0]!r} "
                f"and {numbers[0]!r}, and a SQL column has one type. Convert it with "
                f"X[{column!r}].map(str, na_action='ignore'), and fit again."
            )
        listed = self._among_texts(column, texts) if texts else self._among_numbers(column, numbers)
        test = self.write("not", listed) if condition.negated else listed
        missing = f"{self._name(column)} IS NULL" if texts else self.missing(column)
        if condition.or_missing:
            return f"({missing} OR {test})"
        return f"NOT ({missing} OR {listed})" if condition.negated else test

    def missing(self, column: str) -> str:
        name = self._name(column)
        is_nan = f"LOWER({_text(name)}) IN ('nan', '-nan') AND {_type(name)} IN ({_FLOAT_TYPES})"
        return f"({name} IS NULL OR {is_nan})"

    def truth(self, column: str) -> str:
        name = self._name(column)
        message = _message(column, "must be true or false")
        self.sqlite_checks[f"+{name} NOT IN (0, 1)"] = message
        spellings = "'true', 'false', '1', '0', '1.0', '0.0'"
        self.checks[f"COALESCE({_text(name)}, '') NOT IN ({spellings})"] = message
        return f"CAST({name} AS INTEGER) = 1"

    def _name(self, column: str) -> str:
        self.columns[column] = None
        return self.prefix + quoted(column, '"')

    def _numbers(self, column: str) -> str:
        name = self._name(column)
        # SQLite would read as 0 any text that is not a number.
        test = f"TYPEOF({name}) IN ('text', 'blob') AND {name} <> CAST({name} AS REAL)"
        self.sqlite_checks[test] = _message(column, "must hold numbers")
        return name

    def _among_texts(self, column: str, texts: list[str]) -> str:
        if example := next(filter(_PRINTED_BYTES.fullmatch, texts), None):
            raise ValueError(
                f"Column {column!r} has bytes as categories, such as {example}, which SQL cannot "
                f"match. Convert it to text with X[{column!r}].str.decode('utf-8'), and fit again."
            )
        name = self._name(column)
        is_not_text = f"{_type(name)} IN ({_NUMBER_TYPES}, 'blob', 'bytea')"
        self.checks[f"{name} IS NOT NULL AND {is_not_text}"] = _message(column, "must hold text")
        # A database may print a time, an interval or a list otherwise than Python does.
        if printed := ", ".join(text_literal(text) for text in texts if re.search("[0-9]", text)):
            differs = f"{name} IN ({printed}) AND {_text(name)} NOT IN ({printed})"
            self.checks[differs] = _message(column, "must hold its values as Python prints them")
        # SQLite has no type for times. pandas and SQLAlchemy store them as text with microseconds.
        texts = texts + [f"{text}.000000" for text in texts if _PRINTED_TIME.fullmatch(text)]
        # The column's own collation may ignore case, accents or trailing spaces.
        collation = in_sqlite("BINARY", '"C"')
        return f"{_text(name)} COLLATE {collation}IN ({', '.join(map(text_literal, texts))})"

    def _among_numbers(self, column: str, numbers: Sequence[float]) -> str:
        name = self._name(column)
        is_not_number = f"{name} IS NOT NULL AND {_type(name)} NOT IN ({_NUMBER_TYPES})"
        self.checks[is_not_number] = _message(column, "must hold numbers or booleans")
        if numbers and set(numbers) <= {0, 1}:
            # PostgreSQL does not compare booleans with numbers, but reads '1' as either.
            flags = [f"{int(number)}" for number in numbers]
            return f"{name} IN ({in_sqlite(', '.join(flags), ', '.join(map(repr, flags)))})"
        huge = [n for n in numbers if EXACT_INTEGERS <= abs(n) <= _LARGEST_INTEGER]
        tests = []
        for number in map(int, huge):
            if float(number) == number:
                tests.append(f"{name} = {number} AND {double(name)} = {float_literal(number)}")
            else:  # no float equals it, so a column of floats must not match it by rounding
                tests.append(f"{name} = {number} AND {_text(name)} LIKE '{number}%'")
        if others := [float_literal(number) for number in numbers if number not in huge]:
            tests.append(f"{double(name)} IN ({', '.join(others)})")
        return f"({joined(' OR ', tests)})"

    def _check_lines(self) -> list[str]:
        """SQL has no raise, so pass the message to a function that fails and quotes it."""
        lines = []
        if self.columns and not self.prefix:
            # SQLite reads an absent "name" as a string, but not an absent `name`.
            names = ", ".join(quoted(column, "`") for column in self.columns)
            lines.append(f"WHEN NULL IN ({names}) THEN NULL")
        for test, message in self.sqlite_checks.items():
            lines.append(f"WHEN {test} THEN JSON_EXTRACT('{{}}', {message})")
        if lines:  # the names in them passed check_names, so none can end the comment
            lines.insert(0, "/* Only SQLite runs these checks, as its comments do not nest. /* */")
            # DuckDB looks for quotes inside comments too, so close any that a name left open.
            lines.append("""-- ' -- " */""")
        if self.checks:
            fail = in_sqlite("JSON_EXTRACT('{}',", "(")
            lines.append(f"WHEN CAST({fail}CASE")
            lines += [f"  WHEN {test} THEN {message}" for test, message in self.checks.items()]
            lines.append("END) AS INTEGER) = 0 THEN NULL")
        return lines

    def _winner(self, points: Points, number: int) -> str:
        totals = [self.total(points, name) for name in points.names]
        if points.exponent is not None:
            return f'(SELECT {totals[0]} AS "total of points {number}") AS "points {number}"'
        rows = ",\n".join(f"  ({i}, {total})" for i, total in enumerate(totals))
        gap = "total - LEAD(total) OVER (ORDER BY total DESC, place)"
        lead = f', {gap} AS "lead of points {number}"' if self.needs_lead else ""
        return (
            f'(WITH "all scores" (place, total) AS (VALUES\n{rows}\n'
            f') SELECT place AS "winner of points {number}"{lead} FROM "all scores"\n'
            f'ORDER BY total DESC, place LIMIT 1) AS "points {number}"'
        )


def _text(name: str) -> str:
    return f"CAST({name} AS TEXT)"


def _type(name: str) -> str:
    """The name of a value's type, without a decimal's width."""
    return f"RTRIM({_text(in_sqlite('TYPEOF', 'PG_TYPEOF') + f'({name})')}, '(0123456789,)')"


def _message(column: str, requirement: str) -> str:
    return text_literal(f"Column {column} {requirement}".replace("\\", " "))


def _label(label: Scalar | None) -> str:
    if label is None:
        return "NULL"
    if isinstance(label, str):
        return text_literal(label)
    if isinstance(label, bool):
        return f"(1 = {label:d})"  # in SQLite, TRUE means the column of that name if there is one
    if isinstance(label, float):
        return double(float_literal(label))
    if not -(2**63) <= label < 2**63:
        raise ValueError(
            f"The class label {label} is too large for a SQL integer. Convert the labels to text, "
            "and fit again."
        )
    return f"{label}"
