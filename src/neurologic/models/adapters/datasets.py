"""Torch data sets as rows: read a batch at a time, in their own order, without their labels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Number
from os import PathLike
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from neurologic.data.inputs import Inputs, as_inputs
from neurologic.models.adapters.items import text_in, texts_in, without_labels
from neurologic.models.adapters.loaders import Unbatched, iterates_like, sampled_positions

Collate = Callable[[list[Any]], Any]
_COMPARED_ITEMS = 32  # to check that two passes over a stream agree
_PART_ROWS = 256


@dataclass(eq=False, kw_only=True)
class LazyRows(Inputs):
    """The items at ``positions`` in the data set ``data``. Nothing is read until ``load``."""

    positions: np.ndarray
    collate: Collate
    width = None
    digests = None  # they would cost another pass, and augmentation changes the rows on each pass

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def is_table(self) -> bool:
        return getattr(self.head().copy(), "ndim", 0) == 2

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.concat([as_inputs(part).table for part in self.parts()], ignore_index=True)

    def take(self, indices: np.ndarray) -> Inputs:
        return replace(self, positions=self.positions[indices])

    def spread(self, count: int) -> Inputs:
        """A stream gives its first rows instead, to avoid a full pass."""
        return self.head(count) if isinstance(self.data, _Replayed) else super().spread(count)

    def load(self) -> Any:
        positions = self.positions.tolist()
        # A custom collate_fn may expect the batch format that __getitems__ returns.
        if isinstance(self.collate, _OwnCollate) and getattr(self.data, "__getitems__", None):
            return self.collate(self.data.__getitems__(positions))
        return self.collate([self.data[position] for position in positions])

    def copy(self) -> Any:
        return without_labels(self.load())

    def parts(self) -> Iterator[Any]:
        for start in range(0, len(self), _PART_ROWS):
            yield replace(self, positions=self.positions[start : start + _PART_ROWS]).copy()

    def edited(self, indices: np.ndarray, changes: pd.DataFrame) -> Inputs:
        return as_inputs(self.copy()).edited(indices, changes)


def as_rows(X: object) -> Inputs:
    """Like ``as_inputs``, but also accept a torch Dataset or DataLoader."""
    if not isinstance(X, DataLoader | Dataset):
        return as_inputs(X)
    rows = _loader_rows(X) if isinstance(X, DataLoader) else _data_set_rows(X, _collate)
    keys = rows.positions.tolist()
    if keys and rows.collate is _collate and text_in(rows.data[keys[0]]) is not None:
        # Texts are small, and batching and masking need them all.
        return as_inputs(texts_in([rows.data[key] for key in keys]))
    return rows


def _loader_rows(loader: DataLoader) -> LazyRows:
    if loader.batch_sampler is None:
        raise TypeError("This DataLoader's items are whole batches. Pass one of single rows.")
    if not iterates_like(loader, DataLoader):
        return _data_set_rows(Unbatched(loader), _collate)
    collate = _collate if loader.collate_fn is default_collate else _OwnCollate(loader.collate_fn)
    if isinstance(loader.dataset, IterableDataset):
        return _data_set_rows(loader.dataset, collate)
    return LazyRows(loader.dataset, positions=sampled_positions(loader), collate=collate)


def _data_set_rows(data: Any, collate: Collate) -> LazyRows:
    data = _Replayed(data) if isinstance(data, IterableDataset) else data
    return LazyRows(data, positions=np.arange(len(data)), collate=collate)


def _collate(items: list[Any]) -> Any:
    """Stack what can be stacked, and keep the rest, such as PIL images, as lists."""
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
    function: Collate

    def __call__(self, items: list[Any]) -> Any:
        batch = self.function(items)
        is_tensor_list = isinstance(batch, list) and all(map(torch.is_tensor, batch))
        return tuple(batch) if is_tensor_list else batch


class _Replayed:
    """Makes a stream indexable, by reading ahead, and restarting it to reach an earlier item."""

    def __init__(self, stream: IterableDataset) -> None:
        items = iter(stream)
        first_items = list(map(_content, islice(items, _COMPARED_ITEMS)))
        self.stream = stream
        self.length = len(first_items) + sum(1 for _ in items)
        if first_items != list(map(_content, islice(stream, _COMPARED_ITEMS))):
            raise self._unrepeatable()
        self._items: Iterator[Any] | None = None
        self._position = -1
        self._item = None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, position: int) -> Any:
        if self._items is None or position < self._position:
            self._items = iter(self.stream)
            self._position = -1
        try:
            while self._position < position:
                self._item = next(self._items)
                self._position += 1
        except StopIteration:
            raise self._unrepeatable() from None
        return self._item

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_items": None, "_item": None}

    def _unrepeatable(self) -> ValueError:
        iterable = self.stream.loader if isinstance(self.stream, Unbatched) else self.stream
        return ValueError(
            f"{type(iterable).__name__}.__iter__ must give the same rows on each pass, but gave "
            "other or fewer rows. Turn off its shuffling (shuffle=False) and any random "
            "transforms, or collect its rows in a list and pass DataLoader(rows)."
        )


def _content(item: object) -> object:
    """Return hashes that are equal for items that hold the same numbers and strings."""
    if isinstance(item, Mapping | tuple | list):
        return list(map(_content, item.values() if isinstance(item, Mapping) else item))
    if isinstance(item, Tensor):
        item = item.detach().cpu().to_dense().double().numpy()
    is_plain = isinstance(item, np.ndarray | Number | str | PathLike | Image.Image)
    return joblib.hash(np.asarray(item)) if is_plain else None
