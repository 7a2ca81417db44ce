"""The tensor work of the purity search. Each function stays on the device of its input."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

Chunks = Iterable[tuple[Tensor, Tensor]]

_TRIED_FIRST = 512  # of a class's values
_NARROWING_CELLS = 2**20
_NARROWING_EDGES = 4096


class Splits(NamedTuple):
    """The best cut ``z >= value`` per (class, neuron). ``below`` is the next lower value."""

    neuron: Tensor
    score: Tensor
    value: Tensor
    below: Tensor
    support: Tensor

    @classmethod
    def none(cls, shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> "Splits":
        """Return placeholders that lose to every real cut, whose score is at least 0."""
        kinds = torch.int64, torch.int64, dtype, dtype, torch.int64
        return cls(*(torch.full(shape, -1, dtype=kind, device=device) for kind in kinds))

    @classmethod
    def top(cls, parts: list["Splits"], k: int) -> "Splits":
        """Keep each class's k best. Ties go to the earlier part."""
        by_field = zip(*parts, strict=True)
        fields = [torch.cat([tensor.to(same[0]) for tensor in same], dim=1) for same in by_field]
        order = cls(*fields).score.argsort(dim=1, descending=True, stable=True)[:, :k]
        return cls(*(field.gather(1, order) for field in fields))


def histogram(
    sample: Tensor, chunks: Chunks, n_classes: int, bins: int, dtype: torch.dtype
) -> Tensor:
    """Count rows by (class, neuron, bin), with the highest bin first.

    The bounds hold for any binning that keeps order, so a sample may set the range, and values
    outside it fall in the end bins.
    """
    low, high = sample.amin(0), sample.amax(0)
    limits = torch.finfo(sample.dtype)
    scale = ((bins - 1) / (high - low)).clamp(limits.tiny, limits.max)
    counts = sample.new_zeros((len(low), n_classes * bins), dtype=dtype)
    increment = counts.new_ones(())
    floats = sample.new_empty(0)
    cells = counts.new_empty(0, dtype=torch.int64)
    for values, labels in chunks:
        # The buffers are reused, since fresh memory costs more than the arithmetic does.
        torch.sub(high, values, out=floats.resize_(values.shape))
        floats.mul_(scale).clamp_(0, bins - 1).floor_()
        # Whole numbers this small are exact as floats, which are faster to add than int64.
        floats.add_((labels * bins).to(floats.dtype).unsqueeze(1))
        cells.resize_(values.shape).copy_(floats)
        counts.scatter_add_(1, cells.T, increment.expand(cells.T.shape))
    return counts.view(len(low), n_classes, bins).transpose(0, 1)


