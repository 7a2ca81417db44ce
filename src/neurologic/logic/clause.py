"""One line of a rule set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurologic.logic.conditions import AtLeast, Compare, HasWord, IsMissing, IsTrue, OneOf
from neurologic.logic.formulas import show_number
from neurologic.logic.lexicons import HasAny, MostPoints
from neurologic.logic.rows import Rows, Scalar

Condition = Compare | OneOf | IsMissing | IsTrue | AtLeast | HasWord | HasAny | MostPoints


@dataclass(frozen=True)
class Clause:
    """If all the conditions hold, predict ``label``. With no conditions it is the default.

    ``coverage`` is the share of training rows that this clause decides, and ``precision`` the
    share of those on which it is right. Each is None where it was not measured.
    """

    conditions: tuple[Condition, ...]
    label: Scalar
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


def show_conditions(conditions: Sequence[Condition]) -> list[str]:
    """Write a clause's conditions, with two bounds on one formula as an interval."""
    texts, left = [], list(conditions)
    while left:
        first = left.pop(0)
        bounds = (other for other in left if _form_interval(first, other))
        second = next(bounds, None)
        if isinstance(first, Compare) and isinstance(second, Compare):
            left.remove(second)
            low, high = (first, second) if first.operator == ">" else (second, first)
            text = f"{show_number(low.threshold)} < {replace(high, or_missing=False)}"
            texts.append(low._or_missing(text) if high.or_missing else text)
        else:
            texts.append(str(first))
    return texts


def _form_interval(one: Condition, other: Condition) -> bool:
    return (
        isinstance(one, Compare)
        and isinstance(other, Compare)
        and one.formula == other.formula
        and one.operator != other.operator
    )
