"""Naming a table's concepts by a few conditions on the raw columns that drive them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from neurologic.data.inputs import Inputs
from neurologic.logic import Clause, Column, Compare, Condition, IsMissing, OneOf
from neurologic.logic.kinds import common_categories, flaws_of, kinds_of, numeric_identifiers
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Rows, holds_numbers
from neurologic.models.layers import Layer
from neurologic.models.runtime.errors import RejectedRowsError, on_edited_rows
from neurologic.predicates.concepts.names import Name
from neurologic.predicates.predictor import Predictor

_SAMPLE_ROWS = 2000
_SWAPPED_ROWS, _STRONGEST_ROWS = 200, 10  # at random, and of each concept
_FEW_COLUMNS = 40  # of numbers, which need no screening
_SCREENED_COLUMNS = 12  # for each concept
_CATEGORIES = 50
_QUANTILES = (0.005, 0.015, *np.linspace(0, 1, 33), 0.985, 0.995)
_MAX_CONDITIONS = 3
_LEAST_MATCH = 0.4  # the correlation of a name's truth with the concept
_LEAST_GAIN = 0.03  # in that correlation, from one more condition
_LEAST_EFFECT = 0.1  # of swapping one column, as a fraction of that of swapping all


def table_names(
    predictor: Predictor,
    layer: Layer,
    rows: Inputs,
    activations: np.ndarray,
    concepts: Iterable[int],
) -> dict[int, Name]:
    """Name those of some concepts that a short conjunction matches. The others are left out."""
    positions = np.fromiter(concepts, int)
    rng = np.random.default_rng(0)
    indices = np.sort(rng.permutation(len(rows))[:_SAMPLE_ROWS])
    training = Rows(rows)
    sample = training.take(indices)
    values = np.asarray(activations[:, positions][indices], dtype=np.float32).T
    swaps = _Swaps(predictor, layer, positions, sample, values, rng)

    @cache
    def candidates(column: str) -> dict[Condition, np.ndarray]:
        conditions = _conditions_on(sample, column, holds_numbers(training.column(column)))
        return {condition: condition.holds(sample) for condition in conditions}

    names = {}
    for index, columns in enumerate(_screened(sample, values)):
        truths = {part: held for column in columns for part, held in candidates(column).items()}
        if truths and (conditions := _best_match(truths, swaps, index)):
            clause = Clause(conditions, True)
            names[int(positions[index])] = Name(clause.premise, clause.holds(training))
    return names


class _Swaps:
    """How the concepts move when one column takes its values from other rows."""

    def __init__(
        self,
        predictor: Predictor,
        layer: Layer,
        positions: np.ndarray,
        sample: Rows,
        values: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.predictor = replace(predictor, n_jobs=None)  # so few rows are not worth a worker
        self.layer, self.positions, self.sample, self.values = layer, positions, sample, values
        strongest = np.argsort(-values, kind="stable")[:, :_STRONGEST_ROWS]
        self.rows = np.union1d(strongest, rng.permutation(len(sample))[:_SWAPPED_ROWS])
        self.donors = rng.integers(len(sample), size=len(self.rows))
        self._shifts: dict[str, np.ndarray] = {}

    def drives(self, column: str, holds: np.ndarray, index: int) -> bool:
        """Whether a concept rises where a swap makes a condition true, and falls where false."""
        if column not in self._shifts:
            self._shifts[column] = self._shifts_by(column)
        effect = self._shifts[column][index] @ (holds[self.donors] - holds[self.rows])
        of_all = np.abs(self.values[index, self.donors] - self.values[index, self.rows]).sum()
        return bool(effect > _LEAST_EFFECT * of_all)

    def _shifts_by(self, column: str) -> np.ndarray:
        before = self.values[:, self.rows]
        with suppress(RejectedRowsError), on_edited_rows():
            edited = self.sample.mixed(self.rows, {column: self.donors})
            (after,), _ = self.predictor.read(edited, [self.layer], self.positions)
            return np.where(np.isfinite(after.T), after.T - before, 0)
        return np.zeros_like(before)


def _screened(sample: Rows, values: np.ndarray) -> list[list[str]]:
    """Give each concept the columns of categories, and the numbers that correlate with it most."""
    if (matrix := sample.inputs.sparse) is not None:
        numeric, categorical = list(sample.columns), list[str]()
        matrix = sparse.csr_array(matrix, dtype=float, copy=True)
        matrix.data[~np.isfinite(matrix.data)] = 0
    else:
        numeric, categorical = kinds_of(sample)
        if len(numeric) <= _FEW_COLUMNS:
            return [numeric + categorical] * len(values)
        matrix = sample.frame(numeric).rank().to_numpy(np.float32, na_value=0)
    spreads = StandardScaler(with_mean=False).fit(matrix).scale_
    correlations = (values - values.mean(1, keepdims=True)) @ matrix / spreads
    orders = np.argsort(-np.abs(correlations), kind="stable")[:, :_SCREENED_COLUMNS]
    return [[numeric[j] for j in order] + categorical for order in orders]


def _conditions_on(sample: Rows, column: str, is_numeric: bool) -> list[Condition]:
    """List the conditions that a name may use. Identifiers and free text get none."""
    frame = sample.frame([column])
    if flaws_of(frame) or numeric_identifiers(Rows(frame)):
        return []
    conditions: list[Condition] = []
    if not is_numeric:
        common = common_categories(sample, column)[:_CATEGORIES]
        conditions += [OneOf(column, (value,)) for value in common]
        if len(common) > 2:
            conditions += [OneOf(column, (value,), negated=True) for value in common]
    elif (is_finite := np.isfinite(numbers := sample.numbers(column))).any():
        grid = np.unique(np.quantile(numbers[is_finite], _QUANTILES, method="lower"))
        for cut in (shortest_between(low, high, or_low=True) for low, high in pairwise(grid)):
            conditions += [Compare(Column(column), ">", cut), Compare(Column(column), "<=", cut)]
    if sample.missing(column).any():
        conditions += [IsMissing(column), IsMissing(column, negated=True)]
    return conditions


def _best_match(
    truths: dict[Condition, np.ndarray], swaps: _Swaps, index: int
) -> tuple[Condition, ...]:
    """Grow a conjunction greedily, and then choose each condition again, given the others."""
    conditions, matrix = list(truths), np.array(list(truths.values()), dtype=np.float32)
    values = swaps.values[index]
    if (ceiling := np.quantile(values, 0.99)) > values.min():
        values = values.clip(max=ceiling)  # or a few outliers would choose the name
    target = (values - values.mean()) / (values.std() or 1)
    chosen: dict[int, int] = {}  # a row of the matrix, for each place in the name
    for place in [*range(_MAX_CONDITIONS)] * 2:
        chosen.pop(place, None)
        others = matrix[list(chosen.values())].prod(0)
        to_beat = _match(others, others, target) + _LEAST_GAIN
        matches = _match(matrix, others, target)
        for row in np.argsort(-matches, kind="stable")[: np.count_nonzero(matches > to_beat)]:
            if swaps.drives(conditions[row].columns[0], matrix[row], index):
                chosen[place] = row
                break
    holds = matrix[list(chosen.values())].prod(0)
    if _match(holds, holds, target) < _LEAST_MATCH:
        return ()
    return tuple(conditions[chosen[place]] for place in sorted(chosen))


def _match(holds: np.ndarray, others: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Correlate "``holds`` and ``others``" with a standardised target. ``holds`` may have rows."""
    counts = holds @ others
    return holds @ (others * target) / np.sqrt(counts * (len(target) - counts)).clip(1)
