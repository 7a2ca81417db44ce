"""New rows made from the values of real ones, for the network to label."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.utils.extmath import randomized_svd

from neurologic.data.inputs import Inputs
from neurologic.grounding.tabular import outputs
from neurologic.grounding.tabular.sample import MAX_CELLS, Sample
from neurologic.logic.kinds import kinds_of
from neurologic.logic.rows import Rows
from neurologic.models.runtime.errors import RejectedRowsError, on_edited_rows
from neurologic.predicates.predicate_set import PredicateSet, Response
from neurologic.search.screening import columns_to_search

_STEP = 0.25  # the fraction of a row's variance that is drawn afresh, at the least
_MIN_STEP = 0.05  # or the rows from one real row would all share its factors exactly
_STRIDE = 1000
_FACTORS = 100
_NOISE = 3  # factors with less variance than this many columns per row may be chance
_NEAR_SWAPPED = 0.5  # the fraction of moved rows that have a column swapped too
# Swaps that change the prediction tell the columns apart, but rules must not serve impossible rows
# at the cost of real ones. So swaps are scaled, by 2 at most, until those weigh this much per swap.
_CHANGED_WEIGHT = 0.06
_MAX_CALLS = 1000  # to find the rows that a preprocessor accepts


def with_synthetic_rows(
    sample: Sample, predicate_set: PredicateSet, budget: int, rng: np.random.Generator
) -> Sample:
    """Add rows that the network labels. Those that it or its preprocessor rejects are left out."""
    rows = Rows(sample.frame)
    numeric, categorical = columns_to_search(rows, pd.factorize(sample.target)[0])
    count = min(budget, MAX_CELLS // len(rows.columns))
    frame, anchors, is_swapped = with_new_rows(rows, count, numeric + categorical, rng)
    new_rows = sample.rows.edited(anchors, frame.iloc[len(rows) :])
    kept, response = _labelled(new_rows, predicate_set, rng)
    if response is None:
        return sample
    table, answers = response.table, response.outputs
    assert answers is not None
    anchors, is_swapped = anchors[kept], is_swapped[kept]
    is_changed = answers.predictions != sample.target[anchors]
    changed = np.mean(is_changed, where=is_swapped) if is_swapped.any() else 0
    scale = np.where(is_swapped, _CHANGED_WEIGHT / max(changed, _CHANGED_WEIGHT / 2), 1)
    if len(kept) < count:
        frame = frame.iloc[np.append(sample.origins, len(rows) + kept)].reset_index(drop=True)
    truth = pd.concat([sample.truth, table[sample.truth.columns]], ignore_index=True)
    target = np.append(sample.target, np.asarray(answers.predictions))
    weights = np.append(sample.weights, sample.weights[anchors] * scale)
    origins = np.append(sample.origins, anchors)
    values = None if sample.outputs is None else np.concatenate([sample.outputs, answers.values])
    parts: list[Any] = [frame, truth, target, weights, origins, values]
    if not (known := np.isin(target, sample.target)).all():  # a class that no real row has
        parts = [None if part is None else part[known] for part in parts]
    return Sample(sample.rows, sample.positions, *parts)._replace(n_synthetic=len(kept))


def _labelled(
    rows: Inputs, predicate_set: PredicateSet, rng: np.random.Generator
) -> tuple[np.ndarray, Response | None]:
    """Return the positions of the rows that the network accepts, and its response to them."""
    with suppress(RejectedRowsError), on_edited_rows():
        return np.arange(len(rows)), predicate_set.respond(rows)
    order = rng.permutation(len(rows))
    run = partial(outputs.outputs_of, predicate_set)
    kept = np.sort(order[outputs.accepted(rows.take(order), run, _MAX_CALLS)])
    with suppress(RejectedRowsError), on_edited_rows():
        return kept, predicate_set.respond(rows.take(kept)) if len(kept) else None
    return kept[:0], None  # it rejects whole batches, as for a repeated key


def with_new_rows(
    rows: Rows, count: int, swappable: list[str], rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the rows and ``count`` new ones, each new one's real row, and which have a swap.

    As many as there are real rows get one column from another row. Only such rows can tell a
    column that the network reads from one that goes with it. Any further rows move, and some of
    them then get such a column too. Every value is one that occurs in its column.
    """
    n_real = len(rows)
    anchors = np.resize(rng.permutation(n_real), count)
    # For each column and row, the real row that gives the value.
    donors = np.tile(np.append(np.arange(n_real), anchors).astype(np.int32), (len(rows.columns), 1))
    if n_moved := max(count - n_real, 0):
        for name, moved in _moved_donors(rows, anchors[:n_moved], rng):
            donors[rows.positions[name], n_real : n_real + n_moved] = moved
    swapped = n_real + np.arange(round(n_moved * (1 - _NEAR_SWAPPED)), count)
    columns = rng.choice([rows.positions[name] for name in swappable], len(swapped))
    donors[columns, swapped] = rng.integers(n_real, size=len(swapped))
    is_swapped = n_real + np.arange(count) >= swapped[0]
    return gathered(rows.inputs.table, donors), anchors, is_swapped


