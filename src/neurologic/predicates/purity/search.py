"""The exact search for each class's purest neurons.

Purity is handled as the integer ``(purity - 1) * inside * outside``, called a score, where
``inside`` and ``outside`` count the rows in and out of the class. Ties are therefore exact.

A histogram bounds every neuron's score in one pass. Only the (class, neuron) pairs that could reach
a class's top k are then searched exactly, all at once: by sorting, or by narrowing if a column is
too tall. Nothing loops over classes. Work is split only to bound memory.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from neurologic._utils.checks import check_count
from neurologic.models.runtime.devices import Device, resolve_device
from neurologic.predicates.purity import scans
from neurologic.predicates.purity.activations import Activations, Matrix

_SORTED_VALUES = 2**23  # held at once; their scan needs up to twenty times their memory
_WIDE = 8192  # neurons; such a matrix, as of an autoencoder's codes, leaves less memory to sort in
_HISTOGRAM_CELLS = 2**24
_CPU_HISTOGRAM_CELLS = 2**21
_BOUNDED_PAIRS = 2**22
_TALL_ROWS = 2**22  # taller columns are narrowed instead
_EXACT_FLOATS = 2**24
_ROUNDING_STEPS = 4  # units in the last place, at the neuron's magnitude


class Purest(NamedTuple):
    """Each class's purest predicates ``z[:, neuron] >= threshold``, as (classes, k) tensors."""

    neuron: Tensor
    threshold: Tensor
    purity: Tensor
    support: Tensor


