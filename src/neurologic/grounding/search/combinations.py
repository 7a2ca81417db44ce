"""Proposing sparse combinations of terms as conditions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neurologic.grounding.columns.terms import written
from neurologic.grounding.search.cuts import Atom, Cuts
from neurologic.logic import Compare, Formula
from neurologic.logic.rows import Rows

_FIT_ROWS = 3000
_CLIP = 8  # standard deviations; a ratio's outliers would otherwise steer the fit
_RIDGE = 1e-4
_WARM_STARTS = 0.75


class Combinations(Cuts):
    """Cuts that also proposes weighted sums of a few terms.

    Terms enter one at a time, by the score test of a smooth model of which rows should be covered.
    A fresh start uses the logistic loss. From a current condition it uses the squared error of the
    probability, which ignores rows far on the wrong side, as agreement itself does.
    """

    def __init__(
        self,
        rows: Rows,
        formulas: Sequence[Formula],
        categorical: Sequence[str],
        penalty: float,
        rng: np.random.Generator,
        terms: Sequence[Formula],
        max_columns: int,
    ) -> None:
        super().__init__(rows, formulas, categorical, penalty, rng)
        self.max_columns = max_columns
        self._terms: list[Formula] = []
        spreads, scaled = [], []
        for term in terms:
            values = term.values(rows)
            known = np.isfinite(values)
            centre, spread = _centre_and_spread(values[known]) if known.mean() > 0.5 else (0, 0)
            if 0 < spread < np.inf:
                self._terms.append(term)
                spreads.append(spread)
                centred = np.where(known, values - centre, 0) / spread
                scaled.append(centred.clip(-_CLIP, _CLIP).astype(np.float32))
        self._spreads = np.array(spreads)
        self._z = np.ascontiguousarray(np.array(scaled).reshape(-1, len(rows)).T)
        self._sizes = np.array([term.size for term in self._terms])
        number = {name: index for index, name in enumerate(rows.columns)}
        self._uses = np.zeros((len(self._terms), len(number)), dtype=np.float32)
        for index, term in enumerate(self._terms):
            self._uses[index, [number[name] for name in term.columns]] = 1
        self._fitted = {term: ([index], np.ones(1)) for index, term in enumerate(self._terms)}

    def propose(
        self, at: np.ndarray, gain: np.ndarray, current: Atom | None, try_sums: bool
    ) -> Iterator[Atom]:
        plain = list(super().propose(at, gain, current, try_sums))
        yield from plain
        if not try_sums or not self._terms or len(at) < 8:
            return
        start = current or (plain[-1] if plain else None)
        condition = start.condition if start else None
        known = self._fitted.get(condition.formula) if isinstance(condition, Compare) else None
        if known and self.rng.random() < _WARM_STARTS:
            fits = self._refits(*known, at, gain)
        else:
            fits = self._fresh(at, gain)
        best = max(fits, key=lambda fit: self._worth(fit, at, gain), default=None)
        if best is None:
            return
        chosen, weights = best.chosen, best.weights[1:]
        if not np.isfinite(weights).all() or not weights.all():
            return
        spreads = self._spreads[chosen]
        for digits in (1, 2, 3):
            formula = written([self._terms[i] for i in chosen], weights / spreads, spreads, digits)
            self._fitted.setdefault(formula, (chosen, weights))
            self.budget.spend(rounded_rows=len(at), summed_values=len(chosen) * len(self._z))
            for atom in self.cut(formula, formula.values(self.rows), at, gain):
                yield atom._replace(size=atom.size + (digits - 1) * 0.1 * (len(chosen) - 1))

    def _worth(self, fit: "_Fit", at: np.ndarray, gain: np.ndarray) -> float:
        values = self._z[at[:, None], fit.chosen] @ fit.weights[1:]
        running = gain[(-values).argsort()].cumsum()
        self.budget.spend(ranked_rows=len(at), summed_values=len(at) * len(fit.chosen))
        return running.max() - self.penalty * self._sizes[fit.chosen].sum()

    def _sample(self, at: np.ndarray, gain: np.ndarray, chance: np.ndarray) -> "_Model":
        if len(at) > _FIT_ROWS:
            chance = np.minimum(chance * (_FIT_ROWS / chance.sum()), 1)
        else:
            chance = np.ones(len(at))
        kept = np.flatnonzero(self.rng.random(len(at)) < chance)
        weights = np.abs(gain[kept]) / chance[kept]
        return _Model(self._z[at[kept]], gain[kept] > 0, weights / weights.sum())

    def _fresh(self, at: np.ndarray, gain: np.ndarray) -> Iterator["_Fit"]:
        wins = gain > 0
        model = self._sample(at, gain, np.where(wins, 1 / wins.sum(), 1 / (~wins).sum()))
        fit = model.fitted(_Fit([], np.zeros(1)), robust=False)
        while (longer := self._extended(model, fit, robust=False)) is not None:
            fit = longer
            yield fit
        if fit.chosen:
            yield model.fitted(fit, robust=True, steps=4)

    def _refits(
        self, chosen: list[int], weights: np.ndarray, at: np.ndarray, gain: np.ndarray
    ) -> Iterator["_Fit"]:
        values = self._z[at[:, None], chosen] @ weights
        order = values.argsort()
        running = gain[order].cumsum()
        rising = running[-1] - running.min() >= running.max()
        edge = values[order[running.argmin() if rising else running.argmax()]]
        distance = np.abs(values - edge)
        slope = (1 if rising else -1) * self.rng.uniform(1, 3) / (np.quantile(distance, 0.2) + 1e-6)
        model = self._sample(at, gain, 1 / (1 + (slope * distance) ** 2))
        fit = model.fitted(_Fit(chosen, np.append(-edge, weights) * slope), robust=True, steps=4)
        yield fit
        if len(fit.chosen) > 1:
            fit = model.fitted(model.without_weakest(fit, self.rng), robust=True)
            yield fit
        for _ in range(3):
            if (longer := self._extended(model, fit, robust=True)) is None:
                break
            fit = longer
            yield fit

    def _extended(self, model: "_Model", fit: "_Fit", robust: bool) -> "_Fit | None":
        used = self._uses[fit.chosen].any(0)
        allowed = self._uses @ ~used <= self.max_columns - used.sum()
        allowed[fit.chosen] = False
        if len(fit.chosen) >= max(self.max_columns, 4) or not allowed.any():
            return None
        self.budget.spend(score_test=1, tested_values=model.z.size)
        scores = np.where(allowed, model.score_test(fit, robust) / self._sizes**0.5, -1)
        longer = _Fit([*fit.chosen, int(scores.argmax())], np.append(fit.weights, 0))
        return model.fitted(longer, robust)


def _centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    ranked = np.sort(values[:: max(len(values) // 2000, 1)])
    tail = len(ranked) // 50
    with np.errstate(over="ignore"):
        spread = (ranked[-1 - tail] - ranked[tail]) / 4
        return ranked[len(ranked) // 2], spread if spread else values.std()


def _sigmoid(scores: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-scores.clip(-60, 60)))  # vectorised, which scipy's expit is not


class _Fit(NamedTuple):
    chosen: list[int]
    weights: np.ndarray  # the intercept first


class _Model:
    """A sigmoid of a few terms, fitted to which rows should be covered."""

    def __init__(self, z: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> None:
        self.z, self.wanted, self.weights = z, wanted, weights
        self._squares = z * z

    def _design(self, fit: _Fit) -> np.ndarray:
        return np.vstack([np.ones(len(self.z)), self.z[:, fit.chosen].T])

    def _slopes(
        self, design: np.ndarray, weights: np.ndarray, robust: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the curvature, row by row."""
        p = _sigmoid(weights @ design)
        slope = p * (1 - p)
        scale = self.weights * (4 * slope if robust else 1)
        return scale * (self.wanted - p), scale * slope

    def _loss(self, design: np.ndarray, weights: np.ndarray, robust: bool) -> float:
        error = np.abs(self.wanted - _sigmoid(weights @ design))
        return self.weights @ (2 * error**2 if robust else -np.log(1 - error + 1e-12))

    def _hessian(self, design: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        hessian = (design * curvature) @ design.T
        return hessian + np.eye(len(design)) * (_RIDGE * curvature.sum() + 1e-12)

    def fitted(self, fit: _Fit, robust: bool, steps: int = 3) -> _Fit:
        """Take a few Newton steps, each shortened until it lowers the loss."""
        design, weights = self._design(fit), fit.weights
        loss = self._loss(design, weights, robust)
        for _ in range(steps):
            gradient, curvature = self._slopes(design, weights, robust)
            step = np.linalg.solve(self._hessian(design, curvature), design @ gradient)
            for length in (1, 0.3, 0.1):
                if (lower := self._loss(design, weights + length * step, robust)) < loss:
                    weights, loss = weights + length * step, lower
                    break
            else:
                break
        return _Fit(fit.chosen, weights)

    def score_test(self, fit: _Fit, robust: bool) -> np.ndarray:
        """Estimate how far each further term would lower the loss, with the others refitted."""
        design = self._design(fit)
        gradient, curvature = self._slopes(design, fit.weights, robust)
        inverse = np.linalg.inv(self._hessian(design, curvature))
        products = np.vstack([gradient, design * curvature]).astype(np.float32) @ self.z
        shared = inverse @ products[1:]
        own = curvature.astype(np.float32) @ self._squares
        unexplained = (own - (shared * products[1:]).sum(0)).clip(min=0)
        variance = unexplained + _RIDGE * (own + curvature.sum())
        return (products[0] - (design @ gradient) @ shared) ** 2 / (variance + 1e-20)

    def without_weakest(self, fit: _Fit, rng: np.random.Generator) -> _Fit:
        """Drop a term that matters little, letting the others make up for it."""
        design = self._design(fit)
        inverse = np.linalg.inv(self._hessian(design, self._slopes(design, fit.weights, True)[1]))
        damage = (fit.weights**2 / inverse.diagonal())[1:] * rng.lognormal(size=len(fit.chosen))
        gone = int(damage.argmin()) + 1
        weights = fit.weights - inverse[gone] * fit.weights[gone] / inverse[gone, gone]
        return _Fit(fit.chosen[: gone - 1] + fit.chosen[gone:], np.delete(weights, gone))
