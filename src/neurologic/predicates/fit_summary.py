"""What a step remembers of its fit, so that an audit can tell training rows from new ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurologic._utils.weights import check_weights
from neurologic.data.digests import Digests
from neurologic.data.inputs import Inputs
from neurologic.data.one_hot import OneHot, one_hot_groups


@dataclass(frozen=True, eq=False)
class FitSummary:
    n_rows: int
    digests: Digests | None
    from_labels: bool  # or else from the network's predictions
    is_weighted: bool
    weights: np.ndarray | None = None  # one for each digest
    one_hot: tuple[OneHot, ...] | None = None  # None: not known

    @classmethod
    def on(cls, rows: Inputs, y: object, sample_weight: ArrayLike | None = None) -> "FitSummary":
        weights = check_weights(sample_weight, len(rows))
        is_weighted = bool(weights.min() < weights.max())
        kept = None
        if is_weighted and rows.digests is not None:
            # Keep three digits of each ratio to the largest weight, as weights can be private too.
            fractions, exponents = np.frexp(weights / weights.max())
            kept = np.ldexp(fractions.astype(np.float16).astype(np.float32), exponents)
        groups = one_hot_groups(rows) if rows.has_columns else None
        return cls(len(rows), rows.digests, y is not None, is_weighted, kept, groups)

    def includes(self, rows: Inputs) -> np.ndarray | None:
        """Mark the rows that equal a training row. None if their digests cannot be compared."""
        if self.digests is None or rows.digests is None or self.digests.kind != rows.digests.kind:
            return None
        return np.isin(rows.digests.values, self.digests.values)

    def weights_of(self, rows: Inputs) -> np.ndarray | None:
        """Return the weight that each row had in the fit, or None if any is unknown."""
        seen = self.includes(rows)
        if self.weights is None or seen is None or not seen.all():
            return None
        assert self.digests is not None
        assert rows.digests is not None
        if np.array_equal(rows.digests.values, self.digests.values):
            return self.weights
        # Duplicate rows can take their mean weight, unless their labels may differ.
        by_digest = pd.Series(self.weights).groupby(self.digests.values)
        if self.from_labels and by_digest.nunique().max() > 1:
            return None
        return by_digest.mean().loc[rows.digests.values].to_numpy()
