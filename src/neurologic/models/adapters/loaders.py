"""Finding which rows a DataLoader yields, from its sampler or from a custom ``__iter__``."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data
from torch.utils.data import DataLoader, IterableDataset

_MAX_DRAWS_PER_ROW = 100  # a sampler that draws more is taken to be endless


def iterates_like(value: object, kind: type[Iterable[Any]]) -> bool:
    """Tell whether ``value`` uses the ``__iter__`` of ``kind``, and not an override of it."""
    return getattr(type(value), "__iter__", None) is kind.__iter__


def sampled_positions(loader: DataLoader) -> np.ndarray:
    """Return, in order and once each, the positions in its data set that a loader can draw."""
    sampler: Any = loader.batch_sampler
    is_batched = not iterates_like(sampler, data.BatchSampler)
    if not is_batched:
        sampler = sampler.sampler  # this has the rows that drop_last would leave out, too
    if iterates_like(sampler, data.RandomSampler) or iterates_like(sampler, data.SequentialSampler):
        return np.arange(len(sampler.data_source))
    if iterates_like(sampler, data.WeightedRandomSampler):
        return np.flatnonzero(sampler.weights.cpu().numpy())
    if iterates_like(sampler, data.SubsetRandomSampler):
        return np.unique(np.asarray(sampler.indices))
    if isinstance(sampler, Iterator):
        raise _unusable(sampler, "can be read only once")
    n_rows = len(loader.dataset if isinstance(loader.dataset, Sized) else sampler)
    with torch.random.fork_rng(devices=[]):  # leaves the user's seed alone
        positions, second_pass = (_drawn(sampler, is_batched, n_rows) for _ in range(2))
    if not np.array_equal(positions, second_pass):
        raise _unusable(sampler, "draws other rows on each pass")
    return positions


def _drawn(sampler: Iterable[Any], is_batched: bool, n_rows: int) -> np.ndarray:
    max_draws = _MAX_DRAWS_PER_ROW * n_rows
    draws = islice(chain.from_iterable(sampler) if is_batched else sampler, max_draws + 1)
    keys = [key.tolist() if hasattr(key, "tolist") else key for key in draws]
    if len(keys) > max_draws:
        raise _unusable(sampler, "does not come to an end")
    if not all(isinstance(key, int | str) for key in keys):
        raise _unusable(sampler, f"draws {keys[0]!r:.40}, not a row's position")
    return np.unique(keys)


def _unusable(sampler: object, reason: str) -> ValueError:
    return ValueError(
        f"The loader's sampler, a {type(sampler).__name__}, {reason}. Select the rows explicitly: "
        "DataLoader(torch.utils.data.Subset(loader.dataset, indices), collate_fn=loader.collate_fn)"
    )


@dataclass(eq=False)
class Unbatched(IterableDataset):
    """The rows of the batches that a loader's own ``__iter__`` gives."""

    loader: DataLoader

    def __iter__(self) -> Iterator[Any]:
        has_length = not isinstance(self.loader.dataset, IterableDataset)
        n_batches = len(self.loader) if has_length else np.inf
        shapes = None
        for number, batch in enumerate(self.loader):
            if number >= n_batches:
                raise self._refusal(f"gives more batches than its length, {n_batches}")
            try:
                rows = _rows_of(batch)
            except (TypeError, ValueError):
                raise self._refusal("gives batches that cannot be split into rows") from None
            shapes = shapes or _row_shapes(batch)
            if shapes != _row_shapes(batch):
                raise self._refusal("gives rows of another shape in each batch")
            yield from rows

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{type(self.loader).__name__}.__iter__ {reason}. Pass a plain DataLoader, and move "
            "what __iter__ does to each batch into preprocessor=."
        )


def _rows_of(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        rows = _rows_of(tuple(batch.values()))
        return [dict(zip(batch, row, strict=True)) for row in rows]
    if isinstance(batch, tuple | list) and all(map(_is_column, batch)):
        return list(zip(*map(_rows_of, batch), strict=True))
    if isinstance(batch, tuple | list) and any(map(_is_column, batch)):
        raise ValueError("Each part of a batch must have an entry for each row.")
    return list(batch)


def _is_column(part: object) -> bool:
    return isinstance(part, Tensor | np.ndarray | Mapping | tuple | list)


def _row_shapes(batch: Any) -> list[tuple[int, ...]]:
    if isinstance(batch, Tensor | np.ndarray):
        return [tuple(batch.shape[1:])]
    parts = batch.values() if isinstance(batch, Mapping) else batch
    return [shape for part in parts if _is_column(part) for shape in _row_shapes(part)]
