"""Hiding one part of a row, and finding which predicates still hold."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neurologic._progress import progress_bar
from neurologic.logic.storage import replacing
from neurologic.networks.layers import Layer
from neurologic.networks.network import Batches, Network
from neurologic.networks.tensors import arguments, to_numpy
from neurologic.networks.workers import map_shards

Case = tuple[Any, Any]  # a row, and the part of it to hide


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

    def batches(self, network: Network, cases: Sequence[Case]) -> Batches:
        """Yield the input of a worker's network, with each case's part hidden."""
        raise NotImplementedError

    def run(self, shards: Iterable[Sequence[Case]], n_shards: int) -> Iterator[np.ndarray]:
        """Yield a (cases, predicates) truth table for each shard."""
        if self.cache is not None:
            self.cache.mkdir(parents=True, exist_ok=True)
            self._network_key = _fingerprint(self.network)
        with progress_bar("Masking", n_shards, "shard") as bar:
            for packed in map_shards(self.network, self._recall, shards, n_shards, self.n_jobs):
                yield np.unpackbits(packed, axis=1, count=len(self.neurons)).view(bool)
                bar.update()

    def _recall(self, network: Network, cases: Sequence[Case]) -> np.ndarray:
        if self.cache is None:
            return self._compute(network, cases)
        # The key holds what the network receives, so it also covers tokenizer and preprocessor.
        key = hashlib.sha256(f"{self._network_key} {self.layer.name} {network.pooling}".encode())
        parts = [self.neurons, self.thresholds]
        for at, batch in self.batches(network, cases):
            parts += [at, *map(to_numpy, arguments(batch))]
        for part in parts:
            key.update(str(part.shape).encode() + part.tobytes())
        path = self.cache / f"{key.hexdigest()}.npy"
        try:
            return np.load(path)
        except (EOFError, OSError, ValueError):  # not done yet, or damaged
            packed = self._compute(network, cases)
        with replacing(path) as file:
            np.save(file, packed)
        return packed

    def _compute(self, network: Network, cases: Sequence[Case]) -> np.ndarray:
        batches = self.batches(network, cases)
        (values,) = network.read(batches, [self.layer], self.neurons, stop_early=True).activations
        if not (finite := np.isfinite(values).all(1)).all():
            row, part = cases[int(finite.argmin())]
            raise ValueError(f"Activations are NaN or infinite with {part} masked in {row!r:.200}.")
        return np.packbits(values >= self.thresholds, axis=1)


def _fingerprint(network: Network) -> str:
    digest = hashlib.sha256(repr(network.module).encode())
    for tensor in network.module.state_dict().values():
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
