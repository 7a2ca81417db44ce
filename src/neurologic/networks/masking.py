"""Hiding one part of a row, and finding which predicates still hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from neurologic._progress import progress_bar
from neurologic.networks.cache import digest, fingerprint, load_arrays, save_arrays
from neurologic.networks.layers import Layer
from neurologic.networks.network import Batches, Network
from neurologic.networks.tensors import tensors_in
from neurologic.networks.workers import map_shards

Case = tuple[Any, Any]  # a row, and the part of it to hide

_CHECKED_CASES = 16  # of each shard


@dataclass(eq=False)
class Masking:
    """The sharding, workers and cache of any masking. A subclass says how a part is hidden."""

    network: Network
    layer: Layer
    neurons: np.ndarray
    thresholds: np.ndarray
    n_jobs: int | None = None
    cache: Path | None = None
    _network_key: str = field(default="", init=False)
    _is_stale: bool = field(default=False, init=False)  # one wrong shard discredits the rest

    def batches(self, network: Network, cases: Sequence[Case]) -> Batches:
        """Yield the input of a worker's network, with each case's part hidden."""
        raise NotImplementedError

    def run(self, shards: Iterable[Sequence[Case]], n_shards: int) -> Iterator[np.ndarray]:
        """Yield a (cases, predicates) truth table for each shard."""
        if self.cache is not None:
            self.cache.mkdir(parents=True, exist_ok=True)
            self._network_key = fingerprint(self.network.module)
        with progress_bar("Masking", n_shards, "shard") as bar:
            for packed in map_shards(self.network, self._recall, shards, n_shards, self.n_jobs):
                yield np.unpackbits(packed, axis=1, count=len(self.neurons)).view(bool)
                bar.update()

    def _recall(self, network: Network, cases: Sequence[Case]) -> np.ndarray:
        if self.cache is None:
            return self._compute(network, cases)
        # The key holds what the network receives, so it also covers tokenizer and preprocessor.
        received = ([at, *tensors_in(batch)] for at, batch in self.batches(network, cases))
        arrays = chain([self.neurons, self.thresholds], chain.from_iterable(received))
        key = digest(f"{self._network_key} {self.layer} {network.pooling}", arrays)
        # No key can cover the model's code or plain attributes, so some cases always run again.
        sample = self._activations(network, cases[:: math.ceil(len(cases) / _CHECKED_CASES)])
        if not self._is_stale and (kept := load_arrays(self.cache, key)):
            if np.allclose(kept["sample"], sample, rtol=1e-4, atol=1e-5 * np.abs(sample).max()):
                return kept["truth"]
            self._is_stale = True
        packed = self._compute(network, cases)
        save_arrays(self.cache, key, truth=packed, sample=sample)
        return packed

    def _compute(self, network: Network, cases: Sequence[Case]) -> np.ndarray:
        return np.packbits(self._activations(network, cases) >= self.thresholds, axis=1)

    def _activations(self, network: Network, cases: Sequence[Case]) -> np.ndarray:
        batches = self.batches(network, cases)
        (values,) = network.read(batches, [self.layer], self.neurons).activations
        if not (finite := np.isfinite(values).all(1)).all():
            row, part = cases[int(finite.argmin())]
            raise ValueError(f"Activations are NaN or infinite with {part} masked in {row!r:.200}.")
        return values