@torch.no_grad()
def purity_search(
    activations: ArrayLike | Tensor,
    labels: ArrayLike | Tensor,
    *,
    top_k: int | None = None,
    device: Device | None = None,
) -> Purest:
    """Find the neurons, and the thresholds on them, that best separate each class.

    The purity of ``z >= t`` for a class is ``P(z >= t | class) + P(z < t | another class)``,
    from 1 (useless) to 2 (perfect). The result is exact, ties included. The input is read in
    chunks, so it may be a memory-mapped array larger than RAM.

    Parameters
    ----------
    activations : array or tensor of shape (rows, neurons)
        Finite values.
    labels : array or tensor of shape (rows,)
        Integers from 0 to classes - 1, each of which occurs.
    top_k : int, optional
        Neurons to keep per class. All by default, or if there are fewer.
    device : str or torch.device, optional
        Where to compute. CUDA by default if there is one.

    Returns
    -------
    named tuple
        CPU tensors ``neuron``, ``threshold``, ``purity`` and ``support`` (the rows on which the
        predicate holds), each of shape (classes, k), purest first. A threshold has the dtype of
        the activations and lies midway between two neighbouring values. Of a neuron's equally
        pure thresholds the higher wins, and of equally pure neurons the lower index.

    Examples
    --------
    >>> from neurologic import purity_search
    >>> purest = purity_search([[0.0, 5.0], [1.0, 3.0], [2.0, 1.0]], [0, 0, 1], top_k=1)
    >>> purest.neuron.tolist(), purest.threshold.tolist(), purest.purity.tolist()
    ([[1], [0]], [[2.0], [1.5]], [[2.0], [2.0]])
    """
    check_count("top_k", top_k, optional=True)
    data = Activations(activations, labels, resolve_device(device))
    k = min(top_k or data.n_neurons, data.n_neurons)
    best = scans.Splits.none((len(data.sizes), 0), data.working_dtype, data.device)
    sorted_values = _SORTED_VALUES // (8 if data.n_neurons > _WIDE else 1)
    for block in _slices(0, data.n_neurons, _BOUNDED_PAIRS // len(data.sizes)):
        wanted = _contenders(data, block, k, best.score)
        kept = wanted.any(0).nonzero()[:, 0]
        step = max(sorted_values // data.n_rows, 1) if data.n_rows <= _TALL_ROWS else 1
        parts = filter(len, kept.split(step))
        splits = [_search(data, block.start + part, wanted[:, part]) for part in parts]
        best = scans.Splits.top([best, *splits], k)

    best = scans.Splits(*(field.cpu() for field in best))  # some devices have no float64
    pairs = (data.sizes * (data.n_rows - data.sizes))[:, None]
    below, value = best.below.to(data.dtype), best.value.to(data.dtype)
    middle = below / 2 + value / 2  # halved first, since the sum may overflow
    threshold = torch.where((below < middle) & (middle <= value), middle, value)
    return Purest(best.neuron, threshold, 1 + best.score.double() / pairs, best.support)


def purest_varying(
    activations: Matrix, labels: np.ndarray, top_k: int | None, device: torch.device | None
) -> Purest:
    """Search without the neurons that vary only by rounding, which can match a class by chance."""
    purest = purity_search(activations, labels, top_k=top_k, device=device)
    data = Activations(activations, labels, torch.device("cpu"))
    low = high = data.sample(slice(0, data.n_neurons))[0]
    for values, _ in data.chunks(slice(0, data.n_neurons)):
        low, high = low.minimum(values.amin(0)), high.maximum(values.amax(0))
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


def _varies(low: Tensor, high: Tensor) -> Tensor:
    epsilon = torch.finfo(low.dtype).eps
    ranges = (high - low).nan_to_num()  # which may overflow
    # A value near zero may come from cancellation, with the rounding error of typical values.
    typical = ranges[ranges >= epsilon * ranges.max()].median()
    magnitude = low.abs().maximum(high.abs())
    return ranges > epsilon * (_ROUNDING_STEPS * magnitude).maximum(typical)


def _slices(start: int, stop: int, width: int) -> list[slice]:
    return [slice(i, min(i + max(width, 1), stop)) for i in range(start, stop, max(width, 1))]


def _contenders(data: Activations, block: slice, k: int, leaders: Tensor) -> Tensor:
    """Mark, on the host, the (class, neuron) pairs that could reach their class's top k."""
    n_classes, width = len(data.sizes), block.stop - block.start
    if k == data.n_neurons or k > leaders.shape[1] + width:
        return torch.ones(n_classes, width, dtype=torch.bool, device="cpu")
    # Finer bins prune more, but only pay while they hold many rows.
    useful_bins = max(int((data.n_rows / n_classes) ** 0.5), 32)
    bins = min(useful_bins, 256, max(_EXACT_FLOATS // n_classes, 1))
    cells = _CPU_HISTOGRAM_CELLS if data.device.type == "cpu" else _HISTOGRAM_CELLS
    counter = torch.int32 if data.n_rows < 2**31 else torch.int64
    bounds = []
    for part in _slices(block.start, block.stop, cells // (n_classes * bins)):
        counts = scans.histogram(data.sample(part), data.chunks(part), n_classes, bins, counter)
        bounds.append([bound.amax(-1) for bound in scans.cell_bounds(counts)])
    lower, upper = (torch.cat(parts, dim=1) for parts in zip(*bounds, strict=True))
    floor = torch.cat([leaders, lower], dim=1).topk(k).values[:, -1:]
    return (upper >= floor).cpu()


def _search(data: Activations, neurons: Tensor, wanted: Tensor) -> scans.Splits:
    device = data.device
    if data.n_rows > _TALL_ROWS:
        column = slice(int(neurons), int(neurons) + 1)
        return scans.narrow(lambda: data.chunks(column), data.sizes.to(device), int(neurons))
    splits = scans.Splits.none((len(wanted), len(neurons)), data.working_dtype, device)
    splits.neuron[:] = neurons.to(device)
    columns = data.columns(neurons)
    ranked = scans.sort(columns)
    for group in data.groups:
        is_wanted = wanted[group.labels]
        member, neuron = is_wanted.nonzero().T
        if not len(member):
            continue
        label, place = group.labels[member], is_wanted.cumsum(0)[member, neuron] - 1
        indices = torch.stack([member, neuron, label, place, data.sizes[label]]).to(device)
        most_places = int(place.max()) + 1
        member, neuron, label, place, size = indices
        cells = group.rows.index_select(0, member).add_(neuron[:, None] * data.n_rows)
        values = columns.flatten().index_select(0, cells.flatten()).view(cells.shape)
        values.masked_fill_(group.is_padding.index_select(0, member), -torch.inf)
        cuts = scans.scan(ranked, values, scans.Pairs(neuron, place, size, most_places))
        for field, results in zip(splits[1:], cuts, strict=True):
            field[label, neuron] = results
    return splits
