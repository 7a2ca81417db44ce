"""The terms that synthesis may combine, and the writing of a combination in few digits."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, islice, permutations

import numpy as np

from neurologic.logic import Call, Column, Formula, Sum
from neurologic.logic.rows import Rows
from neurologic.search.screening import by_relevance, standardised

Functions = Mapping[str, Callable[..., np.ndarray]]  # the user's own, by name

_LINEAR_COLUMNS = 1200
_TRANSFORMED_COLUMNS = 16
_PAIRED_COLUMNS = 10
_WAVE_ROWS = 700
_WAVE_CYCLES = np.geomspace(0.75, 12, 120)
_MAX_CUSTOM_TERMS = 200


def candidate_terms(
    rows: Rows, numeric: list[str], codes: np.ndarray, operations: set[str], functions: Functions
) -> list[Formula]:
    """List the columns, and functions of the likeliest ones, simplest first."""
    transformed = by_relevance(rows, numeric, codes, _TRANSFORMED_COLUMNS)
    paired = [Column(name) for name in by_relevance(rows, transformed, codes, _PAIRED_COLUMNS)]
    terms: list[Formula] = [*map(Column, by_relevance(rows, numeric, codes, _LINEAR_COLUMNS))]
    for column in map(Column, transformed):
        suitable = _suitable_functions(column, rows)
        terms += [Call(name, (column,)) for name in suitable if name in operations]
    if "product" in operations:
        terms += [Call("product", pair) for pair in combinations(paired, 2)]
    if "ratio" in operations:
        terms += [Call("ratio", pair) for pair in permutations(paired, 2)]
    if transformed and (waves := sorted(operations & {"sin", "cos"}, reverse=True)):
        for angle in _angles(rows, transformed, codes):
            terms += [Call(name, (angle,)) for name in waves]
    for name, function in functions.items():
        count = arity(name, function)
        groups = permutations(paired if count > 1 else map(Column, transformed), count)
        terms += [Call(name, group, function) for group in islice(groups, _MAX_CUSTOM_TERMS)]
    return terms


def _suitable_functions(column: Column, rows: Rows) -> list[str]:
    """Name the functions of one column that suit its range."""
    values = column.values(rows)
    if len(np.unique(values[np.isfinite(values)])) <= 2:
        return []
    low, high = np.nanmin(values), np.nanmax(values)
    suits = {"abs": low < 0 < high, "log": low > 0, "sqrt": low == 0}
    return ["square", *(name for name in suits if suits[name]), "cube"]


def arity(name: str, function: Callable[..., np.ndarray]) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    count = sum(p.default is p.empty for p in positional)
    if not count:
        raise ValueError(f"The function {name!r} must name an argument for each column it takes.")
    return count


def _angles(rows: Rows, names: Sequence[str], codes: np.ndarray) -> Iterator[Formula]:
    """Yield ``frequency * column`` wherever a wave explains the classes better than a cubic."""
    sampled = slice(None, None, max(len(codes) // _WAVE_ROWS, 1))
    raw = np.array([rows.numbers(name)[sampled] for name in names])
    lines = standardised(raw)
    basis = np.linalg.qr(np.vstack([np.ones(raw.shape[1]), lines]).T)[0].astype(np.float32)

    def unexplained(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32)
        return values - values @ basis @ basis.T

    target = unexplained(codes[sampled] == np.unique(codes)[:, None])

    def r_squared(values: np.ndarray) -> np.ndarray:
        left = unexplained(values)
        explained = ((left @ target.T) ** 2).sum(1) / ((left**2).sum(1) + 1e-3)
        return explained / ((target**2).sum() + 1e-9)

    for name, values, line in zip(names, raw, lines, strict=True):
        known = np.isfinite(values)
        if len(np.unique(values[known])) < 20:
            continue
        low, high = np.quantile(values[known], [0.01, 0.99])
        if high > low:
            exact = 2 * np.pi * _WAVE_CYCLES / (high - low)
            frequencies = np.unique([significant(frequency, 2) for frequency in exact])
            phases = np.outer(frequencies, np.where(known, values, low) - low).astype(np.float32)
            scores = r_squared(np.sin(phases)) + r_squared(np.cos(phases))
            peak = int(scores.argmax())
            if scores[peak] > max(1.25 * r_squared(np.array([line**2, line**3])).sum(), 0.05):
                for frequency in frequencies[max(peak - 3, 0) : peak + 4].tolist():
                    yield Column(name) if frequency == 1 else Sum(((frequency, Column(name)),))


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def written(
    terms: Sequence[Formula], weights: np.ndarray, spreads: np.ndarray, digits: int
) -> Formula:
    """Write a weighted sum with its strongest term first and unweighted, and squares completed."""
    weight = dict(zip(terms, weights.tolist(), strict=True))
    strength = dict(zip(terms, np.abs(weights * spreads).tolist(), strict=True))
    spread = dict(zip(terms, spreads.tolist(), strict=True))
    for square in terms:
        if isinstance(square, Call) and square.name == "square" and square.arguments[0] in weight:
            (line,) = square.arguments
            centre = -weight.pop(line) / (2 * weight[square])
            places = digits - 1 - int(np.floor(np.log10(max(spread[line], abs(centre) / 10))))
            shift = -round(centre, places)
            shifted = Call("square", (Sum(((1.0, line),), shift),)) if shift else square
            weight[shifted] = weight.pop(square)
            strength[shifted] = max(strength[square], strength[line])
    order = sorted(weight, key=lambda term: -strength[term])
    if len(order) == 1:
        return order[0]
    unit = weight[order[0]]
    return Sum(tuple((significant(weight[term] / unit, digits), term) for term in order))


def by_effect(total: Sum, rows: Rows) -> Sum:
    """Order a sum's terms by their rounded weights times their standard deviations."""
    effect = {term: abs(weight) * np.nanstd(term.values(rows)) for weight, term in total.terms}
    return Sum(tuple(sorted(total.terms, key=lambda pair: -effect[pair[1]])), total.constant)
