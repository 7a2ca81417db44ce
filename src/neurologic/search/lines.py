"""Candidate lines for a scorecard. While the search lasts, a condition is a set of bins."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from neurologic.logic import Column, Compare, IsMissing, OneOf
from neurologic.logic.conditions import MAX_LISTED
from neurologic.logic.rows import Rows, Scalar
from neurologic.search import kernels
from neurologic.search.features import Features
from neurologic.search.kernels import BINS
from neurologic.search.objective import RIDGE

_OTHER, _MISSING = BINS - 2, BINS - 1  # the first holds the categories that no rule names
_NUMERIC_KEYS = np.array([[np.arange(BINS)], [np.arange(1, BINS + 1) % BINS]])  # for two orders
_PARENTS = 12  # of the card's own conditions, in each round
_MEDIANS = 3
_SINGLES = 16
_PAIRS = 40
_SHIFTS = 2  # of each threshold, in each round
_SHIFT = 5  # bins
_SECOND_CONDITION = 0.25  # what it adds to a line's size of 1
_FURTHER_CATEGORY = 0.02


class Split(NamedTuple):
    """The rows that lie in some bins of one feature."""

    feature: int
    flags: bytes  # one for each bin

    @property
    def inside(self) -> np.ndarray:
        return np.frombuffer(self.flags, bool)


Splits = tuple[Split, ...]  # a line


class BinnedTable:
    """Each row's bin in some numeric columns, and then in some categorical ones."""

    def __init__(
        self, rows: Rows, numeric: Sequence[str], categories: Mapping[str, Sequence[Scalar]]
    ) -> None:
        self.rows = rows
        self.names = [*numeric, *categories]
        self.categories = {name: values[:_OTHER] for name, values in categories.items()}
        self.is_numeric = np.arange(len(self.names)) < len(numeric)
        numbers = Features(rows, [*map(Column, numeric)], ()).bins.T
        self.bins = np.vstack([numbers, *map(self._category_bins, categories)]).copy()
        self.counts = np.array([np.bincount(bins, minlength=BINS) for bins in self.bins])
        self.can_name = self.counts > 0
        self.can_name[~self.is_numeric, _OTHER] = False

    def _category_bins(self, name: str) -> np.ndarray:
        codes, values = self.rows.categories(name)
        places = {value: place for place, value in enumerate(self.categories[name])}
        return np.array([*(places.get(v, _OTHER) for v in values), _MISSING], np.uint8)[codes]

    def split(self, feature: int, inside: np.ndarray) -> Split:
        """A condition says "or is missing" only if some row is."""
        inside[_MISSING] &= self.can_name[feature, _MISSING]
        return Split(int(feature), inside.tobytes())

    def opposite(self, split: Split) -> Split:
        return self.split(split.feature, ~split.inside)

    def size(self, line: Splits) -> float:
        further = sum(max(len(self._listed(split)) - 1, 0) for split in line)
        return 1 + _SECOND_CONDITION * (len(line) - 1) + _FURTHER_CATEGORY * further

    def _listed(self, split: Split) -> list[Scalar]:
        values = self.categories.get(self.names[split.feature], ())
        return [v for v, f in zip(values, split.flags, strict=False) if f != split.flags[_OTHER]]

    def neighbours(self, split: Split) -> tuple[int, int] | None:
        """Return the occupied bins on either side of a split's threshold, if it has one."""
        occupied = np.flatnonzero(self.counts[split.feature, :_MISSING])
        changes = np.flatnonzero(np.diff(split.inside[occupied]))
        if not (self.is_numeric[split.feature] and len(changes)):
            return None
        return int(occupied[changes[0]]), int(occupied[changes[0] + 1])

    def condition(self, split: Split, threshold: float | None) -> Compare | OneOf | IsMissing:
        name, inside = self.names[split.feature], split.inside.tolist()
        if threshold is not None:
            return Compare(Column(name), "<=" if inside[0] else ">", threshold, inside[_MISSING])
        if listed := tuple(sorted(self._listed(split), key=str)):
            return OneOf(name, listed, inside[_MISSING], negated=inside[_OTHER])
        return IsMissing(name, negated=not inside[_MISSING])

    def candidates(
        self,
        card: list[Splits],
        max_length: int,
        bins: np.ndarray,
        slopes: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[Splits]:
        """Yield lines worth testing, given some rows' bins and (gradient, curvature)."""
        by_row, slopes = bins.T.copy(), slopes.astype(float)

        def histograms(indices: np.ndarray) -> np.ndarray:
            flat = slopes.reshape(-1, len(by_row)).take(indices, axis=1)
            sums = np.array([kernels.histograms(by_row, indices, row, 0, 1) for row in flat])
            return sums.reshape(2, -1, *sums.shape[1:])

        whole = histograms(np.arange(len(by_row)))
        for _, split in self._best_splits(whole, _SINGLES):
            yield (split,)
        for line in card:
            yield from ((split,) for split in line)
            yield from self._shifted(line, rng)
        if max_length == 1:
            return
        pairs = []
        for parent in self._parents(card, rng):
            inside = histograms(np.flatnonzero(parent.inside[bins[parent.feature]]))
            for side, sums in ((parent, inside), (self.opposite(parent), whole - inside)):
                sums[:, :, parent.feature] = 0
                pairs += [(gain, side, split) for gain, split in self._best_splits(sums, 3)]
        for _, parent, split in sorted(pairs, reverse=True)[:_PAIRS]:
            yield from (tuple(sorted([parent, side])) for side in (split, self.opposite(split)))

    def _parents(self, card: list[Splits], rng: np.random.Generator) -> list[Split]:
        """Return conditions to pair others with. Medians find columns that matter only together."""
        used = list(dict.fromkeys(split for line in card for split in line))
        parents = [used[index] for index in rng.permutation(len(used))[:_PARENTS]]
        for feature in rng.permutation(len(self.names))[: _MEDIANS + _PARENTS - len(parents)]:
            counts = self.counts[feature]
            middle = np.abs(counts.cumsum() - counts.sum() / 2).argmin()
            last = middle if self.is_numeric[feature] else 0  # or else the commonest category
            parents.append(self.split(feature, np.arange(BINS) <= last))
        return parents

    def _shifted(self, line: Splits, rng: np.random.Generator) -> Iterator[Splits]:
        """Move each threshold. Histograms undervalue a step near one of the card's own."""
        for place, split in enumerate(line):
            if (beside := self.neighbours(split)) is None:
                continue
            occupied = np.flatnonzero(self.counts[split.feature, :_MISSING])[:-1]
            moved = np.searchsorted(occupied, beside[0]) + rng.normal(0, _SHIFT, _SHIFTS).round()
            for last in occupied.take(moved.astype(int), mode="clip"):
                inside = (np.arange(BINS) <= last) == split.flags[0]
                inside[_MISSING] = split.flags[_MISSING]
                yield (*line[:place], self.split(split.feature, inside), *line[place + 1 :])

    def _best_splits(self, sums: np.ndarray, count: int) -> Iterator[tuple[float, Split]]:
        """Yield the best split of the best features, by what a tree would gain from it.

        A split takes the first bins in one of two orders. Numbers have their missing values last
        or first. Categories are sorted up or down by their effect on the score that they move most.
        """
        gradient, curvature = sums[0], np.maximum(sums[1], 0)  # (scores, features, bins)
        total = curvature.sum(2, keepdims=True) + RIDGE
        gradient = gradient - curvature * gradient.sum(2, keepdims=True) / total
        effects = gradient / (curvature + total / 200)  # shrunk, where a category is rare
        features = np.arange(len(self.names))
        effects = effects[(effects * gradient).sum(2).argmax(0), features]
        keys = np.where(self.can_name, [effects, -effects], np.inf)
        keys[:, self.is_numeric] = _NUMERIC_KEYS
        orders = keys.argsort(2, kind="stable")
        gain, weight = (x[:, features[:, None], orders].cumsum(3) for x in (gradient, curvature))
        gains = (gain**2 / (weight * (1 - weight / total[:, None]) + RIDGE)).sum(0)
        gains *= self.can_name[features[:, None], orders]
        gains[:, ~self.is_numeric] /= 1 + _FURTHER_CATEGORY * np.arange(BINS)
        gains[:, ~self.is_numeric, MAX_LISTED:] = 0
        best = gains.max((0, 2))
        for feature in np.argsort(-best, kind="stable")[: min(count, np.count_nonzero(best))]:
            order, last = divmod(int(gains[:, feature].argmax()), BINS)
            split = self.split(feature, orders[order, feature].argsort() <= last)
            # The rarer side gets the points, so that a row that meets no line is an ordinary one.
            is_common = 2 * (self.counts[feature] @ split.inside) > len(self.rows)
            flip = is_common and self.is_numeric[feature]
            yield best[feature], self.opposite(split) if flip else split


def design_of(lines: Sequence[Splits], bins: np.ndarray) -> np.ndarray:
    """Return a row of ones, and then where each line holds, given (features, rows) of bins."""
    holds = cache(lambda split: split.inside.take(bins[split.feature]))
    design = np.empty((1 + len(lines), bins.shape[1]), np.float32)
    design[0] = 1
    for row, line in zip(design[1:], lines, strict=True):
        row[:] = holds(line[0]) & holds(line[-1])
    return design
