"""The paper's two enumerations: every truth pattern of a class, and its minimal positive ones."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from neurologic.logic import Clause, IsTrue
from neurologic.logic.rows import Scalar
from neurologic.logic.simplify import RowSets, to_bits

Groups = Mapping[Scalar, Sequence[IsTrue]]


def pattern_clauses(
    groups: Groups, sets: RowSets, target: np.ndarray, max_length: int | None
) -> list[Clause]:
    """Make a clause of each distinct truth vector, over the ``max_length`` purest predicates."""
    clauses = []
    for label, members in groups.items():
        members = members[:max_length]
        for pattern in _distinct(members, sets, target == label):
            pairs = zip(members, pattern, strict=True)
            conditions = tuple(member if holds else ~member for member, holds in pairs)
            clauses.append(Clause(conditions, label))
    return _in_order(clauses, sets, target)


def positive_clauses(
    groups: Groups, sets: RowSets, target: np.ndarray, min_length: int, max_length: int | None
) -> list[Clause]:
    """Keep each pattern's true predicates, then drop the short sets and all supersets."""
    clauses = []
    for label, members in groups.items():
        patterns = _distinct(members, sets, target == label)
        held = {frozenset(np.flatnonzero(pattern)[:max_length].tolist()) for pattern in patterns}
        minimal: list[frozenset[int]] = []
        for indices in sorted(held, key=lambda indices: (len(indices), sorted(indices))):
            if len(indices) >= min_length and not any(other <= indices for other in minimal):
                minimal.append(indices)
                clauses.append(Clause(tuple(members[i] for i in sorted(indices)), label))
    return _in_order(clauses, sets, target)


def _distinct(members: Sequence[IsTrue], sets: RowSets, in_class: np.ndarray) -> np.ndarray:
    truth = np.column_stack([member.holds(sets.rows)[in_class] for member in members])
    return pd.DataFrame(truth).drop_duplicates().to_numpy()


def _in_order(clauses: list[Clause], sets: RowSets, target: np.ndarray) -> list[Clause]:
    """Put the most precise first, since classes overlap, and end with the commonest class left."""
    class_rows = {label: to_bits(target == label) for label in np.unique(target).tolist()}

    def merit(clause: Clause) -> tuple[float, float]:
        rows = sets.of_all(clause.conditions)
        return sets.weight(rows & class_rows[clause.label]) / sets.weight(rows), sets.weight(rows)

    left = sets.decided([*clauses, Clause((), 0)])[-1] or sets.everything  # for the default
    default = max(class_rows, key=lambda label: sets.weight(class_rows[label] & left))
    return [*sorted(clauses, key=merit, reverse=True), Clause((), default)]
