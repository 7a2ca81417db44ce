"""Finding the best single condition, given what each row gains or loses by being covered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from neurologic.logic import Column, Compare, Condition, Formula, IsMissing, OneOf
from neurologic.logic.conditions import MAX_LISTED
from neurologic.logic.rows import Rows
from neurologic.search import kernels
from neurologic.search.features import Features, Ranked, as_bits, threshold_between
from neurologic.search.kernels import Bits

TINY = 1e-12
_SCREENED_ROWS = 2000
_LONG_SIZE = 12
_LONG_RATE = 0.2
_KEPT_CUTS = 1024
_PAIRED_ROWS = 3000
_COSTS = {  # of each step, in about nanoseconds
    "call": 15_000,
    "binned_values": 0.5,
    "cut_rows": 5,
    "masked_rows": 0.4,
    "paired_values": 3,
    "ranked_rows": 15,
    "summed_values": 1,
    "score_test": 300_000,
    "tested_values": 0.4,
    "decided_rows": 1,
}


class Budget:
    """Work is counted, not timed, so that a bounded search is reproducible."""

    spent: float = 0

    def spend(self, **counts: int) -> None:
        for step, count in counts.items():
            self.spent += _COSTS[step] * count


class Atom(NamedTuple):
    """A condition, with the rows on which it holds and its size."""

    condition: Condition
    mask: Bits
    size: float


class Choice:
    """The best condition so far for the rows ``indices``. None means that having none is best."""

    def __init__(self, indices: np.ndarray, gain: np.ndarray, total: float, penalty: float) -> None:
        self.indices = indices
        self.gain = gain
        self.penalty = penalty
        self.atom: Atom | None = None
        self.net_gain = total

    def would_accept(self, gain: float, size: float) -> bool:
        """Of two that do equally well, the smaller wins, and else the earlier."""
        is_smaller = self.atom is not None and size < self.atom.size
        return gain - self.penalty * size > self.net_gain + (-TINY if is_smaller else TINY)

    def offer(self, atom: Atom) -> None:
        gain = kernels.gain_inside(atom.mask, self.indices, self.gain)
        if self.would_accept(gain, atom.size):
            self.atom, self.net_gain = atom, gain - self.penalty * atom.size


@dataclass(eq=False)
class Cuts:
    """Finds conditions on given formulas and categories. Histograms screen; the cut is exact."""

    rows: Rows
    formulas: Sequence[Formula]
    categorical: Sequence[str]
    penalty: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.features = Features(self.rows, self.formulas, self.categorical)
        self.budget = Budget()
        self._cut = lru_cache(_KEPT_CUTS)(partial(_cut, self.rows))

    def atom(self, condition: Condition) -> Atom:
        self.budget.spend(masked_rows=len(self.rows))
        return Atom(condition, as_bits(condition.holds(self.rows)), size_of(condition))

    def improve(self, choice: Choice, try_sums: bool) -> None:
        """Offer promising conditions. Sums are slow, so are optional."""
        features = self.features
        n_rows = len(choice.indices)
        step = max(n_rows // _SCREENED_ROWS, 1)
        first = int(self.rng.random() * step)
        self.budget.spend(call=1, binned_values=n_rows * len(features) // step, cut_rows=n_rows)
        sums = kernels.histograms(features.bins, choice.indices, choice.gain, first, step)
        net_gains = kernels.best_net_gains(sums, len(self.formulas), features.sizes, self.penalty)
        feature = int(net_gains.argmax())
        if (name := features.category(feature)) is not None:
            self._offer_subsets(choice, name)
        else:
            formula = self.formulas[feature]
            self.offer_cut(choice, formula, formula.size, features.ranked(feature))

    def offer_cut(self, choice: Choice, formula: Formula, size: float, ranked: Ranked) -> None:
        """Offer the best threshold on one formula, in few digits."""
        distinct, ranks = ranked
        best_cut = kernels.best_threshold(ranks, len(distinct), choice.indices, choice.gain)
        gain, missing_gain, keep_low, below, above = best_cut
        if missing_gain and isinstance(formula, Column):
            choice.offer(self.atom(IsMissing(formula.name, negated=missing_gain < 0)))
        separates_rows = below >= 0 and above < len(distinct)
        if not (separates_rows and choice.would_accept(gain + max(missing_gain, 0), size)):
            return
        self.budget.spend(masked_rows=len(self.rows))
        if cut := self._cut(formula, distinct[below], distinct[above], keep_low, missing_gain > 0):
            choice.offer(Atom(*cut, size))

    def _offer_subsets(self, choice: Choice, name: str) -> None:
        codes, values = self.rows.categories(name)
        sums = np.bincount(codes[choice.indices] + 1, choice.gain, len(values) + 1)
        missing_gain, sums = float(sums[0]), sums[1:]
        if missing_gain:
            choice.offer(self.atom(IsMissing(name, negated=missing_gain < 0)))
        for negated, net_gain, unlisted in ((False, sums, 0), (True, -sums, sums.sum())):
            best = np.argsort(-net_gain, kind="stable")[:MAX_LISTED]
            paying = best[net_gain[best] > self.penalty / 2]
            gain = unlisted + net_gain[paying].sum() + max(missing_gain, 0)
            if len(paying) and choice.would_accept(gain, (1 + len(paying)) / 2):
                listed = tuple(sorted((values[code] for code in paying), key=str))
                choice.offer(self.atom(OneOf(name, listed, missing_gain > 0, negated=negated)))

    def corner(self, indices: np.ndarray, gain: np.ndarray) -> list[Atom]:
        """Return two median splits that gain only together, as in XOR, which greedy cuts miss."""
        splits, sides = self.features.median_splits
        if len(splits) < 2:
            return []
        step = math.ceil(len(indices) / _PAIRED_ROWS)
        signs = sides[indices[::step]].astype(np.float32)
        signs -= signs.mean(0)
        together = (signs * (gain[::step] - gain.mean()).astype(np.float32)[:, None]).T @ signs
        self.budget.spend(call=1, paired_values=signs.size)
        together = np.triu(together, 1)  # each pair once, or rounding would choose its order
        pair = np.unravel_index(np.abs(together).argmax(), together.shape)
        first = bool(self.rng.integers(2))
        second = first if together[pair] > 0 else not first
        left, right = splits[pair[0]], splits[pair[1]]
        return [self.atom(left if first else ~left), self.atom(right if second else ~right)]

    def around(self, row: int) -> list[Atom]:
        """Return a random condition that holds on one row."""
        feature = int(self.rng.integers(len(self.features)))
        if (name := self.features.category(feature)) is not None:
            codes, names = self.rows.categories(name)
            return [self.atom(OneOf(name, (names[codes[row]],)))] if codes[row] >= 0 else []
        formula, values = self.formulas[feature], self.features.values[feature]
        value, other = values[row], values[self.rng.integers(len(values))]
        if not (math.isfinite(value) and math.isfinite(other)) or value == other:
            return []
        threshold = threshold_between(formula, min(value, other), max(value, other))
        return [self.atom(Compare(formula, "<=" if value < other else ">", threshold))]


def _cut(
    rows: Rows, formula: Formula, low: float, high: float, keep_low: bool, or_missing: bool
) -> tuple[Compare, Bits] | None:
    threshold = threshold_between(formula, low, high)
    if not math.isfinite(threshold):
        return None
    condition = Compare(formula, "<=" if keep_low else ">", threshold, or_missing)
    return condition, as_bits(condition.holds(rows))


def discounted(size: float) -> float:
    """Discount the size of a long sum, since one more term makes it little harder to read."""
    return min(size, _LONG_SIZE + (size - _LONG_SIZE) * _LONG_RATE)


def size_of(condition: Condition) -> float:
    """Count a formula's columns and functions, and each further category as a half."""
    if isinstance(condition, Compare):
        return discounted(condition.formula.size)
    return (1 + len(condition.values)) / 2 if isinstance(condition, OneOf) else 1
