"""Giving predicates a person's names, wherever in the rules they stand."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from neurologic.logic.clause import Clause
from neurologic.logic.conditions import AtLeast, Fires, Named
from neurologic.logic.lexicons import MostPoints, Points


def predicates_in(clauses: Sequence[Clause]) -> Iterator[Fires]:
    """Yield each predicate over a neuron: alone, in a vote, or in a table of points."""
    conditions = [part for clause in clauses for part in clause.conditions]
    members: list[Any] = [*conditions]
    for part in conditions:
        members += part.members if isinstance(part, AtLeast) else ()
    for points in dict.fromkeys(part.points for part in conditions if isinstance(part, MostPoints)):
        members += (member for own in points.awards.values() for member in own)
    return (member for member in members if isinstance(member, Fires))


def with_names(clauses: Sequence[Clause], names: Mapping[str, str]) -> tuple[Clause, ...]:
    known = {predicate.column for predicate in predicates_in(clauses)}
    if unknown := [column for column in names if column not in known]:
        raise ValueError(
            f"The rules have no predicates {unknown}. They use {sorted(known)!r:.300}."
        )

    @cache  # all clauses share one table of points
    def named(part: Any) -> Any:
        if isinstance(part, Fires) and part.column in names:
            test = part.column, part.neuron, part.threshold
            return Named(*test, names[part.column], negated=part.negated)
        if isinstance(part, AtLeast):
            return replace(part, members=tuple(map(named, part.members)))
        if isinstance(part, MostPoints):
            return replace(part, points=named(part.points))
        if isinstance(part, Points):
            awards = {
                key: {named(m): n for m, n in own.items()} for key, own in part.awards.items()
            }
            return Points(awards, part.start, part.unseen)
        return part

    renamed = tuple(replace(one, conditions=tuple(map(named, one.conditions))) for one in clauses)
    _check_distinct(one for one in predicates_in(renamed) if isinstance(one, Named))
    return renamed


def _check_distinct(predicates: Iterable[Named]) -> None:
    owners: dict[str, str] = {}
    for one in predicates:
        if owners.setdefault(one.name, one.column) != one.column:
            raise ValueError(
                f"{owners[one.name]!r} and {one.column!r} would both print as {one.name!r}. Give "
                "them different names."
            )
