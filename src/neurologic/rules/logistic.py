"""A multinomial logistic model with few weights a class, none of them negative."""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax

# The most weights that a class keeps after each fit. Pruning in steps lets the rest make up for it.
_SIZES = (30, 20, 15)
_RIDGE = 3.0
_LEAST_WORTH = 0.002  # in log likelihood, for each row of the class
_ITERATIONS = 60


def sparse_logistic(
    truth: np.ndarray, target: np.ndarray, weights: np.ndarray, allowed: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (predicates, classes) coefficients and the intercepts, in whole numbers of ``unit``.

    ``target`` has each row's probability of each class. Only ``allowed`` coefficients can be used.
    """
    means = np.average(truth, axis=0, weights=weights)
    # Centred columns converge far sooner. The last is for the intercepts.
    design = np.column_stack([truth - means, np.ones(len(truth))])
    model = np.zeros((design.shape[1], target.shape[1]))
    for size in _SIZES:
        model = _fit(design, target, weights, model, allowed)
        probabilities = np.exp(log_softmax(design @ model, axis=1))
        for column, p in zip(model.T, probabilities.T, strict=True):
            _prune(column, design, weights * p * (1 - p), size, _LEAST_WORTH * (weights @ p))
        allowed = model[:-1] > 0
    model = _fit(design, target, weights, model, allowed)
    whole = np.rint(model[:-1] / unit)
    intercepts = model[-1] / unit - means @ whole
    return whole.astype(int), np.rint(intercepts - intercepts.min()).astype(int)


def _fit(
    design: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """Maximise the penalised likelihood over the allowed coefficients and the intercepts."""
    free = np.vstack([allowed, np.ones(allowed.shape[1], dtype=bool)])
    is_slope = np.arange(free.sum()) < allowed.sum()
    # Steps are in units of about a standard error, since some predicates hold far more rarely.
    curvature = (weights @ design**2)[:, None] * np.average(target, axis=0, weights=weights)
    scale = (curvature[free] / 4 + _RIDGE) ** -0.5
    model = np.zeros_like(start)

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        model[free] = steps * scale
        slopes = model[free] * is_slope
        log_p = log_softmax(model.T @ design.T, axis=0).T
        gradient = design.T @ (weights[:, None] * (np.exp(log_p) - target))
        value = _RIDGE * slopes @ slopes / 2 - (weights @ (target * log_p)).sum()
        return value, (gradient[free] + _RIDGE * slopes) * scale

    bounds = Bounds(np.where(is_slope, 0, -np.inf))
    options = {"maxiter": _ITERATIONS, "ftol": 1e-6}
    found = minimize(loss, start[free] / scale, jac=True, bounds=bounds, options=options)
    model[free] = found.x * scale
    return model


def _prune(
    column: np.ndarray, design: np.ndarray, curvature: np.ndarray, size: int, least: float
) -> None:
    """Zero the coefficients that add least, one by one, and let the others make up for each.

    This is Hassibi and Stork's Optimal Brain Surgeon. Of near copies, it leaves one.
    """
    kept = np.append(np.flatnonzero(column[:-1]), len(column) - 1)
    hessian = (design[:, kept].T * curvature) @ design[:, kept]
    inverse = np.linalg.inv(hessian + _RIDGE * np.eye(len(kept)))
    while len(kept) > 1:
        worth = (column[kept].clip(min=0) ** 2 / (2 * inverse.diagonal()))[:-1]
        weakest = worth.round(6).argmin()  # rounded, so that copies tie on any machine
        if len(worth) <= size and worth[weakest] >= least:
            break
        shift = inverse[weakest] / inverse[weakest, weakest]
        column[kept] -= column[kept[weakest]] * shift
        others = np.arange(len(kept)) != weakest
        inverse = (inverse - np.outer(shift, inverse[weakest]))[np.ix_(others, others)]
        kept = kept[others]
