"""What does each group get from the network, and what if only the group were changed?"""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from neurologic._display.formats import listed, shown_value
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, make_rng
from neurologic._utils.intervals import fraction_of
from neurologic._utils.warn import warn
from neurologic.audit.columns import permuted_columns
from neurologic.audit.context import TABLE, AuditContext, Columns
from neurologic.audit.evaluation import by_group, codes_of, groups_of
from neurologic.logic.bands import shown_labels
from neurologic.logic.formulas import show_number
from neurologic.logic.rows import holds_numbers

FEWEST_ROWS = 30  # of a group that can be judged

_FEW_VALUES = 10


@one_call()
def group_outcomes(
    pipeline: BaseEstimator,
    X: object,
    y: ArrayLike | None = None,
    *,
    by: object,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Measure how often each group gets each of the network's predictions.

    These figures describe the network, and do not say whether a gap is justified. For other
    measures, and for mitigation, see fairlearn. A group of under 30 rows raises a warning.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted. Any earlier steps are applied.
    X : rows
    y : array, optional
        True labels, which add ``base_rate`` and ``recall``.
    by : column name, list of names, array, dict of arrays, or table
        Each row's group, as for ``evaluate``. Numbers with over 10 distinct values are binned at
        their quartiles, so give codes the category dtype.
    random_state : int or RandomState, optional
        Draws the other group that each row is moved to.

    Returns
    -------
    DataFrame
        A row per group and ``class``. Of the group's ``rows``, the fraction ``share`` get that
        prediction, and ``base_rate`` have that label. ``recall`` is the share among those. If
        ``by`` is among the columns of ``X``, each row also takes those from a random row of another
        group, and ``flipped`` is the fraction of the group's predictions of that class that change.
        ``share_low``, ``share_high`` and the same for recall and flips are 95% intervals.
    """
    context = AuditContext.of(pipeline, X, "group_outcomes")
    context.require_network()
    if by is None:
        raise ValueError("by is None. Pass a column's name, or each row's group.")
    groups = groups_of(context, by)
    labels = context.labels_at(y, np.arange(len(groups)))
    classes = context.predicate_set.classes
    truth = None if labels is None else classes.translate(labels)
    outcomes = outcomes_of(context, groups, truth, flips_of(context, groups, random_state))
    if small := small_groups(outcomes):
        warn(
            f"Some groups have too few rows to judge, under {FEWEST_ROWS}: {listed(small)}. Go by "
            "their intervals, or merge them."
        )
    outcomes = outcomes.reset_index("class")
    outcomes["class"] = shown_labels(outcomes["class"], classes.printed)
    return outcomes.set_index("class", append=True)


def outcomes_of(
    context: AuditContext, groups: pd.DataFrame, truth: np.ndarray | None, flips: np.ndarray | None
) -> pd.DataFrame:
    labels = context.outputs.classes.labels
    predicted = context.outputs.predictions

    def measure(indices: np.ndarray) -> pd.DataFrame:
        records = []
        for label in labels:
            given = predicted[indices] == label
            record = {"rows": len(indices), **fraction_of("share", given)}
            if truth is not None:
                record["base_rate"] = np.mean(truth[indices] == label)
                record |= fraction_of("recall", given[truth[indices] == label])
            if flips is not None:
                record |= fraction_of("flipped", flips[indices][given])
            records.append(record)
        return pd.DataFrame(records, pd.Index(labels, name="class"))

    return by_group(binned(groups), measure)


def flips_of(context: AuditContext, groups: pd.DataFrame, seed: Seed) -> np.ndarray | None:
    """Tell which predictions change with the group, or return None if it cannot be changed."""
    codes = codes_of(binned(groups)).to_numpy()
    if not (codes.any() and all(_is_input(context, column) for _, column in groups.items())):
        return None
    rows = context.columns
    indices = np.arange(len(codes))
    donors = partners_in_other_groups(codes, make_rng(seed))
    one_hot = context.one_hot_groups(rows)
    changes: Columns = {}
    for position in context.column_labels.get_indexer(groups.columns):
        changes |= permuted_columns(rows, one_hot, indices, donors, np.full(len(codes), position))
    return context.take(indices, changes).outputs.predictions != context.outputs.predictions


def partners_in_other_groups(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw, for each row, the position of a row with another code."""
    partners = np.empty(len(codes), dtype=int)
    for code, size in enumerate(np.bincount(codes)):
        partners[codes == code] = rng.choice(np.flatnonzero(codes != code), size)
    return partners


def _is_input(context: AuditContext, group: pd.Series) -> bool:
    if context.kind != TABLE or group.name not in context.column_labels:
        return False
    column = context.columns.inputs.column(context.column_labels.get_loc(group.name))
    return pd.Index(column.astype(object)).equals(pd.Index(group.astype(object)))


def binned(groups: pd.DataFrame) -> pd.DataFrame:
    """Replace each column of many numbers by its quartile."""
    return pd.concat([_binned(column) for _, column in groups.items()], axis=1)


def _binned(column: pd.Series) -> pd.Series:
    if not holds_numbers(column) or column.nunique() <= _FEW_VALUES:
        return column
    values = column.astype(float)
    quartiles = values[np.isfinite(values)].quantile([0.25, 0.5, 0.75], interpolation="lower")
    edges = np.unique([float(f"{edge:.4g}") for edge in quartiles])
    if len(edges) < quartiles.nunique():
        edges = quartiles.unique()
    ends = list(map(show_number, edges))
    names = [
        f"<= {ends[0]}",
        *(f"({low}, {high}]" for low, high in pairwise(ends)),
        f"> {ends[-1]}",
    ]
    return pd.cut(values, [-np.inf, *edges, np.inf], labels=names, include_lowest=True)


def group_names(outcomes: pd.DataFrame) -> list[str]:
    """Name the group of each row of a table whose last level is not part of the group."""
    return [", ".join(map(shown_value, key[:-1])) for key in outcomes.index]


def small_groups(outcomes: pd.DataFrame) -> list[str]:
    sizes = dict(zip(group_names(outcomes), outcomes["rows"], strict=True))
    return [f"{name} ({rows})" for name, rows in sizes.items() if rows < FEWEST_ROWS]
