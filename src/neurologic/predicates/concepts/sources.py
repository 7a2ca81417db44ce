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
from neurologic.models.dictionaries import Autoencoder, Directions, SparseDictionary
from neurologic.models.layers import Layer
from neurologic.models.runtime.devices import device_of
from neurologic.predicates.concepts.learning import learn_directions
from neurologic.predicates.concepts.sampling import Sampler

MAX_LEARNED = 2048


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


def with_concepts(layer: Layer, concepts: Any, sampler: Sampler) -> Layer:
    """Return the layer with the dictionary that ``concepts`` stands for."""
    peeked = sampler.peek(layer)
    device = device_of(sampler.network.for_worker(0).module)
    if _is_autoencoder(concepts):
        examples = torch.from_numpy(np.stack([positions[0] for positions in peeked])).float()
        return replace(layer, dictionary=Autoencoder(concepts, examples.to(device)))
    if not isinstance(concepts, Integral):
        matrix = _of_width(concepts, peeked[0].shape[1], layer)
        origin = torch.from_numpy(sampler.sample(layer, peeked).origin)
        return replace(layer, dictionary=Directions(matrix, origin))

    sample = sampler.sample(layer, peeked)
    _check_enough(sample.positions, int(concepts), layer)
    positions = torch.from_numpy(sample.positions).to(device)
    directions, penalty, step = learn_directions(positions, int(concepts), sampler.rng)
    origin = torch.from_numpy(sample.origin)
    dictionary = SparseDictionary(directions, origin, penalty, step, sample.max_norm)
    return replace(layer, dictionary=dictionary)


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
        vectors: Any = concepts.values() if isinstance(concepts, Mapping) else concepts
        vectors = vectors.to_numpy() if isinstance(vectors, pd.DataFrame) else vectors
        on_host = [x.detach().cpu().float().numpy() if torch.is_tensor(x) else x for x in vectors]
        matrix: np.ndarray = np.array(on_host, dtype=np.float32)
    except (TypeError, ValueError):
        matrix = np.empty(0, dtype=np.float32)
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
