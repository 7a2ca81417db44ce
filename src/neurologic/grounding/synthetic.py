"""New rows near the data, for the network to label."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from neurologic.grounding.columns import kinds_of

STEP = 0.5  # how far a row moves towards another, as a share of the data's spread


def rows_near(
    frame: pd.DataFrame, count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return ``count`` new rows, and the position of the real row that each one stands near.

    Each blends two real rows by rank, in a way that keeps every column's distribution and the
    correlations between columns. Every value is one that occurs in its column, so counts stay
    whole. Categories, two-valued columns and missing values come from the first row alone, so
    their combinations stay valid too.
    """
    anchors = np.resize(rng.permutation(len(frame)), count)
    others = rng.integers(len(frame), size=count)
    numeric, columns = set(kinds_of(frame).numeric), {}
    for name, column in frame.items():
        donors = anchors
        if name in numeric and column.nunique() > 2:
            donors = _blend(column.to_numpy(np.float64, na_value=np.nan), anchors, others)
        columns[name] = pd.Series(column.array.take(donors), dtype=column.dtype)
    return pd.DataFrame(columns), anchors


def _blend(values: np.ndarray, anchors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the rows whose values lie between those of each anchor and its other row."""
    known = ~np.isnan(values)
    n_known = int(known.sum())
    scores = np.zeros(len(values))
    scores[known] = ndtri((rankdata(values[known]) - 0.5) / n_known)
    blended = np.sqrt(1 - STEP**2) * scores[anchors] + STEP * scores[others]
    ranks = np.minimum((ndtr(blended) * n_known).astype(int), n_known - 1)
    return np.where(known[anchors], values.argsort(kind="stable")[ranks], anchors)


def in_form_of(original: Any, frame: pd.DataFrame) -> Any:
    """Put rows back into the kind of container that the user's own rows came in."""
    if isinstance(original, pd.DataFrame):
        return frame.set_axis(original.columns, axis=1)
    if isinstance(original, torch.Tensor):
        return torch.tensor(frame.to_numpy()).to(original)
    values = frame.to_numpy(dtype=getattr(original, "dtype", None))
    return type(original)(values) if hasattr(original, "toarray") else values
