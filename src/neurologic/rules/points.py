"""Rules by points: each class sums its predicates' points, and the highest total wins."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from neurologic.logic import Clause, IsTrue, MostPoints, Points
from neurologic.logic.rows import Scalar
from neurologic.logic.simplify import RowSets
from neurologic.rules.logistic import sparse_logistic
from neurologic.rules.patterns import Groups

JOINT_CLASSES, JOINT_PREDICATES = 30, 1000  # the most for which a joint fit is affordable
_JOINT_ROWS = 20_000
_POINTS_PER_LOGIT = 4
# Added to the rows on either side of a predicate, since a threshold flatters its training rows.
_PSEUDO_COUNT = 2
_PRIOR_WEIGHTS = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 16])


def clauses_for(points: Points, labels: Sequence[Scalar], default: int = -1) -> list[Clause]:
    """Return a clause for each score, whose class is in ``labels``. One class is the default."""
    pairs = zip(points.names, labels, strict=True)
    clauses = [Clause((MostPoints(name, points),), label) for name, label in pairs]
    default_label = clauses.pop(default).label
    return [*clauses, Clause((), default_label)]


def joint_points(
    predicates: Sequence[IsTrue], names: Mapping[Scalar, str], sets: RowSets, target: np.ndarray
) -> list[Clause]:
    """Fit all classes' points together, so that shared evidence counts once.

    A class may get points from any predicate that holds more often in it than elsewhere.
    """
    codes = pd.Index(names).get_indexer(target)
    columns = [predicate.holds(sets.rows) for predicate in predicates]
    held = np.array([np.bincount(codes, sets.weights * column) for column in columns])
    sizes = np.bincount(codes, sets.weights)
    is_evidence = held / sizes > held.sum(1, keepdims=True) / sizes.sum() + 1e-9

    sample, weights = _sample(codes, sets.weights)
    truth = np.column_stack([column[sample] for column in columns])
    wanted = np.eye(len(names))[codes[sample]]
    points, starts = sparse_logistic(truth, wanted, weights, is_evidence, 1 / _POINTS_PER_LOGIT)
    awards = {
        name: _largest_first(predicates, column)
        for name, column in zip(names.values(), points.T, strict=True)
    }
    return clauses_for(Points(awards, dict(zip(awards, starts.tolist(), strict=True))), list(names))


def _sample(codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin out the common classes and light rows of a long table. Return the rest, reweighted."""
    if len(codes) <= _JOINT_ROWS:
        return np.arange(len(codes)), weights
    sizes = np.bincount(codes, weights)
    chances = np.minimum(weights / sizes[codes] * _JOINT_ROWS / len(sizes), 1)
    sample = np.flatnonzero(np.random.default_rng(0).random(len(codes)) < chances)
    return sample, weights[sample] / chances[sample]


def _largest_first(predicates: Sequence[IsTrue], points: np.ndarray) -> dict[IsTrue, int]:
    return {predicates[i]: int(points[i]) for i in np.argsort(-points, kind="stable") if points[i]}


def naive_points(
    groups: Groups, names: Mapping[Scalar, str], sets: RowSets, target: np.ndarray
) -> list[Clause]:
    """Give each predicate its log odds ratio for its class as points, as naive Bayes would.

    Nearly identical predicates count the same evidence many times, which outweighs the class prior.
    So the prior is counted several times too, as often as agrees best with the target.
    """
    awards, starts = {}, {}
    highest = np.full((len(_PRIOR_WEIGHTS), len(target)), -np.inf)
    is_right = np.zeros(highest.shape, dtype=bool)
    for label, members in groups.items():
        in_class = target == label
        name = names[label]
        held = [member.holds(sets.rows) for member in members]
        points, if_none_holds = _evidence(held, in_class, sets.weights)
        awards[name] = _largest_first(members, points)

        log_prior = np.log(np.average(in_class, weights=sets.weights) * len(groups))
        starts[name] = np.rint(_POINTS_PER_LOGIT * (_PRIOR_WEIGHTS * log_prior + if_none_holds))
        earned = sum(award * column for award, column in zip(points, held, strict=True))
        totals = starts[name][:, None] + earned
        np.copyto(is_right, in_class, where=totals > highest)
        np.maximum(highest, totals, out=highest)

    best = (is_right @ sets.weights).argmax()
    table = Points(awards, {name: int(start[best]) for name, start in starts.items()})
    return clauses_for(table, list(groups))


def _evidence(
    held: Sequence[np.ndarray], in_class: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return each predicate's points, and the log odds where none that has points holds."""
    sides = np.stack([weights * in_class, weights * ~in_class])
    counts = np.array([sides @ column for column in held]).reshape(-1, 2)
    inside, outside = ((counts + _PSEUDO_COUNT) / (sides.sum(1) + 2 * _PSEUDO_COUNT)).T
    if_false = np.log((1 - inside) / (1 - outside))
    points = np.rint(_POINTS_PER_LOGIT * (np.log(inside / outside) - if_false)).clip(min=0)
    return points, if_false[points > 0].sum()
