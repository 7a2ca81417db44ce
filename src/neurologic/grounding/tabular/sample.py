"""The training rows that the search sees."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from neurologic.logic.kinds import explained, flaws_of, kinds_of, usable_columns
from neurologic.logic.rows import Rows, Scalar
from neurologic.search.screening import telling_columns

MAX_CELLS = 30_000_000
_MAX_ROWS = 50_000
_MIN_ROWS = 2000
_SPARSE_COLUMNS = 256  # only these are made dense


class Training(NamedTuple):
    """All the training rows."""

    rows: Rows
    truth: pd.DataFrame  # of the predicates to ground
    target: np.ndarray
    weights: np.ndarray


class Sample(NamedTuple):
    """Real rows, and after them any synthetic ones."""

    rows: Rows  # the real ones, whole
    positions: np.ndarray  # of those, among the training rows
    frame: pd.DataFrame  # only the columns that rules may use
    truth: pd.DataFrame  # of the predicates to ground
    target: np.ndarray
    weights: np.ndarray  # a real row's is that of all the training rows it stands for
    origins: np.ndarray  # the real row that each one is, or was made from
    outputs: np.ndarray | None = None  # the network's, as its decoder reduced them, if asked for
    n_synthetic: int = 0

    def drawn(self, count: int, label: Scalar | None, rng: np.random.Generator) -> np.ndarray:
        """Shuffle the rows, or those of one class, and take up to ``count`` of them by weight."""
        rows = np.arange(len(self.frame)) if label is None else np.flatnonzero(self.target == label)
        weights = self.weights[self.origins[rows]]
        if len(np.unique(weights)) > 1:  # a heavy row then comes more than once
            return rng.choice(rows, count, p=weights / weights.sum())
        return rng.permutation(rows)[:count]

    def with_every_category(self, training: Rows) -> Rows:
        """Return the real rows, and one for each category that only other training rows have."""
        indices = self.positions
        if len(indices) == len(training):
            return self.rows
        for name in kinds_of(Rows(self.frame)).categorical:
            codes = training.categories(name)[0]
            distinct, holders = np.unique(codes, return_index=True)
            indices = np.union1d(indices, holders[~np.isin(distinct, codes[indices])])
        return self.rows if len(indices) == len(self.rows) else training.take(indices)

    def without_columns(self, unread: set[str]) -> "Sample":
        frame = self.frame.loc[:, ~self.frame.columns.isin(unread)]
        if frame.columns.empty and len(pd.unique(self.target)) == 1:
            return self  # weights left one class, so the rules are a constant and name no column
        if frame.columns.empty:
            rows = self.rows
            left_out = flaws_of(rows.frame(rows.columns)) if rows.inputs.sparse is None else {}
            raise ValueError(
                f"The network reads none of the columns {list(self.frame)!r:.200}, and rules can "
                f"use no others. {explained(left_out)} You can also pass the grounder describe=, a "
                "function that turns what the network does read into numbers or categories."
            )
        return self._replace(frame=frame) if unread else self


def sample_rows(training: Training, rng: np.random.Generator) -> Sample:
    """Take the rows that have weight, or as many as the search can afford, sparing rare classes."""
    rows, truth, target, weights = training
    names = rows.columns
    if len(names) > _SPARSE_COLUMNS and (matrix := rows.inputs.sparse) is not None:
        names = tuple(names[j] for j in telling_columns(matrix, target, _SPARSE_COLUMNS))
    max_rows = int(np.clip(MAX_CELLS // len(names), _MIN_ROWS, _MAX_ROWS))
    probability = (weights > 0).astype(float)
    if probability.sum() > max_rows:
        codes = pd.factorize(target)[0]
        sizes = np.bincount(codes, weights)
        least_per_class = max_rows / (10 * len(sizes) * np.where(sizes > 0, sizes, 1))
        rates = np.maximum(least_per_class, max_rows / sizes.sum())
        probability = np.minimum(weights * rates[codes], 1)
    indices = np.flatnonzero(probability)
    if (probability[indices] < 1).any():
        indices = np.flatnonzero(rng.random(len(target)) < probability)
    if len(indices) < len(target):
        rows = rows.take(indices)
    frame = usable_columns(rows.frame(names)).reset_index(drop=True)
    truth = truth.iloc[indices].reset_index(drop=True)
    counts = weights[indices] / probability[indices]
    return Sample(rows, indices, frame, truth, target[indices], counts, np.arange(len(indices)))