def gathered(frame: pd.DataFrame, donors: np.ndarray) -> pd.DataFrame:
    """Take each column's own rows. Floats stay in one block, or a wide table would be slow."""
    parts = []
    for dtype in (np.float32, np.float64):
        positions = np.flatnonzero([other == dtype for other in frame.dtypes])
        block = np.empty((len(positions), donors.shape[1]), dtype)
        columns = frame.iloc[:, positions].to_numpy().T
        for new, old, j in zip(block, columns, positions, strict=True):
            new[:] = old[donors[j]]
        parts.append(pd.DataFrame(block.T, columns=frame.columns[positions], copy=False))
    done = {name for part in parts for name in part.columns}
    for name, origins in zip(frame.columns, donors, strict=True):
        if name not in done:
            parts.append(frame[name].iloc[origins].reset_index(drop=True))
    return pd.concat(parts, axis=1)[frame.columns]


def _moved_donors(
    rows: Rows, anchors: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each column of numbers, with the real row that gives each moved row its value.

    Numbers move by rank, which keeps each column's distribution and the correlations between
    columns. Categories, two-valued columns and missing values stay as they are.
    """
    orders, scores = {}, []
    for name in kinds_of(rows).numeric:
        values = rows.numbers(name)
        known = np.flatnonzero(~np.isnan(values))
        _, ranks, ties = np.unique(values[known], return_inverse=True, return_counts=True)
        if len(ties) > 2:
            quantiles = (ties.cumsum() - ties / 2) / len(known)
            scores.append(np.zeros(len(rows), np.float32))
            scores[-1][known] = ndtri(quantiles)[ranks]
            holders = np.empty(len(ties), np.int32)
            holders[ranks] = known
            orders[name] = holders.repeat(ties)
    if not orders:
        return
    for name, moved in zip(orders, _moved(np.array(scores), anchors, rng), strict=True):
        order = orders[name]
        quantiles = _normal_cdf(moved)
        donors = order[np.minimum((quantiles * len(order)).astype(int), len(order) - 1)]
        if len(order) < len(rows):
            donors = np.where(np.isnan(rows.numbers(name)[anchors]), anchors, donors)
        yield name, donors


def _moved(
    scores: np.ndarray, anchors: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Redraw what the columns do not share, and move what they share towards another row.

    In a wide table a network memorises its training rows by their noise. Rows that kept that noise
    would not be labelled as new rows are.
    """
    n_columns, n_rows = scores.shape
    shared = _common_factors(scores, rng)
    noises = (scores - shared).std(1)
    step = max(_STEP - float(np.mean(noises**2)), _MIN_STEP)
    others = rng.integers(n_rows, size=len(anchors))
    # Each column reads the same draws from another start, which saves millions of them.
    draws = rng.standard_normal(len(anchors) + n_columns * _STRIDE, dtype=np.float32)
    starts = rng.choice(n_columns * _STRIDE, n_columns, replace=False)
    for column, noise, start in zip(shared, noises, starts, strict=True):
        moved = (1 - step) ** 0.5 * column[anchors] + step**0.5 * column[others]
        yield moved + noise * draws[start : start + len(anchors)]


def _common_factors(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the part of each column that the strong factors explain."""
    # In float32, each processor's own rounding would move some rows to another rank.
    exact = scores.astype(np.float64)
    left, sizes, right = randomized_svd(exact, _FACTORS, random_state=int(rng.integers(2**31)))
    is_strong = sizes**2 > _NOISE * len(scores)
    return ((left * sizes)[:, is_strong] @ right[is_strong]).astype(np.float32)


def _normal_cdf(scores: np.ndarray) -> np.ndarray:
    """The normal distribution function, to within 0.0002 and much faster than the exact one."""
    return (1 + np.tanh(scores * (0.79788 + 0.035677 * scores * scores))) / 2
