"""Where do the rules fail: in which groups, and as a few short rules of their own?"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom
from sklearn.tree import DecisionTreeClassifier

from neurologic._display.formats import shown_value
from neurologic._utils.intervals import fraction_of, wilson_high
from neurologic.audit.context import TEXTS, AuditContext
from neurologic.grounding.tabular.plain_tree import TreeFeatures
from neurologic.logic import Clause, Condition, HasAny
from neurologic.logic.conditions import Negatable
from neurologic.logic.kinds import kinds_of
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets, simplify
from neurologic.logic.window import WindowedRows
from neurologic.rules.trees import leaf_clauses

_MAX_CELLS = 5_000_000
_MAX_COLUMNS = 300
_COMMON_WORDS = 300
_FEW_VALUES = 10
_FEWEST_ROWS = 10
_FEWEST_FAILURES = 10
_SHOWN = 3
_CHI_SQUARE = 15  # that a split must reach, since the best of hundreds comes close by chance
_SIGNIFICANCE = 0.025
_WORSE = 1.5  # times the rate of failure elsewhere


def failure_rules(
    context: AuditContext, table: Rows | None, wrong: np.ndarray, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Return disjoint slices of the rows, on which the rules fail unusually often.

    They are found on half of the rows, and counted on the other half, so that chance earns none.
    Of a table's columns, they name only those in ``table``.
    """
    if wrong.sum() < _FEWEST_FAILURES or not (described := _features_of(context, table)):
        return []
    rows, features = described
    halves = np.argsort(rng.random(len(wrong)) + wrong)  # each gets half of the failures
    train, test = rng.permutation(halves[::2]), halves[1::2]
    train = train[: _MAX_CELLS // len(features.meanings)]
    min_gain = _CHI_SQUARE * 2 * wrong.var() / len(train)  # in Gini impurity
    tree = DecisionTreeClassifier(
        max_depth=3,
        max_leaf_nodes=8,
        min_samples_leaf=5,
        min_impurity_decrease=min_gain,
        random_state=0,
    ).fit(features.matrix[train], wrong[train])
    rates = tree.tree_.value[:, 0, -1]
    is_bad = (tree.tree_.children_left < 0) & (rates >= _WORSE * wrong.mean())

    leaves = leaf_clauses(tree.tree_, list(np.flatnonzero(is_bad)), features.split, [True, True])
    sets = RowSets(rows)
    held_out = wrong[test]
    records: list[dict[str, Any]] = []
    for leaf in leaves:
        leaf = simplify([leaf, Clause((), False)], sets)[0]
        in_leaf = held_out[leaf.holds(rows)[test]]
        record = {"where": leaf.premise, "rows": len(in_leaf), **fraction_of("wrong", in_leaf)}
        if is_unusual(in_leaf.sum(), len(in_leaf), held_out, is_bad.sum()):
            records.append(record | {"of_all": in_leaf.sum() / held_out.sum()})
    return sorted(records, key=lambda record: -record["of_all"])[:_SHOWN]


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
    is_weak = is_significant & (1 - stats["agreement"] >= _WORSE * (1 - stats["others"]))
    stats["gap"] = stats["others"] - wilson_high(hits, rows)
    worst = stats[is_weak].sort_values("gap", ascending=False).drop_duplicates("by")
    return worst.assign(group=[shown_value(value) for value in worst["value"]])


def is_unusual(failures: Any, rows: Any, wrong: np.ndarray, n_tried: int) -> Any:
    """Fisher's test. Among many groups some look bad by chance, so it is stricter for more."""
    return hypergeom.sf(failures - 1, len(wrong), wrong.sum(), rows) < _SIGNIFICANCE / n_tried


def natural_groups(rows: Rows) -> pd.DataFrame:
    """Return a table's columns of categories, and of few numbers."""
    numeric, categorical = kinds_of(rows)
    few = [name for name in numeric if rows.column(name).nunique() <= _FEW_VALUES]
    return rows.frame(categorical + few)


def _features_of(context: AuditContext, table: Rows | None) -> tuple[Rows, TreeFeatures] | None:
    """Return the rows in the terms that a reader knows best: columns, words, or predicates."""
    if table is not None:
        features = TreeFeatures.of_table(table, kinds_of(table))
        return (table, features) if features.meanings else None
    if context.network_predicates is None:
        return None
    tests: list[Condition]
    if context.kind == TEXTS:
        rows: Rows = WindowedRows(context.rows, None if context.earlier else context.rules.window)
        tests = [HasAny(word, (word,)) for word in rows.lexical.commonest(_COMMON_WORDS)]
    else:
        rows, tests = Rows(context.response.table), list(context.predicate_set.conditions.values())
    # What such failures share is often only that no earlier clause caught them.
    deciding = context.rules.decide(context.rule_rows)
    clauses = [_Decides(index, deciding) for index in np.unique(deciding)[-_MAX_COLUMNS:].tolist()]
    return rows, TreeFeatures.of_conditions(clauses + tests[:_MAX_COLUMNS], rows)


@dataclass(frozen=True)
class _Decides(Negatable):
    clause: int
    deciding: np.ndarray = field(compare=False)
    negated: bool = False

    def holds(self, rows: Rows) -> np.ndarray:
        return (self.deciding == self.clause) != self.negated

    def __str__(self) -> str:
        return f"clause {self.clause} {'does not decide' if self.negated else 'decides'}"
