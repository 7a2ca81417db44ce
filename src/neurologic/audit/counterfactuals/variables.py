"""What one change can set: a column of numbers, a column of categories, or a one-hot group.

Each lists its values, and the search names a value by its position in that list. Methods take
some rows, the positions ``indices`` of the rows to change, and the value ``chosen`` for each.
"""

import math
from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pandas as pd

from neurologic.audit.context import Columns
from neurologic.data.one_hot import OneHot
from neurologic.grounding.tabular.values import Quantiles, beside, evenly, listed
from neurologic.logic.rows import Rows

KEEP = -1  # in place of a value's position
_COARSE_NUMBERS = 9
_STEPS_BETWEEN_QUANTILES, _GEOMETRIC_STEPS = 100, 5000


class Variable:
    columns: tuple[str, ...]
    landmarks: np.ndarray  # the values to try where this is the only change, or to improve one
    coarse: np.ndarray  # fewer, to try beside other changes
    extremes: np.ndarray  # fewest, to see whether it has any effect

    def sizes(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Return the size of each change, up to 1. It is 0 for one that cannot be made."""
        raise NotImplementedError

    def new_columns(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> Columns:
        raise NotImplementedError

    def neighbours(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Return a row of values around each chosen one, to find those between the landmarks."""
        return np.empty((len(indices), 0), dtype=int)

    def fill_in(self, data: Rows | None) -> None:
        """Add the values between the landmarks. A wide table affords that for few columns."""


class Column(Variable):
    """A column that may take any of some values, such as its categories."""

    def __init__(self, name: str, values: np.ndarray | pd.Categorical, column: pd.Series) -> None:
        self.name = name
        self.columns = (name,)
        self.dtype = column.dtype
        self.values = _cast(pd.Series(values), self.dtype)
        self.landmarks = self.coarse = self.extremes = np.arange(len(values))

    def new_columns(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> Columns:
        old = rows.column(self.name)
        both = pd.concat([old, self.values], ignore_index=True)
        return {self.name: both.iloc[np.where(chosen == KEEP, indices, len(old) + chosen)]}

    def sizes(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        current = pd.Index(self.values).get_indexer(rows.column(self.name))
        return np.where(current[indices] == chosen, 0, _by_rarity(chosen, len(self.values)))


class Numbers(Column):
    def __init__(
        self, name: str, known: np.ndarray | Quantiles, column: pd.Series, thresholds: list[float]
    ) -> None:
        self.quantiles = known.values if isinstance(known, Quantiles) else None
        super().__init__(name, np.sort(listed(known)), column)
        self.thresholds = thresholds
        self.numbers = self.values.to_numpy(float)
        self.spread = np.abs(self.numbers - np.median(self.numbers)).mean() or 1
        self._choose_among_landmarks()

    def fill_in(self, data: Rows | None) -> None:
        if self.quantiles is None:
            return
        if data is None:
            values = _filled_in(self.quantiles)
        else:
            column = data.column(self.name)[np.isfinite(data.numbers(self.name))]
            values = np.unique(column.to_numpy())
        landmarks = self.numbers
        self.values = _cast(pd.Series(values), self.dtype)
        self.numbers = self.values.to_numpy(float)
        self.landmarks = np.searchsorted(self.numbers, landmarks).clip(0, len(values) - 1)
        self._choose_among_landmarks()

    def _choose_among_landmarks(self) -> None:
        spanning = self.landmarks[evenly(len(self.landmarks), _COARSE_NUMBERS)]
        self.coarse = np.union1d(spanning, beside(self.numbers, self.thresholds))
        self.extremes = self.landmarks[[0, -1]]

    def sizes(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        distances = np.abs(self.numbers[chosen] - rows.numbers(self.name)[indices])
        with np.errstate(invalid="ignore"):  # the row's own value may be missing or infinite
            return np.nan_to_num(distances / (distances + self.spread), nan=1)

    def neighbours(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        steps = 2 ** np.arange(len(self.numbers).bit_length())
        around = chosen[:, None] + np.append(steps, -steps)
        # A value just as far away on the other side may be the start of a nearer range that works.
        mirrored = 2 * rows.numbers(self.name)[indices] - self.numbers[chosen]
        opposite = np.searchsorted(self.numbers, mirrored)
        return np.column_stack([around, opposite - 1, opposite]).clip(0, len(self.numbers) - 1)


class Dummies(Variable):
    """A one-hot group. A change sets one column, or none if that occurs, and clears the rest."""

    def __init__(self, group: OneHot, fixed: Collection[str], data: Rows | None) -> None:
        self.group = group
        self.columns = group.columns
        self.fixed = [i for i, name in enumerate(group.columns) if name in fixed]
        positions = {name: i for i, name in enumerate((*group.columns, None))}
        self.levels = np.array([positions[level] for level in group.levels])
        if data is not None:
            self.levels = self.levels[np.isin(self.levels, self._levels_of(data))]
        self.landmarks = self.coarse = self.extremes = np.arange(len(self.levels))

    def _levels_of(self, rows: Rows) -> np.ndarray:
        """Return the position of each row's set column, or one past the last where none is set."""
        middles = np.add(self.group.off, self.group.on) / 2
        pairs = zip(self.columns, middles, strict=True)
        is_set = [rows.numbers(name) > middle for name, middle in pairs]
        return np.argmax([*is_set, np.ones(len(rows), dtype=bool)], axis=0)

    def sizes(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        old, new = self._levels_of(rows)[indices], self.levels[chosen]
        is_barred = (old == new) | np.isin(old, self.fixed) | np.isin(new, self.fixed)
        return np.where(is_barred, 0, _by_rarity(chosen, len(self.levels)))

    def new_columns(self, rows: Rows, indices: np.ndarray, chosen: np.ndarray) -> Columns:
        columns = {}
        for level, name in enumerate(self.columns):
            old = rows.column(name)
            ends = pd.Series([self.group.off[level], self.group.on[level]])
            was_set = rows.numbers(name)[indices] > ends.mean()
            is_set = np.where(chosen == KEEP, was_set, self.levels[chosen] == level)
            both = pd.concat([old, _cast(ends, old.infer_objects().dtype)], ignore_index=True)
            columns[name] = both.iloc[np.where(is_set == was_set, indices, len(old) + is_set)]
        return columns


def _by_rarity(chosen: np.ndarray, count: int) -> np.ndarray:
    """Categories are listed commonest first, and a rare one counts as the larger change."""
    return 0.5 + 0.5 * chosen / count


def _cast(values: pd.Series, dtype: np.dtype | pd.api.extensions.ExtensionDtype) -> pd.Series:
    """Give values the dtype of X's column, if it can hold them. A row typed by hand may not."""
    try:
        cast = values.astype(dtype)
    except (OverflowError, TypeError, ValueError):
        return values
    if dtype.kind == "f" and values.dtype.kind in "iuf":
        return cast
    return cast if cast.tolist() == values.tolist() else values


def _filled_in(quantiles: np.ndarray) -> np.ndarray:
    """Add round numbers between the quantiles, with no more decimals than the column has."""
    numbers = np.unique(quantiles.astype(float))
    finest = np.median(np.diff(numbers)) / _STEPS_BETWEEN_QUANTILES
    even = np.linspace(numbers[:-1], numbers[1:], _STEPS_BETWEEN_QUANTILES).ravel()
    # Even steps would be long in the gap before an outlier.
    offsets = np.geomspace(finest, np.ptp(numbers), _GEOMETRIC_STEPS)
    points = np.union1d(even, np.median(numbers) + np.append(offsets, -offsets))

    decimals, unit = _resolution(quantiles, finest)
    steps = unit * 10 ** np.floor(np.log10(np.maximum(np.gradient(points) / unit, 1)))
    points = (np.round(points / steps) * steps).round(decimals) + 0  # which turns -0 into 0
    points = points[(numbers[0] < points) & (points < numbers[-1])]
    if isinstance(quantiles[0], Decimal):
        points = np.array([Decimal(f"{point:.{decimals}f}") for point in points])
    return np.union1d(quantiles, points.astype(quantiles.dtype))


def _resolution(quantiles: np.ndarray, finest: float) -> tuple[int, float]:
    """Return the decimals that a column has, and the step of which its values are multiples."""
    numbers = quantiles.astype(float)
    as_stored = quantiles.dtype if quantiles.dtype.kind == "f" else float
    most = max(-int(np.floor(np.log10(finest))), 0)
    for decimals in range(most + 1):
        if np.array_equal(numbers.round(decimals).astype(as_stored), numbers.astype(as_stored)):
            return decimals, math.gcd(*map(round, numbers * 10**decimals)) / 10**decimals
    return most, 10.0**-most
