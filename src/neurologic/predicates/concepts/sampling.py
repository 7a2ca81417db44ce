"""A bounded sample of a layer's positions (tokens, pixels or rows), to learn concepts from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurologic.data.inputs import Inputs
from neurologic.models.layers import Layer
from neurologic.models.network import Network
from neurologic.models.positions import sample_positions
from neurologic.predicates.decoders import OutputDecoder

_POOL = 24_000  # positions that are read
_SAMPLE = 12_000  # of those, the ones that are learned from
_SAMPLED_ROWS = 1000  # where a row has several positions
_PEEKED_ROWS, _PEEKED_POSITIONS = 8, 1024
_SINK = 5  # an attention sink's norm is over this many times that of the other tokens


class Sample(NamedTuple):
    positions: np.ndarray  # (positions, neurons), less the origin
    origin: np.ndarray
    max_norm: float  # larger positions were left out


@dataclass
class Sampler:
    network: Network
    rows: Inputs
    y: np.ndarray | None
    decoder: OutputDecoder
    rng: np.random.Generator
    n_jobs: int | None

    def peek(self, layer: Layer) -> list[np.ndarray]:
        """Return the positions of a few rows."""
        rows = self.rows.spread(_PEEKED_ROWS)
        seeds = np.arange(len(rows))
        return sample_positions(self.network, rows, layer, _PEEKED_POSITIONS, seeds, None)[0]

    def sample(self, layer: Layer, peeked: list[np.ndarray]) -> Sample:
        is_one_position = all(len(positions) == 1 for positions in peeked)
        parts, labels = self._read(layer, _SAMPLE if is_one_position else _SAMPLED_ROWS)
        pool = np.concatenate(parts, dtype=np.float32)
        if not np.isfinite(pool).all():
            raise ValueError(
                "Activations hold NaN or infinity. Check the input for missing values, and the "
                "network for overflow."
            )
        if is_one_position:  # the mean row has a little of every concept, and a typical row none
            origin = pool[np.linalg.norm(pool - pool.mean(0), axis=1).argmin()].copy()
            return Sample(pool - origin, origin, np.inf)

        max_norm = _norm_below_sinks(peeked)
        is_kept = np.linalg.norm(pool, axis=1) <= max_norm
        owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))[is_kept]
        pool = pool[is_kept]
        origin = pool.mean(0)
        pool -= origin
        # Half at random, and half by relevance, so that most concepts bear on the prediction.
        half = min(len(pool), _SAMPLE // 2)
        relevant = self.rng.choice(len(pool), half, p=_relevance(pool, owners, labels))
        chosen = np.append(self.rng.permutation(len(pool))[:half], relevant)
        return Sample(pool[chosen], origin, max_norm)

    def _read(self, layer: Layer, n_rows: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Return some rows' positions, and their classes."""
        indices = np.sort(self.rng.permutation(len(self.rows))[:n_rows])
        seeds = self.rng.integers(2**31, size=len(indices))
        count = -(-_POOL // len(indices))
        reducer = self.decoder.reduce if self.y is None else None
        rows = self.rows.take(indices)
        parts, outputs = sample_positions(
            self.network, rows, layer, count, seeds, self.n_jobs, reducer
        )
        if outputs is None:
            return parts, np.zeros(len(parts)) if self.y is None else self.y[indices]
        decoder, classes = self.decoder.fit(outputs, None)
        return parts, decoder.decide(outputs.values, classes)


def _relevance(pool: np.ndarray, owners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Share a row's weight among its positions, by how far each lies towards its class's mean."""
    scores = np.zeros(len(pool))
    for label in np.unique(labels[owners]):
        in_class = labels[owners] == label
        scores[in_class] = pool[in_class] @ pool[in_class].mean(0)
    weights = scores.clip(0) ** 2 + np.finfo(np.float32).tiny
    weights /= np.bincount(owners, weights)[owners]
    return weights / weights.sum()


def _norm_below_sinks(rows: list[np.ndarray]) -> float:
    """A language model's first token can be so large that it would fire every concept."""
    norms = [np.linalg.norm(positions, axis=1) for positions in rows if len(positions) > 1]
    if not norms:
        return np.inf
    first = min(row[0] for row in norms)
    others = np.median(np.concatenate([row[1:] for row in norms]))
    return float(np.sqrt(first * others)) if first > _SINK * others > 0 else np.inf
