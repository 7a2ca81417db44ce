"""The best single condition for some rows, each of which gains or loses by being covered."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurologic.grounding.search.budget import Budget
from neurologic.logic import Column, Compare, Condition, Formula, IsMissing, OneOf
from neurologic.logic.conditions import MAX_LISTED
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows

_BINS = 64  # the last is for missing values
_SCREENED_CELLS = 120_000
_PAIRED_ROWS = 4000


class Atom(NamedTuple):
    """A condition, with the rows on which it holds and its size."""

    condition: Condition
    mask: np.ndarray
    size: float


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
        self.formulas, self.categorical = list(formulas), list(categorical)
        self.budget = Budget()
        self._values = [formula.values(rows) for formula in formulas]
        bins = [_quantile_bins(values) for values in self._values]
        bins += [_common_bins(rows.categories(name)[0]) for name in categorical]
        self._bins = np.ascontiguousarray(np.array(bins, dtype=np.uint8).T)
        self._offsets = np.arange(len(bins)) * _BINS
        self._feature_sizes = np.array([f.size for f in formulas] + [1] * len(categorical))

    def atom(self, condition: Condition) -> Atom:
        return Atom(condition, condition.holds(self.rows), size_of(condition))

    def propose(
        self, at: np.ndarray, gain: np.ndarray, current: Atom | None, try_sums: bool
    ) -> Iterator[Atom]:
        """Yield promising conditions for the rows ``at``. Sums are slow, so are optional."""
        n_features = len(self._offsets)
        step = math.ceil(len(at) * n_features / _SCREENED_CELLS)
        part = slice(int(self.rng.integers(step)), None, step)
        cells = (self._bins[at[part]] + self._offsets).ravel()
        self.budget.spend(call=1, binned_values=len(cells))
        self.budget.spend(sorted_rows=len(at), masked_rows=len(self._bins))
        sums = np.bincount(cells, np.repeat(gain[part], n_features), n_features * _BINS)
        sums = sums.reshape(-1, _BINS) * step
        ordered, unordered = sums[: len(self.formulas)], sums[len(self.formulas) :]
        below = ordered[:, :-1].cumsum(1)
        best = np.maximum(below.max(1), below[:, -1] - below.min(1)) + ordered[:, -1].clip(min=0)
        best = np.concatenate([best, unordered.clip(min=0).sum(1)])
        feature = int((best - self.penalty * self._feature_sizes).argmax())
        if feature < len(self.formulas):
            yield from self.cut(self.formulas[feature], self._values[feature], at, gain)
        else:
            yield from self._subset(self.categorical[feature - len(self.formulas)], at, gain)

    def cut(
        self, formula: Formula, values: np.ndarray, at: np.ndarray, gain: np.ndarray
    ) -> Iterator[Atom]:
        """Yield the best threshold on one formula, in few digits."""
        here, missing_gain = values[at], 0.0
        if (gaps := np.isnan(here)).any():
            missing_gain = gain[gaps].sum()
            here, gain = here[~gaps], gain[~gaps]
            if isinstance(formula, Column):
                yield self.atom(IsMissing(formula.name, negated=bool(missing_gain <= 0)))
        order = here.argsort()
        here = here[order]
        places = np.flatnonzero(here[1:] != here[:-1])
        if not len(places):
            return
        running = gain[order].cumsum()
        below = running[places]
        keep_low = below.max() >= running[-1] - below.min()
        place = places[below.argmax() if keep_low else below.argmin()]
        threshold = _threshold(formula, here[place], here[place + 1])
        if np.isfinite(threshold):
            mask = values <= threshold if keep_low else values > threshold
            or_missing = bool(missing_gain > 0)
            condition = Compare(formula, "<=" if keep_low else ">", threshold, or_missing)
            yield Atom(condition, mask | np.isnan(values) if or_missing else mask, formula.size)

    def _subset(self, name: str, at: np.ndarray, gain: np.ndarray) -> Iterator[Atom]:
        codes, values = self.rows.categories(name)
        sums = np.bincount(codes[at] + 1, gain, len(values) + 1)
        missing_gain, sums = sums[0], sums[1:]
        if missing_gain:
            yield self.atom(IsMissing(name, negated=bool(missing_gain < 0)))
        for negated, worth in ((False, sums), (True, -sums)):
            best = np.argsort(-worth, kind="stable")[:MAX_LISTED]
            paying = best[worth[best] > self.penalty / 2]
            if listed := tuple(sorted((values[code] for code in paying), key=str)):
                yield self.atom(OneOf(name, listed, bool(missing_gain > 0), negated=negated))

    def corner(self, at: np.ndarray, gain: np.ndarray) -> list[Atom]:
        """Return two halves that gain only together, as in XOR, which no single cut can see."""
        step = math.ceil(len(at) / _PAIRED_ROWS)
        halves, signs = self._halves, self._signs[at[::step]].astype(np.float32)
        if len(halves) < 2:
            return []
        signs -= signs.mean(0)
        together = (signs * (gain[::step] - gain.mean()).astype(np.float32)[:, None]).T @ signs
        self.budget.spend(call=1, paired_values=signs.size)
        np.fill_diagonal(together, 0)
        pair = np.unravel_index(np.abs(together).argmax(), together.shape)
        first = bool(self.rng.integers(2))
        second = first if together[pair] > 0 else not first
        one, other = halves[pair[0]], halves[pair[1]]
        return [self.atom(one if first else ~one), self.atom(other if second else ~other)]

    def around(self, row: int) -> list[Atom]:
        """Return a random condition that holds on one row."""
        feature = int(self.rng.integers(len(self._offsets)))
        if feature >= len(self.formulas):
            name = self.categorical[feature - len(self.formulas)]
            codes, names = self.rows.categories(name)
            return [self.atom(OneOf(name, (names[codes[row]],)))] if codes[row] >= 0 else []
        values = self._values[feature]
        own, other = values[row], values[self.rng.integers(len(values))]
        if not np.isfinite(own - other) or own == other:
            return []
        threshold = _threshold(self.formulas[feature], min(own, other), max(own, other))
        return [self.atom(Compare(self.formulas[feature], "<=" if own < other else ">", threshold))]

    @cached_property
    def _halves(self) -> list[Condition]:
        halves: list[Condition] = []
        for formula, values in zip(self.formulas, self._values, strict=True):
            if len(distinct := np.unique(values[np.isfinite(values)])) > 1:
                median = np.median(values[np.isfinite(values)])
                place = min(np.searchsorted(distinct, median, side="right"), len(distinct) - 1)
                low, high = distinct[place - 1 : place + 1]
                halves.append(Compare(formula, ">", _threshold(formula, low, high)))
        for name in self.categorical:
            codes, names = self.rows.categories(name)
            if names:
                halves.append(OneOf(name, (names[np.bincount(codes[codes >= 0]).argmax()],)))
        return halves

    @cached_property
    def _signs(self) -> np.ndarray:
        held = np.array([half.holds(self.rows) for half in self._halves])
        return held.reshape(-1, len(self.rows)).T.copy()


def size_of(condition: Condition) -> float:
    """Count a formula's columns and functions, and each further category as a half."""
    if isinstance(condition, Compare):
        return condition.formula.size
    return (1 + len(condition.values)) / 2 if isinstance(condition, OneOf) else 1


def _threshold(formula: Formula, low: float, high: float) -> float:
    # Only a column's own value is exact enough to sit on the boundary.
    return shortest_between(low, high, or_low=isinstance(formula, Column))


def _quantile_bins(values: np.ndarray) -> np.ndarray:
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return np.full(len(values), _BINS - 1)
    # Cosine spacing is finer in the tails, where a rare class tends to lie.
    shares = (1 - np.cos(np.linspace(0, np.pi, _BINS)[1:-1])) / 2
    edges = np.unique(known[(shares * len(known)).astype(int)])
    return np.where(np.isnan(values), _BINS - 1, np.searchsorted(edges, values))


def _common_bins(codes: np.ndarray) -> np.ndarray:
    """Give the commonest categories a bin each, and the rest one together."""
    rank = (-np.bincount(codes + 1)[1:]).argsort(kind="stable").argsort()
    return np.append(np.minimum(rank, _BINS - 2), _BINS - 1)[codes]
