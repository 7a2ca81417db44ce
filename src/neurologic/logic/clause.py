"""One clause of a decision list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurologic.logic.abstention import Familiar
from neurologic.logic.conditions import AtLeast, Compare, HasWord, IsMissing, IsTrue, OneOf
from neurologic.logic.formulas import show_number
from neurologic.logic.lexicons import HasAny, LeadBelow, MostPoints, OverPoints, Points, ValueBelow
from neurologic.logic.rows import Rows, Scalar

_OnColumns = Compare | OneOf | IsMissing | IsTrue | AtLeast
Condition = _OnColumns | HasWord | HasAny | MostPoints | ValueBelow | LeadBelow | Familiar


@dataclass(frozen=True)
class Clause:
    """If all the conditions hold, predict ``label``. With no conditions it is the default.

    With a label of None it abstains. ``coverage`` is the fraction of training rows that this clause
    decides, and ``precision`` the fraction of those on which it is right. Each is None where it was
    not measured.
    """

    conditions: tuple[Condition, ...]
    label: Scalar | None
    coverage: float | None = None
    precision: float | None = None

    def holds(self, rows: Rows) -> np.ndarray:
        held = np.ones(len(rows), dtype=bool)
        for condition in self.conditions:
            held &= condition.holds(rows)
        return held

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.conditions for name in part.columns))

    @property
    def premise(self) -> str:
        return " and ".join(show_conditions(self.conditions)) or "otherwise"


def conditions_in(clauses: Sequence[Clause]) -> list[Condition]:
    return [condition for clause in clauses for condition in clause.conditions]


def labels_of(clauses: Sequence[Clause]) -> np.ndarray:
    """Return each clause's label. Numbers and booleans take one common type, unless beside text."""
    labels = [clause.label for clause in clauses if clause.label is not None]
    is_mixed = len({isinstance(label, str) for label in labels}) > 1
    given = np.array(labels, dtype=object if is_mixed else None)
    if len(given) == len(clauses):
        return given
    with_abstentions = np.full(len(clauses), None)
    with_abstentions[[clause.label is not None for clause in clauses]] = given
    return with_abstentions


def points_in(clauses: Sequence[Clause]) -> list[Points]:
    """Return the distinct tables of points. Several clauses usually use the same one."""
    tables = (part.points for part in conditions_in(clauses) if isinstance(part, OverPoints))
    return list(dict.fromkeys(tables))


def show_conditions(conditions: Sequence[Condition]) -> list[str]:
    """Write a clause's conditions, with two bounds on one formula as an interval."""
    texts = []
    remaining = list(conditions)
    while remaining:
        first = remaining.pop(0)
        if isinstance(first, Compare) and (second := _opposite_bound(first, remaining)):
            remaining.remove(second)
            low, high = (first, second) if first.operator == ">" else (second, first)
            text = f"{show_number(low.threshold)} < {replace(high, or_missing=False)}"
            texts.append(low._or_missing(text) if high.or_missing else text)
        else:
            texts.append(str(first))
    return texts


def _opposite_bound(bound: Compare, conditions: Sequence[Condition]) -> Compare | None:
    alike = (c for c in conditions if isinstance(c, Compare) and c.formula == bound.formula)
    return next((other for other in alike if other.operator != bound.operator), None)
