"""Changes to the rows of a table: how large each is, and how it is made.

A plan holds, for each variable, the position of its new value or ``KEEP``.
"""

import numpy as np
import pandas as pd

from neurologic.audit.context import AuditContext, Columns
from neurologic.audit.counterfactuals.variables import KEEP, Variable
from neurologic.models.network import index_chunks

_BATCH_CELLS = 5_000_000


class Changes:
    def __init__(self, context: AuditContext, variables: list[Variable]) -> None:
        self.context = context
        self.variables = variables
        self.rows = context.columns
        self.batch_rows = max(_BATCH_CELLS // len(self.rows.columns), 1)

    def no_plans(self, count: int) -> np.ndarray:
        return np.full((count, len(self.variables)), KEEP, dtype=np.int32)

    def cost(self, indices: np.ndarray, plans: np.ndarray) -> np.ndarray:
        """One more change costs more than any size of change."""
        total = np.zeros(len(indices))
        for variable, chosen in zip(self.variables, plans.T, strict=True):
            changed = chosen != KEEP
            sizes = variable.sizes(self.rows, indices[changed], chosen[changed])
            total[changed] += len(self.variables) + sizes
        return total

    def applied(self, indices: np.ndarray, plans: np.ndarray) -> AuditContext:
        columns: Columns = {}
        for changed in np.flatnonzero((plans != KEEP).any(0)):
            columns |= self.variables[changed].new_columns(self.rows, indices, plans[:, changed])
        return self.context.take(indices, columns)

    def written(self, plans: np.ndarray) -> tuple[list[dict], list[dict]]:
        """Return each row's new values, and the ones that they replace, by X's own labels."""
        labels = dict(zip(self.rows.columns, self.context.column_labels, strict=True))
        new: list[dict] = [{} for _ in plans]
        old: list[dict] = [{} for _ in plans]
        for variable, chosen in zip(self.variables, plans.T, strict=True):
            indices = np.flatnonzero(chosen != KEEP)
            for name, column in variable.new_columns(self.rows, indices, chosen[indices]).items():
                replaced = self.rows.column(name).iloc[indices].tolist()
                for row, before, after in zip(indices, replaced, column.tolist(), strict=True):
                    if pd.isna(before) or before != after:  # most of a one-hot group stays
                        new[row][labels[name]] = after
                        old[row][labels[name]] = before
        return new, old

    def reach(self) -> np.ndarray:
        """Return how far each variable's extreme values move the network's margins."""
        extremes = [variable.extremes for variable in self.variables]
        owners = np.repeat(np.arange(len(extremes)), list(map(len, extremes)))
        values = np.concatenate(extremes)
        count = len(self.rows)
        reach = np.zeros(len(self.variables))
        for batch in index_chunks(len(values), max(self.batch_rows // count, 1)):
            tried, indices = np.repeat(batch, count), np.tile(np.arange(count), len(batch))
            plans = self.no_plans(len(indices))
            plans[np.arange(len(indices)), owners[tried]] = values[tried]
            margins = self.applied(indices, plans).outputs.margins
            shifts = margins - self.context.outputs.margins[indices]
            np.maximum.at(reach, owners[tried], np.ptp(shifts, axis=1))
        return reach
