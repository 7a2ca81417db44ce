"""A scorecard laid out as practitioners know it: by column, with each column's steps as ranges."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from neurologic._display.rendering import render
from neurologic.logic.conditions import Compare, IsMissing, OneOf
from neurologic.logic.formulas import Column, show_name, show_number
from neurologic.logic.lexicons import Line, LinePart, Points
from neurologic.logic.rows import Scalar

_UNLISTED = object()  # stands for every category that no line names


class Entry(NamedTuple):
    """One row of the card. Of the rows that test a column alone, one holds at most."""

    column: str  # under which it stands
    test: str
    points: tuple[int, ...]  # for each of Points.scored


def entries_of(points: Points) -> Iterator[Entry]:
    """Yield each column's ranges or categories, and then the other lines that begin with it."""
    groups: dict[str, list[Line]] = {}
    for line in points.lines:
        groups.setdefault(line.columns[0], []).append(line)

    def earned(lines: Sequence[Line]) -> tuple[int, ...]:
        awards = (points.awards[name] for name in points.scored)
        return tuple(sum(award.get(line, 0) for line in lines) for award in awards)

    for column, lines in groups.items():
        name, own = show_name(column), [line for line in lines if len(line.columns) == 1]
        cases = _cases(name, [part for line in own for part in line.conditions]) if own else []
        for test, value in cases:
            met = [line for line in own if all(_holds(part, value) for part in line.conditions)]
            yield Entry(name, test, earned(met))
        others = (line for line in lines if not (cases and line in own))
        yield from (Entry(name, str(line), earned([line])) for line in others)


def _cases(name: str, parts: list[LinePart]) -> list[tuple[str, object]]:
    """Divide a column's values so that each condition is constant. Give a value from each case."""
    tests = [part for part in parts if not isinstance(part, IsMissing)]
    names_missing = any(isinstance(part, IsMissing) or part.or_missing for part in parts)
    missing: list[tuple[str, object]] = [(f"{name} is missing", None)] if names_missing else []
    cuts = [t.threshold for t in tests if isinstance(t, Compare) and isinstance(t.formula, Column)]
    sets = [test for test in tests if isinstance(test, OneOf)]
    if not tests:
        return [(f"{name} is not missing", _UNLISTED), *missing]
    if len(cuts) == len(tests):
        cuts = sorted(set(cuts))
        shown = list(map(show_number, cuts))
        between = (f"{low} < {name} <= {high}" for low, high in pairwise(shown))
        ranges = [f"{name} <= {shown[0]}", *between, f"{name} > {shown[-1]}"]
        return [*zip(ranges, [*cuts, math.inf], strict=True), *missing]
    if len(sets) < len(tests):
        return []  # a formula, or numbers and categories at once
    alike: dict[tuple[bool, ...], list[Scalar]] = {}
    for value in dict.fromkeys(value for test in sets for value in test.values):
        alike.setdefault(tuple(value in test.values for test in sets), []).append(value)
    listed = [(str(OneOf(sets[0].column, (*values,))), values[0]) for values in alike.values()]
    return [*listed, (f"{name} is any other", _UNLISTED), *missing]


def _holds(part: LinePart, value: Any) -> bool:
    if isinstance(part, IsMissing):
        return (value is None) != part.negated
    if value is None:
        return part.or_missing
    if isinstance(part, OneOf):
        return (value in part.values) != part.negated
    return (value <= part.threshold) == (part.operator == "<=")


@dataclass(frozen=True)
class PrintedCard:
    """It stands in a legend as a ``Note`` does, but prints as a table."""

    points: Points
    items = ()
    name = None

    def rows(self) -> list[list[str]]:
        """Return the cells, with the headings first."""
        points = self.points
        digits = max(-(points.exponent or 0), 0)
        start = Entry("", "every row", tuple(points.start[name] for name in points.scored))
        names = (name if name.isprintable() else repr(name) for name in points.scored)
        rows = [["column", *(f"[{name}]" for name in names), "for"]]
        previous = ""
        for column, test, awards in (start, *entries_of(points)):
            cells = (f"{points.value(n):+.{digits}f}" if n else "0" for n in awards)
            rows.append(["" if column == previous else column, *cells, test])
            previous = column
        return rows

    def __str__(self) -> str:
        rows = self.rows()
        indent, *widths, _ = (max(map(len, cells)) for cells in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([column.ljust(indent), *map(str.rjust, cells, widths), test])
            for column, *cells, test in rows
        )

    def wrapped(self, width: int) -> str:
        return str(self)

    def __html__(self) -> str:
        return render("scorecard", self.rows())