def cell_bounds(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the score of cutting at each bin's floor, and the most a cut inside could score.

    The highest bin comes first.
    """
    in_class = counts.cumsum(-1)
    all_classes = counts.sum(0, keepdim=True)
    total = all_classes.cumsum(-1)
    size = in_class.narrow(-1, -1, 1).clone()
    n_rows = total.narrow(-1, -1, 1)
    at_floor = in_class.mul_(n_rows).addcmul_(total, size, value=-1)
    # At best, a cut inside the bin keeps the class's own rows and sheds all the others.
    return at_floor, (all_classes - counts).mul_(size).add_(at_floor)


def sort(rows: Tensor) -> Tensor:
    if rows.device.type == "cpu":  # numpy's SIMD sort is several times as fast as torch's
        return torch.from_numpy(np.sort(rows.numpy()))
    return rows.sort().values


class Pairs(NamedTuple):
    """Some (class, neuron) pairs. ``place`` counts the pairs that share a neuron."""

    neuron: Tensor
    place: Tensor
    size: Tensor  # of the class
    most_places: int


def scan(ranked: Tensor, in_class: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Find each pair's best cut: (score, value, below, support).

    ``ranked`` has a sorted row for each neuron, and ``in_class`` a row of the class's values for
    each pair, padded with -inf. The best cut always sits at one of those, so only they are tried.
    """
    n_rows = ranked.shape[1]
    in_class = sort(in_class).flip(1)
    ranks = _promising_ranks(ranked, in_class, pairs)
    values = in_class.gather(1, ranks)
    scores, n_below = _score(ranked, values, ranks, pairs)
    score, best = scores.max(1, keepdim=True)
    n_below = n_below.gather(1, best).flatten().long()
    below = ranked[pairs.neuron, (n_below - 1).clamp(min=0)]
    return score.flatten(), values.gather(1, best).flatten(), below, n_rows - n_below


def _promising_ranks(ranked: Tensor, in_class: Tensor, pairs: Pairs) -> Tensor:
    """Try a few of each pair's values, and return a run of ranks that holds all its best cuts."""
    n_rows, width = ranked.shape[1], in_class.shape[1]
    every_rank = torch.arange(width, device=in_class.device).expand_as(in_class)
    stride = width // _TRIED_FIRST
    if stride < 2:
        return every_rank
    tried = every_rank[:, ::stride]
    scores, _ = _score(ranked, in_class[:, ::stride], tried, pairs)
    # At best, the ranks up to the next one tried add the class's own rows and no others.
    could_win = scores + (stride - 1) * n_rows >= scores.amax(1, keepdim=True)
    first = tried.where(could_win, width).amin(1, keepdim=True)
    last = tried.where(could_win, 0).amax(1, keepdim=True)
    length = int((last - first).max()) + stride
    return (first + every_rank[:, :length]).clamp_(max=width - 1)


def _score(ranked: Tensor, values: Tensor, ranks: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """Score the cuts at a class's values, given their ranks in it, and count the rows below."""
    n_rows, width = ranked.shape[1], values.shape[1]
    # One search serves all the pairs, once those of a neuron stand side by side.
    side_by_side = values.new_full((len(ranked), pairs.most_places, width), -torch.inf)
    side_by_side.index_put_((pairs.neuron, pairs.place), values)
    n_below = torch.searchsorted(ranked, side_by_side.flatten(1), out_int32=True)
    line = pairs.neuron * pairs.most_places + pairs.place
    n_below = n_below.view(-1, width).index_select(0, line)
    # This undercounts all but the last of equal values, so a cut inside a tie never wins. Nor does
    # padding, which scores 0, as the class's lowest value does at worst.
    size = pairs.size.unsqueeze(1)
    n_in_class = (ranks + 1).minimum(size)
    return n_in_class.mul_(n_rows).addcmul_(n_below - n_rows, size), n_below


def narrow(read: Callable[[], Chunks], sizes: Tensor, neuron: int) -> Splits:
    """Find every class's best cut on one column that is too tall to sort.

    Bins are split at sampled values until each either cannot beat the best cut so far, or holds
    a single value.
    """
    n_classes, n_rows = len(sizes), int(sizes.sum())
    budget = max(min(_NARROWING_CELLS // n_classes, _NARROWING_EDGES), 2)
    stride = max(n_rows // budget, 1)
    edges = torch.cat([values[::stride, 0].clone() for values, _ in read()]).unique()
    edges = torch.cat([edges.new_tensor([-torch.inf]), edges])
    unsettled = torch.ones_like(edges, dtype=torch.bool)
    while True:
        counts = sizes.new_zeros(n_classes * len(edges))
        tops = torch.full_like(edges, -torch.inf)
        for values, labels in read():
            cell = torch.bucketize(values[:, 0].contiguous(), edges, right=True) - 1
            counts += (labels * len(edges) + cell).bincount(minlength=len(counts))
            tops.scatter_reduce_(0, cell, values[:, 0], "amax")
        counts = counts.view(n_classes, -1)
        lower, upper = cell_bounds(counts.flip(1))
        score, from_top = lower.max(1)
        best = len(edges) - 1 - from_top
        unsettled &= (upper >= score[:, None]).any(0).flip(0) & (tops > edges)
        if not unsettled.any():
            break
        stride = max(int(counts[:, unsettled].sum()) // budget, 1)
        # Settled bins merge with their neighbours, which keeps the number of edges small.
        keep = unsettled | unsettled.roll(1)
        keep[0] = keep[best] = True
        new_edges = [edges[keep]]
        for values, _ in read():
            column = values[:, 0].contiguous()
            cell = torch.bucketize(column, edges, right=True) - 1
            new_edges.append(column[unsettled[cell] & (column > edges[cell])][::stride].clone())
        finer = torch.cat(new_edges).unique()
        unsettled = unsettled[torch.bucketize(finer, edges, right=True) - 1]
        edges = finer

    support = counts.sum(0).flip(0).cumsum(0).flip(0)[best]
    fields = torch.full_like(best, neuron), score, edges[best], tops[best - 1], support
    return Splits(*(field[:, None] for field in fields))
