"""Choosing the columns of a wide table that are worth searching."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from neurologic.logic.rows import Rows

_SCREENING_ROWS = 5000
_MAX_PAIRED = 1500


def standardised(values: np.ndarray) -> np.ndarray:
    """Give each row of ``values`` mean 0 and variance 1, with 0 where it is undefined."""
    known = np.isfinite(values)
    count = np.maximum(known.sum(1, keepdims=True), 1)
    centred = np.where(known, values, 0)
    centred = np.where(known, centred - centred.sum(1, keepdims=True) / count, 0)
    return centred / np.maximum(np.sqrt((centred**2).sum(1, keepdims=True) / count), 1e-300)


def by_relevance(rows: Rows, names: list[str], codes: np.ndarray, count: int) -> list[str]:
    """Pick ``count`` numeric columns: those that tell alone, beside others, or only in pairs."""
    if len(names) <= count:
        return names
    at = slice(None, None, max(len(codes) // _SCREENING_ROWS, 1))
    values = np.array([rows.numbers(name)[at] for name in names])
    ranks = rankdata(np.nan_to_num(values, nan=-np.inf), axis=1)  # so that missing can tell too
    x = standardised(ranks).astype(np.float32)
    y = standardised((codes[at] == np.unique(codes[at])[:, None]).astype(float)).astype(np.float32)
    marginal = np.argsort(-_marginal_scores(x, y), kind="stable")
    conditional, unexplained = _forward_selection(x, y, count // 2)
    paired = marginal[:_MAX_PAIRED]
    pairwise = paired[np.argsort(-_pairwise_scores(x[paired], unexplained), kind="stable")]
    order = [*pairwise[: max(count // 8, 2)], *conditional, *marginal]
    return [names[index] for index in list(dict.fromkeys(order))[:count]]


def telling_columns(matrix: Any, target: np.ndarray, count: int) -> np.ndarray:
    """Pick the columns of a sparse matrix whose values, or presence, best go with the classes."""
    values = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    values.data[~np.isfinite(values.data)] = 0
    y = standardised((target == np.unique(target)[:, None]).astype(float))
    scores = np.zeros(values.shape[1])
    for x in (values, (values != 0).astype(float)):
        variance = x.power(2).mean(0) - x.mean(0) ** 2
        scores += ((x.T @ y.T) ** 2).sum(1) / np.where(variance > 0, variance, np.inf)
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def _marginal_scores(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Score each column by how it, and its square, correlate with the classes."""
    return ((x @ y.T) ** 2).sum(1) + ((standardised(x**2) @ y.T) ** 2).sum(1)


def _forward_selection(x: np.ndarray, y: np.ndarray, count: int) -> tuple[list[int], np.ndarray]:
    """Pick columns by what each adds to those before it. Also return what they leave of ``y``."""
    chosen, x, y = [], x.copy(), y.copy()
    for _ in range(count):
        norms = (x**2).sum(1)
        scores = ((x @ y.T) ** 2).sum(1) / (norms + 1e-3 * x.shape[1])
        best = int(scores.argmax())
        chosen.append(best)
        unit = x[best] / np.sqrt(norms[best] + 1e-12)
        x -= np.outer(x @ unit, unit)
        y -= np.outer(y @ unit, unit)
    return chosen, y


def _pairwise_scores(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Score each column by its best product with another."""
    return np.max(sum(((x * one_class) @ x.T) ** 2 for one_class in y[:3]), axis=1)
