"""Leaving out the neurons that vary only by rounding, which can match a class by chance."""

import numpy as np
import torch
from torch import Tensor

from neurologic.predicates.purity.activations import Activations, Matrix
from neurologic.predicates.purity.search import Purest, purity_search

_ROUNDING_STEPS = 4  # units in the last place, at the neuron's magnitude


def purest_varying(
    activations: Matrix, labels: np.ndarray, top_k: int | None, device: torch.device | None
) -> Purest:
    """Run ``purity_search`` on the neurons that vary by more than rounding error."""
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
    # A value near zero may come from cancellation, with the rounding error of typical values.
    typical = ranges[ranges >= epsilon * ranges.max()].median()
    magnitude = low.abs().maximum(high.abs())
    return ranges > epsilon * (_ROUNDING_STEPS * magnitude).maximum(typical)
