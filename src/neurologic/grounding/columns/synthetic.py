"""New rows near the data, for the network to label."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd

from neurologic.logic.rows import Rows, holds_numbers
from neurologic.predicates.probe import Probe

_STEP = 0.25  # the share of a row's variance that is drawn afresh, at the least
_SHUFFLED_ROWS = 200
_FACTORS = 100
_NOISE = 3  # factors with less variance than this many columns per row may be chance


def rows_near(
    frame: pd.DataFrame, count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return ``count`` new rows, and the position of the real row that each one stands near.

    Numbers move by rank, in a way that keeps each column's distribution and the correlations
    between columns. Every value is one that occurs in its column, so counts stay whole.
    Categories, two-valued columns and missing values stay as they are in the real row, so their
    combinations stay valid too.
    """
    anchors = np.resize(rng.permutation(len(frame)), count)
    donors = dict.fromkeys(frame.columns, anchors)
    graded = [name for name, one in frame.items() if holds_numbers(one) and one.nunique() > 2]
    if graded:
        values = np.array(list(map(Rows(frame).numbers, graded))).T
        known = ~np.isnan(values)
        n_known = known.sum(0)
        shares = (rankdata(values, axis=0, nan_policy="omit") - 0.5) / n_known
        moved = _moved(np.nan_to_num(ndtri(shares)).astype(np.float32), anchors, rng)
        ranks = np.minimum((ndtr(moved) * n_known).astype(int), n_known - 1)
        holders = np.take_along_axis(values.argsort(0, kind="stable"), ranks, 0)
        donors |= zip(graded, np.where(known[anchors], holders, anchors[:, None]).T, strict=True)
    columns = {
        name: pd.Series(column.array.take(donors[name]), dtype=column.dtype)
        for name, column in frame.items()
    }
    return pd.DataFrame(columns), anchors


def _moved(scores: np.ndarray, anchors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Redraw what the columns do not share, and move what they share towards another row.

    In a wide table a network memorises its training rows by their noise. Rows that kept that noise
    would not be labelled as new rows are.
    """
    n_rows, n_columns = scores.shape
    left, sizes, right = randomized_svd(scores, _FACTORS, random_state=int(rng.integers(2**31)))
    shared = (left * np.where(sizes**2 > _NOISE * n_columns, sizes, 0)) @ right
    noise = (scores - shared).std(0)
    step = max(_STEP - np.mean(noise**2), 0)
    others = rng.integers(n_rows, size=len(anchors))
    moved = (1 - step) ** 0.5 * shared[anchors] + step**0.5 * shared[others]
    return moved + noise * rng.standard_normal(moved.shape, dtype=np.float32)


def unread_columns(
    rows: Rows, names: list[str], probe: Probe, rng: np.random.Generator
) -> list[str]:
    """Return the columns that can be shuffled without any effect on the network."""
    rows = rows.take(rng.permutation(len(rows))[:_SHUFFLED_ROWS])
    count, own = len(rows), np.arange(len(rows))
    names = [name for name in names if rows.column(name).nunique(dropna=False) > 1]
    # One block of the rows as they are, and then one for each column, with that one shifted.
    blocks = np.tile(own, len(names) + 1)
    changes = {}
    for block, name in enumerate(names, 1):
        donors = blocks.copy()
        donors[block * count : (block + 1) * count] = np.roll(own, 1)
        changes[name] = rows.column(name).iloc[donors].reset_index(drop=True)
    activations, predictions = probe.observe(rows.take(blocks).edited(pd.DataFrame(changes)))
    results = np.column_stack([activations, pd.factorize(predictions)[0]])
    before, *after = np.split(results, len(names) + 1)
    return [name for name, one in zip(names, after, strict=True) if np.allclose(one, before, 1e-6)]
