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
_MAX_STEPS = 300


def refitted(head: Head, inputs: np.ndarray, values: np.ndarray, codes: np.ndarray) -> Head:
    """Fit the class ``codes`` from the head's inputs, given the erased concepts' old ``values``.

    Erasure leaves traces, from which a plain fit would learn the shortcut again. So each row is
    shown twice: without its traces, and with those of a row that has the concepts.
    """
    inputs = inputs.astype(np.float64)
    has = _presence(values)
    if not (holders := np.flatnonzero(has.any(1))).size:
        return _logistic_fit(head, inputs, codes, row_weight=1)
    # Rows are compared within their class, or the class itself would count as a trace.
    centred = has - pd.DataFrame(has).groupby(codes).transform("mean").to_numpy()
    traces = Ridge(_SHRINKAGE).fit(centred, inputs).coef_.reshape(inputs.shape[1], -1).T
    without = inputs - has @ traces
    donors = np.random.default_rng(0).choice(holders, len(inputs))
    both = np.vstack([without, without + has[donors] @ traces])
    return _logistic_fit(head, both, np.tile(codes, 2), row_weight=1 / 2)


def _presence(values: np.ndarray) -> np.ndarray:
    """Most rows have a little of a concept. Count those with half of its typical strength."""
    values = values.clip(0).astype(np.float64)
    typical = np.square(values).sum(0) / values.sum(0).clip(1e-30)
    return (values > typical / 2).astype(np.float64)


def _logistic_fit(head: Head, inputs: np.ndarray, codes: np.ndarray, row_weight: float) -> Head:
    """Minimise the cross-entropy, plus a penalty on the change in the weights."""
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
        errors = row_weight * (np.exp(logs) - is_true)[:, -n_outputs:]
        total = (prior * change**2).sum() / 2 - row_weight * (is_true * logs).sum()
        return total, (errors.T @ design + prior * change).ravel()

    start = np.zeros(n_outputs * design.shape[1])
    result = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_STEPS})
    change = result.x.reshape(n_outputs, -1)
    weight = change[:, :-1] / scale
    bias = change[:, -1] - weight @ centre
    return head._replace(weight=head.weight + weight, bias=head.bias + bias)
