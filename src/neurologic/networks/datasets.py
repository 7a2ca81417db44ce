"""Torch data sets as rows: read a batch at a time, in their own order, without their labels."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
    default_collate,
)

from neurologic.logic.inputs import Inputs, as_inputs

_LABEL_KEYS = {"label", "labels", "label_ids", "target", "targets", "y"}
_INDEX_KEYS = {"id", "idx", "index"}
_PART_ROWS = 256


@dataclass(eq=False, kw_only=True)
class LazyRows(Inputs):
    """Some items of the data set in ``data``. Only ``load`` reads them."""

    positions: np.ndarray
    collate: Callable[[list[Any]], Any]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def width(self) -> None:
        return None

    @property
    def is_table(self) -> bool:
        return getattr(self.take(np.arange(1)).copy(), "ndim", 0) == 2

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.concat([as_inputs(part).table for part in self.parts()], ignore_index=True)

    @cached_property
    def digests(self) -> None:
        """They would take another read, and a data set that augments gives new rows each time."""

    def take(self, at: np.ndarray) -> Inputs:
        return replace(self, positions=self.positions[at])

    def load(self) -> Any:
        return self.collate([self.data[position] for position in self.positions.tolist()])

    def copy(self) -> Any:
        """Return the inputs alone: one value, or a tuple or dict if there are several."""
        batch = self.load()
        if isinstance(batch, Mapping):
            batch = {key: value for key, value in batch.items() if key not in _LABEL_KEYS}
            inputs = [key for key in batch if key not in _INDEX_KEYS]
            return batch[inputs[0]] if len(inputs) == 1 else batch
        if isinstance(batch, tuple):
            count = _count_inputs(batch)
            return batch[0] if count == 1 else batch[:count]
        return batch

    def parts(self) -> Iterator[Any]:
        for start in range(0, len(self), _PART_ROWS):
            yield replace(self, positions=self.positions[start : start + _PART_ROWS]).copy()

    def edited(self, at: np.ndarray, changes: pd.DataFrame) -> Inputs:
        return as_inputs(self.copy()).edited(at, changes)

    def for_forward(self, module: nn.Module) -> Any:
        """Return just those parts of the items that the module's ``forward`` takes."""
        batch, parameters = self.load(), inspect.signature(module.forward).parameters.values()
        if isinstance(batch, Mapping):
            return _by_name(batch, {parameter.name for parameter in parameters})
        if not isinstance(batch, tuple):
            return batch
        positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        required = sum(p.default is p.empty for p in positional)
        count = _count_inputs(batch)
        if count == len(batch) <= len(positional) and "mask" not in positional[count - 1].name:
            count -= 1  # zeros and ones, but more likely the labels of a multilabel task
        count = min(max(count, required, 1), len(positional) or len(batch))
        left_out = batch[count:]
        is_doubtful = len(left_out) > 1 or any(getattr(part, "ndim", 1) > 1 for part in left_out)
        if is_doubtful and count < len(positional):
            warnings.warn(
                f"Of each item's {len(batch)} parts, the first {count} go to the network, and the "
                "rest are taken for labels. To pass more, have the data set give dicts whose keys "
                "name the arguments of forward.",
                stacklevel=1,  # one place, so that it shows once and not for each batch
            )
        return batch[0] if count == 1 else batch[:count]


def as_rows(X: Any) -> Inputs:
    """Do as ``as_inputs`` does, for torch's data sets and loaders too."""
    if not isinstance(X, DataLoader | Dataset):
        return as_inputs(X)
    data: Any = X
    collate, chosen = _collate, None
    if isinstance(X, DataLoader):
        if X.batch_sampler is None:
            raise TypeError("This DataLoader's items are whole batches. Pass one of single rows.")
        data, chosen = X.dataset, _sampled(X)
        if X.collate_fn is not default_collate:
            collate = _OwnCollate(X.collate_fn)
    data = _Replayed(data) if isinstance(data, IterableDataset) else data
    positions = np.arange(len(data)) if chosen is None else np.sort(np.asarray(chosen))
    rows = LazyRows(data, positions=positions, collate=collate)
    if len(rows) and collate is _collate and _text_in(data[int(positions[0])]) is not None:
        # Texts are small, and batching and masking need them all.
        return as_inputs(_without_text_labels([_text_in(data[at]) for at in positions.tolist()]))
    return rows


