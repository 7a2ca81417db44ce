"""The best single condition for some rows, each of which gains or loses by being covered."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from neurologic.logic import Column, Compare, Condition, Formula, IsMissing, OneOf
from neurologic.logic.conditions import MAX_LISTED
from neurologic.logic.rows import Rows
from neurologic.search import kernels
from neurologic.search.budget import Budget
from neurologic.search.features import Bits, Features, Ranked, as_bits, threshold_between

TINY = 1e-12
_SCREENED_ROWS = 2000
_LONG_SIZE = 12
_LONG_RATE = 0.2
_KEPT_CUTS = 1024
_PAIRED_ROWS = 3000


class Atom(NamedTuple):
    """A condition, with the rows on which it holds and its size."""

    condition: Condition
    mask: Bits
    size: float


class Choice:
    """The best condition so far for the rows ``at``. None means that having none is best."""

    def __init__(self, at: np.ndarray, gain: np.ndarray, total: float, penalty: float) -> None:
        self.at, self.gain, self.penalty = at, gain, penalty
        self.atom: Atom | None = None
        self.worth = total

    def would_take(self, gain: float, size: float) -> bool:
        """Of two that do equally well, the smaller wins, and else the earlier."""
        is_smaller = self.atom is not None and size < self.atom.size
        return gain - self.penalty * size > self.worth + (-TINY if is_smaller else TINY)

    def offer(self, atom: Atom) -> None:
        gain = kernels.gain_inside(atom.mask, self.at, self.gain)
        if self.would_take(gain, atom.size):
            self.atom, self.worth = atom, gain - self.penalty * atom.size


class Cuts:
    """Finds conditions on given formulas and categories. Histograms screen; the cut is exact."""

    def __init__(
        self,
        rows: Rows,
        formulas: Sequence[Formula],
        categorical: Sequence[str],
        penalty: float,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.penalty, self.rng = rows, penalty, rng
        self.features, self.budget = Features(rows, formulas, categorical), Budget()
        self._cut = lru_cache(_KEPT_CUTS)(partial(_cut, rows))

    def atom(self, condition: Condition) -> Atom:
        self.budget.spend(masked_rows=len(self.rows))
        return Atom(condition, as_bits(condition.holds(self.rows)), size_of(condition))

    def improve(self, choice: Choice, try_sums: bool) -> None:
        """Offer promising conditions. Sums are slow, so are optional."""
        features, n_rows = self.features, len(choice.at)
        step = max(n_rows // _SCREENED_ROWS, 1)
        first = int(self.rng.random() * step)
        self.budget.spend(call=1, binned_values=n_rows * len(features) // step, cut_rows=n_rows)
        sums = kernels.histograms(features.bins, choice.at, choice.gain, first, step)
        worths = kernels.best_worths(sums, len(features.formulas), features.sizes, self.penalty)
        feature = int(worths.argmax())
        if (name := features.category(feature)) is not None:
            self._offer_subsets(choice, name)
        else:
            formula, ranked = features.formulas[feature], features.ranked(feature)
            self.offer_threshold(choice, formula, formula.size, ranked)

    def offer_threshold(
        self, choice: Choice, formula: Formula, size: float, ranked: Ranked
    ) -> None:
        """Offer the best threshold on one formula, in few digits."""
        distinct = ranked.distinct
        found = kernels.best_threshold(ranked.ranks, len(distinct), choice.at, choice.gain)
        gain, missing_gain, keep_low, below, above = found
        if missing_gain and isinstance(formula, Column):
            choice.offer(self.atom(IsMissing(formula.name, negated=missing_gain < 0)))
        parts_rows = below >= 0 and above < len(distinct)
        if not (parts_rows and choice.would_take(gain + max(missing_gain, 0), size)):
            return
        self.budget.spend(masked_rows=len(self.rows))
        if cut := self._cut(formula, distinct[below], distinct[above], keep_low, missing_gain > 0):
            choice.offer(Atom(*cut, size))

    def _offer_subsets(self, choice: Choice, name: str) -> None:
        codes, values = self.rows.categories(name)
        sums = np.bincount(codes[choice.at] + 1, choice.gain, len(values) + 1)
        missing_gain, sums = float(sums[0]), sums[1:]
        if missing_gain:
            choice.offer(self.atom(IsMissing(name, negated=missing_gain < 0)))
        for negated, worth, unlisted in ((False, sums, 0), (True, -sums, sums.sum())):
            best = np.argsort(-worth, kind="stable")[:MAX_LISTED]
            paying = best[worth[best] > self.penalty / 2]
            gain = unlisted + worth[paying].sum() + max(missing_gain, 0)
            if len(paying) and choice.would_take(gain, (1 + len(paying)) / 2):
                listed = tuple(sorted((values[code] for code in paying), key=str))
                choice.offer(self.atom(OneOf(name, listed, missing_gain > 0, negated=negated)))

    def corner(self, at: np.ndarray, gain: np.ndarray) -> list[Atom]:
        """Return two halves that gain only together, as in XOR, which no single cut can see."""
        step = math.ceil(len(at) / _PAIRED_ROWS)
        halves, signs = self._halves, self._signs[at[::step]].astype(np.float32)
        if len(halves) < 2:
            return []
        signs -= signs.mean(0)
        together = (signs * (gain[::step] - gain.mean()).astype(np.float32)[:, None]).T @ signs
        self.budget.spend(call=1, paired_values=signs.size)
        together = np.triu(together, 1)  # each pair once, or rounding would choose its order
        pair = np.unravel_index(np.abs(together).argmax(), together.shape)
        first = bool(self.rng.integers(2))
        second = first if together[pair] > 0 else not first
        one, other = halves[pair[0]], halves[pair[1]]
        return [self.atom(one if first else ~one), self.atom(other if second else ~other)]

    def around(self, row: int) -> list[Atom]:
        """Return a random condition that holds on one row."""
        feature = int(self.rng.integers(len(self.features)))
        if (name := self.features.category(feature)) is not None:
            codes, names = self.rows.categories(name)
            return [self.atom(OneOf(name, (names[codes[row]],)))] if codes[row] >= 0 else []
        formula, values = self.features.formulas[feature], self.features.values[feature]
        own, other = values[row], values[self.rng.integers(len(values))]
        if not (math.isfinite(own) and math.isfinite(other)) or own == other:
            return []
        threshold = threshold_between(formula, min(own, other), max(own, other))
        return [self.atom(Compare(formula, "<=" if own < other else ">", threshold))]

    @cached_property
    def _halves(self) -> list[Condition]:
        halves: list[Condition] = []
        for formula, values in zip(self.features.formulas, self.features.values, strict=True):
            if len(distinct := np.unique(values[np.isfinite(values)])) > 1:
                median = np.median(values[np.isfinite(values)])
                place = min(int(np.searchsorted(distinct, median, side="right")), len(distinct) - 1)
                low, high = distinct[place - 1 : place + 1]
                halves.append(Compare(formula, ">", threshold_between(formula, low, high)))
        for name in self.features.categorical:
            codes, names = self.rows.categories(name)
            if names:
                halves.append(OneOf(name, (names[np.bincount(codes[codes >= 0]).argmax()],)))
        return halves

    @cached_property
    def _signs(self) -> np.ndarray:
        held = np.array([half.holds(self.rows) for half in self._halves])
        return held.reshape(-1, len(self.rows)).T.copy()


def _cut(
    rows: Rows, formula: Formula, low: float, high: float, keep_low: bool, or_missing: bool
) -> tuple[Compare, Bits] | None:
    threshold = threshold_between(formula, low, high)
    if not math.isfinite(threshold):
        return None
    condition = Compare(formula, "<=" if keep_low else ">", threshold, or_missing)
    return condition, as_bits(condition.holds(rows))


def discounted(size: float) -> float:
    """A long sum reads as a list, to which one more line adds little."""
    return min(size, _LONG_SIZE + (size - _LONG_SIZE) * _LONG_RATE)


def size_of(condition: Condition) -> float:
    """Count a formula's columns and functions, and each further category as a half."""
    if isinstance(condition, Compare):
        return discounted(condition.formula.size)
    return (1 + len(condition.values)) / 2 if isinstance(condition, OneOf) else 1
