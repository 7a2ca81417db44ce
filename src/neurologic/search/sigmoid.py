"""A smooth model of which rows a condition should cover: a sigmoid of a few terms."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

_RIDGE = 1e-4
_CONVERGED = 0.995
_SHORTLIST = 128
_SHORTLIST_TESTS = 4


class Fit(NamedTuple):
    chosen: list[int]
    weights: np.ndarray  # the intercept first


class Sigmoid:
    """Some weighted rows of every term, and whether each row is wanted.

    The loss is logistic, or if ``robust`` the squared error of the probability. That ignores rows
    far on the wrong side, as agreement itself does.
    """

    def __init__(self, terms: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> None:
        self.terms = terms
        self.weights = (weights / weights.sum()).astype(np.float32)
        self._signs = np.where(wanted, 1, -1).astype(np.float32)
        self._columns: dict[int, np.ndarray] = {}
        self._n_tests = 0
        self._listed: np.ndarray | slice = slice(None)  # the terms that a score test tries
        self._shortlist = terms

    def fitted(self, fit: Fit, robust: bool, steps: int = 3) -> Fit:
        """Take a few Newton steps, each shortened until it lowers the loss."""
        design, weights = self._design(fit), fit.weights
        errors = self._errors(design, weights)
        loss = self._loss(errors, robust)
        for _ in range(steps):
            gradient, curvature = self._slopes(errors, robust)
            step = np.linalg.solve(_hessian(design, curvature), design @ gradient)
            for length in (1, 0.3, 0.1):
                errors = self._errors(design, weights + length * step)
                if (lower := self._loss(errors, robust)) < loss:
                    break
            else:
                break
            weights = weights + length * step
            if lower > _CONVERGED * loss:
                break
            loss = lower
        return Fit(fit.chosen, weights)

    def score_test(self, fit: Fit, robust: bool) -> np.ndarray:
        """Estimate how far each further term would lower the loss, with the others refitted.

        Among very many terms, it tests all now and then, and in between only the best of those.
        """
        design = self._design(fit)
        gradient, curvature = self._slopes(self._errors(design, fit.weights), robust)
        if self.terms.shape[1] >= 3 * _SHORTLIST and self._n_tests % _SHORTLIST_TESTS == 0:
            self._listed = np.sort(np.argsort(-np.abs(gradient @ self.terms))[:_SHORTLIST])
            self._shortlist = self.terms.take(self._listed, axis=1)
            self._squares = self._shortlist**2
        self._n_tests += 1
        products = np.vstack([gradient, design * curvature]) @ self._shortlist
        shared = np.linalg.inv(_hessian(design, curvature)) @ products[1:]
        total = curvature @ self._squares
        unexplained = np.maximum(total - (shared * products[1:]).sum(0), 0)
        variance = unexplained + _RIDGE * (total + curvature.sum()) + 1e-20
        scores = np.zeros(self.terms.shape[1])
        scores[self._listed] = (products[0] - (design @ gradient) @ shared) ** 2 / variance
        return scores

    def without_weakest(self, fit: Fit, rng: np.random.Generator) -> Fit:
        """Drop a term that matters little, letting the others make up for it."""
        design = self._design(fit)
        _, curvature = self._slopes(self._errors(design, fit.weights), robust=True)
        inverse = np.linalg.inv(_hessian(design, curvature))
        damage = (fit.weights**2 / inverse.diagonal())[1:] * rng.lognormal(size=len(fit.chosen))
        weakest = int(damage.argmin()) + 1
        weights = fit.weights - inverse[weakest] * fit.weights[weakest] / inverse[weakest, weakest]
        return Fit(fit.chosen[: weakest - 1] + fit.chosen[weakest:], np.delete(weights, weakest))

    @cached_property
    def _squares(self) -> np.ndarray:
        return self._shortlist**2

    def _design(self, fit: Fit) -> np.ndarray:
        design = np.ones((len(fit.weights), len(self.terms)), np.float32)
        for row, term in enumerate(fit.chosen, 1):
            if term not in self._columns:
                self._columns[term] = self.terms[:, term].copy()
            design[row] = self._columns[term]
        return design

    def _errors(self, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each row's predicted probability of the wrong side."""
        margins = (weights.astype(np.float32) @ design) * self._signs
        # Any further out, the products of these would be denormal floats, which are slow.
        return 1 / (1 + np.exp(np.minimum(np.maximum(margins, -15), 15)))

    def _loss(self, errors: np.ndarray, robust: bool) -> float:
        return self.weights @ (2 * errors * errors if robust else -np.log(1 - errors))

    def _slopes(self, errors: np.ndarray, robust: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the curvature, row by row."""
        slope = errors * (1 - errors)
        scale = self.weights * (4 * slope) if robust else self.weights
        return scale * errors * self._signs, scale * slope


def _hessian(design: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    hessian = (design * curvature) @ design.T
    return hessian + np.eye(len(design)) * (_RIDGE * curvature.sum() + 1e-12)
