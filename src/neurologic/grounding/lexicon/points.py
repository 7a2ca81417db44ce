"""Pruning the teacher to a limited number of entries, and rounding its weights to integers."""

import numpy as np

from neurologic.grounding.lexicon.teacher import Teacher, softmax_fit
from neurologic.grounding.lexicon.training_set import TrainingSet

_MOST_POINTS = 50  # on tweets, 20 lowers fidelity by 0.01, and 100 is no better
_MIN_STRENGTH = 0.5  # in log-odds. A floor for the scale, so that noise does not become points.
_CORRECTION = 0.5
_COUNT_CAP = 200  # an entry's count of texts is capped here when entries are ranked
_THINNING = (3, 2, 1.4, 1)
_WEAK = (0.4, 0.2)  # fractions of the greatest strength


def importance(weights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Approximate the rise in the loss if each entry were removed."""
    return np.ptp(weights, axis=1) ** 2 * np.minimum(expected, _COUNT_CAP)


def most_important(teacher: Teacher, expected: np.ndarray, count: int | None) -> np.ndarray:
    scores = importance(teacher.weights, expected)
    return np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)][:count]


def whole_points(teacher: Teacher, training_set: TrainingSet, max_words: int | None) -> Teacher:
    thinned = teacher
    if max_words is not None and _rounded(teacher).n_words > max_words:
        for factor in _THINNING:  # in steps, refitting so that the rest can compensate
            kept = most_important(thinned, training_set.expected, round(factor * max_words))
            thinned = _restricted(teacher, training_set, kept)
    # If the strong entries agree as well by themselves, the weak ones are noise, so drop them.
    points = _rounded(thinned)
    strengths = np.ptp(thinned.weights, axis=1)
    agreement = _agreement(points, training_set)
    for fraction in _WEAK:
        kept = np.flatnonzero(strengths > fraction * strengths.max())
        fewer = _rounded(_restricted(teacher, training_set, kept))
        if fewer.n_words < points.n_words and _agreement(fewer, training_set) >= agreement:
            return fewer
    return points


def _agreement(points: Teacher, training_set: TrainingSet) -> float:
    return float(training_set.weights @ (points.predict(training_set.bags) == training_set.codes))


def _restricted(teacher: Teacher, training_set: TrainingSet, kept: np.ndarray) -> Teacher:
    bags = training_set.bags[:, kept]
    scores = bags @ teacher.weights[kept]
    mixing, corrections, start = softmax_fit(scores, _CORRECTION * bags, training_set)
    weights = np.zeros_like(teacher.weights)
    weights[kept] = teacher.weights[kept] @ mixing + _CORRECTION * corrections
    return Teacher(weights, start)


def _rounded(teacher: Teacher) -> Teacher:
    """Subtract each entry's median weight and round. Only differences between classes matter."""
    middle = (len(teacher.start) - 1) // 2
    weights = teacher.weights - np.sort(teacher.weights, axis=1)[:, [middle]]
    scale = _MOST_POINTS / max(np.abs(weights).max(), _MIN_STRENGTH)
    start = teacher.start - teacher.start.min()
    return Teacher(np.rint(scale * weights).astype(int), np.rint(scale * start).astype(int))
