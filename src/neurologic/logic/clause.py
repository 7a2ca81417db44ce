"""One line of a rule set."""

from dataclasses import dataclass

import numpy as np

from neurologic.logic.conditions import Condition, show_conditions
from neurologic.logic.rows import Rows, Scalar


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
