"""Shortening a decision list, judged by its predictions on the training rows.

Sets of rows are Python integers, one bit per row, which makes each test a single operation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import numpy as np

from neurologic.logic.clause import Clause, Condition
from neurologic.logic.conditions import MAX_LISTED, Compare, IsMissing, OneOf
from neurologic.logic.rows import Rows, Scalar

RowsByLabel = dict[Scalar | None, int]

_WEIGHED_CLAUSES = 300  # beyond this many, the clauses that decide the fewest rows are just dropped


def to_bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class RowSets:
    """The rows on which conditions hold, each computed once. Rows of weight zero are left out."""

    def __init__(self, rows: Rows, weights: np.ndarray | None = None) -> None:
        self.rows = rows
        self.weights = np.ones(len(rows)) if weights is None else weights
        self.everything = to_bits(self.weights > 0)
        self._is_unweighted = bool(np.isin(self.weights, (0, 1)).all())
        self._known: dict[Condition, int] = {}

    def weight(self, rows: int) -> float:
        rows &= self.everything
        if self._is_unweighted:
            return rows.bit_count()
        packed = np.frombuffer(rows.to_bytes(len(self.rows) // 8 + 1, "little"), np.uint8)
        return float(self.weights @ np.unpackbits(packed, count=len(self.rows), bitorder="little"))

    def of(self, condition: Condition) -> int:
        if (bits := self._known.get(condition)) is None:
            bits = self._known[condition] = to_bits(condition.holds(self.rows)) & self.everything
        return bits

    def of_all(self, conditions: Sequence[Condition]) -> int:
        return reduce(and_, map(self.of, conditions), self.everything)

    def decided(self, clauses: Sequence[Clause]) -> list[int]:
        """Return the rows that each clause is the first to hold on."""
        result = []
        undecided = self.everything
        for clause in clauses:
            result.append(undecided & self.of_all(clause.conditions))
            undecided ^= result[-1]
        return result


def simplify(clauses: Sequence[Clause], sets: RowSets) -> list[Clause]:
    """Drop every clause and condition that no row's prediction depends on."""
    wanted = dict.fromkeys((clause.label for clause in clauses), 0)  # the rows that get each label
    for clause, rows in zip(clauses, sets.decided(clauses), strict=True):
        wanted[clause.label] |= rows
    current = [replace(c, conditions=_merge_categories(c.conditions)) for c in clauses]
    while True:
        shorter = _drop_clauses(_drop_conditions(current, sets, wanted), sets, wanted)
        if shorter == current:
            return shorter
        current = shorter


def from_leaves(leaves: Sequence[Clause], sets: RowSets) -> list[Clause]:
    """Turn clauses that partition the rows into a short list with a default."""
    leaves = sorted(leaves, key=lambda leaf: -sets.weight(sets.of_all(leaf.conditions)))
    labels = [leaf.label for leaf in leaves]
    default = Clause((), max(labels, key=labels.count))
    # Leaving the default's leaves out saves most clauses; keeping them shortens later ones.
    orders = [leaf for leaf in leaves if leaf.label != default.label], leaves
    lists = [simplify([*order, default], sets) for order in orders]
    return min(lists, key=lambda clauses: (len(clauses), sum(len(c.conditions) for c in clauses)))


def shorten(
    clauses: Sequence[Clause],
    sets: RowSets,
    target: np.ndarray,
    max_clauses: int | None = None,
    max_length: int | None = None,
) -> list[Clause]:
    """Meet the size caps by dropping what costs least agreement with the target, and simplify."""
    wanted = {label: to_bits(target == label) for label in {c.label for c in clauses}}
    current = list(clauses)
    if max_length is not None:
        current = _within_length(current, sets, wanted, max_length)
    if max_clauses is not None:
        current = _within_count(current, sets, wanted, max_clauses)
    return simplify(current, sets)


def _within_length(
    clauses: list[Clause], sets: RowSets, wanted: RowsByLabel, max_length: int
) -> list[Clause]:
    held = [sets.of_all(clause.conditions) for clause in clauses]
    below = _right_below(held, [wanted[clause.label] for clause in clauses])
    result = []
    undecided = sets.everything
    for clause, right_below in zip(clauses, below, strict=True):
        if len(clause.conditions) > max_length:
            gains = undecided & wanted[clause.label] & ~right_below
            losses = undecided & right_below & ~wanted[clause.label]
            clause = _cut_down(clause, sets, gains, losses, max_length)
        result.append(clause)
        undecided &= ~sets.of_all(clause.conditions)
    return result


