"""A small decision tree for one predicate. Histograms choose the column; the cut is exact."""

from typing import NamedTuple

import numpy as np

from neurologic.logic import Clause, Compare, Condition, IsMissing, OneOf
from neurologic.search import kernels
from neurologic.search.features import Features, threshold_between


class _Leaf(NamedTuple):
    path: tuple[Condition, ...]
    indices: np.ndarray
    histograms: np.ndarray  # (rows, and those where it holds) x features x bins
    scores: np.ndarray  # how far each feature could lower the Gini impurity


def tree_leaves(features: Features, holds: np.ndarray, n_leaves: int) -> list[Clause]:
    """Split the leaf that gains most, until there are enough. Each leaf is a clause."""
    rows, amounts = features.rows, holds.astype(float)

    def histograms_of(indices: np.ndarray) -> np.ndarray:
        parts = indices, indices[holds[indices]]
        return np.array(
            [kernels.histograms(features.bins, p, np.ones(len(p)), 0, 1) for p in parts]
        )

    def leaf(path: tuple[Condition, ...], indices: np.ndarray, histograms: np.ndarray) -> _Leaf:
        return _Leaf(
            path, indices, histograms, kernels.best_gini(histograms, len(features.formulas))
        )

    everything = np.arange(len(rows))
    leaves = [leaf((), everything, histograms_of(everything))]
    while len(leaves) < n_leaves:
        index = int(np.argmax([node.scores.max() for node in leaves]))
        if leaves[index].scores.max() < 1e-9:
            break
        path, indices, histograms, scores = leaves.pop(index)
        condition = _best_split(features, int(scores.argmax()), indices, amounts[indices])
        inside = condition.holds(rows)[indices]
        inside_tallies = histograms_of(indices[inside])
        leaves.append(leaf((*path, condition), indices[inside], inside_tallies))
        leaves.append(leaf((*path, ~condition), indices[~inside], histograms - inside_tallies))
    return [
        Clause(node.path, bool(2 * holds[node.indices].sum() > len(node.indices)))
        for node in leaves
    ]


def _best_split(
    features: Features, feature: int, indices: np.ndarray, amounts: np.ndarray
) -> Condition:
    name = features.category(feature)
    if name is not None:
        codes, values = features.rows.categories(name)
        counts, held = np.bincount(codes[indices] + 1), np.bincount(codes[indices] + 1, amounts)
        code = int(_gini_gains(counts, held, amounts).argmax()) - 1
        return IsMissing(name) if code < 0 else OneOf(name, (values[code],))

    column, values = features.formulas[feature], features.values[feature][indices]
    gaps = np.isnan(values)
    distinct, ranks = np.unique(values[~gaps], return_inverse=True)
    counts, held = np.bincount(ranks).cumsum(), np.bincount(ranks, amounts[~gaps]).cumsum()
    gaps_above = _gini_gains(counts, held, amounts)
    gaps_below = _gini_gains(counts + gaps.sum(), held + amounts[gaps].sum(), amounts)
    or_missing = bool(gaps_below.max() > gaps_above.max())
    place = int((gaps_below if or_missing else gaps_above).argmax())
    if place == len(distinct) - 1:
        return IsMissing(column.columns[0])
    threshold = threshold_between(column, distinct[place], distinct[place + 1])
    return Compare(column, "<=", threshold, or_missing)


def _gini_gains(counts: np.ndarray, held: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Score ways to part some rows from the rest, given their number and how many of them hold."""
    surplus = held - counts * amounts.mean()
    return surplus**2 * len(amounts) / np.maximum(counts * (len(amounts) - counts), 1)
