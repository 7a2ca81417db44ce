"""Choosing the columns of a wide table that are worth searching."""

import numpy as np
from scipy import sparse

from neurologic.logic.kinds import Kinds, kinds_of
from neurologic.logic.rows import Rows

_SEARCH_COLUMNS = 48
_SCREENING_ROWS = 5000
_SCALING_ROWS = 300
_MAX_PAIRED = 1500


def standardised(values: np.ndarray) -> np.ndarray:
    """Give each row of ``values`` mean 0 and variance 1, with 0 where it is undefined."""
    known = np.isfinite(values)
    count = np.maximum(known.sum(1, keepdims=True), 1)
    centred = np.where(known, values, 0)
    centred = np.where(known, centred - centred.sum(1, keepdims=True) / count, 0)
    return centred / np.maximum(np.sqrt((centred**2).sum(1, keepdims=True) / count), 1e-300)


def columns_to_search(rows: Rows, codes: np.ndarray) -> Kinds:
    """Return the numeric columns that say most about the class codes, and all categorical ones."""
    numeric, categorical = kinds_of(rows)
    return Kinds(by_relevance(rows, numeric, codes, _SEARCH_COLUMNS), categorical)


def by_relevance(rows: Rows, names: list[str], codes: np.ndarray, count: int) -> list[str]:
    """Pick ``count`` numeric columns: those informative alone, given others, or in pairs."""
    if len(names) <= count:
        return names
    if (step := len(codes) // _SCREENING_ROWS) > 1:
        rows, codes = rows.take(np.arange(0, len(codes), step)), codes[::step]
    x = np.empty((len(names), len(codes)), np.float32)
    for squashed, name in zip(x, names, strict=True):
        squashed[:] = _squashed(rows.numbers(name))
    classes = np.unique(codes)
    classes = classes[1:] if len(classes) == 2 else classes  # with two classes, one column suffices
    x, y = _unit(x), _unit((codes == classes[:, None]).astype(np.float32))
    # Alone, a column scores by how it, and its square, correlate with the classes.
    alone = ((x @ y.T) ** 2).sum(1) + ((_unit(x * x * x.shape[1]) @ y.T) ** 2).sum(1)
    marginal = np.argsort(-alone, kind="stable")
    conditional, unexplained = _forward_selection(x, y, count // 2)
    # In pairs, it scores by its best product with another.
    paired = x[marginal[:_MAX_PAIRED]]
    products = sum(((paired * one_class) @ paired.T) ** 2 for one_class in unexplained[:3])
    pairwise = marginal[np.argsort(-np.max(products, axis=1), kind="stable")]
    order = [*pairwise[: max(count // 8, 2)], *conditional, *marginal]
    return [names[index] for index in list(dict.fromkeys(order))[:count]]


def telling_columns(matrix: sparse.sparray, target: np.ndarray, count: int) -> np.ndarray:
    """Pick the sparse columns whose values, or presence, correlate most with the classes."""
    values = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    values.data[~np.isfinite(values.data)] = 0
    y = standardised((target == np.unique(target)[:, None]).astype(float))
    scores = np.zeros(values.shape[1])
    for x in (values, (values != 0).astype(float)):
        variance = x.power(2).mean(0) - x.mean(0) ** 2
        scores += ((x.T @ y.T) ** 2).sum(1) / np.where(variance > 0, variance, np.inf)
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def _squashed(values: np.ndarray) -> np.ndarray:
    """Map a column monotonically into [-1, 1], which tames outliers. Missing values become -1."""
    sample = values[:: max(len(values) // _SCALING_ROWS, 1)]
    sample = np.sort(sample[np.isfinite(sample)])
    centre = sample[len(sample) // 2] if len(sample) else 0
    with np.errstate(over="ignore"):
        apart = np.sort(np.abs(sample[sample != centre] - centre))
        scale = 2 * apart[len(apart) // 2] if len(apart) else 1e-300
        scaled = ((values - centre) / scale).astype(np.float32)
    return np.fmax(np.tanh(scaled), -1)


def _unit(values: np.ndarray) -> np.ndarray:
    """Give each row mean 0 and length 1, in place."""
    values -= values.mean(1, keepdims=True)
    values /= np.sqrt(np.vecdot(values, values))[:, None] + 1e-4
    return values


def _forward_selection(x: np.ndarray, y: np.ndarray, count: int) -> tuple[list[int], np.ndarray]:
    """Pick columns by what each adds to those before it. Also return what they leave of ``y``."""
    chosen: list[int] = []
    basis = np.zeros((count, x.shape[1]), np.float32)
    norms, products = np.vecdot(x, x), x @ y.T  # of what the basis leaves of each column
    for direction in basis:
        chosen.append(int(((products**2).sum(1) / (norms + 1e-3)).argmax()))
        left = x[chosen[-1]] - (basis @ x[chosen[-1]]) @ basis
        direction[:] = left / np.sqrt(left @ left + 1e-6)
        along = x @ direction
        norms -= along**2
        products -= np.outer(along, y @ direction)
    return chosen, y - (y @ basis.T) @ basis
