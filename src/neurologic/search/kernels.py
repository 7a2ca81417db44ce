"""The search's inner loops, over plain arrays.

A set of rows is an array of 64-bit words, with a bit for each row. ``indices`` lists some rows, and
``gain`` says what covering each of them is worth. Every call is short, so Ctrl-C acts soon.
None returns a tuple of arrays, since numba would turn Ctrl-C into a SystemError there.

They share one file because numba's cache misses a change in any other.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Bits = np.ndarray  # a set of rows
Floats = np.ndarray
Indices = np.ndarray

BINS = 64  # the last is for missing values
_BLOCK = 64  # ranks
_ONE = np.uint64(1)


def compiled(signature: str) -> Callable[[Kernel], Kernel]:
    """Compile a function now, for these types only, so that no later call has to wait."""

    def decorate(function: Kernel) -> Kernel:
        advice = ""
        try:
            kernel = njit(signature, cache=True, nogil=True)(function)
        except RuntimeError:  # neither the source's folder nor the user's cache is writable
            kernel = njit(signature, nogil=True)(function)
            advice = " To keep the result, set NUMBA_CACHE_DIR to a writable folder."
        if kernel.stats.cache_misses:
            _explain_the_wait(advice)
        return cast(Kernel, kernel)

    return decorate


@cache  # so that it prints once
def _explain_the_wait(advice: str) -> None:
    notice = "neurologic is compiling its search. That takes a few seconds, once."
    print(notice + advice, file=sys.stderr)


@intrinsic
def _lowest_bit(typing_context: Any, word: Any = None) -> Any:
    """Return the position of a word's lowest set bit, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, True))

    return types.int64(types.uint64), generate


@compiled("float64(uint64[::1], float64[::1])")
def weight_of(rows: Bits, weights: Floats) -> float:
    total = 0.0
    for index, word in enumerate(rows):
        while word:
            total += weights[64 * index + _lowest_bit(word)]
            word &= word - _ONE
    return total


@compiled("(uint64[::1], uint64[::1], uint64[::1], float64[::1], intp[::1], float64[::1])")
def gains(
    wins: Bits, losses: Bits, inside: Bits, weights: Floats, indices: Indices, gain: Floats
) -> tuple[int, float, float]:
    """Fill ``indices`` and ``gain`` with the wins and losses inside a set.

    It returns their count, and the weight of each kind.
    """
    count, won, lost = 0, 0.0, 0.0
    for index in range(len(inside)):
        word = (wins[index] | losses[index]) & inside[index]
        while word:
            bit: int = _lowest_bit(word)
            row = 64 * index + bit
            weight = weights[row]
            winnings = weight * ((wins[index] >> np.uint64(bit)) & _ONE)
            indices[count], gain[count] = row, 2 * winnings - weight
            won += winnings
            lost += weight - winnings
            count += 1
            word &= word - _ONE
    return count, won, lost


@compiled("float64(uint64[::1], intp[::1], float64[::1])")
def gain_inside(rows: Bits, indices: Indices, gain: Floats) -> float:
    total = 0.0
    for index, row in enumerate(indices):
        total += gain[index] * ((rows[row >> 6] >> np.uint64(row & 63)) & _ONE)
    return total


@compiled("(uint64[:, ::1], intp)")
def first_holding(sets: Bits, n_rows: int) -> Indices:
    """Return the first of some sets that holds each row. The last set holds them all."""
    first = np.empty(n_rows, np.intp)
    for index in range(sets.shape[1]):
        taken = np.uint64(0)
        for position in range(len(sets)):
            word = sets[position, index] & ~taken
            taken |= word
            while word:
                first[64 * index + _lowest_bit(word)] = position
                word &= word - _ONE
    return first


@compiled("(float64[:, ::1], float64[:, ::1])")
def binned(values: Floats, edges: Floats) -> Indices:
    """Count the edges below each value. A feature has ``BINS - 1``, and the last is infinite."""
    bins = np.empty(values.shape, np.uint8)
    for feature in range(len(values)):
        feature_edges = edges[feature]
        for row, value in enumerate(values[feature]):
            below = np.uint64(0)
            for power in range(5, -1, -1):  # a binary search without branches
                step = _ONE << np.uint64(power)
                below += step * np.uint64(feature_edges[below + step - _ONE] < value)
            bins[feature, row] = below if value == value else BINS - 1
    return bins


@compiled("(uint8[:, ::1], intp[::1], float64[::1], intp, intp)")
def histograms(bins: Indices, indices: Indices, gain: Floats, first: int, step: int) -> Floats:
    """Estimate the gain in each bin of each feature, from every ``step``-th row."""
    sums = np.zeros((bins.shape[1], BINS), np.float64)
    for index in range(first, len(indices), step):
        row, amount = bins[indices[index]], gain[index] * step
        for feature in range(len(row)):
            sums[feature, row[feature]] += amount
    return sums


