"""What the grounder asks the network about rows that do not occur."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from neurologic.data.inputs import Inputs
from neurologic.grounding.tabular.kinds import explained, flaws_of, kinds_of
from neurologic.grounding.tabular.outputs import (
    RejectedRowsError,
    accepted,
    on_edited_rows,
    outputs_of,
)
from neurologic.grounding.tabular.sample import MAX_CELLS, Sample
from neurologic.grounding.tabular.synthetic import with_new_rows
from neurologic.grounding.tabular.usage import Usage
from neurologic.logic import RuleSet
from neurologic.logic.rows import Rows
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.truth_table import TruthTable, source_of
from neurologic.search.screening import SEARCH_COLUMNS, by_relevance

# Swaps that change the answer tell the columns apart. Swaps are weighed so that those make up this
# share, or the rules would serve impossible rows at the cost of real ones. None counts over double.
_CHANGED_WEIGHT = 0.06
_MAX_CALLS = 1000  # to find the rows that a preprocessor accepts
_REMEDY = (
    "Make it accept such rows. Or pass synthetic_rows=0 to the grounder, for rules that may name a "
    "column that is only correlated with the one that the network reads."
)


def with_synthetic_rows(
    sample: Sample, predicate_set: PredicateSet, budget: int, rng: np.random.Generator
) -> Sample:
    """Add rows that the network labels. Those that it or its preprocessor rejects are left out."""
    rows, codes = Rows(sample.frame), pd.factorize(sample.target)[0]
    numeric, categorical = kinds_of(rows)
    swappable = by_relevance(rows, numeric, codes, SEARCH_COLUMNS) + categorical
    count = min(budget, MAX_CELLS // len(rows.columns))
    frame, anchors, is_swapped = with_new_rows(rows, count, swappable, rng)
    kept, table = _labelled(
        sample.rows.edited(anchors, frame.iloc[len(rows) :]), predicate_set, rng
    )
    if table is None:
        return sample
    if len(kept) < count:
        frame = frame.iloc[np.append(np.arange(len(rows)), len(rows) + kept)]
        frame = frame.reset_index(drop=True)
        anchors, is_swapped = anchors[kept], is_swapped[kept]
    source = source_of(table)
    assert source is not None
    truth = pd.concat([sample.truth, table[sample.truth.columns]], ignore_index=True)
    target = np.append(sample.target, np.asarray(source.predictions))
    is_changed = source.predictions != sample.target[anchors]
    changed = np.mean(is_changed, where=is_swapped) if is_swapped.any() else 0
    shares = np.where(is_swapped, _CHANGED_WEIGHT / max(changed, _CHANGED_WEIGHT / 2), 1)
    weights = np.append(sample.weights, sample.weights[anchors] * shares)
    parts = [frame, truth, target, weights, np.append(sample.origins, anchors)]
    if not (known := np.isin(target, sample.target)).all():  # a class that no real row has
        parts = [part[known] for part in parts]
    frame, truth, target, weights, origins = parts
    return Sample(sample.rows, frame, truth, target, weights, origins, sample.positions, len(kept))


def _labelled(
    rows: Inputs, predicate_set: PredicateSet, rng: np.random.Generator
) -> tuple[np.ndarray, TruthTable | None]:
    """Return the positions of the rows that the network accepts, and their truth table."""
    try:
        with on_edited_rows():
            return np.arange(len(rows)), predicate_set.transform(rows)
    except RejectedRowsError:
        order = rng.permutation(len(rows))
    kept = np.sort(
        order[accepted(rows.take(order), partial(outputs_of, predicate_set), _MAX_CALLS)]
    )
    try:
        with on_edited_rows():
            return kept, predicate_set.transform(rows.take(kept)) if len(kept) else None
    except RejectedRowsError:  # it rejects batches and not rows, as for a repeated key
        return kept[:0], None


def without_unread(sample: Sample, unread: set[str]) -> Sample:
    frame = sample.frame.loc[:, ~sample.frame.columns.isin(unread)]
    if frame.columns.empty and len(pd.unique(sample.target)) == 1:
        return sample  # weights left one class, so the rules are a constant and name no column
    if frame.columns.empty:
        rows = sample.rows
        left_out = flaws_of(rows.frame(rows.columns)) if rows.inputs.sparse is None else {}
        raise ValueError(
            f"The network reads none of the columns {list(sample.frame)!r:.200}, and rules can use "
            f"no others. {explained(left_out)} You can also pass the grounder describe=, a "
            "function that makes columns of numbers or categories from what it does read."
        )
    return sample._replace(frame=frame) if unread else sample


def check_columns_are_read(stages: Iterable[RuleSet], usage: Usage) -> None:
    """Refuse rules that name a column of which it cannot be told whether the network reads it."""
    named = dict.fromkeys(name for rules in stages for name in rules.used_columns)
    if doubtful := [name for name in named if name in usage.untestable]:
        raise ValueError(
            f"Cannot tell whether the network reads the columns {doubtful!r:.200}. It or its "
            "preprocessor failed on synthetic rows, in which one of them has another row's value: "
            f"{usage.untestable[doubtful[0]]}. {_REMEDY}"
        )
