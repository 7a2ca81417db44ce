"""Arranging a layer's tensor as (rows, positions, neurons), and pooling over positions."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import (
    PackedSequence,
    pack_padded_sequence,
    pad_packed_sequence,
    pad_sequence,
)

from neurologic.models.dictionaries import Dictionary

Values = Tensor | PackedSequence

POOLINGS = (None, "first", "last", "mean", "max")
_CODES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Layout:
    """Which axes of a layer's tensor hold the rows and the neurons. The others are positions."""

    rows: int | None = 0  # None if all rows share the tensor
    neurons: tuple[int, ...] = (-1,)  # counted from the end
    folded: int | None = None  # positions per row, if they share the first axis with the rows
    channels: int | None = None  # the number of channels, if this is a flattened feature map
    width: int | None = None  # the number of neurons

    def arrange(self, values: Tensor, n_rows: int, input_sizes: Collection[int]) -> Tensor | None:
        """Return (rows, positions, neurons), or None if the tensor does not have this layout."""
        if self.folded is not None:
            # Rows of unequal length could add up to a multiple of n_rows by chance.
            if len(values) not in [n_rows * size for size in (self.folded, *input_sizes)]:
                return None
            values = values.unflatten(0, (n_rows, -1) if self.rows == 0 else (-1, n_rows))
        if self.rows is None:
            values = values.expand(n_rows, *values.shape)
        if values.ndim == 1:
            values = values[None] if n_rows == 1 else values[:, None]  # one row, squeezed
        if self.channels is not None:
            sizes = (-1, self.channels) if self.neurons == (-1,) else (self.channels, -1)
            values = values.unflatten(1, sizes)
        rows = self.rows or 0
        if values.shape[rows] != n_rows:
            return None
        width = math.prod(values.shape[axis] for axis in self.neurons)
        ends = range(-len(self.neurons), 0)
        return values.movedim((rows, *self.neurons), (0, *ends)).reshape(n_rows, -1, width)

    def neurons_last(self, values: Tensor) -> Tensor:
        """Return a view whose last axes hold the neurons. It needs no number of rows."""
        if self.channels is not None:
            sizes = (-1, self.channels) if self.neurons == (-1,) else (self.channels, -1)
            values = values.unflatten(-1, sizes)
        return values.movedim(self.neurons, tuple(range(-len(self.neurons), 0)))


class Arranged(NamedTuple):
    """A layer's activations, or their codes, and how to pool them."""

    values: Tensor  # (rows, positions, neurons or features)
    pooling: str
    mask: Tensor | None  # (rows, positions), false at padding

    def encoded(self, dictionary: Dictionary) -> "Arranged":
        return self._replace(values=dictionary.encode(self.values))

    def split(self, n_features: int) -> list["Arranged"]:
        """Split the rows into parts whose codes fit in memory, even for a wide autoencoder."""
        step = max(_CODES_AT_ONCE // (n_features * self.values.shape[1]), 1)
        parts = (slice(start, start + step) for start in range(0, len(self.values), step))
        return [
            Arranged(
                self.values[part], self.pooling, None if self.mask is None else self.mask[part]
            )
            for part in parts
        ]

    def pooled(self) -> Tensor:
        """Reduce over the positions that are not padding."""
        values, pooling, mask = self
        n_rows, n_positions, _ = values.shape
        if pooling == "first" or n_positions == 1:
            return values[:, 0]
        if pooling == "last":
            positions = torch.arange(n_positions, device=values.device)
            last = -1 if mask is None else (positions * mask).argmax(1)
            return values[torch.arange(n_rows, device=values.device), last]
        wide = torch.promote_types(values.dtype, torch.float32)
        if mask is None:
            return values.amax(1) if pooling == "max" else values.mean(1, dtype=wide)
        if pooling == "max":
            return values.masked_fill(~mask[:, :, None], -torch.inf).amax(1)
        total = values.masked_fill(~mask[:, :, None], 0).sum(1, dtype=wide)
        return total / mask.sum(1, keepdim=True)

    def pooled_positions(self) -> Tensor:
        """Return a (rows, positions) mask of what ``pooled`` reads."""
        values, pooling, mask = self
        positions = torch.arange(values.shape[1], device=values.device).expand(values.shape[:2])
        if pooling in ("first", "last"):
            return positions == self._replace(values=positions[:, :, None]).pooled()
        return positions >= 0 if mask is None else mask


def is_ragged(values: Values) -> bool:
    return isinstance(values, PackedSequence) or values.is_nested


def padded(values: Values) -> tuple[Tensor, Tensor | None]:
    """Return an ordinary tensor, and each row's length if the rows were packed or nested."""
    if isinstance(values, PackedSequence):
        tensor, lengths = pad_packed_sequence(values, batch_first=True)
        return tensor, lengths.to(tensor.device)
    if values.is_nested:
        rows = list(values.unbind())
        lengths = torch.tensor([len(row) for row in rows], device=values.device)
        return pad_sequence(rows, batch_first=True), lengths
    return values.dequantize() if values.is_quantized else values, None


def unpadded(tensor: Tensor, like: Values) -> Values:
    """Undo ``padded``, after an edit."""
    if isinstance(like, Tensor) and like.is_quantized:
        return torch.quantize_per_tensor(tensor, like.q_scale(), like.q_zero_point(), like.dtype)
    if (lengths := padded(like)[1]) is None:
        return tensor
    if isinstance(like, PackedSequence):
        order = slice(None) if like.sorted_indices is None else like.sorted_indices
        packed = pack_padded_sequence(tensor[order], lengths[order].cpu(), batch_first=True)
        return PackedSequence(packed.data, *like[1:])
    rows = [row[:length] for row, length in zip(tensor, lengths.tolist(), strict=True)]
    return torch.nested.nested_tensor(rows, layout=like.layout)


def up_to(lengths: Tensor, n_positions: int) -> Tensor:
    """Return a (rows, positions) mask of each row's first ``lengths`` positions."""
    return torch.arange(n_positions, device=lengths.device) < lengths[:, None]