def _within_count(
    clauses: list[Clause], sets: RowSets, wanted: RowsByLabel, max_clauses: int
) -> list[Clause]:
    if len(clauses) > (most := max(max_clauses, _WEIGHED_CLAUSES)):
        sizes = [-sets.weight(rows) for rows in sets.decided(clauses)[:-1]]
        clauses = [clauses[i] for i in sorted(np.argsort(sizes)[: most - 1])] + clauses[-1:]
    held = [sets.of_all(clause.conditions) for clause in clauses]
    targets = [wanted[clause.label] for clause in clauses]
    while len(clauses) > max_clauses:
        benefit = []
        undecided = sets.everything
        below = _right_below(held, targets)
        for rows, target, right_below in zip(held[:-1], targets, below, strict=False):
            decided = rows & undecided
            benefit.append(sets.weight(decided & target) - sets.weight(decided & right_below))
            undecided ^= decided
        weakest = int(np.argmin(benefit))
        del clauses[weakest], held[weakest], targets[weakest]
    return clauses


def _cut_down(clause: Clause, sets: RowSets, gains: int, losses: int, length: int) -> Clause:
    """Greedily drop conditions, to cover many rows of ``gains`` and few of ``losses``."""
    held = list(map(sets.of, clause.conditions))

    def benefit(kept: list[int]) -> float:
        rows = reduce(and_, (held[index] for index in kept), gains | losses)
        return sets.weight(rows & gains) - sets.weight(rows & losses)

    kept = list(range(len(held)))
    while len(kept) > length:
        kept = max((kept[:i] + kept[i + 1 :] for i in range(len(kept))), key=benefit)
    return replace(clause, conditions=tuple(clause.conditions[index] for index in kept))


def _right_below(held: list[int], targets: list[int]) -> list[int]:
    """For each clause, return the rows that those below it would get right."""
    right = [0]
    for rows, target in zip(held[:0:-1], targets[:0:-1], strict=True):
        right.append((rows & target) | (right[-1] & ~rows))
    return right[::-1]


def _drop_conditions(clauses: list[Clause], sets: RowSets, wanted: RowsByLabel) -> list[Clause]:
    result = []
    undecided = sets.everything
    for clause in clauses:
        forbidden = undecided & ~wanted[clause.label]
        kept = dict(enumerate(clause.conditions))
        held = list(map(sets.of, clause.conditions))
        # Try the loosest first, so that of two bounds on one column the tighter stays.
        for index in sorted(kept, key=lambda index: -held[index].bit_count()):
            others = reduce(and_, (held[other] for other in kept if other != index), undecided)
            if not others & forbidden:
                del kept[index]
            elif (plainer := _plainest(kept[index], sets, others)) is not kept[index]:
                kept[index], held[index] = plainer, sets.of(plainer)
        result.append(replace(clause, conditions=tuple(kept.values())))
        undecided &= ~reduce(and_, (held[index] for index in kept), undecided)
        if not kept:
            break
    return result


def _plainest(condition: Condition, sets: RowSets, judged: int) -> Condition:
    """Leave out "or is missing", and categories, if that changes no row in ``judged``."""

    def same(other: Condition) -> bool:
        return not (sets.of(other) ^ sets.of(condition)) & judged

    if isinstance(condition, OneOf):
        if condition.or_missing and same(IsMissing(condition.column)):
            return IsMissing(condition.column)
        for value in condition.values:
            fewer = tuple(other for other in condition.values if other != value)
            if fewer and same(replace(condition, values=fewer)):
                condition = replace(condition, values=fewer)
    if isinstance(condition, Compare | OneOf) and condition.or_missing:
        strict = replace(condition, or_missing=False)
        return strict if same(strict) else condition
    return condition


def _drop_clauses(clauses: list[Clause], sets: RowSets, wanted: RowsByLabel) -> list[Clause]:
    kept = [clauses[-1]]
    right = wanted[clauses[-1].label]  # the rows that the kept clauses predict correctly
    pairs = list(zip(clauses, sets.decided(clauses), strict=True))
    for clause, rows in reversed(pairs[:-1]):
        if rows & ~right:
            kept.append(clause)
            held = sets.of_all(clause.conditions)
            right = (held & wanted[clause.label]) | (right & ~held)
    return kept[::-1]


def _merge_categories(conditions: Sequence[Condition]) -> tuple[Condition, ...]:
    """Join "is not a" and "is not b" on one column into "not in {a, b}", while that stays short."""
    merged: list[Condition] = []
    for new in dict.fromkeys(conditions):
        for index, old in enumerate(merged):
            if isinstance(old, OneOf) and isinstance(new, OneOf) and old.column == new.column:
                values = tuple(dict.fromkeys(old.values + new.values))
                if old.negated and new.negated and len(values) <= MAX_LISTED:
                    or_missing = old.or_missing and new.or_missing
                    merged[index] = replace(old, values=values, or_missing=or_missing)
                    break
        else:
            merged.append(new)
    return tuple(merged)
