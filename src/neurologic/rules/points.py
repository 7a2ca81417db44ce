"""One clause a class: it has the most points, counted over its own predicates."""

from collections.abc import Mapping, Sequence

import numpy as np

from neurologic.logic import Clause, IsTrue, MostPoints, Points
from neurologic.logic.rows import Rows, Scalar

_POINTS_PER_LOGIT = 4
_PRIOR_ROWS = 2  # that hold, and that do not, since a threshold flatters its own training rows


def points_clauses(
    groups: Mapping[Scalar, Sequence[IsTrue]],
    names: Mapping[Scalar, str],
    rows: Rows,
    target: np.ndarray,
    weights: np.ndarray,
) -> list[Clause]:
    """Give each predicate the evidence that it carries for its class, as naive Bayes would."""
    awards, start = {}, {}
    for label, members in groups.items():
        own = np.where(target == label, weights, 0)
        sides = np.stack([own, weights - own])
        held = np.array([sides @ member.holds(rows) for member in members]).reshape(-1, 2)
        inside, outside = ((held + _PRIOR_ROWS) / (sides.sum(1) + 2 * _PRIOR_ROWS)).T
        if_false = np.log((1 - inside) / (1 - outside))
        points = np.rint(_POINTS_PER_LOGIT * (np.log(inside / outside) - if_false)).astype(int)
        order = [at for at in np.argsort(-points, kind="stable") if points[at] > 0]
        awards[names[label]] = {members[at]: int(points[at]) for at in order}
        prior = np.log(own.sum() / weights.sum() * len(groups))
        start[names[label]] = round(_POINTS_PER_LOGIT * float(prior + if_false[order].sum()))
    table, (*labels, last) = Points(awards, start), groups
    return [*(Clause((MostPoints(names[one], table),), one) for one in labels), Clause((), last)]
