"""One clause a class: it has the most points, counted over its own predicates."""

from collections.abc import Mapping, Sequence

import numpy as np

from neurologic.logic import Clause, IsTrue, MostPoints, Points
from neurologic.logic.rows import Rows, Scalar

_POINTS_PER_LOGIT = 4
_PRIOR_ROWS = 2  # that hold, and that do not, since a threshold flatters its own training rows
_SHARE_WEIGHTS = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 16])


def points_clauses(
    groups: Mapping[Scalar, Sequence[IsTrue]],
    names: Mapping[Scalar, str],
    rows: Rows,
    target: np.ndarray,
    weights: np.ndarray,
) -> list[Clause]:
    """Give each predicate the evidence that it carries for its class, as naive Bayes would.

    Near copies count the same evidence many times, which drowns the fact that a class is rare. So
    the classes' shares count several times too, as often as agrees best with the target.
    """
    awards, starts = {}, {}
    most = np.full((len(_SHARE_WEIGHTS), len(rows)), -np.inf)
    is_right = np.zeros(most.shape, dtype=bool)
    for label, members in groups.items():
        is_own, name = target == label, names[label]
        held = [member.holds(rows) for member in members]
        points, if_none_holds = _evidence(held, is_own, weights)
        order = np.argsort(-points, kind="stable")
        awards[name] = {members[at]: int(points[at]) for at in order if points[at]}

        log_share = np.log(np.average(is_own, weights=weights) * len(groups))
        starts[name] = np.rint(_POINTS_PER_LOGIT * (_SHARE_WEIGHTS * log_share + if_none_holds))
        earned = sum(award * column for award, column in zip(points, held, strict=True))
        totals = starts[name][:, None] + earned
        np.copyto(is_right, is_own, where=totals > most)
        np.maximum(most, totals, out=most)

    best = (is_right @ weights).argmax()
    table = Points(awards, {name: int(start[best]) for name, start in starts.items()})
    *labels, last = groups
    return [*(Clause((MostPoints(names[one], table),), one) for one in labels), Clause((), last)]


def _evidence(
    held: Sequence[np.ndarray], is_own: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return each predicate's points, and the log odds where none that has points holds."""
    sides = np.stack([weights * is_own, weights * ~is_own])
    counts = np.array([sides @ column for column in held]).reshape(-1, 2)
    inside, outside = ((counts + _PRIOR_ROWS) / (sides.sum(1) + 2 * _PRIOR_ROWS)).T
    if_false = np.log((1 - inside) / (1 - outside))
    points = np.rint(_POINTS_PER_LOGIT * (np.log(inside / outside) - if_false)).clip(min=0)
    return points, if_false[points > 0].sum()
