"""Converting a preprocessor's output to the tensors that a module takes, and tensors to numpy."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence


@dataclass(frozen=True)
class Calling:
    """How a module takes its input, where that differs from the usual."""

    keeps_dtype: bool = False  # a lone tensor of integers is not converted to floats
    on_host: tuple[int | str, ...] = ()  # parts that stay on the CPU, as lengths for packing must
    as_dict: bool = False  # the tokenizer's output is one argument


def as_tensors(
    values: Any,
    dtype: torch.dtype,
    device: torch.device,
    keep_integers: bool,
    on_host: Collection[int | str] = (),
) -> Any:
    """Return a tensor, or a dict or tuple of them: copies, which the model is free to alter."""
    if isinstance(values, PackedSequence):
        data = as_tensors(values.data, dtype, device, keep_integers)
        orders = (None if order is None else order.to(device) for order in values[2:])
        return PackedSequence(data, values.batch_sizes, *orders)
    if isinstance(values, Mapping | tuple):
        parts = {
            key: as_tensors(part, dtype, torch.device("cpu") if key in on_host else device, True)
            for key, part in named_parts(values).items()
        }
        return parts if isinstance(values, Mapping) else tuple(parts.values())
    if isinstance(values, list) and all(isinstance(item, Tensor) for item in values):
        values = torch.stack(values)
    if not isinstance(values, Tensor):
        array = _numbers(values)
        values = torch.from_numpy(array.astype(np.int64) if array.dtype.kind in "iu" else array)
    is_kept = values.is_complex() or (keep_integers and not values.is_floating_point())
    dtype = values.dtype if is_kept else dtype
    # Only a copy to CUDA is safe without waiting for it.
    return values.detach().to(device, dtype, non_blocking=device.type == "cuda", copy=True)


def cloned(batch: Any) -> Any:
    """Return a copy of a batch, which the model is free to alter."""
    if isinstance(batch, PackedSequence):
        return PackedSequence(batch.data.clone(), *batch[1:])
    if isinstance(batch, Mapping):
        return {key: cloned(part) for key, part in batch.items()}
    return tuple(map(cloned, batch)) if isinstance(batch, tuple) else batch.clone()


def named_parts(batch: Any) -> dict[Any, Any]:
    """Return a batch's parts by name, or by their position among the arguments."""
    if isinstance(batch, Mapping):
        return dict(batch)
    is_several = isinstance(batch, tuple) and not isinstance(batch, PackedSequence)
    return dict(enumerate(batch)) if is_several else {0: batch}


def takes_one_dict(module: nn.Module, batch: Mapping[str, Any]) -> bool:
    """Tell whether forward needs just one argument, which the batch does not name."""
    parameters = inspect.signature(module.forward).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(needed) != 1:
        return False
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    has_unknown_key = not takes_any and not batch.keys() <= {p.name for p in parameters}
    return needed[0].name not in batch or has_unknown_key


def n_bytes(output: object) -> float:
    """Return how much memory an output keeps alive, or infinity if that cannot be measured."""
    if isinstance(output, Tensor):
        is_dense = output.layout == torch.strided
        return output.untyped_storage().nbytes() if is_dense else np.inf  # a view keeps all of it
    if isinstance(output, Mapping | tuple | list):
        return sum(map(n_bytes, output.values() if isinstance(output, Mapping) else output))
    return 0 if output is None else np.inf


def as_keywords(values: Any, module: nn.Module) -> Any:
    """Split a DataFrame into columns of shape (rows, 1), as skorch does, if forward takes them."""
    if not isinstance(values, pd.DataFrame):
        return values
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind(**dict.fromkeys(values.columns)).arguments
    except TypeError:
        bound = {}
    named = [p.name for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
    if not named or named[0] not in bound:  # it was trained on an array of these columns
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
        if array.dtype.kind in "biufc":
            return array
        if array.dtype.kind != "O":
            raise TypeError(f"dtype {array.dtype}")
        return np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"The network takes numbers, but its input holds something else ({error}). Pass the "
            "preprocessor or tokenizer that converts raw rows, such as texts or image paths."
        ) from None
