"""Checked, chunked reading of an activation matrix that may not fit in memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from neurologic.models.runtime.devices import has_float64

Matrix = np.ndarray | Tensor

_CPU_CHUNK = 2**19  # values; small enough to stay in cache between operations
_GPU_CHUNK = 2**24
_LABEL_CHUNK = 2**22
_SAMPLE_ROWS = 256


class Group(NamedTuple):
    """Classes of similar size, with the row indices of each, padded to one length."""

    labels: Tensor
    rows: Tensor
    is_padding: Tensor


class Activations:
    """Activations and their labels, delivered in pieces to the device that computes."""

    def __init__(self, values: ArrayLike, labels: ArrayLike, device: torch.device) -> None:
        self.values = values if isinstance(values, Tensor) else np.asarray(values)
        self.labels = labels if isinstance(labels, Tensor) else np.asarray(labels)
        if self.values.ndim != 2 or 0 in self.values.shape:
            raise ValueError(
                "Expected activations of shape (rows, neurons), with at least one of each, got "
                f"{tuple(self.values.shape)}."
            )
        self.n_rows, self.n_neurons = len(self.values), int(self.values.shape[1])
        if tuple(self.labels.shape) != (self.n_rows,):
            raise ValueError(
                f"Expected one label for each of the {self.n_rows} rows of activations, got "
                f"labels of shape {tuple(self.labels.shape)}."
            )
        first = _tensor(self.values[:1, :1], "Activations")
        self.dtype = first.dtype if first.is_floating_point() else torch.float64
        # Half precision widens exactly, and float32 is faster to sort.
        self.working_dtype = torch.promote_types(self.dtype, torch.float32)
        is_possible = self.working_dtype != torch.float64 or has_float64(device)
        self.device = device if is_possible else torch.device("cpu")  # rounding would not be exact
        self.sizes = self._count_classes()

    def chunks(self, neurons: slice) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (values, labels) for consecutive rows."""
        for rows in self._row_slices(neurons.stop - neurons.start):
            labels = _tensor(self.labels[rows], "Labels").to(self.device, torch.int64)
            yield self._read(rows, neurons), labels

    def sample(self, neurons: slice) -> Tensor:
        """Return a few evenly spaced rows."""
        return self._read(slice(0, None, max(self.n_rows // _SAMPLE_ROWS, 1)), neurons)

    def columns(self, neurons: Tensor) -> Tensor:
        """Return whole columns, as a (neurons, rows) tensor."""
        shape = len(neurons), self.n_rows
        columns = torch.empty(shape, dtype=self.working_dtype, device=self.device)
        for rows in self._row_slices(len(neurons)):
            columns[:, rows] = self._read(rows, neurons).T
        return columns

    @cached_property
    def groups(self) -> list[Group]:
        """Group the classes whose sizes are within a factor of two, so that padding stays small."""
        labels = _tensor(self.labels, "Labels").to(self.device, torch.int64)
        by_class = labels.argsort(stable=True)
        starts = self.sizes.cumsum(0) - self.sizes
        halvings = (self.sizes.max() / self.sizes).log2().long()
        groups = []
        for count in halvings.unique():
            members = (halvings == count).nonzero()[:, 0]
            sizes = self.sizes[members, None]
            places = torch.arange(int(sizes.max()), device="cpu")
            rows = by_class[(starts[members, None] + places.minimum(sizes - 1)).to(self.device)]
            groups.append(Group(members, rows, (places >= sizes).to(self.device)))
        return groups

    def _row_slices(self, width: int) -> Iterator[slice]:
        step = max((_CPU_CHUNK if self.device.type == "cpu" else _GPU_CHUNK) // width, 1)
        return (slice(start, start + step) for start in range(0, self.n_rows, step))

    def _read(self, rows: slice, neurons: slice | Tensor) -> Tensor:
        index = neurons if isinstance(neurons, slice) else neurons.numpy()
        if isinstance(self.values, Tensor) and isinstance(neurons, Tensor):
            whole = self.values[rows]  # gather uses every core, and indexing only one
            values = whole.gather(1, neurons.to(whole.device).expand(len(whole), -1))
        else:
            values = _tensor(self.values[rows][:, index], "Activations")
        values = values.to(self.device, self.working_dtype)
        # The sum is the cheap test, but it can overflow on finite values.
        if not values.sum().isfinite() and not values.isfinite().all():
            row, column = (~values.isfinite()).nonzero()[0].tolist()
            raise ValueError(
                f"Activations hold NaN or infinity, as at row {range(self.n_rows)[rows][row]}, "
                f"neuron {np.arange(self.n_neurons)[index][column]}. Check the input for missing "
                "values, and the network for overflow."
            )
        return values

    def _count_classes(self) -> Tensor:
        advice = "Labels must be the integers 0 to classes - 1, as sklearn's LabelEncoder gives"
        sizes = torch.zeros(0, dtype=torch.int64, device="cpu")
        for start in range(0, self.n_rows, _LABEL_CHUNK):
            labels = _tensor(self.labels[start : start + _LABEL_CHUNK], "Labels").cpu()
            whole = labels.long()
            wrong = (whole < 0) | (whole >= self.n_rows) | (whole.double() != labels.double())
            if wrong.any():
                raise ValueError(f"{advice}, got {labels[wrong][0].item()} in {self.n_rows} rows.")
            counts = whole.bincount(minlength=len(sizes))
            counts[: len(sizes)] += sizes
            sizes = counts
        if sizes.count_nonzero() < 2:
            raise ValueError("Purity compares classes, but the labels hold only one class.")
        if not sizes.all():
            raise ValueError(f"{advice}, but no row has label {int(sizes.argmin())}.")
        return sizes


def _tensor(values: Matrix, what: str) -> Tensor:
    if isinstance(values, Tensor):
        return values
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be real numbers, got dtype {values.dtype}.")
    # torch cannot share memory that is read-only, reversed or of the other byte order.
    if not (values.flags.writeable and values.dtype.isnative) or min(values.strides) < 0:
        values = np.array(values, dtype=values.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(values)
