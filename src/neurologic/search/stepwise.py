"""Choosing a scorecard's lines: add those with the best score test, and drop the weakest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from neurologic._utils.progress import progress_bar
from neurologic.logic.lexicons import Line, LinePart
from neurologic.logic.rounding import shortest_between
from neurologic.search.lines import BinnedTable, Split, Splits, design_of
from neurologic.search.objective import RIDGE, Objective, hessians

_GROWING_ROUNDS = 10
_SWAPPING_ROUNDS = 14
_OVERGROWTH = 1.2
_SWAPPED = 0.1  # of the lines, in a round
_SWAPS = 6
_SWAP_COST = 0.05
_TESTED_ROWS = 8000
_ROUNDING_LOSS = 2e-4  # the fraction of the loss that a shorter threshold may add


@dataclass
class Stepwise:
    """A search on the rows ``indices`` of a table, to which ``objective`` belongs."""

    table: BinnedTable
    indices: np.ndarray
    objective: Objective
    max_length: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.bins = self.table.bins.take(self.indices, axis=1)
        self.size = cache(self.table.size)
        self.lines: list[Splits] = []
        self.design = design_of([], self.bins)
        start = np.zeros((len(self.objective.targets), 1), np.float32)
        self.coefficients = self.objective.fitted(self.design, start, steps=10)

    def search(self, max_lines: int) -> tuple[list[Line], np.ndarray]:
        """Grow the card beyond its size, shrink it, and swap lines. Return them, with weights."""
        largest = math.ceil(_OVERGROWTH * max_lines)
        fractions = np.linspace(0, 1, _GROWING_ROUNDS + 1)[1:] ** 1.5  # the first lines matter most
        growing = np.unique(np.ceil(fractions * largest).astype(int)).tolist()
        shrinking = np.linspace(largest, max_lines, 4).astype(int)[1:].tolist()
        sizes = growing + shrinking + [max_lines] * _SWAPPING_ROUNDS
        with progress_bar("Choosing lines", len(sizes), "round") as bar:
            for size in sizes:
                growth = size - len(self.lines)
                self._round(growth if growth > 0 else math.ceil(_SWAPPED * size), size)
                bar.update()
        threshold = cache(self._threshold)

        def written(split: Split) -> LinePart:
            beside = self.table.neighbours(split)
            return self.table.condition(split, beside and threshold(split.feature, *beside))

        lines = [Line(tuple(map(written, line))) for line in self.lines]
        distinct = list(dict.fromkeys(lines))  # two can become one as their thresholds are rounded
        return distinct, self.coefficients[:, [0, *(1 + lines.index(line) for line in distinct)]]

    def _round(self, n_added: int, size: int) -> None:
        """Choose among candidates by a quadratic model of the loss, and refit on all the rows."""
        bins, slopes = self._telling_rows()
        candidates = self.table.candidates(self.lines, self.max_length, bins, slopes, self.rng)
        pool = list(dict.fromkeys([*self.lines, *candidates]))
        design = design_of(pool, bins)
        present = np.pad(self.coefficients, [(0, 0), (0, len(pool) - len(self.lines))])
        model = Quadratic(design, present, slopes[0], slopes[1], [0, *map(self.size, pool)])
        chosen = list(range(1 + len(self.lines)))
        for _ in range(n_added):
            chosen += model.best_addition(chosen)
        while len(chosen) > 1 + size:
            chosen.remove(model.weakest(chosen))
        for _ in range(_SWAPS):
            if (swapped := model.swapped(chosen)) == chosen:
                break
            chosen = swapped

        lines = [pool[index - 1] for index in chosen[1:]]
        design, loss = design_of(lines, self.bins), self.objective.loss
        start = min(model.solution(chosen), present[:, chosen], key=lambda c: loss(design, c))
        coefficients = self.objective.fitted(design, start, steps=2)
        is_better = loss(design, coefficients) < loss(self.design, self.coefficients)
        if is_better or len(self.lines) > size:
            self.lines, self.design, self.coefficients = lines, design, coefficients

    def _telling_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Sample rows by how much they say, since most lie far from any boundary."""
        slopes = np.array(self.objective.slopes(self.coefficients @ self.design))
        importance = sum(part / (part.sum() + 1e-30) for part in np.abs(slopes).sum(1))
        chances = np.minimum(importance * _TESTED_ROWS / 2, 1)
        drawn = np.flatnonzero(self.rng.random(len(chances)) < chances)
        return self.bins.take(drawn, axis=1), slopes.take(drawn, axis=2) / chances[drawn]

    def _threshold(self, feature: int, low: int, high: int) -> float:
        """Cut exactly between two bins, and round as far as the loss allows."""
        all_bins = self.table.bins[feature]
        numbers = self.table.rows.numbers(self.table.names[feature])
        distinct = np.unique(numbers[(all_bins == low) | (all_bins == high)])
        near = np.flatnonzero((self.bins[feature] == low) | (self.bins[feature] == high))
        nearby = Objective(self.objective.targets[:, near], near, self.objective.is_number)
        bins, losses = self.bins[:, near], []
        for side in (low, high):
            bins[feature] = side
            losses.append(nearby.losses(self.coefficients @ design_of(self.lines, bins)))
        ranks = np.searchsorted(distinct, numbers[self.indices[near]])
        extra = (losses[0] - losses[1]) * self.objective.weights[near]
        costs = np.bincount(ranks, extra, len(distinct)).cumsum()[:-1]  # of a cut above each value
        slack = _ROUNDING_LOSS * self.objective.loss(self.design, self.coefficients)
        too_costly = np.flatnonzero(np.r_[True, costs > costs.min() + slack, True])
        place = np.searchsorted(too_costly, costs.argmin() + 1)
        below, above = distinct[too_costly[place - 1]], distinct[too_costly[place] - 1]
        return shortest_between(below, above, or_low=True)


