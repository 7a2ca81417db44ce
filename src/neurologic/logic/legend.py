"""The legend under printed rules, which lists the members of each vote, word set and score."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from neurologic._display.formats import and_more
from neurologic.logic.abstention import Familiar
from neurologic.logic.clause import Clause, conditions_in, points_in, show_conditions
from neurologic.logic.concept_scores import Steps, concept_steps
from neurologic.logic.conditions import AtLeast, Concept, Fires, Named
from neurologic.logic.formulas import show_name, show_number
from neurologic.logic.lexicons import HasAny
from neurologic.logic.naming import predicates_in
from neurologic.logic.scorecard import PrintedCard

_LISTED_ENTRIES = 200
_LISTED_AWARDS = 15
_LISTED_CONCEPTS = 100
_LEVEL = re.compile(r" \(([\w ]+)\)$")  # as in "swearing (strong)"


class Note(NamedTuple):
    """One line of the legend: its opening words, and the items listed after them."""

    opening: str
    items: tuple[str, ...] = ()
    wraps: bool = True
    name: str | None = None  # as the clauses write it, in square brackets

    def __str__(self) -> str:
        return f"{self.opening} {', '.join(self.items)}" if self.items else self.opening

    def wrapped(self, width: int) -> str:
        """Break lines only between items, since a phrase has spaces of its own."""
        if not (self.wraps and self.items):
            return str(self)
        lines = [self.opening]
        for item in [f"{item}," for item in self.items[:-1]] + [self.items[-1]]:
            if len(lines[-1]) + 1 + len(item) > width:
                lines.append("   ")
            lines[-1] += f" {item}"
        return "\n".join(lines)


def legend(clauses: Sequence[Clause]) -> list[Note | PrintedCard]:
    notes: list[Note | PrintedCard] = []
    for part in conditions_in(clauses):
        if isinstance(part, AtLeast):
            members = tuple(map(str, part.members))
            notes.append(Note(f"where [{part.group}] is", members, wraps=False, name=part.group))
        elif isinstance(part, Familiar):
            tests = show_conditions(part.conditions)
            tests = and_more(tests[:_LISTED_ENTRIES], len(tests))
            notes.append(Note("where a [familiar] row has", tuple(tests), name="familiar"))
        elif isinstance(part, HasAny) and part.is_listed:
            listed = dict.fromkeys(part.entries[:_LISTED_ENTRIES], "")
            notes.append(_note(part.name, "is", listed, len(part.entries), part.unseen))
    stepped: list[tuple[str, Steps]] = []
    for points in points_in(clauses):
        if points.lines:
            notes.append(PrintedCard(points))
            continue
        scores = {name: concept_steps(awards) for name, awards in points.awards.items()}
        has_concepts = any(scores.values())
        for name, awards in points.awards.items():
            if has_concepts and (steps := scores[name]) is not None:
                items = and_more(
                    [concept.summary for concept in steps[:_LISTED_AWARDS]], len(steps)
                )
                notes.append(
                    Note(f"{name}:", (*items, f"starts at {points.start[name]:d}"), name=name)
                )
                stepped += [(name, concept) for concept in steps]
                continue
            first_awards = islice(awards.items(), _LISTED_AWARDS)  # learners sort by importance
            prefixes = {member: f"{n:+d} for " for member, n in first_awards}
            verb = f"starts at {points.start[name]:d}" + (" and gets" if awards else "")
            notes.append(_note(name, verb, prefixes, len(awards), points.unseen))
    notes += _step_notes(stepped)
    concepts = []
    for predicate in dict.fromkeys(predicates_in(clauses)):
        if isinstance(predicate, Concept):
            concepts.append(predicate)
        elif isinstance(predicate, Named):
            unnamed = Fires(predicate.column, predicate.neuron, predicate.threshold)
            notes.append(Note(f"where {show_name(predicate.name)} is {unnamed}"))
    in_steps = {predicate for _, steps in stepped for predicate in steps.predicates}
    if concepts := [concept for concept in concepts if concept not in in_steps]:
        notes.append(_thresholds(concepts))
    if any(item.endswith("*") for note in notes for item in note.items):
        notes.append(Note("* in no training text: found by querying the network"))
    return list(dict.fromkeys(notes))


def _step_notes(stepped: Sequence[tuple[str, Steps]]) -> list[Note]:
    if not stepped:
        return []
    is_measured = any(steps.predicates[0].name_precision is not None for _, steps in stepped)
    remark = " (and how often its name is then true)" if is_measured else ""
    notes = [Note(f"where each concept gives these points, from these values on{remark}")]
    for score, steps in stepped[:_LISTED_CONCEPTS]:
        opening = f"  {score}, {steps.name} (c{steps.predicates[0].neuron}):"
        notes.append(Note(opening, steps.details))
    return notes + list(map(Note, and_more([], len(stepped[_LISTED_CONCEPTS:]))))


def _thresholds(concepts: Sequence[Concept]) -> Note:
    """Say what each concept's name stands for. There may be dozens, so its levels share an item."""
    levels: dict[str, dict[str, float]] = {}
    for one in concepts:
        name, *level = _LEVEL.split(_listed(one))
        precision = "" if one.name_precision is None else f"{one.name_precision:.0%}"
        remarks = ", ".join(filter(None, [*level, precision]))
        shown = show_number(one.threshold) + (remarks and f" ({remarks})")
        levels.setdefault(f"{name} is c{one.neuron} >= ", {})[shown] = one.threshold
    items = [test + " or ".join(sorted(at, key=at.__getitem__)) for test, at in levels.items()]
    is_measured = any(one.name_precision is not None for one in concepts)
    opening = "where (with how often each name is true)" if is_measured else "where"
    return Note(opening, tuple(and_more(items[:_LISTED_CONCEPTS], len(items))))


def _listed(concept: Concept) -> str:
    """Write a name for a list, in which only a comma in it could mislead."""
    is_plain = concept.name.isprintable() and "," not in concept.name
    return concept.name if is_plain else show_name(concept.name)


def _note(name: str, verb: str, shown: dict[Any, str], total: int, unseen: Sequence[str]) -> Note:
    """List members, each after its prefix in ``shown``, and say how many of ``total`` remain."""
    marked = shown.keys() & unseen
    items = []
    for member, prefix in shown.items():
        text = str(member) if str(member).isprintable() else repr(member)
        items.append(prefix + text + ("*" if member in marked else ""))
    return Note(f"where [{name}] {verb}", tuple(and_more(items, total)), name=name)
