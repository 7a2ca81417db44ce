"""What a step remembers of its fit, so that a report can tell training rows from new ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurologic.logic.digests import Digests
from neurologic.logic.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Training:
    n_rows: int
    digests: Digests | None
    from_labels: bool  # or else from the network's answers
    is_weighted: bool

    @classmethod
    def on(cls, rows: Inputs, y: Any, sample_weight: Any = None) -> "Training":
        return cls(len(rows), rows.digests, y is not None, sample_weight is not None)

    def includes(self, rows: Inputs) -> np.ndarray | None:
        """Tell which rows equal a training row, if that can be told."""
        if self.digests is None or rows.digests is None or self.digests.kind != rows.digests.kind:
            return None
        return np.isin(rows.digests.values, self.digests.values)
