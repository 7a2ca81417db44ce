"""What a grounder keeps of its training columns, for the audits. None of it identifies a row."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from neurologic.grounding.tabular.outputs import outputs_of
from neurologic.grounding.tabular.sample import Sample
from neurologic.grounding.tabular.usage import Usage, usage_of
from neurologic.grounding.tabular.values import Values, values_to_keep
from neurologic.logic import Column, Compare, IsMissing, OneOf, RuleSet
from neurologic.logic.kinds import common_categories, numeric_identifiers
from neurologic.logic.lexicons import LinePart
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows, as_numbers, holds_numbers
from neurologic.predicates.predicate_set import PredicateSet

_NEAR, _FAR = 0.1, 0.3  # of a column's range. Each bound is a round number so far beyond it.


class ColumnSummary(NamedTuple):
    """The defaults are for a grounder that was stored by an earlier release."""

    confidential: frozenset[str] = frozenset()  # identifiers and unread columns: never quoted
    usable: Sequence[str] = ()  # by the baselines
    familiar: tuple[LinePart, ...] | None = None  # what a row like the training rows meets
    values: Values | None = None  # that a counterfactual may use. Described columns have none.
    incomplete: frozenset[str] = frozenset()  # the network's columns that have other values too


def summarise(
    training: Rows,
    sample: Sample,
    usage: Usage,
    rules: RuleSet,
    excluded: set[str],
    reader: PredicateSet | None,
) -> ColumnSummary:
    """``reader`` is the network that takes these columns, or None if ``describe`` made them."""
    identifiers = numeric_identifiers(Rows(sample.frame.iloc[: len(sample.rows)]))
    public = usage.read - identifiers
    allowed = public.union(rules.used_columns) - excluded
    usable = [name for name in sample.frame if name in allowed]
    confidential = frozenset(sample.rows.columns) - public
    familiar = _familiar_conditions(training, usable)
    if reader is None:
        return ColumnSummary(confidential, usable, familiar)
    read = [name for name in sample.frame if name in usage.read]
    values, incomplete = values_to_keep(training, read, identifiers, rules)
    incomplete |= _read_but_left_out(sample, usage, reader)
    return ColumnSummary(confidential, usable, familiar, values, frozenset(incomplete))


def _read_but_left_out(sample: Sample, usage: Usage, reader: PredicateSet) -> set[str]:
    """Return the columns that rules cannot use, though the network may read them."""
    judged = usage.unread.union(sample.frame)
    names = [name for name in sample.rows.columns if name not in judged]
    if names and reader.has_network and sample.rows.inputs.sparse is None:
        others = usage_of(sample.rows, names, partial(outputs_of, reader))
        names = [*others.read, *others.untestable]
    return {*names, *usage.untestable}


def _familiar_conditions(training: Rows, names: Sequence[str]) -> tuple[LinePart, ...]:
    """Bound each number and list each category, with no row's own number and no rare category."""
    conditions: list[LinePart] = []
    for name in names:
        column = training.column(name)  # training's other methods would cache a wide table whole
        has_gaps = bool(column.isna().any())
        if holds_numbers(column) and np.isfinite(numbers := as_numbers(column, name)).any():
            low, high = _bounds(numbers[np.isfinite(numbers)])
            conditions.append(Compare(Column(name), ">", low, has_gaps))
            conditions.append(Compare(Column(name), "<=", high, has_gaps))
        elif categories := common_categories(Rows(column.to_frame(name)), name):
            conditions.append(OneOf(name, tuple(categories), has_gaps))
        elif not has_gaps:
            conditions.append(IsMissing(name, negated=True))
    return tuple(conditions)


def _bounds(numbers: np.ndarray) -> tuple[float, float]:
    low, high = np.clip([numbers.min(), numbers.max()], -1e307, 1e307)
    span = high - low or abs(high) or 1
    return (
        shortest_between(low - _FAR * span, low - _NEAR * span),
        shortest_between(high + _NEAR * span, high + _FAR * span),
    )
