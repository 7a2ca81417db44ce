"""The values of each column from which a change to a row can be made."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from neurologic.logic import Column, Compare, OneOf, RuleSet
from neurologic.logic.clause import points_in
from neurologic.logic.kinds import common_categories, may_be_an_amount
from neurologic.logic.rows import Rows, holds_numbers

_QUANTILES = 50
_MAX_CODES = 1000
_STAND_INS = 128


class Quantiles(NamedTuple):
    """Some of a column's many numbers, in order. Those between them are valid too."""

    values: np.ndarray


# An array holds all of a column's values: numbers in order, and categories by how common they are.
Values = dict[str, np.ndarray | pd.Categorical | Quantiles]


def listed(values: np.ndarray | pd.Categorical | Quantiles) -> np.ndarray | pd.Categorical:
    return values.values if isinstance(values, Quantiles) else values


def occurring_values(frame: pd.DataFrame, rules: RuleSet | None) -> Values:
    """Return every category, and numbers that span their column and the rules' thresholds."""
    return {name: _values_of(column, values_named(rules, name)) for name, column in frame.items()}


def _values_of(column: pd.Series, thresholds: list) -> np.ndarray | pd.Categorical | Quantiles:
    if not holds_numbers(column):
        return _categories(column)
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    numbers = column if is_plain else column.dropna().infer_objects()
    return _numbers(numbers.to_numpy(), thresholds)


def values_to_keep(
    rows: Rows, names: list[str], identifiers: set[str], rules: RuleSet
) -> tuple[Values, set[str]]:
    """Return the values that identify nobody, and the columns that have others."""
    kept: Values = {}
    incomplete = identifiers.intersection(names)
    for name in names:
        if name in identifiers:
            if name in rules.used_columns or may_be_an_amount(name, rows.numbers(name)):
                kept[name] = Quantiles(_stand_ins(rows.numbers(name)))
            continue
        column = rows.column(name)
        known = _values_of(column, values_named(rules, name))
        if not (isinstance(known, Quantiles) or holds_numbers(column)):
            n_common = len(common_categories(rows, name))
            if len(known) > 2 * n_common:  # among so many rare values, some may be names
                known = _categories(column[column.isin(known[:n_common])])
                incomplete.add(name)
        kept[name] = known
    return kept, incomplete


def values_named(rules: RuleSet | None, name: str) -> list:
    """Return the thresholds that rules put on a column, or the categories that they list."""
    named: list = []
    clauses = () if rules is None else rules.clauses
    lines = [line for points in points_in(clauses) for line in points.lines]
    for conditions in [part.conditions for part in clauses] + [line.conditions for line in lines]:
        for part in conditions:
            if isinstance(part, Compare) and part.formula == Column(name):
                named.append(part.threshold)
            elif isinstance(part, OneOf) and part.column == name:
                named += part.values
    return named


def beside(ordered: np.ndarray, thresholds: list[float]) -> np.ndarray:
    """Return the positions of the nearest value on either side of each threshold."""
    above = np.searchsorted(ordered.astype(float), thresholds, side="right")
    return np.append(above - 1, above).clip(0, len(ordered) - 1)


def evenly(count: int, most: int) -> np.ndarray:
    """Return up to ``most`` positions that span ``count``, from the first to the last."""
    return np.arange(min(most, count)) * (count - 1) // max(min(most, count) - 1, 1)


def _categories(column: pd.Series) -> np.ndarray | pd.Categorical:
    counts = column.value_counts()
    present = counts.index[counts > 0]
    if isinstance(present, pd.CategoricalIndex):  # whose order a network may read as codes
        return present.array.remove_unused_categories()
    return present.to_numpy(dtype=object)


def _numbers(values: np.ndarray, thresholds: list[float]) -> np.ndarray | Quantiles:
    ordered = np.sort(values[np.isfinite(values.astype(float))])
    distinct = np.unique(ordered)
    # Whole numbers that repeat may be the codes of categories, with nothing valid between them.
    may_be_codes = len(distinct) <= min(_MAX_CODES, 0.9 * len(ordered)) and not any(distinct % 1)
    if may_be_codes or len(distinct) <= 2 * _QUANTILES:
        return distinct
    # Quantiles of the rows alone would skip the tail of a column that is mostly zero.
    spanning = [array[evenly(len(array), _QUANTILES)] for array in (ordered, distinct)]
    return Quantiles(np.unique(np.concatenate([*spanning, distinct[beside(distinct, thresholds)]])))


def _stand_ins(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced whole numbers over a rounded range, in place of the real ones."""
    known = values[np.isfinite(values)]
    digits = int(np.log10(max(np.ptp(known) / _STAND_INS, 1)))
    low, high = np.round([known.min(), known.max()], -digits)
    return np.unique(np.linspace(low, high, _STAND_INS).round())