class Quadratic:
    """The loss near some coefficients, from which any subset of lines can be judged at once."""

    def __init__(
        self,
        design: np.ndarray,
        coefficients: np.ndarray,
        gradient: np.ndarray,
        curvature: np.ndarray,
        sizes: list[float],
    ) -> None:
        self.hessians = hessians(design, curvature)
        moments = (self.hessians @ coefficients[..., None])[..., 0]
        self.pull = gradient @ design.T + moments - RIDGE * coefficients  # the slope at 0
        self.sizes = np.array(sizes)

    def solution(self, chosen: list[int]) -> np.ndarray:
        return self._solved(chosen)[1].astype(np.float32)

    def best_addition(self, chosen: list[int]) -> list[int]:
        """Return the line that gains most for its size with the others refitted, if any does."""
        gains = _gains(*self._score_tests(chosen))[1:] / self.sizes[1:]
        return [1 + int(gains.argmax())] if gains.any() else []

    def weakest(self, chosen: list[int]) -> int:
        inverse, solution = self._solved(chosen)
        costs = (solution**2 / inverse.diagonal(axis1=1, axis2=2)).sum(0)
        return chosen[1 + int((costs[1:] / self.sizes[chosen[1:]]).argmin())]

    def swapped(self, chosen: list[int]) -> list[int]:
        """Make the best exchange of one line for another, if any helps."""
        if len(chosen) == 1:
            return chosen
        inverse, solution = self._solved(chosen)
        slopes, unexplained = self._score_tests(chosen)
        # Without one line, each candidate regains its share of what that line explained.
        shares = (inverse @ self.hessians[:, chosen])[:, 1:]
        variances = inverse.diagonal(axis1=1, axis2=2)[:, 1:, None]
        weights = solution[:, 1:, None]
        slopes = slopes[:, None] + shares * weights / variances
        gains = _gains(slopes, unexplained[:, None] + shares**2 / variances)
        costs = (weights**2 / variances).sum(0)
        gains -= costs + costs.min() * (self.sizes - self.sizes[chosen[1:], None] + _SWAP_COST)
        gains[:, chosen] = 0
        place, line = divmod(int(gains.argmax()), len(self.sizes))
        return [*chosen[: place + 1], line, *chosen[place + 2 :]] if gains.max() > 0 else chosen

    def _score_tests(self, chosen: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope and the curvature along each line, with the chosen ones refitted."""
        inverse, solution = self._solved(chosen)
        shared = self.hessians[:, chosen]
        unexplained = self.hessians.diagonal(axis1=1, axis2=2) - (inverse @ shared * shared).sum(1)
        return self.pull - (solution[:, None] @ shared)[:, 0], unexplained

    def _solved(self, chosen: list[int]) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(self.hessians[:, chosen][:, :, chosen])
        return inverse, (inverse @ self.pull[:, chosen, None])[..., 0]


def _gains(slopes: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    is_new = curvature > 3 * RIDGE  # a copy of a line would only halve its ridge
    return (is_new * slopes**2 / np.maximum(curvature, RIDGE)).sum(0)


def pruned(
    design: np.ndarray, coefficients: np.ndarray, objective: Objective
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Drop the weakest line again and again. Yield the design's rows that remain, refitted."""
    kept = list(range(len(design)))
    while True:
        coefficients = objective.fitted(part := design[kept], coefficients, steps=3)
        yield list(kept), coefficients
        if len(kept) == 1:
            return
        slopes = objective.slopes(coefficients @ part)
        model = Quadratic(part, coefficients, *slopes, [1] * len(kept))
        others = list(range(len(kept)))
        for _ in range(math.ceil(len(kept) / 6)):
            others.remove(model.weakest(others))
        kept, coefficients = [kept[index] for index in others], model.solution(others)
