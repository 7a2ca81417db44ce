"""Running a network over shards of rows: here, or on whatever workers joblib has."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch

from neurologic._progress import progress_bar
from neurologic.logic.storage import replacing
from neurologic.logic.words import Word
from neurologic.networks.inputs import count_rows, take
from neurologic.networks.layers import Layer
from neurologic.networks.network import Network, Reading

Case = tuple[str, Word]


def read_rows(
    network: Network,
    rows: Any,
    layers: Sequence[Layer],
    neurons: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> Reading:
    """Return the layers' activations and the scores for every row, in the rows' order."""
    plan, n_rows = network.plan(rows), count_rows(rows)
    job = partial(_read, layers=layers, neurons=neurons)
    results = _map(network, job, (take(rows, at) for at in plan), len(plan), n_jobs)
    merged: list[np.ndarray] = []
    with progress_bar("Running the network", n_rows, "row") as bar:
        for at, (activations, scores) in zip(plan, results, strict=True):
            parts = activations if scores is None else [*activations, scores]
            merged = merged or [np.empty((n_rows, part.shape[1]), part.dtype) for part in parts]
            for whole, part in zip(merged, parts, strict=True):
                whole[at] = part
            bar.update(len(at))
    return Reading(merged[: len(layers)], merged[-1] if len(merged) > len(layers) else None)


def _read(network: Network, rows: Any, layers: Sequence[Layer], neurons: Any) -> Reading:
    return network.read(rows, layers, neurons)


@dataclass
class Masking:
    """The job of finding which predicates hold once a word is masked."""

    layer: Layer
    neurons: np.ndarray
    thresholds: np.ndarray
    cache: Path | None = None
    _network_key: str = field(default="", init=False)

    def run(
        self, network: Network, shards: Iterable[Sequence[Case]], n_shards: int, n_jobs: int | None
    ) -> Iterator[np.ndarray]:
        """Yield a (cases, predicates) truth table for each shard."""
        if self.cache is not None:
            self.cache.mkdir(parents=True, exist_ok=True)
            self._network_key = _fingerprint(network)
        with progress_bar("Masking words", n_shards, "shard") as bar:
            for packed in _map(network, self, shards, n_shards, n_jobs):
                yield np.unpackbits(packed, axis=1, count=len(self.neurons)).view(bool)
                bar.update()

    def __call__(self, network: Network, cases: Sequence[Case]) -> np.ndarray:
        if self.cache is None:
            return self._compute(network, cases)
        # The key holds what the network receives, so it also covers tokenizer and preprocessor.
        key = hashlib.sha256(f"{self._network_key} {self.layer.name} {network.pooling}".encode())
        for part in (self.neurons, self.thresholds, *network.masked_inputs(cases)):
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
        values = network.read_masked(cases, self.layer, self.neurons)
        if not np.isfinite(values).all():
            text, word = cases[int(np.isfinite(values).all(1).argmin())]
            raise ValueError(
                f"Activations are NaN or infinite with {word.text!r} masked in {text!r}."
            )
        return np.packbits(values >= self.thresholds, axis=1)


def _fingerprint(network: Network) -> str:
    digest = hashlib.sha256(repr(network.module).encode())
    for tensor in network.module.state_dict().values():
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


@dataclass
class _Share:
    """All the shards of one worker, as one task, so that the model travels there once.

    It is one opaque object because joblib would park large arguments on a Dask worker, where they
    would be lost with it.
    """

    network: Network
    job: Callable[[Network, Any], Any]
    shards: Iterable[Any]
    worker: int

    def results(self) -> Iterator[Any]:
        network = self.network.for_worker(self.worker)
        return (self.job(network, shard) for shard in self.shards)


def _finish(share: _Share) -> list[Any]:
    return list(share.results())


def _map(
    network: Network,
    job: Callable[[Network, Any], Any],
    shards: Iterable[Any],
    n_shards: int,
    n_jobs: int | None,
) -> Iterator[Any]:
    """Yield the job's result for each shard, in order."""
    if n_jobs is None and len(network.devices) > 1:
        n_jobs = len(network.devices)
    n_workers = min(joblib.effective_n_jobs(n_jobs), n_shards)
    if n_workers <= 1:
        return _Share(network, job, shards, 0).results()
    dealt = list(shards)
    shares = (_Share(network, job, dealt[index::n_workers], index) for index in range(n_workers))
    done = joblib.Parallel(n_workers, batch_size=1)(map(joblib.delayed(_finish), shares))
    return (done[index % n_workers][index // n_workers] for index in range(n_shards))
