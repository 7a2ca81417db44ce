"""Leaving out the neurons that vary only by rounding, which can follow a class by accident."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurologic.predicates.purity.activations import Activations
from neurologic.predicates.purity.search import Purest, purity_search

_ROUNDING_STEPS = 4  # of a float, at the neuron's own size


def purest_varying(activations: Any, labels: np.ndarray, top_k: int | None, device: Any) -> Purest:
    """Do as ``purity_search`` does, among the neurons that really vary."""
    purest = purity_search(activations, labels, top_k=top_k, device=device)
    low, high = _extremes(Activations(activations, labels, torch.device("cpu")))
    varies = _varies(low, high)
    if varies[purest.neuron].all():
        return purest
    if not varies.any():  # then only predicates that always hold are left
        return purity_search(low.expand(len(labels), -1), labels, top_k=top_k, device=device)
    n_varying = int(varies.sum())
    if top_k is not None:
        with_spares = top_k + len(varies) - n_varying
        purest = purity_search(activations, labels, top_k=with_spares, device=device)
    varying_first = (~varies[purest.neuron]).argsort(dim=1, stable=True)
    kept = varying_first[:, : min(top_k or n_varying, n_varying)]
    return Purest(*(field.gather(1, kept) for field in purest))


def _extremes(data: Activations) -> tuple[Tensor, Tensor]:
    low = high = data.sample(slice(0, data.n_neurons))[0]
    for values, _ in data.chunks(slice(0, data.n_neurons)):
        low, high = low.minimum(values.amin(0)), high.maximum(values.amax(0))
    return low, high


def _varies(low: Tensor, high: Tensor) -> Tensor:
    epsilon = torch.finfo(low.dtype).eps
    ranges = (high - low).nan_to_num()  # which may overflow
    # A value near zero is what is left of sums as large as the layer's other values.
    typical = ranges[ranges >= epsilon * ranges.max()].median()
    own_size = low.abs().maximum(high.abs())
    return ranges > epsilon * (_ROUNDING_STEPS * own_size).maximum(typical)
