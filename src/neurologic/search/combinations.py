"""Proposing sparse combinations of terms as conditions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurologic.logic import Compare, Formula, Sum
from neurologic.logic.formulas import LONG_SUM
from neurologic.logic.rows import Rows
from neurologic.search import kernels
from neurologic.search.cuts import Choice, Cuts, discounted
from neurologic.search.features import ranked
from neurologic.search.kernels import Floats
from neurologic.search.sigmoid import Fit, Sigmoid
from neurologic.search.terms import by_effect, written

_FIT_ROWS = 1500
_ROWS_PER_COLUMN = 400
_EDGE_ROWS = 2000
_CLIP = 8  # standard deviations; a ratio's outliers would otherwise steer the fit
_WARM_STARTS = 0.75
_LEVELS = 1024  # to which a fit's scores are rounded, where a rough cut will do
_LEVELS_PER_LOGIT = 32
_DIGIT_SIZE = 0.1  # what a further digit of a weight adds to the size
_ROUNDING_ALLOWANCE = 1  # in penalties: rounding the weights can also raise the gain


@dataclass(eq=False)
class Combinations(Cuts):
    """Proposes thresholds on weighted sums of a few terms, besides the single conditions.

    Terms enter one at a time, by the score test of a ``Sigmoid``. A fresh start uses its logistic
    loss, and a start from a current condition its robust one.
    """

    terms: Sequence[Formula]
    max_columns: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.terms, self._spreads, self._by_term = _standardised(self.terms, self.rows)
        self._by_row = self._by_term.T.copy()
        self._sizes = np.array([term.size for term in self.terms])
        self._uses = _columns_used(self.terms, self.rows)
        self._fitted = {term: ([index], np.ones(1)) for index, term in enumerate(self.terms)}

    def improve(self, choice: Choice, try_sums: bool) -> None:
        super().improve(choice, try_sums)
        if not try_sums or not self.terms or len(choice.indices) < 8:
            return
        condition = choice.atom.condition if choice.atom else None
        known = self._fitted.get(condition.formula) if isinstance(condition, Compare) else None
        if known and self.rng.random() < _WARM_STARTS:
            tried = self._refits(*known, choice)
        else:
            tried = self._fresh_fits(choice)
        if not (fits := [f for f in tried if np.isfinite(f.weights).all() and f.weights[1:].all()]):
            return
        gains = np.array([self._rough_gain(fit, choice) for fit in fits])
        sizes = np.array([discounted(self._sizes[fit.chosen].sum()) for fit in fits])
        best = int((gains - self.penalty * sizes).argmax())
        for digits in (1, 2, 3):
            surcharge = (digits - 1) * _DIGIT_SIZE * discounted(len(fits[best].chosen) - 1)
            allowance = _ROUNDING_ALLOWANCE if digits == 1 else 0
            if choice.would_accept(gains[best], sizes[best] + surcharge - allowance):
                self._offer_rounded(choice, fits[best], digits, surcharge)

    def _offer_rounded(self, choice: Choice, fit: Fit, digits: int, surcharge: float) -> None:
        terms = [self.terms[index] for index in fit.chosen]
        spreads = self._spreads[fit.chosen]
        formula = written(terms, fit.weights[1:] / spreads, spreads, digits)
        if isinstance(formula, Sum) and len(formula.terms) > LONG_SUM:
            formula = by_effect(formula, self.rows)
        self._fitted.setdefault(formula, (fit.chosen, fit.weights[1:]))
        self.budget.spend(ranked_rows=len(choice.indices))
        self.budget.spend(summed_values=len(terms) * len(self.rows))
        values = formula.values(self.rows)
        size = discounted(formula.size) + surcharge
        self.offer_cut(choice, formula, size, ranked(values, choice.indices))

    def _sums(self, indices: np.ndarray, chosen: list[int], weights: np.ndarray) -> np.ndarray:
        self.budget.spend(summed_values=len(indices) * len(chosen))
        return kernels.weighted_sums(self._by_term, indices, np.array(chosen, np.intp), weights)

    def _rough_gain(self, fit: Fit, choice: Choice) -> float:
        scores = self._sums(choice.indices, fit.chosen, fit.weights[1:]) + fit.weights[0]
        levels = np.empty(len(self.rows), np.int32)
        levels[choice.indices] = (scores * _LEVELS_PER_LOGIT + _LEVELS / 2).clip(0, _LEVELS - 1)
        self.budget.spend(cut_rows=2 * len(choice.indices))
        return kernels.best_threshold(levels, _LEVELS, choice.indices, choice.gain)[0]

    def _model(self, choice: Choice, chance: np.ndarray) -> Sigmoid:
        """Draw rows in proportion to ``chance``, and weigh them to make up for it."""
        n_rows = max(_FIT_ROWS, _ROWS_PER_COLUMN * self.max_columns)
        if len(chance) > n_rows:
            chance = np.minimum(chance * (n_rows / chance.sum()), 1)
        else:
            chance = np.ones(len(chance))
        kept = np.flatnonzero(self.rng.random(len(chance)) < chance)
        gain = choice.gain[kept]
        return Sigmoid(self._by_row[choice.indices[kept]], gain > 0, np.abs(gain) / chance[kept])

    def _fresh_fits(self, choice: Choice) -> Iterator[Fit]:
        wins = choice.gain > 0
        model = self._model(choice, np.where(wins, 1 / wins.sum(), 1 / (~wins).sum()))
        fit = model.fitted(Fit([], np.zeros(1)), robust=False)
        while (longer := self._extended(model, fit, robust=False)) is not None:
            fit = longer
            yield fit
        if fit.chosen:
            yield model.fitted(fit, robust=True, steps=4)

    def _refits(self, chosen: list[int], weights: np.ndarray, choice: Choice) -> Iterator[Fit]:
        values = self._sums(choice.indices, chosen, weights)
        sampled = slice(None, None, math.ceil(len(values) / _EDGE_ROWS))
        edge, slope = _edge_and_slope(values[sampled], choice.gain[sampled])
        slope *= self.rng.uniform(1, 3)
        model = self._model(choice, 1 / (1 + (slope * (values - edge)) ** 2))
        fit = model.fitted(Fit(chosen, np.append(-edge, weights) * slope), robust=True, steps=4)
        yield fit
        if len(fit.chosen) > 1:
            fit = model.fitted(model.without_weakest(fit, self.rng), robust=True)
            yield fit
        for _ in range(3):
            if (longer := self._extended(model, fit, robust=True)) is None:
                break
            fit = longer
            yield fit

    def _extended(self, model: Sigmoid, fit: Fit, robust: bool) -> Fit | None:
        is_new = np.ones(len(self.rows.columns) + 1, bool)
        is_new[self._uses[:, fit.chosen]] = is_new[-1] = False
        n_used = len(self.rows.columns) - np.count_nonzero(is_new)
        allowed = is_new[self._uses].sum(0) <= self.max_columns - n_used
        allowed[fit.chosen] = False
        if len(fit.chosen) >= max(self.max_columns, 4) or not allowed.any():
            return None
        self.budget.spend(score_test=1, tested_values=model.terms.size)
        scores = np.where(allowed, model.score_test(fit, robust) / self._sizes**0.5, -1)
        longer = Fit([*fit.chosen, int(scores.argmax())], np.append(fit.weights, 0))
        return model.fitted(longer, robust)


def _standardised(terms: Sequence[Formula], rows: Rows) -> tuple[list[Formula], Floats, Floats]:
    """Return the terms that vary, their spreads, and their scaled values."""
    kept: list[Formula] = []
    spreads = []
    scaled = np.empty((len(terms), len(rows)), np.float32)
    for term in terms:
        values = term.values(rows)
        known = np.isfinite(values)
        if 2 * np.count_nonzero(known) <= len(known):
            continue
        centre, spread = _centre_and_spread(values[known])
        if 0 < spread < np.inf:
            scaled[len(kept)] = (np.where(known, values - centre, 0) / spread).clip(-_CLIP, _CLIP)
            kept.append(term)
            spreads.append(spread)
    return kept, np.array(spreads), scaled[: len(kept)]


def _columns_used(terms: Sequence[Formula], rows: Rows) -> np.ndarray:
    """Return the positions of each term's columns, padded with -1, with a column for each term."""
    used = [[rows.positions[name] for name in term.columns] for term in terms]
    width = max(map(len, used), default=0)
    padded = [positions + [-1] * (width - len(positions)) for positions in used]
    return np.array(padded, np.intp).T.copy()


def _centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    ordered = np.sort(values[:: max(len(values) // 2000, 1)])
    tail = len(ordered) // 50
    with np.errstate(over="ignore"):
        spread = (ordered[-1 - tail] - ordered[tail]) / 4
        return ordered[len(ordered) // 2], spread if spread else values.std()


def _edge_and_slope(values: np.ndarray, gain: np.ndarray) -> tuple[float, float]:
    """Place a sigmoid on the best cut, so that a fifth of the rows are within one logit of it."""
    order = values.argsort()
    running = gain[order].cumsum()
    rising = running[-1] - running.min() >= running.max()
    edge = values[order[running.argmin() if rising else running.argmax()]]
    reach = np.sort(np.abs(values - edge))[len(values) // 5] + 1e-6
    return edge, (1 if rising else -1) / reach
