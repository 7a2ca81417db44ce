"""From what a preprocessor returns to the tensors that a module takes, and back to numpy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor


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


def arguments(batch: Any) -> tuple[Tensor, ...]:
    if isinstance(batch, Mapping):
        return tuple(batch.values())
    return batch if isinstance(batch, tuple) else (batch,)


def to_numpy(values: Tensor) -> np.ndarray:
    return values.to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()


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
