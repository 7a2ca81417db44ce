"""A few real values of each column, from which a change to a row can be made."""

import numpy as np
import pandas as pd

from neurologic.logic import Column, Compare, OneOf, RuleSet
from neurologic.logic.rows import holds_numbers

_QUANTILES = 50
_CATEGORIES = 30

Values = dict[str, np.ndarray]  # numbers in order, and categories by how common they are


def occurring_values(frame: pd.DataFrame, rules: RuleSet | None) -> Values:
    """Return values that span each column, with those that the rules single out."""
    found = {}
    for name, column in frame.items():
        named = values_named(rules, name)
        if holds_numbers(column):
            is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
            found[name] = _numbers((column if is_plain else column.dropna()).to_numpy(), named)
        else:
            counts = column.value_counts()
            present = counts.index[counts > 0].to_numpy(dtype=object)
            kept = [at < _CATEGORIES or value in named for at, value in enumerate(present)]
            found[name] = present[kept]
    return found


def values_named(rules: RuleSet | None, name: str) -> list:
    """Return the thresholds that rules put on a column, or the categories that they list."""
    named: list = []
    for clause in () if rules is None else rules.clauses:
        for part in clause.conditions:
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


def _numbers(values: np.ndarray, thresholds: list[float]) -> np.ndarray:
    ordered = np.sort(values[np.isfinite(values.astype(float))])
    if not len(ordered):
        return ordered
    # Quantiles of the rows alone would skip the tail of a column that is mostly zero.
    distinct = np.unique(ordered)
    spanning = [one[evenly(len(one), _QUANTILES)] for one in (ordered, distinct)]
    return np.unique(np.concatenate([*spanning, distinct[beside(distinct, thresholds)]]))
