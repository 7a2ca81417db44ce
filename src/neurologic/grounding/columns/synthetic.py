"""New rows near the data, for the network to label."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd

from neurologic.grounding.columns.kinds import kinds_of
from neurologic.predicates.table import Source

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
    if graded := [name for name in kinds_of(frame).numeric if frame[name].nunique() > 2]:
        values = frame[graded].to_numpy(np.float64, na_value=np.nan)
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
    frame: pd.DataFrame, names: list[str], source: Source, rng: np.random.Generator
) -> list[str]:
    """Return the columns that can be shuffled without any effect on the network."""
    rows = frame.iloc[rng.permutation(len(frame))[:_SHUFFLED_ROWS]].reset_index(drop=True)
    names = [name for name in names if rows[name].nunique(dropna=False) > 1]
    shuffled = [rows.copy() for _ in names]
    for name, copy in zip(names, shuffled, strict=True):
        copy[name] = rows[name].array.take(np.roll(np.arange(len(rows)), 1))
    stacked = in_form_of(source.rows, pd.concat([rows, *shuffled], ignore_index=True))
    (values,), predictions = source.probe.reader.read(stacked, [source.probe.layer])
    verdicts = pd.factorize(predictions)[0]
    before, *after = np.split(np.column_stack([values, verdicts]), len(names) + 1)
    return [name for name, one in zip(names, after, strict=True) if np.allclose(one, before, 1e-6)]


def in_form_of(original: Any, frame: pd.DataFrame) -> Any:
    """Put rows back into the kind of container that the user's own rows came in."""
    if isinstance(original, pd.DataFrame):
        return frame.set_axis(original.columns, axis=1)
    if isinstance(original, torch.Tensor):
        return torch.tensor(frame.to_numpy()).to(original)
    values = frame.to_numpy(dtype=getattr(original, "dtype", None))
    return type(original)(values) if hasattr(original, "toarray") else values
