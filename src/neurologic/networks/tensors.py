"""From what a preprocessor returns to the tensors that a module takes, and back to numpy."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence


def as_tensors(values: Any, dtype: torch.dtype, device: torch.device, keep_integers: bool) -> Any:
    """Return a tensor, or a dict or tuple of them: copies, which the model is free to alter."""
    if isinstance(values, Mapping):
        return {key: as_tensors(item, dtype, device, True) for key, item in values.items()}
    if isinstance(values, PackedSequence):
        data = as_tensors(values.data, dtype, device, keep_integers)
        orders = (None if order is None else order.to(device) for order in values[2:])
        return PackedSequence(data, values.batch_sizes, *orders)
    if isinstance(values, tuple):
        return tuple(as_tensors(item, dtype, device, True) for item in values)
    if isinstance(values, list) and all(isinstance(item, Tensor) for item in values):
        values = torch.stack(values)
    if not isinstance(values, Tensor):
        values = torch.from_numpy(_numbers(values))
    whole = keep_integers and not values.is_floating_point()
    return values.detach().to(
        device, torch.int64 if whole else dtype, may_overlap(device), copy=True
    )


def may_overlap(device: torch.device) -> bool:
    """A copy to CUDA need not wait for the batch before it. One from a device must."""
    return device.type == "cuda"


def n_bytes(output: Any) -> float:
    """Return how much memory an output holds. What cannot be looked into may hold any amount."""
    if isinstance(output, Tensor):
        return output.numel() * output.element_size()
    if isinstance(output, Mapping | tuple | list):
        return sum(map(n_bytes, output.values() if isinstance(output, Mapping) else output))
    return 0 if output is None else np.inf


def as_keywords(values: Any, module: nn.Module) -> Any:
    """Split a DataFrame into columns of shape (rows, 1), as skorch does, if forward takes them."""
    if not isinstance(values, pd.DataFrame):
        return values
    signature = inspect.signature(module.forward)
    try:
        given = signature.bind(**dict.fromkeys(values.columns)).arguments
    except TypeError:
        given = {}
    named = [p.name for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
    if not named or named[0] not in given:  # it was trained on an array of these columns
        return values
    return {name: values[[name]] for name in values.columns}


def arguments(batch: Any) -> tuple[Any, ...]:
    return (batch,) if isinstance(batch, Tensor | PackedSequence) else batch


def tensors_in(batch: Any) -> list[np.ndarray]:
    """Return all the numbers in a batch, however it nests them."""
    if isinstance(batch, Tensor):
        return [to_numpy(batch) if batch.is_floating_point() else batch.cpu().numpy()]
    items = batch.values() if isinstance(batch, Mapping) else batch
    return [array for item in items if item is not None for array in tensors_in(item)]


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
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"The network takes numbers, but its input holds something else ({error}). Pass the "
            "preprocessor, or the tokenizer, that turns a batch of raw rows, such as texts or the "
            "paths of pictures, into its input."
        ) from None
