"""Making a list of clauses shorter, judged on the training rows.

Sets of rows are Python integers, one bit per row, which makes each test a single operation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import numpy as np

from neurologic.logic.clause import Clause
from neurologic.logic.conditions import MAX_LISTED, Compare, Condition, IsMissing, OneOf
from neurologic.logic.rows import Rows, Scalar

_WEIGHED_CLAUSES = 300  # beyond this, the clauses that decide fewest rows go without weighing


def to_bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class RowSets:
    """The rows on which conditions hold, each worked out once."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.everything = (1 << len(rows)) - 1
        self._known: dict[Condition, int] = {}

    def of(self, condition: Condition) -> int:
        if (bits := self._known.get(condition)) is None:
            bits = self._known[condition] = to_bits(condition.holds(self.rows))
        return bits

    def of_all(self, conditions: Sequence[Condition]) -> int:
        return reduce(and_, map(self.of, conditions), self.everything)

    def decided(self, clauses: Sequence[Clause]) -> list[int]:
        """Return the rows that each clause is the first to hold on."""
        left, result = self.everything, []
        for clause in clauses:
            result.append(left & self.of_all(clause.conditions))
            left ^= result[-1]
        return result

    def outcomes(self, clauses: Sequence[Clause]) -> dict[Scalar, int]:
        """Return the rows that get each label."""
        result = dict.fromkeys((clause.label for clause in clauses), 0)
        for clause, rows in zip(clauses, self.decided(clauses), strict=True):
            result[clause.label] |= rows
        return result


def simplify(clauses: Sequence[Clause], sets: RowSets) -> list[Clause]:
    """Drop every clause and condition that no row's prediction depends on."""
    wanted = sets.outcomes(clauses)
    current = [replace(c, conditions=_merge_categories(c.conditions)) for c in clauses]
    while True:
        shorter = _drop_clauses(_drop_conditions(current, sets, wanted), sets, wanted)
        if shorter == current:
            return shorter
        current = shorter


def from_leaves(leaves: Sequence[Clause], sets: RowSets) -> list[Clause]:
    """Turn clauses that partition the rows into a short list with a default."""
    leaves = sorted(leaves, key=lambda leaf: -sets.of_all(leaf.conditions).bit_count())
    labels = [leaf.label for leaf in leaves]
    default = Clause((), max(labels, key=labels.count))
    # Leaving the default's leaves out saves most clauses; keeping them shortens later ones.
    orders = [leaf for leaf in leaves if leaf.label != default.label], leaves
    lists = [simplify([*order, default], sets) for order in orders]
    return min(lists, key=lambda found: (len(found), sum(len(c.conditions) for c in found)))


def shorten(
    clauses: Sequence[Clause],
    sets: RowSets,
    target: np.ndarray,
    max_clauses: int | None,
    max_length: int | None,
) -> list[Clause]:
    """Meet the size caps by dropping what costs least agreement with the target, and simplify."""
    wanted = {label: to_bits(target == label) for label in {c.label for c in clauses}}
    current = list(clauses)
    for index, clause in enumerate(current):
        if max_length is not None and len(clause.conditions) > max_length:
            reach = reduce(int.__or__, sets.decided(current)[index:])
            later = _agreement_from(current, sets, wanted)[index + 1]
            gains = reach & wanted[clause.label] & ~later
            losses = reach & later & ~wanted[clause.label]
            current[index] = _cut_down(clause, sets, gains, losses, max_length)
    if max_clauses is None:
        return simplify(current, sets)
    if len(current) > (most := max(max_clauses, _WEIGHED_CLAUSES)):
        sizes = [-rows.bit_count() for rows in sets.decided(current)[:-1]]
        current = [current[i] for i in sorted(np.argsort(sizes)[: most - 1])] + current[-1:]
    while len(current) > max_clauses:
        without = _agreement_from(current, sets, wanted)[1:]
        worth = []
        for clause, rows, right in zip(current[:-1], sets.decided(current), without, strict=False):
            worth.append((rows & wanted[clause.label]).bit_count() - (rows & right).bit_count())
        del current[int(np.argmin(worth))]
    return simplify(current, sets)


def _cut_down(clause: Clause, sets: RowSets, gains: int, losses: int, length: int) -> Clause:
    def worth(conditions: tuple[Condition, ...]) -> int:
        rows = sets.of_all(conditions)
        return (rows & gains).bit_count() - (rows & losses).bit_count()

    kept = clause.conditions
    while len(kept) > length:
        kept = max((kept[:i] + kept[i + 1 :] for i in range(len(kept))), key=worth)
    return replace(clause, conditions=kept)


def _agreement_from(clauses: list[Clause], sets: RowSets, wanted: dict[Scalar, int]) -> list[int]:
    """For each position, the rows that would get the wanted label if reading began there."""
    right = [0]
    for clause in reversed(clauses):
        rows = sets.of_all(clause.conditions)
        right.append((rows & wanted[clause.label]) | (right[-1] & ~rows))
    return list(reversed(right[1:]))


def _drop_conditions(
    clauses: list[Clause], sets: RowSets, wanted: dict[Scalar, int]
) -> list[Clause]:
    result, left = [], sets.everything
    for clause in clauses:
        forbidden = left & ~wanted[clause.label]
        kept = list(clause.conditions)
        # The loosest go first, so that of two bounds on one column the tighter stays.
        for condition in sorted(kept, key=lambda c: -sets.of(c).bit_count()):
            at = kept.index(condition)
            others = sets.of_all(kept[:at] + kept[at + 1 :])
            if not others & forbidden:
                del kept[at]
            else:
                kept[at] = _plainest(condition, sets, others & left)
        result.append(replace(clause, conditions=tuple(kept)))
        left &= ~sets.of_all(kept)
        if not kept:
            break
    return result


def _plainest(condition: Condition, sets: RowSets, judged: int) -> Condition:
    """Leave out "or is missing", and categories, where no row that matters needs them."""

    def same(other: Condition) -> bool:
        return not (sets.of(other) ^ sets.of(condition)) & judged

    if isinstance(condition, OneOf):
        if condition.or_missing and same(IsMissing(condition.column)):
            return IsMissing(condition.column)
        for value in condition.values:
            fewer = tuple(other for other in condition.values if other != value)
            if fewer and same(replace(condition, values=fewer)):
                condition = replace(condition, values=fewer)
    if isinstance(condition, Compare | OneOf) and same(replace(condition, or_missing=False)):
        return replace(condition, or_missing=False)
    return condition


def _drop_clauses(clauses: list[Clause], sets: RowSets, wanted: dict[Scalar, int]) -> list[Clause]:
    kept, right = [clauses[-1]], wanted[clauses[-1].label]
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
    for condition in dict.fromkeys(conditions):
        for index, earlier in enumerate(merged):
            if joined := _joined(earlier, condition):
                merged[index] = joined
                break
        else:
            merged.append(condition)
    return tuple(merged)


def _joined(one: Condition, other: Condition) -> OneOf | None:
    if not (isinstance(one, OneOf) and isinstance(other, OneOf) and one.negated and other.negated):
        return None
    values = tuple(dict.fromkeys(one.values + other.values))
    if one.column != other.column or len(values) > MAX_LISTED:
        return None
    return replace(one, values=values, or_missing=one.or_missing and other.or_missing)
