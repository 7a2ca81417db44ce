"""Refitting a last layer, so that it learns the classes and not what is left of a shortcut."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import Ridge

from neurologic.models.heads import Head

# Pulls the weights towards the old ones. A free fit on the network's own training rows overfits.
_PRIOR = 200.0
_SHRINKAGE = 2.0  # a trace that only about this many rows show is halved
_HOLDERS_WEIGHT = 5  # a class's rows with the shortcut together weigh as this many without it
_MOST_HIDDEN = 0.5
_MAX_STEPS = 300


def presence(values: np.ndarray) -> np.ndarray:
    """Most rows have a little of a concept. Mark those above Otsu's threshold, in each column."""
    ordered = np.sort(values, axis=0).astype(np.float64)
    n_below = np.arange(1, len(values))[:, None]
    shortfall = (ordered - ordered.mean(0)).cumsum(0)[:-1]
    separation = shortfall**2 / (n_below * (len(values) - n_below))
    return values > np.take_along_axis(ordered, separation.argmax(0)[None], axis=0)


def refitted(
    head: Head, inputs: np.ndarray, codes: np.ndarray, has: np.ndarray, extent: float
) -> Head:
    """Fit the class ``codes`` from the head's inputs. ``has`` marks each shortcut's rows.

    Erasure leaves traces, from which a plain fit would learn the shortcut again. So each row is
    shown twice: without its traces, and with those of a donor that has the shortcut.
    """
    inputs = inputs.astype(np.float64)
    if not (holders := np.flatnonzero(has.any(1))).size:
        return _logistic_fit(head, inputs, codes, np.ones(len(codes)))
    # Rows are compared within their class, or the class itself would count as a trace.
    centred = has - _class_means(has, codes)
    traces = Ridge(_SHRINKAGE).fit(centred, inputs).coef_.reshape(inputs.shape[1], -1).T
    without = inputs - has @ traces
    donors = np.random.default_rng(0).choice(holders, len(inputs))
    # A mark hides what lies under it. Its trace subtracts that much of the donor's class, where
    # it should subtract as much of the row's own features.
    hidden = min(extent, _MOST_HIDDEN) * (without - _class_means(without, codes)[donors])
    both = np.vstack([without, without + has[donors] @ traces - hidden])
    return _logistic_fit(head, both, np.tile(codes, 2), np.tile(_row_weights(has, codes), 2) / 2)


def _class_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return, for each row, the mean of its class."""
    return pd.DataFrame(values).groupby(codes).transform("mean").to_numpy()


def _row_weights(has: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Favour rows without the shortcut, since traces are inexact. Classes keep their weight."""
    is_holder = has.any(1)
    n_holders = np.bincount(codes, is_holder)[codes]
    weights = np.where(is_holder, _HOLDERS_WEIGHT / n_holders.clip(_HOLDERS_WEIGHT), 1)
    return weights / _class_means(weights, codes)[:, 0]


def _logistic_fit(head: Head, inputs: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Head:
    """Minimise the weighted cross-entropy, plus a penalty on the change in the head."""
    logits = inputs @ head.weight.T + head.bias
    centre = inputs.mean(0) * head.has_bias
    scale = inputs.var(0).mean() ** 0.5 or 1.0
    design = np.column_stack([(inputs - centre) / scale, np.full(len(inputs), head.has_bias)])
    n_outputs = len(head.weight)
    is_true = np.eye(max(n_outputs, 2))[codes]
    prior = np.append(np.full(len(centre), _PRIOR), 0)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(n_outputs, -1)
        scores = logits + design @ change.T
        logs = log_softmax(np.hstack([0 * scores, scores]) if n_outputs == 1 else scores, axis=1)
        errors = weights[:, None] * (np.exp(logs) - is_true)[:, -n_outputs:]
        total = (prior * change**2).sum() / 2 - weights @ (is_true * logs).sum(1)
        return total, (errors.T @ design + prior * change).ravel()

    start = np.zeros(n_outputs * design.shape[1])
    result = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_STEPS})
    change = result.x.reshape(n_outputs, -1)
    weight = change[:, :-1] / scale
    bias = change[:, -1] - weight @ centre
    return head._replace(weight=head.weight + weight, bias=head.bias + bias)
