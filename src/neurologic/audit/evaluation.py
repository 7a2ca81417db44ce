"""How well do the rules agree with the network, for whom, and beside what?"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable
from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count, check_row_order, suggestion
from neurologic._utils.warn import warn
from neurologic.audit.context import TABLE, AuditContext, some_of
from neurologic.data.inputs import as_inputs
from neurologic.logic import RuleSet
from neurologic.rules.assessment import Assessment

MAX_ROWS = 100_000


@one_call()
def evaluate(
    pipeline: BaseEstimator,
    X: object,
    y: Any = None,
    *,
    by: Any = None,
    rules: RuleSet | None = None,
    max_rows: int = MAX_ROWS,
) -> pd.DataFrame:
    """Measure each stage's rules, with 95% intervals, beside what they have to beat.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted, and ending in a rule learner or a grounder. Any earlier steps are applied.
    X : rows
        Raw rows that played no part in ``fit``.
    y : array, optional
        True labels. They add ``accuracy`` with its interval, and the stage "network".
    by : column name, list of names, array, dict of arrays, or table, optional
        Each row's group. Several columns give each combination. Missing values are a group too.
    rules : RuleSet, optional
        Certified or edited rules over the same input as the last step's. They add the stage "given
        rules". If they abstain, ``answered`` is the fraction of the rows that get an answer, and
        their fidelity and accuracy count only those.
    max_rows : int, default=100000
        Of more rows than this in a group, a fixed random sample is measured.

    Returns
    -------
    DataFrame
        A row per ``stage``, or per group and stage, with the columns of the estimators' own
        ``evaluate``, the number of ``rows``, and ``fidelity_low`` and ``fidelity_high``. A
        grounder's rules stand beside a "plain surrogate", fitted on the same rows without more
        queries to the network: a decision tree of as many clauses, or a regression on as many
        words. For a table there is a "linear model" too, a logistic regression, with a warning if
        it clearly beats a decision list. A regressor's scorecard adds ``r_squared``.

    Examples
    --------
    >>> import pandas as pd
    >>> from neurologic import DNFRuleLearner, evaluate
    >>> table, y = pd.DataFrame({"wings": [1, 1, 0, 0] * 5}), ["bird", "bird", "cat", "cat"] * 5
    >>> scores = evaluate(DNFRuleLearner().fit(table, y), table, y)
    >>> scores[["rows", "accuracy", "accuracy_low"]].round(2)
                       rows  accuracy  accuracy_low
    stage
    hidden rules         20       1.0          0.84
    majority baseline    20       0.5          0.30
    """
    check_count("max_rows", max_rows)
    context = AuditContext.of(pipeline, X, "evaluate", rules)
    if by is None:
        indices = some_of(len(context.rows), max_rows)
    else:
        groups = groups_of(context, by)
        shuffled = codes_of(groups).iloc[np.random.default_rng(0).permutation(len(groups))]
        indices = np.sort(shuffled.groupby(shuffled).head(max_rows).index)
    assessment = assess(context.take(indices), context.labels_at(y, indices))
    if advice := assessment.scorecard_advice(context.rules):
        warn(f"A linear model beats these rules. {advice}")
    return assessment.table() if by is None else by_group(groups.iloc[indices], assessment.table)


def assess(context: AuditContext, y: np.ndarray | None) -> Assessment:
    last = context.last
    table = context.table
    given = {"given rules": (context.rules, context.rule_rows)} if context.given_rules else {}
    stages = {**last.stages(table), **given, **last.baselines(table)}
    assessment = Assessment.of(stages, *last.reference_labels(table, y))
    assessment.values = last.estimates(table)
    return assessment


def by_group(groups: pd.DataFrame, measure: Callable[[np.ndarray], pd.DataFrame]) -> pd.DataFrame:
    """Measure the rows at each group's positions, and stack the tables under the groups."""
    codes = codes_of(groups)
    members = codes.groupby(codes).indices.values()
    tables = list(map(measure, members))
    first_rows = np.repeat([indices[0] for indices in members], list(map(len, tables)))
    joined = pd.concat(tables)
    named = groups.rename(columns={joined.index.name: "group"})  # no two levels may share a name
    levels = [column.iloc[first_rows] for _, column in named.items()]
    return joined.set_axis(pd.MultiIndex.from_arrays([*levels, joined.index]))


def groups_of(context: AuditContext, by: Any) -> pd.DataFrame:
    """Return a column for each thing to group by, with a row for each row of X."""
    labels = context.column_labels if context.kind == TABLE else pd.Index([])
    names = [by] if np.isscalar(by) else by
    is_by_name = isinstance(names, list) and len(names) != len(context.rows)
    if np.isscalar(by) or (is_by_name and any(is_hashable(n) and n in labels for n in names)):
        for name in names:
            if name not in labels:
                raise ValueError(
                    f"X has no column {name!r} to group by.{suggestion(name, labels)} Pass a "
                    "column's name, or each row's group."
                )
        positions = list(labels.get_indexer(names))
        return context.columns.inputs.select(positions).set_axis(names, axis=1)
    columns = _group_columns(by)
    if not columns:
        raise ValueError("by is empty. Pass a column's name, or each row's group.")
    for column in columns:
        if len(column) != len(context.rows):
            raise ValueError(
                f"by needs a group for each of {len(context.rows)} rows, got {len(column)}."
            )
    parts = list(by.values()) if isinstance(by, Mapping) else by
    for part in parts if isinstance(parts, list | tuple) else [parts]:
        check_row_order(context.rows.index, by=part)
    return pd.concat([column.reset_index(drop=True) for column in columns], axis=1)


def _group_columns(by: Any) -> list[pd.Series]:
    if isinstance(by, Mapping):
        return [_as_series(values).rename(name) for name, values in by.items()]
    if hasattr(by, "columns"):
        return [column for _, column in as_inputs(by).table.items()]
    if isinstance(by, list | tuple) and all(isinstance(item, pd.Series) for item in by):
        columns = list(by)
    elif getattr(by, "ndim", 1) == 2 or (isinstance(by, list) and isinstance(by[0], list)):
        columns = [column.rename(None) for _, column in as_inputs(by).table.items()]
    else:
        columns = [_as_series(by)]
    defaults = ["group"] if len(columns) == 1 else [f"group {i}" for i in range(len(columns))]
    pairs = zip(columns, defaults, strict=True)
    return [column.rename(default) if column.name is None else column for column, default in pairs]


def _as_series(values: Any) -> pd.Series:
    if isinstance(values, pd.Series | pd.Index):
        return pd.Series(values)
    if hasattr(values, "to_list") and not isinstance(values, pd.Categorical):  # polars
        return pd.Series(values.to_list(), name=getattr(values, "name", None) or None)
    if hasattr(values, "to_pandas"):  # pyarrow
        return values.to_pandas()
    return pd.Series(values.cpu() if hasattr(values, "cpu") else values)


def codes_of(groups: pd.DataFrame) -> pd.Series:
    keys = [column.reset_index(drop=True) for _, column in groups.items()]
    return keys[0].groupby(keys, dropna=False, observed=True).ngroup()
