"""The exact search for each class's purest neurons.

Purity is handled as the integer ``(purity - 1) * inside * outside``, called a score, where
``inside`` and ``outside`` count the rows in and out of the class. Ties are therefore exact.

A histogram bounds every neuron's score in one pass. Only the neurons that could reach a
class's top k are then searched exactly: by sorting, or by narrowing if a column is too tall.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from neurologic._checks import check_count
from neurologic.networks.devices import Device, resolve_device
from neurologic.predicates import _scans
from neurologic.predicates._activations import Activations

_SORTED_VALUES = 2**24  # values held for sorting at once
_CPU_SCANNED_VALUES = 2**20  # of those, scanned at once; a scan needs several times their memory
_TALL_ROWS = 2**22  # taller columns are narrowed instead
_HISTOGRAM_CELLS = 2**21


class Purest(NamedTuple):
    """Each class's purest predicates ``z[:, neuron] >= threshold``, as (classes, k) tensors."""

    neuron: Tensor
    threshold: Tensor
    purity: Tensor
    support: Tensor


@torch.no_grad()
def purity_search(
    activations: Any, labels: Any, *, top_k: int | None = None, device: Device | None = None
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
    >>> found = purity_search([[0.0, 5.0], [1.0, 3.0], [2.0, 1.0]], [0, 0, 1], top_k=1)
    >>> found.neuron.tolist(), found.threshold.tolist(), found.purity.tolist()
    ([[1], [0]], [[2.0], [1.5]], [[2.0], [2.0]])
    """
    check_count("top_k", top_k, optional=True)
    data = Activations(activations, labels, resolve_device(device))
    k = min(top_k or data.n_neurons, data.n_neurons)
    n_classes = len(data.sizes)

    # Finer bins prune more, but only pay while they hold many rows.
    bins = min(max(int((data.n_rows / n_classes) ** 0.5), 32), 256)
    width = max(_HISTOGRAM_CELLS // (n_classes * bins), 1)
    best = _scans.Splits.none(n_classes, 0, data.dtype)
    for start in range(0, data.n_neurons, width):
        block = slice(start, min(start + width, data.n_neurons))
        wanted = _contenders(data, block, bins, k, best.score)
        kept = wanted.any(0).nonzero()[:, 0]
        step = max(_SORTED_VALUES // data.n_rows, 1) if data.n_rows <= _TALL_ROWS else 1
        splits = [
            _search(data, start + part, wanted[:, part]) for part in kept.split(step) if len(part)
        ]
        best = _scans.Splits.top([best, *splits], k)

    pairs = (data.sizes * (data.n_rows - data.sizes))[:, None]
    purity = 1 + best.score.double() / pairs
    return Purest(best.neuron, _midway(best.below, best.value), purity, best.support)


def _contenders(data: Activations, block: slice, bins: int, k: int, leaders: Tensor) -> Tensor:
    """Mark the (class, neuron) pairs of a block that could reach their class's top k."""
    n_classes, width = len(data.sizes), block.stop - block.start
    if k == data.n_neurons or k > leaders.shape[1] + width:
        return torch.ones(n_classes, width, dtype=torch.bool)
    counts = _scans.histogram(data.sample(block), data.chunks(block), n_classes, bins)
    lower, upper = (bound.cpu() for bound in _scans.bounds(counts))
    floor = torch.cat([leaders, lower], dim=1).topk(k).values[:, -1:]
    return upper >= floor


def _search(data: Activations, neurons: Tensor, wanted: Tensor) -> _scans.Splits:
    if data.n_rows > _TALL_ROWS:
        column = slice(int(neurons), int(neurons) + 1)
        return _scans.narrow(lambda: data.chunks(column), data.sizes.to(data.device), int(neurons))
    splits = _scans.Splits.none(len(wanted), len(neurons), data.dtype)
    splits.neuron[:] = neurons
    columns = data.columns(neurons)
    ranked = _scans.sort(columns)
    scanned = _CPU_SCANNED_VALUES if data.device.type == "cpu" else _SORTED_VALUES
    for label, rows in enumerate(data.rows_by_class):
        contenders = wanted[label].nonzero()[:, 0]
        for picked in filter(len, contenders.split(max(scanned // data.n_rows, 1))):
            there = picked.to(data.device)
            found = _scans.scan(ranked[there], columns[there[:, None], rows])
            for field, values in zip(splits[1:], found, strict=True):
                field[label, picked] = values.to("cpu", field.dtype)
    return splits


def _midway(below: Tensor, value: Tensor) -> Tensor:
    middle = below / 2 + value / 2  # halved first, since the sum may overflow
    return torch.where((below < middle) & (middle <= value), middle, value)
