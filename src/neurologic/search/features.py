"""Formulas and categories in the forms that the kernels take: bins, ranks and sets of rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from neurologic.logic import Column, Compare, Condition, Formula, OneOf
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows
from neurologic.search import kernels
from neurologic.search.kernels import BINS, Bits

Ranked = tuple[np.ndarray, np.ndarray]  # the distinct values, and each row's rank among them

# Cosine spacing is finer in the tails, where a rare class tends to lie.
_EDGE_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, BINS - 1)[:-1])) / 2


class Features:
    """Each row's bin in some formulas, and then in some categorical columns."""

    def __init__(self, rows: Rows, formulas: Sequence[Formula], categorical: Sequence[str]) -> None:
        self.rows = rows
        self.formulas = list(formulas)
        self.categorical = list(categorical)
        self.values = np.empty((len(formulas), len(rows)))
        for values, formula in zip(self.values, formulas, strict=True):
            values[:] = formula.values(rows)
        bins = [_common_bins(rows.categories(name)[0]) for name in categorical]
        self.bins = np.vstack([_quantile_bins(self.values), *bins]).T.copy()
        self.sizes = np.array([formula.size for formula in formulas] + [1.0] * len(bins), float)
        self._ranked: dict[int, Ranked] = {}

    def __len__(self) -> int:
        return len(self.sizes)

    def category(self, feature: int) -> str | None:
        """Return the feature's column, if it holds categories."""
        position = feature - len(self.formulas)
        return self.categorical[position] if position >= 0 else None

    def ranked(self, feature: int) -> Ranked:
        if feature not in self._ranked:
            self._ranked[feature] = ranked(self.values[feature], slice(None))
        return self._ranked[feature]

    @cached_property
    def median_splits(self) -> tuple[list[Condition], np.ndarray]:
        """A condition that halves each feature, and a (rows, conditions) table of which hold."""
        splits: list[Condition] = []
        for formula, values in zip(self.formulas, self.values, strict=True):
            if len(distinct := np.unique(values[np.isfinite(values)])) > 1:
                median = np.median(values[np.isfinite(values)])
                place = min(int(np.searchsorted(distinct, median, side="right")), len(distinct) - 1)
                low, high = distinct[place - 1 : place + 1]
                splits.append(Compare(formula, ">", threshold_between(formula, low, high)))
        for name in self.categorical:
            codes, names = self.rows.categories(name)
            if names:
                splits.append(OneOf(name, (names[np.bincount(codes[codes >= 0]).argmax()],)))
        return splits, np.array([split.holds(self.rows) for split in splits]).T.copy()


def ranked(values: np.ndarray, indices: np.ndarray | slice) -> Ranked:
    """Rank the values in some rows, with missing ones last. The other rows' ranks mean nothing."""
    ranks = np.zeros(len(values), np.int32)
    distinct, ranks[indices] = np.unique(values[indices], return_inverse=True)
    return distinct[~np.isnan(distinct)], ranks


def as_bits(mask: np.ndarray) -> Bits:
    packed = np.packbits(mask, bitorder="little")
    bits = np.zeros(-(-len(mask) // 64), "<u8")
    bits.view(np.uint8)[: len(packed)] = packed
    return bits


def threshold_between(formula: Formula, low: float, high: float) -> float:
    # Only a column's own value is exact enough to sit on the boundary.
    return shortest_between(low, high, or_low=isinstance(formula, Column))


def _quantile_bins(values: np.ndarray) -> np.ndarray:
    edges = np.full((len(values), BINS - 1), np.inf)
    for column_edges, column in zip(edges, values, strict=True):
        ordered = np.sort(column)
        if n_known := np.searchsorted(ordered, np.nan):
            column_edges[:-1] = ordered[(_EDGE_QUANTILES * n_known).astype(int)]
    return kernels.binned(values, edges)


def _common_bins(codes: np.ndarray) -> np.ndarray:
    """Give the commonest categories a bin each, and the rest one together."""
    rank = (-np.bincount(codes + 1)[1:]).argsort(kind="stable").argsort()
    return np.append(np.minimum(rank, BINS - 2), BINS - 1).astype(np.uint8)[codes]