@compiled("(float64[:, ::1], intp, float64[::1], float64)")
def best_net_gains(sums: Floats, n_ordered: int, sizes: Floats, penalty: float) -> Floats:
    """Return what each feature's best condition gains less its penalty. Categories come last."""
    net_gains = np.empty(len(sums), np.float64)
    for feature, values_by_bin in enumerate(sums):
        if feature < n_ordered:
            below, most, least = 0.0, 0.0, 0.0
            for amount in values_by_bin[:-1]:
                below += amount
                most, least = max(most, below), min(least, below)
            net_gain = max(most, below - least) - penalty * sizes[feature]
        else:
            listing, excluding = 0.0, 0.0
            for amount in values_by_bin[:-1]:
                listing += max(amount - penalty / 2, 0.0)
                excluding += max(amount, -penalty / 2)
            net_gain = max(listing, excluding) - penalty / 2
        net_gains[feature] = net_gain + max(values_by_bin[-1], 0.0)
    return net_gains


@compiled("(float64[::1], float64[::1], float64[::1], float64)")
def _peak(by_rank: Floats, net: Floats, gross: Floats, sign: float) -> tuple[float, int]:
    """Return the greatest running sum of ``sign * by_rank``, and how many ranks it takes.

    Only the blocks whose wins alone could lift the sum above the best edge of a block are opened.
    """
    best, count, running = 0.0, 0, 0.0
    for block in range(len(net)):
        running += sign * net[block]
        if running > best:
            best, count = running, (block + 1) * _BLOCK
    before = 0.0
    for block in range(len(net)):
        if before + (gross[block] + sign * net[block]) / 2 > best:
            running = before
            for rank in range(block * _BLOCK, (block + 1) * _BLOCK):
                running += sign * by_rank[rank]
                if running > best:
                    best, count = running, rank + 1
        before += sign * net[block]
    return best, count


@compiled("(int32[::1], intp, intp[::1], float64[::1])")
def best_threshold(
    ranks: Indices, n_ranks: int, indices: Indices, gain: Floats
) -> tuple[float, float, bool, int, int]:
    """Find the best cut of a feature, exactly. A rank of ``n_ranks`` stands for a missing value.

    It returns the gain of the side to keep and of the missing values, whether that side is the low
    one, and the ranks that occur on either side of the cut: -1 and ``n_ranks`` if there are none.
    """
    n_blocks = n_ranks // _BLOCK + 1
    by_rank = np.zeros(n_blocks * _BLOCK, np.float64)
    net, gross = np.zeros(n_blocks, np.float64), np.zeros(n_blocks, np.float64)
    known, missing = 0.0, 0.0
    for index, row in enumerate(indices):
        rank, amount = np.uint32(ranks[row]), gain[index]
        if rank == n_ranks:
            missing += amount
        else:
            known += amount
            by_rank[rank] += amount
            net[rank // _BLOCK] += amount
            gross[rank // _BLOCK] += abs(amount)
    low_gain, low_count = _peak(by_rank, net, gross, 1.0)
    spared, spared_count = _peak(by_rank, net, gross, -1.0)
    keep_low = low_gain >= known + spared
    above = min(low_count if keep_low else spared_count, n_ranks)
    below = above - 1
    while below >= 0 and by_rank[below] == 0:
        below -= 1
    while above < n_ranks and by_rank[above] == 0:
        above += 1
    return max(low_gain, known + spared), missing, keep_low, below, above


@compiled("(float32[:, ::1], intp[::1], intp[::1], float64[::1])")
def weighted_sums(terms: Floats, indices: Indices, chosen: Indices, weights: Floats) -> Floats:
    """Return ``weights @ terms[chosen][:, indices]``, without the copies."""
    sums = np.zeros(len(indices), np.float64)
    for position, term in enumerate(chosen):
        values, weight = terms[term], weights[position]
        for index, row in enumerate(indices):
            sums[index] += weight * values[row]
    return sums


@compiled("(float64[:, :, ::1], intp)")
def best_gini(tallies: Floats, n_ordered: int) -> Floats:
    """Return how far each feature's best split lowers the Gini impurity. Categories come last.

    ``tallies`` holds two histograms: of all the rows, and of those in one of two classes.
    """
    n_rows, n_held = tallies[0, 0].sum(), tallies[1, 0].sum()
    best = np.zeros(tallies.shape[1], np.float64)
    for feature in range(len(best)):
        counts, held = tallies[0, feature], tallies[1, feature]
        for with_missing in range(2 if counts[-1] else 1):
            count, hits = with_missing * counts[-1], with_missing * held[-1]
            for place in range(BINS - with_missing):
                if feature >= n_ordered:  # one category against the rest
                    count, hits = 0.0, 0.0
                count, hits = count + counts[place], hits + held[place]
                surplus = hits * n_rows - count * n_held
                pairs = max(count * (n_rows - count), 1.0)
                best[feature] = max(best[feature], surplus * surplus / (pairs * n_rows))
    return best
