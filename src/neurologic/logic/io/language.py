"""What the Python and SQL exports share: the walk over conditions, votes and points."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from neurologic.logic.abstention import Familiar
from neurologic.logic.clause import Clause, Condition
from neurologic.logic.conditions import AtLeast, Compare, IsMissing, IsTrue, OneOf
from neurologic.logic.formulas import GROUP_SIZE, Call, Column, Formula, grouped
from neurologic.logic.lexicons import LeadBelow, Line, MostPoints, Points, ValueBelow


class Language(ABC):
    """Writes conditions as source code. Names and values are always written as literals."""

    max_depth: ClassVar[int]  # of calls and sums inside one another
    patterns: ClassVar[dict[str, str]]

    def __init__(self) -> None:
        self.points: dict[Points, int] = {}  # numbered, so that each table is summed only once
        self.needs_lead = False

    @abstractmethod
    def compare(self, condition: Compare) -> str: ...

    @abstractmethod
    def one_of(self, condition: OneOf) -> str: ...

    @abstractmethod
    def missing(self, column: str) -> str: ...

    @abstractmethod
    def truth(self, column: str) -> str: ...

    def write(self, pattern: str, *parts: object) -> str:
        return self.patterns[pattern].format(*parts)

    def cases(self, clauses: Sequence[Clause], labels: Sequence[str]) -> list[str]:
        """Write a branch for each clause but the default, given their labels as literals."""
        cases = []
        for clause, label in zip(clauses[:-1], labels, strict=True):
            tests = list(map(self.condition, clause.conditions))
            cases.append(self.write("case", joined(self.patterns["and"], tests), label))
        return cases

    def condition(self, part: Condition | Line) -> str:
        if isinstance(part, Line):
            return joined(self.patterns["and"], list(map(self.condition, part.conditions)))
        if isinstance(part, Compare):
            self._check_depth(part.formula, 0)
            return self.compare(part)
        if isinstance(part, OneOf):
            return self.one_of(part)
        if isinstance(part, IsMissing):
            test = self.missing(part.column)
        elif isinstance(part, IsTrue):
            test = self.truth(part.column)
        elif isinstance(part, AtLeast):
            votes = [self.write("count", self.condition(member)) for member in part.members]
            test = f"{joined(' + ', votes) or 0} >= {part.count:d}"
        elif isinstance(part, MostPoints) and not part.reads_text:
            number = self.points.setdefault(part.points, len(self.points))
            test = self.write("wins", number, part.points.names.index(part.name))
        elif isinstance(part, ValueBelow):
            number = self.points.setdefault(part.points, len(self.points))
            test = self.write("below", number, part.limit)
        elif isinstance(part, LeadBelow) and not part.reads_text:
            self.needs_lead = True
            number = self.points.setdefault(part.points, len(self.points))
            test = self.write("close", number, part.limit)
        elif isinstance(part, Familiar):  # counted, since SQL's NOT leaves NULL as it is
            test = f"{self.write('count', self.condition(part.line))} > 0"
        else:
            raise ValueError("Only rules over a table can be exported. Use save for word rules.")
        return self.write("not", test) if part.negated else test

    def total(self, points: Points, name: str) -> str:
        terms = [f"{points.start[name]:d}"]
        for member, award in points.awards[name].items():
            terms.append(self.write("award", award, self.condition(member)))
        return joined(" + ", terms)

    def value(self, points: Points, name: str) -> str:
        """Write a score as ``Points.value`` computes it."""
        total = self.total(points, name)
        if points.exponent is None:
            return total
        operator = "/" if points.exponent < 0 else "*"
        return self.write("value", total, operator, abs(points.exponent))

    def _check_depth(self, formula: Formula, depth: int) -> None:
        if isinstance(formula, Column):
            return
        if depth == self.max_depth:
            raise ValueError(
                f"A formula is nested more than {self.max_depth} deep, which is too deep to "
                "export. Store its inner part in a column, and write the rule over that column."
            )
        parts = formula.arguments if isinstance(formula, Call) else [p for _, p in formula.terms]
        for part in parts:
            self._check_depth(part, depth + 1)


def joined(operator: str, parts: Sequence[str]) -> str:
    """Put an operator between the parts, with brackets around each group of a long list."""
    if len(parts) > GROUP_SIZE:
        parts = [f"({joined(operator, group)})" for group in grouped(parts)]
    return operator.join(parts)
