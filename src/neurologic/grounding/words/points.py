"""From the teacher's real weights to whole points for a limited number of entries."""

import numpy as np

from neurologic.grounding.words.lessons import Lessons
from neurologic.grounding.words.teacher import Teacher, softmax_fit

_MOST_POINTS = 50  # 20 cost tweets a point of fidelity, and 100 gained nothing
_FAINTEST = 0.5  # in log-odds. If no entry is stronger, noise is not blown up into points.
_CORRECTION = 0.5
_COMMON = 200  # texts, beyond which a word counts as no commoner
_THINNING = (3, 2, 1.4, 1)


def importance(weights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """About what the loss would rise by without each entry."""
    return np.ptp(weights, axis=1) ** 2 * np.minimum(expected, _COMMON)


def most_important(teacher: Teacher, expected: np.ndarray, count: int | None) -> np.ndarray:
    worth = importance(teacher.weights, expected)
    return np.argsort(-worth, kind="stable")[: np.count_nonzero(worth)][:count]


def whole_points(
    teacher: Teacher, lessons: Lessons, expected: np.ndarray, max_words: int | None
) -> Teacher:
    """Thin the entries in steps, since those that are left must speak for the rest."""
    points = _rounded(teacher)
    if max_words is None or points.n_words <= max_words:
        return points
    thinned = teacher
    for factor in _THINNING:
        at = most_important(thinned, expected, round(factor * max_words))
        thinned = _restricted(teacher, lessons, at)
    return _rounded(thinned)


def _restricted(teacher: Teacher, lessons: Lessons, at: np.ndarray) -> Teacher:
    held = lessons.held[:, at]
    mixing, own, start = softmax_fit(held @ teacher.weights[at], _CORRECTION * held, lessons)
    weights = np.zeros_like(teacher.weights)
    weights[at] = teacher.weights[at] @ mixing + _CORRECTION * own
    return Teacher(weights, start)


def _rounded(teacher: Teacher) -> Teacher:
    """Only differences between classes matter, so each entry gives most classes nothing."""
    middle = (len(teacher.start) - 1) // 2
    weights = teacher.weights - np.sort(teacher.weights, axis=1)[:, [middle]]
    scale = _MOST_POINTS / max(np.abs(weights).max(), _FAINTEST)
    start = teacher.start - teacher.start.min()
    return Teacher(np.rint(scale * weights).astype(int), np.rint(scale * start).astype(int))
