"""Which columns earned a row its class?"""

from collections.abc import Iterator

import numpy as np

from neurologic.logic.lexicons import LinePart, Points
from neurologic.logic.rows import Rows

_REASONS = 4


def lines_earned(points: Points, rows: Rows, scores: np.ndarray) -> Iterator[dict[str, float]]:
    """Yield each row's lines with their points, in the score whose position ``scores`` gives."""
    held = np.array([line.holds(rows) for line in points.lines]).reshape(-1, len(rows)).T
    texts = list(map(str, points.lines))
    awards = points.value(_awards_of(points)).tolist()
    for holds, score in zip(held, scores, strict=True):
        yield {texts[i]: awards[score][i] for i in np.flatnonzero(holds) if awards[score][i]}


def _awards_of(points: Points) -> np.ndarray:
    """Return a (scores, lines) table of points."""
    return np.array([[row.get(line, 0) for line in points.lines] for row in points.awards.values()])


def rates_of(points: Points, rows: Rows, weights: np.ndarray) -> dict[LinePart, float]:
    """Return how often each condition holds."""
    parts = {part for line in points.lines for part in line.conditions}
    return {part: float(weights[part.holds(rows)].sum() / weights.sum()) for part in parts}


def reasons_for(points: Points, rows: Rows, rates: dict[LinePart, float]) -> list[list[str]]:
    """Rank each row's columns by how much more than usual they give its class.

    A line of two conditions is shared by their Shapley values, so that a condition that holds is
    not blamed for the one that fails. A class's points count against the mean of all classes', and
    a number's count in the direction in which it is unusual.
    """
    awards = _awards_of(points)
    winners = points.winners(rows)
    leads = awards - awards.mean(0) if points.exponent is None else awards
    earned = np.zeros((len(rows), len(points.columns)))
    for line, lead in zip(points.lines, leads.T, strict=True):
        for part in line.conditions:
            others = [(o.holds(rows) + rates[o]) / 2 for o in line.conditions if o != part]
            share = (part.holds(rows) - rates[part]) * np.prod(others, axis=0)
            earned[:, points.columns.index(part.columns[0])] += lead[winners] * share
    if points.exponent is not None:
        earned *= np.sign(earned.sum(1, keepdims=True))
    ranked = np.argsort(-earned, axis=1, kind="stable")[:, :_REASONS].tolist()
    return [
        [points.columns[index] for index in order if row[index] > 0]
        for order, row in zip(ranked, earned.tolist(), strict=True)
    ]
