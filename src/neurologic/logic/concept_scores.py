"""Printing points over concepts. A concept's thresholds are steps of one entry."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from neurologic.logic.conditions import Concept, IsTrue
from neurologic.logic.formulas import show_number

_LEVEL = re.compile(r" \((weak|strong|>= [\d.e+-]+)\)$")  # as in "swearing (strong)"


class Steps(NamedTuple):
    """One concept in one score: its predicates by rising threshold, and the points up to each."""

    name: str
    predicates: list[Concept]
    totals: list[int]

    @property
    def summary(self) -> str:
        ends = dict.fromkeys([self.totals[0], self.totals[-1]])
        return f"{self.name} {' to '.join(f'{total:+d}' for total in ends)}"

    @property
    def details(self) -> tuple[str, ...]:
        details = []
        for predicate, total in zip(self.predicates, self.totals, strict=True):
            precision = (
                "" if predicate.name_precision is None else f" ({predicate.name_precision:.0%})"
            )
            details.append(f"{total:+d} from {show_number(predicate.threshold)}{precision}")
        return tuple(details)


def concept_steps(awards: Mapping[IsTrue, int]) -> list[Steps] | None:
    """Group a score's awards by concept, most points first. None if it holds anything else."""
    groups: dict[int, list[Concept]] = {}
    for member in awards:
        if not isinstance(member, Concept) or member.negated:
            return None
        groups.setdefault(member.neuron, []).append(member)
    steps = []
    for members in groups.values():
        members.sort(key=lambda member: member.threshold)
        name = _LEVEL.sub("", members[-1].name)
        name = name if name.isprintable() and "," not in name else repr(name)
        steps.append(Steps(name, members, list(accumulate(map(awards.__getitem__, members)))))
    return sorted(steps, key=lambda concept: -concept.totals[-1])
