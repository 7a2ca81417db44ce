"""Applying the user's names to predicates, wherever they occur in the rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

from neurologic.logic.clause import Clause, conditions_in, points_in
from neurologic.logic.conditions import AtLeast, Concept, Fires, Named
from neurologic.logic.lexicons import LeadBelow, MostPoints, Points, ValueBelow


def predicates_in(clauses: Sequence[Clause]) -> Iterator[Fires]:
    """Yield each predicate over a neuron: alone, in a vote, or in a table of points."""
    conditions = conditions_in(clauses)
    votes = [part.members for part in conditions if isinstance(part, AtLeast)]
    scores = [awards for points in points_in(clauses) for awards in points.awards.values()]
    return (part for part in chain(conditions, *votes, *scores) if isinstance(part, Fires))


def with_names(clauses: Sequence[Clause], names: Mapping[str, str]) -> tuple[Clause, ...]:
    known = {predicate.column for predicate in predicates_in(clauses)}
    if unknown := [column for column in names if column not in known]:
        raise ValueError(f"The rules have no predicates {unknown}, only {sorted(known)!r:.300}.")

    @cache  # all clauses share one table of points
    def named(part: Any) -> Any:
        if isinstance(part, Concept):
            name = names.get(part.column, part.name)
            return part if name == part.name else replace(part, name=name, name_precision=None)
        if isinstance(part, Fires) and part.column in names:
            test = part.column, part.neuron, part.threshold
            return Named(*test, names[part.column], negated=part.negated)
        if isinstance(part, AtLeast):
            return replace(part, members=tuple(map(named, part.members)))
        if isinstance(part, MostPoints | ValueBelow | LeadBelow):
            return replace(part, points=named(part.points))
        if isinstance(part, Points):
            awards = {
                name: {named(member): points for member, points in score.items()}
                for name, score in part.awards.items()
            }
            return replace(part, awards=awards)
        return part

    renamed = tuple(replace(c, conditions=tuple(map(named, c.conditions))) for c in clauses)
    by_name: dict[str, Named] = {}
    for predicate in (p for p in predicates_in(renamed) if isinstance(p, Named)):
        other = by_name.setdefault(predicate.name, predicate)
        # A concept's thresholds for two classes may round to one level.
        is_same_level = other.threshold == predicate.threshold or isinstance(other, Concept)
        if other.neuron != predicate.neuron or not is_same_level:
            raise ValueError(
                f"{other.column!r} and {predicate.column!r} would both print as {other.name!r}. "
                "Give them different names."
            )
    return renamed
