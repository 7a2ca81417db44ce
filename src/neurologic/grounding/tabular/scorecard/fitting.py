"""From a sample of rows to a scorecard: its target, its size and its whole points."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax, xlogy

from neurologic import search
from neurologic.grounding.tabular.sample import Sample
from neurologic.logic import Line, Points
from neurologic.logic.kinds import common_categories
from neurologic.logic.rows import Rows
from neurologic.rules.measures import FEWEST_TO_HOLD_OUT, balanced_agreement, held_out_rows
from neurologic.search.objective import Objective
from neurologic.search.screening import columns_to_search

_SHARPENING = 2  # of the logits, which draws the fit to the boundary
_TYPICAL_LEAD = 4  # in log odds. An unsure network is sharpened further, to this.
_TOLERANCE = 0.002  # the fraction of a constant's loss that a smaller card may give up
_NEARLY_PERFECT = 0.997
_MOST_POINTS = 100
_DIGITS = 2  # of a regressor's standard deviation, beyond the first
_START_DIGITS = 8


def class_targets(margins: np.ndarray) -> np.ndarray:
    """Return each class's probability, sharpened. Unlike a label, it shows a near miss."""
    margins = np.nan_to_num(margins, posinf=1e30, neginf=-1e30)
    lead = float(np.median(np.ptp(np.sort(margins)[:, -2:], axis=1)))
    return softmax(margins * max(_SHARPENING, _TYPICAL_LEAD / (lead or 1)), axis=1)


class CardFit:
    """A scorecard with fractional weights, for a number or for (rows, classes) of probabilities."""

    def __init__(self, sample: Sample, targets: np.ndarray, edges: Sequence[float] | None) -> None:
        self.sample = sample
        self.edges = edges  # of a regressor's bands
        self.mean, self.spread = 0.0, 1.0
        if edges is not None:
            self.mean, self.spread = float(targets.mean()), float(targets.std()) or 1.0
        scaled = (targets.T - self.mean) / self.spread
        scores = scaled[1:] if len(scaled) == 2 else scaled  # the first of two classes stays at 0
        self.objective = Objective(scores, sample.weights, is_number=edges is not None)
        self.curve: pd.DataFrame | None = None

    def fit(self, max_lines: int, max_length: int, rng: np.random.Generator) -> None:
        """Search on most rows, choose a size on the others, and refit the weights on all."""
        sample = self.sample
        rows = Rows(sample.frame)
        codes = pd.factorize(sample.target)[0]
        numeric, categorical = columns_to_search(rows, codes)
        categories = {name: common_categories(sample.rows, name) for name in categorical}
        table = search.BinnedTable(rows, numeric, categories)
        held_real = held_out_rows(codes[: len(sample.rows)], rng)
        is_held = np.isin(sample.origins, held_real) & (len(sample.rows) >= FEWEST_TO_HOLD_OUT)
        seen = np.flatnonzero(~is_held)
        objective = self.objective.on(seen)
        lines, weights = search.Stepwise(table, seen, objective, max_length, rng).search(max_lines)
        design = np.array([np.ones(len(rows)), *(line.holds(rows) for line in lines)], np.float32)

        cards = list(search.pruned(design.take(seen, axis=1), weights, objective))[::-1]
        judges = np.flatnonzero(is_held) if is_held.any() else seen
        judged = design.take(judges, axis=1)
        lengths = np.array([0, *(len(line.conditions) for line in lines)])
        curve = pd.DataFrame(
            {"lines": len(kept) - 1, "conditions": lengths[kept].sum()}
            | self._measures(weights @ judged[kept], judges)
            for kept, weights in cards
        )
        losses = curve["loss"].to_numpy()
        is_enough = losses <= losses.min() + _TOLERANCE * abs(losses[0])
        if self.edges is None:  # more lines would only follow the network's confidence
            is_enough |= curve["balanced_fidelity"].to_numpy() >= _NEARLY_PERFECT
        best = int(is_enough.argmax())
        if is_held.any():
            self.curve = curve.assign(chosen=curve.index == best)
        kept, weights = cards[best]
        self.lines = [lines[index - 1] for index in kept[1:]]
        self.design = design[kept]
        self.objective = self.objective.on(np.arange(len(rows)))
        self.weights = self.objective.fitted(self.design, weights, steps=20)

    def _measures(self, scores: np.ndarray, indices: np.ndarray) -> dict[str, float]:
        objective = self.objective.on(indices)
        targets, losses = objective.targets, objective.losses(scores)
        if self.edges is not None:
            values = np.vstack([targets, scores]).astype(float) * self.spread + self.mean
            expected, predicted = np.digitize(values, self.edges)
        else:
            if len(scores) == 1:
                targets, scores = np.vstack([1 - targets, targets]), np.vstack([0 * scores, scores])
            expected, predicted = targets.argmax(0), scores.argmax(0)
            losses += xlogy(targets, targets).sum(0)  # so that a perfect card has none
        return {
            "fidelity": np.mean(expected == predicted),
            "balanced_fidelity": balanced_agreement(expected, predicted),
            "loss": float(losses @ objective.weights),
        }

    def points(self, names: Sequence[str]) -> Points:
        """Round the weights to whole points."""
        weights = self.weights.astype(float)
        exponent = None
        if len(weights) > 1:  # only differences between classes matter
            weights -= np.sort(weights, axis=0)[len(weights) // 2]
        if self.edges is None:
            weights *= _MOST_POINTS / max(np.abs(weights[:, 1:]).max(initial=0), 1)
        else:
            finest = math.log10(abs(self.mean) + self.spread) - _START_DIGITS
            exponent = max(math.floor(math.log10(self.spread)) - _DIGITS, math.ceil(finest))
            weights *= self.spread / 10.0**exponent
            weights[0, 0] += self.mean / 10.0**exponent
        awards = np.rint(weights[:, 1:]).astype(int)
        # The start takes up the mean rounding error, on the rows where that matters.
        curvature = self.objective.slopes(self.weights @ self.design)[1].sum(0) + 1e-30
        coverage = self.design[1:] @ curvature / curvature.sum()
        starts = weights[:, 0] + (weights[:, 1:] - awards) @ coverage
        starts = np.ceil(starts) if exponent is None else np.rint(starts)  # a tie at 0 is a loss

        lines = self._by_importance(awards)
        scored = names[-len(awards) :]
        table: dict[str, dict[Line, int]] = {name: {} for name in names}
        for name, row in zip(scored, awards.tolist(), strict=True):
            table[name] = {line: row[index] for line, index in lines.items()}
        return Points(table, dict(zip(scored, map(int, starts), strict=True)), exponent=exponent)

    def _by_importance(self, awards: np.ndarray) -> dict[Line, int]:
        """Order the lines, and each one's conditions, by how much their columns' points vary."""
        variances = {}
        for name in {name for line in self.lines for name in line.columns}:
            shares = [(name in line.columns) / len(line.columns) for line in self.lines]
            variances[name] = ((awards * shares).astype(np.float32) @ self.design[1:]).var(1).sum()
        ranks = sorted(variances, key=lambda name: (-variances[name], name))
        lines = {
            Line(tuple(sorted(line.conditions, key=lambda c: ranks.index(c.columns[0])))): index
            for index, line in enumerate(self.lines)
            if awards[:, index].any()
        }
        return dict(sorted(lines.items(), key=lambda item: [*map(ranks.index, item[0].columns)]))
