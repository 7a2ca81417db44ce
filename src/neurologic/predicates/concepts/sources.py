"""From the ``concepts`` argument to a dictionary: learned, or the user's own."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurologic._utils.checks import check_count
from neurologic.data.inputs import Inputs
from neurologic.models.dictionaries import Autoencoder, Directions, SparseDictionary
from neurologic.models.layers import Layer
from neurologic.models.network import Network
from neurologic.models.positions import sample_positions
from neurologic.models.runtime.devices import device_of
from neurologic.predicates.concepts.learning import learn_directions

MAX_LEARNED = 2048
_POOL = 24_000  # positions that are read
_SAMPLE = 12_000  # of those, the ones that are learned from
_SAMPLED_ROWS = 1000  # where a row has several positions
_PEEKED_ROWS, _PEEKED_POSITIONS = 8, 1024
_SINK = 5  # an attention sink's norm is over this many times that of the other tokens


def check_concepts(concepts: Any) -> None:
    if isinstance(concepts, Integral):
        check_count("concepts", concepts)
        if int(concepts) > MAX_LEARNED:
            raise ValueError(
                f"At most {MAX_LEARNED:,} concepts can be learned, got {concepts}. For more, train "
                "a sparse autoencoder, and pass it as concepts."
            )
    elif not (concepts is None or _is_autoencoder(concepts)):
        _as_matrix(concepts)


def given_names(concepts: Any) -> list[str] | None:
    return list(map(str, concepts)) if isinstance(concepts, Mapping) else None


def with_concepts(
    layer: Layer,
    concepts: Any,
    network: Network,
    rows: Inputs,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Layer:
    """Return the layer with the dictionary that ``concepts`` stands for."""

    def sample(n_rows: int, count: int) -> list[np.ndarray]:
        indices = np.sort(rng.permutation(len(rows))[:n_rows])
        seeds = rng.integers(2**31, size=len(indices))
        return sample_positions(network, rows.take(indices), layer, count, seeds, n_jobs)

    peeked = sample(_PEEKED_ROWS, _PEEKED_POSITIONS)
    if _is_autoencoder(concepts):
        first = torch.from_numpy(np.concatenate(peeked)[:_PEEKED_ROWS])
        device = device_of(network.for_worker(0).module)
        return replace(layer, dictionary=Autoencoder(concepts, first.float().to(device)))
    matrix = (
        None if isinstance(concepts, Integral) else _of_width(concepts, peeked[0].shape[1], layer)
    )

    is_one_position = all(len(positions) == 1 for positions in peeked)
    n_rows = min(_SAMPLE if is_one_position else _SAMPLED_ROWS, len(rows))
    pool = np.concatenate(sample(n_rows, -(-_POOL // n_rows)), dtype=np.float32)
    if not np.isfinite(pool).all():
        raise ValueError(
            "Activations hold NaN or infinity. Check the input for missing values, and the network "
            "for overflow."
        )
    max_norm = _norm_below_sinks(peeked)
    pool = pool[np.linalg.norm(pool, axis=1) <= max_norm]
    origin = pool.mean(0)
    if (
        is_one_position
    ):  # the mean of rows has a little of every concept, and a typical row has none
        origin = pool[np.linalg.norm(pool - origin, axis=1).argmin()].copy()
    if matrix is not None:
        return replace(layer, dictionary=Directions(matrix, torch.from_numpy(origin)))

    pool -= origin
    _check_enough(pool, concepts, layer)
    chosen = torch.from_numpy(_chosen(pool, rng)).to(device_of(network.for_worker(0).module))
    directions, penalty, step = learn_directions(chosen, concepts, rng)
    dictionary = SparseDictionary(directions, torch.from_numpy(origin), penalty, step, max_norm)
    return replace(layer, dictionary=dictionary)


def _chosen(pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return pool[rng.permutation(len(pool))[:_SAMPLE]]


def _norm_below_sinks(rows: list[np.ndarray]) -> float:
    """A language model's first token can be so large that it would fire every concept."""
    norms = [np.linalg.norm(positions, axis=1) for positions in rows if len(positions) > 1]
    if not norms:
        return np.inf
    first = min(row[0] for row in norms)
    others = np.median(np.concatenate([row[1:] for row in norms]))
    return float(np.sqrt(first * others)) if first > _SINK * others > 0 else np.inf


def _check_enough(pool: np.ndarray, count: int, layer: Layer) -> None:
    if not np.ptp(pool, axis=0).any():
        raise ValueError(
            f"Layer {layer.name!r} is the same on all these rows, so it has no concepts. Choose "
            "another layer, or pass rows that differ."
        )
    if len(pool) < count:
        raise ValueError(
            f"These rows give {len(pool)} activation vectors, too few to learn {count} concepts. "
            "Pass more rows, or ask for fewer concepts."
        )


def _is_autoencoder(concepts: object) -> bool:
    return hasattr(concepts, "encode") and hasattr(concepts, "decode")


def _as_matrix(concepts: Any) -> np.ndarray:
    try:
        vectors = concepts.values() if isinstance(concepts, Mapping) else concepts
        vectors = vectors.to_numpy() if isinstance(vectors, pd.DataFrame) else vectors
        on_host = [x.detach().cpu().float().numpy() if torch.is_tensor(x) else x for x in vectors]
        matrix = np.array(on_host, dtype=np.float32)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size:
        raise TypeError(
            "concepts must be a number of concepts to learn, a matrix of shape (concepts, "
            "neurons), a dict of named vectors of one length, or an autoencoder with encode and "
            f"decode. Got {concepts!r:.80}. For one direction, pass [direction]."
        )
    if not (is_valid := np.isfinite(matrix).all(1) & matrix.any(1)).all():
        raise ValueError(f"Direction {is_valid.argmin()} is zero or not finite. Leave it out.")
    return matrix


def _of_width(concepts: Any, width: int, layer: Layer) -> Tensor:
    matrix = _as_matrix(concepts)
    if matrix.shape[1] != width:
        advice = (
            "Transpose them." if len(matrix) == width else "Pass the layer that they came from."
        )
        raise ValueError(
            f"The directions have {matrix.shape[1]} values each, but layer {layer.name!r} has "
            f"{width} neurons. {advice}"
        )
    return torch.from_numpy(matrix)
