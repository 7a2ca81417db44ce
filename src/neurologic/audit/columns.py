"""Which columns does the network use, and do the rules use the same?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, check_count, make_rng
from neurologic._utils.intervals import wilson_high, wilson_low
from neurologic._utils.progress import progress_bar
from neurologic.audit.context import TABLE, AuditContext, Columns
from neurologic.data.one_hot import OneHot
from neurologic.grounding.tabular.usage import value_codes
from neurologic.logic.abstention import agreement
from neurologic.logic.rows import Rows
from neurologic.models.runtime.errors import RejectedRowsError, on_edited_rows

_MAX_CELLS = 200_000_000  # of all the edited rows
_MIN_ROWS = 200
_REJECTING_ROWS = 500  # finding the rows that are rejected can take two calls a row
_BATCH_ROWS = 50_000
_BATCH_CELLS = 5_000_000


@one_call()
def column_effects(
    pipeline: BaseEstimator, X: object, *, max_rows: int = 10_000, random_state: Seed = None
) -> pd.DataFrame:
    """Measure permutation importance: shuffle one column, and count the predictions that change.

    Where that changes a one-hot column, the rest of its group changes too, so the row stays valid.
    If the network or its preprocessor rejects some edited rows, those are not counted, and the
    sample has at most 500.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted on a table. The columns are those of ``X``, before any earlier steps.
    X : table
    max_rows : int, default=10000
        The size of the sample. A table of over 140 columns gets fewer, down to 200.
    random_state : int or RandomState, optional

    Returns
    -------
    DataFrame
        A row per ``column``, with the fraction of the ``rows`` on which the ``network`` changes its
        prediction, on which the ``rules`` do, and on which ``both`` do. ``network_low``,
        ``network_high`` and the same for the rules are 95% intervals.
    """
    check_count("max_rows", max_rows, 2)
    context = AuditContext.of(pipeline, X, "column_effects").advanced_to(TABLE)
    rng = make_rng(random_state)
    context.require_network()
    if len(context.rows) < 2:
        raise ValueError("column_effects takes values from other rows, so X needs two or more.")
    width = len(context.columns.columns)
    context = context.sample(min(max_rows, max(_MAX_CELLS // width**2, _MIN_ROWS)), rng)
    try:
        return _effects(context, rng, skips_rejected=False)
    except RejectedRowsError:
        return _effects(context.sample(_REJECTING_ROWS, rng), rng, skips_rejected=True)


def _effects(context: AuditContext, rng: np.random.Generator, skips_rejected: bool) -> pd.DataFrame:
    rows = context.columns
    width = len(rows.columns)
    by_rules = context.rule_predictions
    by_network = context.outputs.predictions
    groups = context.one_hot_groups(rows)
    counts = np.zeros((width, 3), dtype=int)
    n_accepted, n_rejected, n_abstained = np.zeros((3, width), dtype=int)

    def count(edits: np.ndarray) -> None:
        indices, donors, columns = edits
        edited = context.take(indices, permuted_columns(rows, groups, indices, donors, columns))
        try:
            with on_edited_rows():
                network = edited.outputs.predictions != by_network[indices]
                kept = agreement(by_rules[indices], edited.rule_predictions)
        except RejectedRowsError:
            if not skips_rejected:
                raise
            if len(indices) == 1:
                n_rejected[columns] += 1
            else:
                for half in np.array_split(edits, 2, axis=1):
                    count(half)
            return
        answered = pd.notna(kept) & pd.notna(by_rules[indices])
        network, rules = network & answered, (kept == 0) & answered
        np.add.at(n_abstained, columns, ~answered)
        np.add.at(counts, columns, np.column_stack([network, rules, network & rules]))
        np.add.at(n_accepted, columns, 1)

    with progress_bar("Changing columns", width, "column") as bar:
        for batch in _batches(rows, rng):
            count(np.hstack(batch))
            bar.update(len(batch))
            if len(stuck := np.flatnonzero((n_rejected > 0) & (n_accepted == 0))):
                raise ValueError(
                    "The network or its preprocessor failed on every row that had another row's "
                    f"value in {rows.columns[stuck[0]]!r}. Make it accept such rows."
                )

    index = context.column_labels.set_names("column")
    totals = len(rows) - n_rejected - n_abstained
    effects = pd.DataFrame(counts / totals[:, None], index, ["network", "rules", "both"])
    for side, hits in (("network", counts[:, 0]), ("rules", counts[:, 1])):
        effects[f"{side}_low"] = wilson_low(hits, totals)
        effects[f"{side}_high"] = wilson_high(hits, totals)
    return effects.assign(rows=totals)


def permuted_columns(
    rows: Rows, groups: list[OneHot], indices: np.ndarray, donors: np.ndarray, columns: np.ndarray
) -> Columns:
    """Return new columns for some rows, each of which takes one column or group from its donor."""
    group_of = {name: group.columns for group in groups for name in group.columns}
    changed = (rows.columns[position] for position in np.unique(columns))
    values: Columns = {}
    for names in dict.fromkeys(group_of.get(name, (name,)) for name in changed):
        is_donated = np.isin(columns, [rows.positions[name] for name in names])
        origins = np.where(is_donated, donors, indices)
        values |= {name: rows.column(name).iloc[origins] for name in names}
    return values


def _batches(rows: Rows, rng: np.random.Generator) -> Iterator[list[np.ndarray]]:
    """Yield, for a few columns at a time, each one's rows, their donors, and its position."""
    max_size = min(_BATCH_ROWS, _BATCH_CELLS // len(rows.columns))
    batch, size = [], 0
    for position, name in enumerate(rows.columns):
        indices = rng.permutation(len(rows))
        donors = np.roll(indices, 1)
        codes = value_codes(rows.column(name))
        differs = codes[indices] != codes[donors]  # an equal value changes nothing
        if differs.any():
            batch.append(np.array([indices, donors, np.full(len(indices), position)])[:, differs])
            size += differs.sum()
        if size > max_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
