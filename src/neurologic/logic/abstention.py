"""What rules need in order to abstain: a condition for it, a measure, and a certificate."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic._display.formats import listed
from neurologic.logic.conditions import Negatable
from neurologic.logic.lexicons import Line, LinePart
from neurologic.logic.rows import Rows, Scalar


def agreement(expected: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return 1 for each row that agrees, 0 for an error, and NaN for an abstention."""
    return np.where(pd.isna(predicted), np.nan, np.asarray(predicted) == np.asarray(expected))


@dataclass(frozen=True)
class Familiar(Negatable):
    """The row is like the training rows: it meets all the ``conditions``, which print below."""

    conditions: tuple[LinePart, ...]
    negated: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "conditions", self.line.conditions)

    @property
    def line(self) -> Line:
        return Line(self.conditions)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.line.columns

    def holds(self, rows: Rows) -> np.ndarray:
        return self.line.holds(rows) != self.negated

    def __str__(self) -> str:
        return f"the row is {'not ' if self.negated else ''}[familiar]"


@dataclass(frozen=True)
class Certificate:
    """What ``certify`` showed of some rules.

    With probability ``confidence``, their answers agree with the network at a rate of at least
    ``precision``. They ``answered`` a fraction of the ``rows`` that were tested. ``by_class`` pairs
    each of the network's classes with the fraction of its rows that were answered.
    """

    precision: float
    confidence: float
    rows: int
    answered: float
    by_class: tuple[tuple[Scalar, float], ...]

    def describe(self, class_names: Mapping[Scalar, str]) -> list[str]:
        classes = [f"{class_names.get(label, label)!r} {part:.1%}" for label, part in self.by_class]
        return [
            f"Certified: at least {100 * self.precision:.10g}% of the answers agree with the "
            f"network, with {100 * self.confidence:.10g}% confidence.",
            f"Answered {self.answered:.1%} of {self.rows:,} test rows. "
            f"By class: {listed(classes)}.",
        ]
