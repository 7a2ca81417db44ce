"""A decision list over numbered sets of entries, and its translation to and from ``Clause``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from neurologic.logic import Clause, Compare, Condition

NO_SET = -1
BySet = Mapping[int, Condition]  # by the set's number


class SetClause(NamedTuple):
    """A clause as plain integers, which the search over sets can evaluate and edit quickly."""

    present: tuple[int, ...]  # the text must have an entry of each of these sets
    absent: tuple[int, ...]  # and none of these
    code: int

    @classmethod
    def from_clause(cls, clause: Clause) -> "SetClause":
        """Read a clause over 0/1 columns that are named by the sets' numbers."""
        numbers: dict[str, list[int]] = {">": [], "<=": []}
        for part in clause.conditions:
            assert isinstance(part, Compare)  # no column has a missing value or categories
            numbers[part.operator].append(int(part.columns[0]))
        return cls(tuple(numbers[">"]), tuple(numbers["<="]), int(clause.label or 0))

    def to_clause(self, has: BySet, lacks: BySet, labels: np.ndarray) -> Clause:
        conditions = [has[n] for n in self.present] + [lacks[n] for n in self.absent]
        return Clause(tuple(conditions), labels.tolist()[self.code])


@dataclass(frozen=True, eq=False)
class Grouping:
    """The set that each entry is in, and the clauses. The last is the default."""

    sets: np.ndarray
    clauses: list[SetClause]

    @property
    def used(self) -> list[int]:
        return list(dict.fromkeys(n for c in self.clauses for n in c.present + c.absent))

    @property
    def n_words(self) -> int:
        return int((self.sets != NO_SET).sum())

    @property
    def members(self) -> np.ndarray:
        """A boolean (entries, sets) membership matrix."""
        return self.sets[:, None] == np.arange(max([self.sets.max(), *self.used]) + 1)

    def merged(self, number: int, into: int) -> "Grouping":
        """Move a set's entries to another, and drop the conditions on the emptied set."""
        *clauses, default = self.clauses
        kept = []
        for clause in clauses:
            absent = tuple(other for other in clause.absent if other != number)
            has_conditions = bool(clause.present or absent)
            if has_conditions and number not in clause.present:
                kept.append(SetClause(clause.present, absent, clause.code))
        sets = np.where(self.sets == number, into, self.sets)
        return Grouping(sets, [*kept, default]).without_idle_sets()

    def without_idle_sets(self) -> "Grouping":
        return Grouping(np.where(np.isin(self.sets, self.used), self.sets, NO_SET), self.clauses)

    def counts(self, bags: sparse.csr_array) -> np.ndarray:
        """Return how many entries of each set each row holds."""
        return (bags @ sparse.csr_array(self.members)).astype(np.int16).toarray(order="F")

    def decide(self, presence: np.ndarray) -> np.ndarray:
        codes = np.full(len(presence), self.clauses[-1].code)
        for clause in reversed(self.clauses[:-1]):
            holds = presence[:, clause.present].all(1) & ~presence[:, clause.absent].any(1)
            codes[holds] = clause.code
        return codes

    def predict(self, bags: sparse.csr_array) -> np.ndarray:
        return self.decide(self.counts(bags) > 0)
