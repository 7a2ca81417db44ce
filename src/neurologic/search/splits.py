"""A small decision tree for one predicate. Histograms choose the column; the cut is exact."""

from typing import NamedTuple

import numpy as np

from neurologic.logic import Clause, Compare, Condition, IsMissing, OneOf
from neurologic.search import kernels
from neurologic.search.features import Features, threshold_between
from neurologic.search.kernels import Floats, Indices


class _Leaf(NamedTuple):
    clause: Clause
    indices: np.ndarray
    histograms: np.ndarray  # (all rows, and those where the predicate holds) x features x bins
    scores: np.ndarray  # how far each feature could lower the Gini impurity


def tree_leaves(features: Features, holds: np.ndarray, n_leaves: int) -> list[Clause]:
    """Split the leaf that gains most, until there are enough. Each leaf is a clause."""

    def histograms_of(indices: np.ndarray) -> np.ndarray:
        sets = indices, indices[holds[indices]]
        return np.array([kernels.histograms(features.bins, s, np.ones(len(s)), 0, 1) for s in sets])

    def leaf(path: tuple[Condition, ...], indices: np.ndarray, histograms: np.ndarray) -> _Leaf:
        n_rows, n_held = histograms[:, 0].sum(1)
        scores = kernels.best_gini(histograms, len(features.formulas))
        return _Leaf(Clause(path, bool(2 * n_held > n_rows)), indices, histograms, scores)

    everything = np.arange(len(features.rows))
    leaves = [leaf((), everything, histograms_of(everything))]
    while len(leaves) < n_leaves:
        index = int(np.argmax([node.scores.max() for node in leaves]))
        if leaves[index].scores.max() < 1e-9:
            break
        clause, indices, histograms, scores = leaves.pop(index)
        split = _best_split(features, int(scores.argmax()), indices, holds[indices].astype(float))
        is_inside = split.holds(features.rows)[indices]
        inside = histograms_of(indices[is_inside])
        leaves.append(leaf((*clause.conditions, split), indices[is_inside], inside))
        leaves.append(leaf((*clause.conditions, ~split), indices[~is_inside], histograms - inside))
    return [node.clause for node in leaves]


def _best_split(features: Features, feature: int, indices: Indices, holds: Floats) -> Condition:
    if (name := features.category(feature)) is not None:
        codes, values = features.rows.categories(name)
        counts, held = np.bincount(codes[indices] + 1), np.bincount(codes[indices] + 1, holds)
        code = int(_gini_gains(counts, held, holds).argmax()) - 1
        return IsMissing(name) if code < 0 else OneOf(name, (values[code],))

    column, values = features.formulas[feature], features.values[feature][indices]
    gaps = np.isnan(values)
    distinct, ranks = np.unique(values[~gaps], return_inverse=True)
    counts, held = np.bincount(ranks).cumsum(), np.bincount(ranks, holds[~gaps]).cumsum()
    gaps_above = _gini_gains(counts, held, holds)
    gaps_below = _gini_gains(counts + gaps.sum(), held + holds[gaps].sum(), holds)
    or_missing = bool(gaps_below.max() > gaps_above.max())
    place = int((gaps_below if or_missing else gaps_above).argmax())
    if place == len(distinct) - 1:
        return IsMissing(column.columns[0])
    threshold = threshold_between(column, distinct[place], distinct[place + 1])
    return Compare(column, "<=", threshold, or_missing)


def _gini_gains(counts: np.ndarray, held: np.ndarray, holds: np.ndarray) -> np.ndarray:
    """Score splits, given the number of rows on one side, and on how many of those it holds."""
    surplus = held - counts * holds.mean()
    return surplus**2 * len(holds) / np.maximum(counts * (len(holds) - counts), 1)
