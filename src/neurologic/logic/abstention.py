"""What rules need in order to abstain: the conditions for it, a measure, and a certificate."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic._display.formats import listed
from neurologic.logic.conditions import Negatable
from neurologic.logic.lexicons import Line, LinePart, Points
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
class LeadBelow(Negatable):
    """The highest score of ``points`` leads the next by fewer points than ``limit``."""

    points: Points
    limit: int
    negated: bool = False

    def __post_init__(self) -> None:
        if len(self.points.names) < 2 or not 0 < self.limit < 2**63:
            raise ValueError("LeadBelow needs two or more scores, and a positive 64-bit limit.")

    @property
    def reads_text(self) -> bool:  # type: ignore[override]
        return bool(self.points.lengths)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.points.columns

    def holds(self, rows: Rows) -> np.ndarray:
        if (key := (self.points, "lead")) not in rows.winners:
            rows.winners[key] = np.diff(np.sort(self.points.totals(rows))[:, -2:])[:, 0]
        return (rows.winners[key] < self.limit) != self.negated

    def __str__(self) -> str:
        if self.points.lines and len(scored := self.points.scored) == 1:
            return f"abs([{scored[0]}]) {'>=' if self.negated else '<'} {self.limit}"
        return f"the top score leads by {'at least' if self.negated else 'under'} {self.limit}"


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
