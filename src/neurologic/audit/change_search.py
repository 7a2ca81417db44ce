"""A beam search for few changes, which then makes each as small as it can."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurologic.audit.changes import KEEP, Changes
from neurologic.audit.subject import Subject
from neurologic.networks.network import runs

_BEAM = 2  # plans a row that each of the two guides keeps
_LEAST_PROBABILITY = 1e-300


class Verdict(NamedTuple):
    is_met: np.ndarray
    unmet: np.ndarray  # how many conditions and clauses stand between the rules and the goal
    margin: np.ndarray  # by how much the network prefers a wanted class


@dataclass
class Goal:
    """An answer for each row: the ``wanted`` one, or else any but what it ``was``."""

    was: np.ndarray
    wanted: Any

    def judge(self, edited: Subject, at: np.ndarray) -> Verdict:
        raise NotImplementedError

    def _accepts(self, labels: Any, at: np.ndarray) -> np.ndarray:
        if self.wanted is None:
            return self.was[at] != labels
        return np.broadcast_to(labels == self.wanted, len(at))

    def _unmet(self, edited: Subject, at: np.ndarray) -> np.ndarray:
        """A clause gives the answer once its conditions hold, and no rival above it does."""
        fewest, rivals = np.full(len(at), np.inf), np.zeros(len(at))
        for clause in edited.rules.clauses:
            failing = np.zeros(len(at))
            for condition in clause.conditions:
                failing += ~condition.holds(edited.rule_rows)
            serves = self._accepts(clause.label, at)
            fewest = np.where(serves, np.minimum(fewest, failing + rivals), fewest)
            rivals += ~serves & (failing == 0)
        return fewest


class RulesGoal(Goal):
    def judge(self, edited: Subject, at: np.ndarray) -> Verdict:
        unmet = self._unmet(edited, at)
        return Verdict(unmet == 0, unmet, np.zeros(len(at)))


class NetworkGoal(Goal):
    def judge(self, edited: Subject, at: np.ndarray) -> Verdict:
        answers = edited.answers
        logs = np.log(answers.probabilities.clip(_LEAST_PROBABILITY))
        serves = np.column_stack([self._accepts(label, at) for label in answers.classes.labels])
        margin = np.where(serves, logs, -np.inf).max(1) - np.where(serves, -np.inf, logs).max(1)
        return Verdict(self._accepts(answers.predictions, at), self._unmet(edited, at), margin)


def smallest_changes(changes: Changes, goal: Goal, max_changes: int) -> np.ndarray:
    """Return a plan for each row. It is empty where the goal is met already, or never."""
    everyone = np.arange(len(changes.rows))
    best = changes.no_plans(len(everyone))
    at = everyone[~goal.judge(changes.subject, everyone).is_met]
    plans = best[at]
    for _ in range(max_changes):
        at, plans = _extended(changes, at, plans)
        if not len(at):
            break
        verdict, cost = _judged(changes, goal, at, plans), changes.cost(at, plans)
        winners = _first_of_each_row(at, verdict.is_met, [cost, -verdict.margin])
        best[at[winners]] = plans[winners]
        # The probability can be flat, and the rules can be wrong, so each keeps its own best.
        is_open = ~np.isin(at, at[winners])
        by_rules = _first_of_each_row(at, is_open, [verdict.unmet, -verdict.margin, cost], _BEAM)
        by_network = _first_of_each_row(at, is_open, [-verdict.margin, verdict.unmet, cost], _BEAM)
        kept = np.union1d(by_rules, by_network)
        at, plans = at[kept], plans[kept]
    return _shrunk(changes, goal, best)


def _extended(changes: Changes, at: np.ndarray, plans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add to each plan, in turn, each coarse value of each column that it has left alone."""
    parents, extended = [], []
    for column, values in enumerate(changes.coarse):
        is_change = changes.sizes[column][at][:, values] > 0
        parent, value = np.nonzero(is_change & (plans[:, [column]] == KEEP))
        parents.append(parent)
        extended.append(plans[parent])
        extended[-1][:, column] = values[value]
    return at[np.concatenate(parents)], np.concatenate(extended)


def _shrunk(changes: Changes, goal: Goal, best: np.ndarray) -> np.ndarray:
    """Move one column at a time towards the row's own value, for as long as the goal stays met."""
    rows = np.flatnonzero((best != KEEP).any(1))
    while len(rows):
        at, plans = _smaller(changes, rows, best[rows])
        is_met = _judged(changes, goal, at, plans).is_met
        winners = _first_of_each_row(at, is_met, [changes.cost(at, plans)])
        rows = at[winners]
        best[rows] = plans[winners]
    return best


def _smaller(changes: Changes, at: np.ndarray, plans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parents, smaller = [], []
    for column, all_sizes in enumerate(changes.sizes):
        changed = np.flatnonzero(plans[:, column] != KEEP)
        sizes = all_sizes[at[changed]]
        now = sizes[np.arange(len(changed)), plans[changed, column]]
        parent, value = np.nonzero((sizes > 0) & (sizes < now[:, None]))
        parents.append(np.append(changed[parent], changed))
        smaller.append(plans[parents[-1]])
        smaller[-1][:, column] = np.append(value, np.full(len(changed), KEEP))
    return at[np.concatenate(parents)], np.concatenate(smaller)


def _judged(changes: Changes, goal: Goal, at: np.ndarray, plans: np.ndarray) -> Verdict:
    batches = runs(len(at), changes.batch_rows)
    verdicts = [goal.judge(changes.applied(at[some], plans[some]), at[some]) for some in batches]
    return Verdict(*map(np.concatenate, zip(*verdicts, strict=True)))


def _first_of_each_row(
    at: np.ndarray, among: np.ndarray, keys: list[np.ndarray], count: int = 1
) -> np.ndarray:
    """Return the positions of each row's best plans: by the first key, and then by the next."""
    order = np.lexsort(keys[::-1])
    order = order[among[order]]
    return order[pd.Series(at[order]).groupby(at[order]).cumcount() < count]
