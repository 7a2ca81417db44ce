"""Where do the rules fail: in which groups, and as a few short rules of their own?"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from neurologic._display.formats import shown_value
from neurologic._utils.intervals import wilson_high
from neurologic.audit.context import AuditContext
from neurologic.audit.slices import WORSE, is_unusual, slices_of
from neurologic.logic.conditions import Negatable
from neurologic.logic.kinds import kinds_of
from neurologic.logic.rows import Rows

_FEW_VALUES = 10
_FEWEST_ROWS = 10


def failure_rules(
    context: AuditContext, table: Rows | None, wrong: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the slices of the rows on which the rules fail unusually often."""
    # What such failures share is often only that no earlier clause caught them.
    deciding = context.rules.decide(context.rule_rows)
    clauses = [_Decides(index, deciding) for index in np.unique(deciding).tolist()]
    return slices_of(context, table, wrong, rng, clauses)


def weak_groups(groups: pd.DataFrame, agrees: np.ndarray) -> pd.DataFrame:
    """Return each column's worst group, if agreement in it is clearly lower than elsewhere."""
    parts = []
    for name, column in groups.items():
        by_value = pd.Series(agrees).groupby(column.to_numpy(), dropna=False, sort=False)
        counts = by_value.agg(hits="sum", rows="size").reset_index(names="value")
        parts.append(counts[counts["rows"].between(_FEWEST_ROWS, len(agrees) - 1)].assign(by=name))
    if not any(map(len, parts)):
        return pd.DataFrame(columns=["by", "group", "rows", "agreement", "others"])
    stats = pd.concat(parts, ignore_index=True)
    hits, rows = stats["hits"], stats["rows"]
    stats["agreement"] = hits / rows
    stats["others"] = (agrees.sum() - hits) / (len(agrees) - rows)
    is_significant = is_unusual(rows - hits, rows, ~agrees, len(stats))
    is_weak = is_significant & (1 - stats["agreement"] >= WORSE * (1 - stats["others"]))
    stats["gap"] = stats["others"] - wilson_high(hits, rows)
    worst = stats[is_weak].sort_values("gap", ascending=False).drop_duplicates("by")
    return worst.assign(group=[shown_value(value) for value in worst["value"]])


def natural_groups(rows: Rows) -> pd.DataFrame:
    """Return a table's columns of categories, and of few numbers."""
    numeric, categorical = kinds_of(rows)
    few = [name for name in numeric if rows.column(name).nunique() <= _FEW_VALUES]
    return rows.frame(categorical + few)


@dataclass(frozen=True)
class _Decides(Negatable):
    clause: int
    deciding: np.ndarray = field(compare=False)
    negated: bool = False
    columns = ()

    def holds(self, rows: Rows) -> np.ndarray:
        return (self.deciding == self.clause) != self.negated

    def __str__(self) -> str:
        return f"clause {self.clause} {'does not decide' if self.negated else 'decides'}"
