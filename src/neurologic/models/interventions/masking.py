"""Masking part of a row, to find which predicates still hold and what the network predicts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from neurologic._utils.progress import progress_bar
from neurologic.models.layers import Layer
from neurologic.models.network import Batches, Network, Reducer
from neurologic.models.runtime.cache import digest, fingerprint, load_arrays, save_arrays
from neurologic.models.runtime.devices import device_of
from neurologic.models.runtime.tensors import tensors_in, to_numpy
from neurologic.models.runtime.workers import map_shards

Case = tuple[Any, Any]  # a row, and the part of it to mask

_CHECKED_CASES = 16  # of each shard
_SCALES = np.geomspace(0.01, 100, 32)


class Outcome(NamedTuple):
    """For each case of a shard: the predicates or the activations, and any outputs."""

    values: np.ndarray
    outputs: Any


@dataclass(eq=False)
class Masking:
    """The sharding, workers and cache of any masking. A subclass says how a part is masked."""

    network: Network
    neurons: np.ndarray | None
    thresholds: np.ndarray | None  # None keeps the activations themselves
    _: KW_ONLY
    layer: Layer
    decoder: Any = None  # reduces the outputs. If None, the forward pass stops at the layer.
    n_jobs: int | None = None
    cache: Path | None = None
    activity: ClassVar[str] = "Masking"
    _network_key: str = field(default="", init=False)
    _is_stale: bool = field(default=False, init=False)  # after one stale shard, none is trusted

    @property
    def _reducer(self) -> Reducer | None:
        return None if self.decoder is None else self.decoder.reduce

    def batches(self, network: Network, cases: Sequence[Case]) -> Batches:
        """Yield the input of a worker's network, with each case's part masked."""
        raise NotImplementedError

    def run(self, shards: Iterable[Sequence[Case]], n_shards: int) -> Iterator[Outcome]:
        for kept in self.cached_shards(shards, n_shards):
            if self.thresholds is None:
                values = kept["activations"]
            else:
                values = np.unpackbits(kept["truth"], 1, len(self.thresholds)).view(bool)
            yield Outcome(values, kept.get("outputs"))

    def cached_shards(
        self, shards: Iterable[Any], n_shards: int
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield what ``_compute`` gives for each shard, from the cache where it can be trusted."""
        if self.cache is not None:
            self.cache.mkdir(parents=True, exist_ok=True)
            self._network_key = fingerprint(self.network.module) + self._dictionary_key()
        with progress_bar(self.activity, n_shards, "shard") as bar:
            yield from map_shards(self.network, self._cached, shards, n_shards, self.n_jobs, bar)

    def _dictionary_key(self) -> str:
        """An autoencoder may be any object, so digest its codes for fixed vectors of all sizes."""
        dictionary, width = self.layer.dictionary, self.layer.layout.width
        if dictionary.size is None or width is None:
            return ""
        vectors = np.random.default_rng(0).normal(size=(len(_SCALES), width)) * _SCALES[:, None]
        device = device_of(self.network.for_worker(0).module)
        with torch.no_grad():
            codes = dictionary.encode(torch.from_numpy(vectors).float().to(device))
        return digest("", [to_numpy(codes)])

    def _cached(self, network: Network, cases: Sequence[Case]) -> dict[str, np.ndarray]:
        if self.cache is None:
            return self._compute(network, cases)
        key = self._key(network, cases)
        # The key misses the model's code, so a few cases are always rerun.
        step = math.ceil(len(cases) / _CHECKED_CASES)
        values, outputs = self._read(network, cases[::step])
        sample = {"sample": values} | ({} if outputs is None else {"sample_outputs": outputs})
        if not self._is_stale and (kept := load_arrays(self.cache, key)):
            rounding = network.sizes.rounding
            if all(_agree(kept.get(name), fresh, rounding) for name, fresh in sample.items()):
                return kept
            self._is_stale = True
        computed = self._compute(network, cases)
        save_arrays(self.cache, key, **sample, **computed)
        return computed

    def _key(self, network: Network, cases: Sequence[Case]) -> str:
        """Digest what the network receives, which also covers tokenizer and preprocessor."""
        batches = self.batches(network, cases)
        received = ([indices, *tensors_in(batch)] for indices, batch in batches)
        read = [array for array in (self.neurons, self.thresholds) if array is not None]
        settings = self._network_key, self.layer, network.pooling, network.dtype, self.decoder
        return digest(" ".join(map(str, settings)), chain(read, chain.from_iterable(received)))

    def _compute(self, network: Network, cases: Sequence[Case]) -> dict[str, np.ndarray]:
        values, outputs = self._read(network, cases)
        kept = {} if outputs is None else {"outputs": outputs}
        if self.thresholds is None:
            return kept | {"activations": values}
        return kept | {"truth": np.packbits(values >= self.thresholds, axis=1)}

    def _read(self, network: Network, cases: Sequence[Case]) -> Outcome:
        batches = self.batches(network, cases)
        (values,), reduced = network.read(batches, [self.layer], self.neurons, self._reducer)
        if not (finite := np.isfinite(values).all(1)).all():
            row, part = cases[int(finite.argmin())]
            where = "on" if part is None else f"with {part} masked in"
            raise ValueError(f"Activations are NaN or infinite {where} {row!r:.200}.")
        return Outcome(values, None if reduced is None else reduced.plain)


def _agree(kept: np.ndarray | None, fresh: np.ndarray, rounding: float) -> bool:
    if kept is None or kept.shape != fresh.shape or fresh.dtype.kind != "f":
        return kept is not None and np.array_equal(kept, fresh)
    scale = np.abs(fresh[np.isfinite(fresh)]).max(initial=0)
    return np.allclose(kept, fresh, rtol=1e-4, atol=rounding * scale)
