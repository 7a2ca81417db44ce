"""The legend under printed rules, which lists the members of each vote, word set and score."""

import re
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from neurologic._display.formats import and_more
from neurologic.logic.abstention import Familiar
from neurologic.logic.clause import Clause, conditions_in, points_in, show_conditions
from neurologic.logic.conditions import AtLeast, Concept, Fires, Named
from neurologic.logic.formulas import show_name, show_number
from neurologic.logic.lexicons import HasAny, Points
from neurologic.logic.naming import predicates_in
from neurologic.logic.scorecard import PrintedCard

_LISTED_ENTRIES = 200
_LISTED_AWARDS = 15
_LISTED_CONCEPTS = 100
_LEVEL = re.compile(r" \((weak|strong|>= [\d.e+-]+)\)$")  # as in "swearing (strong)"
_REMARK = re.compile(r" \(([\w ]+)\)$")  # a level in words, or the user's own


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


class _Steps(NamedTuple):
    """One concept in one score: its predicates by rising threshold, and the points up to each."""

    score: str
    name: str
    predicates: list[Concept]
    totals: list[int]

    def summary(self) -> str:
        ends = dict.fromkeys([self.totals[0], self.totals[-1]])
        return f"{self.name} {' to '.join(f'{total:+d}' for total in ends)}"

    def details(self) -> Note:
        items = []
        for step, total in zip(self.predicates, self.totals, strict=True):
            precision = "" if step.name_precision is None else f" ({step.name_precision:.0%})"
            items.append(f"{total:+d} from {show_number(step.threshold)}{precision}")
        return Note(f"  {self.score}, {self.name} (c{self.predicates[0].neuron}):", tuple(items))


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
    stepped: list[_Steps] = []
    for points in points_in(clauses):
        if points.lines:
            notes.append(PrintedCard(points))
            continue
        by_score = {name: _concept_steps(points, name) for name in points.names}
        has_concepts = any(by_score.values())
        for name, steps in by_score.items():
            notes.append(_score_note(points, name, steps if has_concepts else None))
            stepped += steps or []
    notes += _step_notes(stepped)
    concepts = []
    for predicate in dict.fromkeys(predicates_in(clauses)):
        if isinstance(predicate, Concept):
            concepts.append(predicate)
        elif isinstance(predicate, Named):
            unnamed = Fires(predicate.column, predicate.neuron, predicate.threshold)
            notes.append(Note(f"where {show_name(predicate.name)} is {unnamed}"))
    in_steps = {predicate for steps in stepped for predicate in steps.predicates}
    if concepts := [concept for concept in concepts if concept not in in_steps]:
        notes.append(_thresholds(concepts))
    if any(item.endswith("*") for note in notes for item in note.items):
        notes.append(Note("* in no training text: found by querying the network"))
    return list(dict.fromkeys(notes))


def _score_note(points: Points, name: str, steps: list[_Steps] | None) -> Note:
    start = f"starts at {points.start[name]:d}"
    if steps is not None:
        items = and_more([concept.summary() for concept in steps[:_LISTED_AWARDS]], len(steps))
        return Note(f"{name}:", (*items, start), name=name)
    awards = points.awards[name]
    first_awards = islice(awards.items(), _LISTED_AWARDS)  # learners sort by importance
    prefixes = {member: f"{n:+d} for " for member, n in first_awards}
    verb = f"{start} and gets" if awards else start
    return _note(name, verb, prefixes, len(awards), points.unseen)


def _concept_steps(points: Points, score: str) -> list[_Steps] | None:
    """Group a score's awards by concept, most points first. None if it holds anything else."""
    awards = points.awards[score]
    groups: dict[int, list[Concept]] = {}
    for member in awards:
        if not isinstance(member, Concept) or member.negated:
            return None
        groups.setdefault(member.neuron, []).append(member)
    steps = []
    for members in groups.values():
        members.sort(key=lambda member: member.threshold)
        name = _LEVEL.sub("", members[-1].name)
        totals = list(accumulate(awards[member] for member in members))
        steps.append(_Steps(score, name if _is_plain(name) else repr(name), members, totals))
    return sorted(steps, key=lambda concept: -concept.totals[-1])


def _step_notes(stepped: Sequence[_Steps]) -> list[Note]:
    if not stepped:
        return []
    is_measured = any(steps.predicates[0].name_precision is not None for steps in stepped)
    remark = " (and how often its name is then true)" if is_measured else ""
    heading = Note(f"where each concept gives these points, from these values on{remark}")
    left_out = map(Note, and_more([], len(stepped[_LISTED_CONCEPTS:])))
    return [heading, *(steps.details() for steps in stepped[:_LISTED_CONCEPTS]), *left_out]


def _thresholds(concepts: Sequence[Concept]) -> Note:
    """Say what each concept's name stands for. There may be dozens, so its levels share an item."""
    levels: dict[str, dict[str, float]] = {}
    for concept in concepts:
        listed = concept.name if _is_plain(concept.name) else show_name(concept.name)
        name, *level = _REMARK.split(listed)
        precision = "" if concept.name_precision is None else f"{concept.name_precision:.0%}"
        remarks = ", ".join(filter(None, [*level, precision]))
        shown = show_number(concept.threshold) + (remarks and f" ({remarks})")
        levels.setdefault(f"{name} is c{concept.neuron} >= ", {})[shown] = concept.threshold
    items = [test + " or ".join(sorted(own, key=own.__getitem__)) for test, own in levels.items()]
    is_measured = any(concept.name_precision is not None for concept in concepts)
    opening = "where (with how often each name is true)" if is_measured else "where"
    return Note(opening, tuple(and_more(items[:_LISTED_CONCEPTS], len(items))))


def _is_plain(name: str) -> bool:
    """In a list, only a comma in a name could mislead."""
    return name.isprintable() and "," not in name


def _note(name: str, verb: str, shown: dict[Any, str], total: int, unseen: Sequence[str]) -> Note:
    """List members, each after its prefix in ``shown``, and say how many of ``total`` remain."""
    marked = shown.keys() & unseen
    items = []
    for member, prefix in shown.items():
        text = str(member) if str(member).isprintable() else repr(member)
        items.append(prefix + text + ("*" if member in marked else ""))
    return Note(f"where [{name}] {verb}", tuple(and_more(items, total)), name=name)
