"""Rows in the user's own container, and their conversion to tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take(X: Any, rows: np.ndarray) -> Any:
    """Select rows by position, keeping the container."""
    in_a_run = len(rows) > 0 and bool((np.diff(rows) == 1).all())
    index = slice(rows[0], rows[-1] + 1) if in_a_run else rows  # a slice copies nothing
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[index]
    return [X[row] for row in rows] if isinstance(X, list) else X[index]


def as_tensors(values: Any, dtype: torch.dtype, device: torch.device, keep_integers: bool) -> Any:
    """Return a tensor, or a dict or tuple of them: copies, which the model is free to alter."""
    if isinstance(values, Mapping):
        return {key: as_tensors(item, dtype, device, True) for key, item in values.items()}
    if isinstance(values, tuple):
        return tuple(as_tensors(item, dtype, device, True) for item in values)
    if isinstance(values, list) and all(isinstance(item, Tensor) for item in values):
        values = torch.stack(values)
    if not isinstance(values, Tensor):
        values = torch.from_numpy(_numbers(values))
    whole = keep_integers and not values.is_floating_point()
    return values.detach().to(device, torch.int64 if whole else dtype, copy=True)


def _numbers(values: Any) -> np.ndarray:
    try:
        array = values.toarray() if hasattr(values, "toarray") else np.array(values, order="C")
        if array.dtype.kind in "biuf":
            return array
        if array.dtype.kind != "O":
            raise TypeError(f"dtype {array.dtype}")
        return np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The network takes numbers, but its input holds something else ({error}). Pass the "
            "preprocessor, or the tokenizer, that turns raw rows into its input."
        ) from None
