"""Which columns does the network use, and do the rules use the same?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from neurologic._call_cache import one_call
from neurologic._checks import check_count, make_rng
from neurologic._intervals import wilson_high, wilson_low
from neurologic._progress import progress_bar
from neurologic.audit.subject import TABLE, Subject
from neurologic.logic.rows import Rows
from neurologic.predicates.one_hot import OneHot

_MAX_CELLS = 200_000_000  # of all the edited rows
_MAX_ROWS, _MIN_ROWS = 10_000, 200
_BATCH_ROWS = 50_000
_BATCH_CELLS = 5_000_000


@one_call()
def column_effects(
    pipeline: Any, X: Any, *, max_rows: int = _MAX_ROWS, random_state: Any = None
) -> pd.DataFrame:
    """Give each row another row's value in one column, and count the answers that change.

    Where that changes a one-hot column, the rest of its group changes too, so the row stays valid.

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
        A row per ``column``, with the share of the ``rows`` on which the ``network`` changes its
        answer, on which the ``rules`` do, and on which ``both`` do. ``network_low``,
        ``network_high`` and the same for the rules are 95% intervals.
    """
    check_count("max_rows", max_rows, 2)
    subject = Subject.of(pipeline, X, "column_effects")
    return column_effects_of(subject, make_rng(random_state), max_rows)


def column_effects_of(
    subject: Subject, rng: np.random.Generator, max_rows: int = _MAX_ROWS
) -> pd.DataFrame:
    subject = subject.from_where_rows_are(TABLE)
    subject.require_network()
    if len(subject.rows) < 2:
        raise ValueError("column_effects takes values from other rows, so X needs two or more.")
    width = len(subject.columns.columns)
    subject = subject.sample(min(max_rows, max(_MAX_CELLS // width**2, _MIN_ROWS)), rng)
    rows = subject.columns
    by_rules, by_network = subject.by_rules, subject.answers.predictions

    groups = subject.one_hot_groups(rows)
    counts = np.zeros((width, 3), dtype=int)
    with progress_bar("Changing columns", width, "column") as bar:
        for swaps in _batches(rows, rng):
            at, donors, columns = (np.hstack(part) for part in zip(*swaps, strict=True))
            edited = subject.edited(at, _donated(rows, groups, at, donors, columns))
            network = edited.answers.predictions != by_network[at]
            rules = edited.by_rules != by_rules[at]
            np.add.at(counts, columns, np.column_stack([network, rules, network & rules]))
            bar.update(len(swaps))

    index = subject.column_labels.set_names("column")
    found = pd.DataFrame(counts / len(rows), index, ["network", "rules", "both"])
    for side, hits in (("network", counts[:, 0]), ("rules", counts[:, 1])):
        found[f"{side}_low"] = wilson_low(hits, len(rows))
        found[f"{side}_high"] = wilson_high(hits, len(rows))
    return found.assign(rows=len(rows))


def _donated(
    rows: Rows, groups: list[OneHot], at: np.ndarray, donors: np.ndarray, columns: np.ndarray
) -> dict[str, pd.Series]:
    """Return new columns for some rows, each of which takes one column or group from its donor."""
    group_of = {name: group.columns for group in groups for name in group.columns}
    changed = (rows.columns[position] for position in np.unique(columns))
    values: dict[str, pd.Series] = {}
    for names in dict.fromkeys(group_of.get(name, (name,)) for name in changed):
        is_donated = np.isin(columns, [rows.positions[name] for name in names])
        sources = np.where(is_donated, donors, at)
        values |= {name: rows.column(name).iloc[sources] for name in names}
    return values


def _batches(rows: Rows, rng: np.random.Generator) -> Iterator[list[np.ndarray]]:
    """Yield, for a few columns at a time, each one's rows, their donors, and its position."""
    most, batch, size = min(_BATCH_ROWS, _BATCH_CELLS // len(rows.columns)), [], 0
    for position, name in enumerate(rows.columns):
        ring = rng.permutation(len(rows))
        at, donors = ring, np.roll(ring, 1)
        differs = _differ(rows.column(name), at, donors)  # an equal value changes nothing
        if differs.any():
            batch.append(np.array([at, donors, np.full(len(at), position)])[:, differs])
            size += differs.sum()
        if size > most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _differ(column: pd.Series, at: np.ndarray, others: np.ndarray) -> np.ndarray:
    try:
        codes = pd.factorize(column)[0]
    except (NotImplementedError, TypeError):  # cells that hold lists or arrays
        return np.ones(len(at), dtype=bool)
    return codes[at] != codes[others]
