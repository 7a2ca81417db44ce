"""Versions of some rules that answer ever fewer rows. They depend on no test row."""

import math
from dataclasses import replace

import numpy as np

from neurologic._utils.intervals import wilson_low
from neurologic.logic import Clause, LeadBelow, Points, RuleSet, ValueBelow
from neurologic.logic.clause import conditions_in, points_in

_GROWTH = 1.125  # from one lead to the next
_MOST_CUTOFFS = 40  # of a decision list


def cautious_versions(rules: RuleSet, n_fitted: int) -> list[list[Clause]]:
    """Return the clauses for each cut-off, given the number of training rows."""
    if len(tables := points_in(rules.clauses)) != 1:
        return _by_precision(rules, n_fitted)
    points = tables[0]
    return [[*_close_calls(rules, points, lead), *rules.clauses] for lead in _leads(points)]


def _leads(points: Points) -> list[int]:
    """Space the leads geometrically, up to the most that a score can reach."""
    reach = max(sum(map(abs, awards.values())) for awards in points.awards.values())
    steps = np.arange(math.log(reach + 1, _GROWTH) + 1)
    return [0, *np.unique(np.rint(_GROWTH**steps)).astype(int).tolist()]


def _close_calls(rules: RuleSet, points: Points, lead: int) -> list[Clause]:
    """Abstain where a score is near another, or a regressor's is near the edge of a band."""
    if not lead:
        return []
    if points.exponent is None:
        return [Clause((LeadBelow(points, lead),), None)]
    edges = [part.limit for part in conditions_in(rules.clauses) if isinstance(part, ValueBelow)]
    return [
        Clause((~ValueBelow(points, edge - lead), ValueBelow(points, edge + lead)), None)
        for edge in edges
    ]


def _by_precision(rules: RuleSet, n_fitted: int) -> list[list[Clause]]:
    """Silence the clauses by their training precision, which counts for less on few rows."""
    counts = np.array([max((clause.coverage or 0) * n_fitted, 1) for clause in rules.clauses])
    trust = wilson_low(counts * [clause.precision or 0 for clause in rules.clauses], counts)
    levels = np.unique(trust)
    versions = []
    for cutoff in levels[:: math.ceil(len(levels) / _MOST_CUTOFFS)]:
        pairs = zip(rules.clauses, trust >= cutoff, strict=True)
        *clauses, default = (c if is_kept else replace(c, label=None) for c, is_kept in pairs)
        while clauses and clauses[-1].label is None and default.label is None:
            clauses.pop()
        versions.append([*clauses, default])
    return versions