def _sampled(loader: DataLoader) -> Any:
    """Return the positions that a loader is limited to, if it is."""
    sampler: Any = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
    if isinstance(sampler, Sequence | np.ndarray | Tensor):
        return np.hstack(list(sampler))  # positions, or batches of them
    if hasattr(sampler, "indices"):
        return sampler.indices
    is_whole = isinstance(sampler, RandomSampler | SequentialSampler | WeightedRandomSampler)
    if not is_whole and not isinstance(loader.dataset, IterableDataset):
        warnings.warn(
            f"The loader's {type(sampler).__name__} is ignored, and its whole data set is read. "
            "To read only some rows, pass a torch.utils.data.Subset.",
            stacklevel=2,
        )
    return None


def _collate(items: list[Any]) -> Any:
    """Stack what can be stacked, and keep the rest, such as PIL pictures, as lists."""
    if isinstance(items[0], Mapping):
        return {key: _collate([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], list) and all(isinstance(value, Number) for value in items[0]):
        items = [np.array(item) for item in items]
    if isinstance(items[0], tuple | list):
        return tuple(_collate(list(column)) for column in zip(*items, strict=True))
    is_numeric = isinstance(items[0], Tensor | np.ndarray | Number | np.bool_)
    if is_numeric and len({np.shape(item) for item in items}) == 1:
        return default_collate([np.array(x) if isinstance(x, np.ndarray) else x for x in items])
    return items


@dataclass
class _OwnCollate:
    function: Callable[[list[Any]], Any]

    def __call__(self, items: list[Any]) -> Any:
        batch = self.function(items)
        is_parts = isinstance(batch, list) and all(map(torch.is_tensor, batch))
        return tuple(batch) if is_parts else batch


def _count_inputs(batch: tuple[Any, ...]) -> int:
    """Labels come last, and so do numbers such as an index. A mask may follow the first part."""
    first, last = batch[0], batch[-1]
    if len(batch) > 1 and torch.is_tensor(last) and last.ndim > 1:
        is_mask = last.shape == getattr(first, "shape", None) and ((last == 0) | (last == 1)).all()
        if is_mask:
            return len(batch)
    count = 1
    while count < len(batch) - 1 and getattr(batch[count], "ndim", 1) > 1:
        count += 1
    return count


def _by_name(batch: Mapping[str, Any], names: set[str]) -> Any:
    inputs = {key: value for key, value in batch.items() if key not in _LABEL_KEYS}
    if named := {key: value for key, value in inputs.items() if key in names}:
        return named
    if len(inputs) > 1:  # leave out an index, a file's name and the like
        inputs = {key: value for key, value in inputs.items() if getattr(value, "ndim", 1) > 1}
    if len(inputs) != 1:
        raise ValueError(
            f"Cannot tell which of the keys {list(batch)} the network takes. Name them as the "
            "arguments of forward, or pass a preprocessor that picks them."
        )
    return next(iter(inputs.values()))


def _text_in(item: Any) -> str | tuple[str, ...] | None:
    """Return an item's text, or its first two, if it has nothing else but labels and an index."""
    if isinstance(item, Mapping):
        inputs = {key: value for key, value in item.items() if key not in _LABEL_KEYS}
        texts = [value for key, value in inputs.items() if key not in _INDEX_KEYS]
        if not all(isinstance(text, str) for text in texts) or len(texts) not in (1, 2):
            return None
        return (item["text"], item["text_pair"]) if "text_pair" in item else _text_in(texts)
    if not isinstance(item, tuple | list) or not item:
        return item if isinstance(item, str) else None
    if len(item) > 1 and isinstance(item[0], str) and isinstance(item[1], str):
        return item[0], item[1]
    return _text_in(item[0])


def _without_text_labels(texts: list[Any]) -> list[Any]:
    """A second string is a label, and no text, if it is always short and has few values."""
    if isinstance(texts[0], str):
        return texts
    seconds = {second for _, second in texts}
    are_labels = len(seconds) <= len(texts) / 2 and all(len(one.split()) <= 3 for one in seconds)
    return [first for first, _ in texts] if are_labels else texts


class _Replayed:
    """Gives a stream positions, by reading on, and by starting it again to go back."""

    def __init__(self, stream: IterableDataset) -> None:
        self.stream, self.length = stream, sum(1 for _ in stream)
        self._items: Iterator[Any] | None = None
        self._position, self._item = -1, None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, position: int) -> Any:
        if self._items is None or position < self._position:
            self._items, self._position = iter(self.stream), -1
        try:
            while self._position < position:
                self._item = next(self._items)
                self._position += 1
        except StopIteration:
            raise ValueError(
                "This IterableDataset gives fewer items each time. It must give the same ones, in "
                "the same order, whenever it is read."
            ) from None
        return self._item

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_items": None, "_item": None}
