"""Weights of rows. Saved rules use this too, so it needs only numpy."""

from typing import Any

import numpy as np


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return a weight for each row, scaled so that those above zero average 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(sample_weight, dtype=float)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight needs a number for each of {n_rows} rows, got shape {weights.shape}."
        )
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("sample_weight must hold no negative, missing or infinite weight.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    counts = weights > 0
    if weights[counts].min() == weights.max():
        return counts.astype(float)
    # Whole weights times a scale with few digits add up exactly, so ties stay ties on any machine.
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])
    return weights * float(np.float32(1 / weights[counts].mean()))
