"""A beam search for few changes, which then makes each as small as it can."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurologic.audit.context import AuditContext
from neurologic.audit.counterfactuals.changes import Changes
from neurologic.audit.counterfactuals.variables import KEEP
from neurologic.models.network import runs

_BEAM = 2  # plans a row that each of the two guides keeps
_FINALISTS = 3  # plans a row that work, and are each made as small as they can be
_TUNING_ROUNDS = 8

Variants = tuple[np.ndarray, np.ndarray]  # new plans, after the position of each one's parent


@dataclass
class Goal:
    """An answer for each row: the ``wanted`` one, or else any but what it ``was``."""

    was: np.ndarray
    wanted: Any
    is_networks: bool  # whether the network must give it, or only the rules

    def judge(self, edited: AuditContext, at: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the fields ``is_met``, ``unmet`` and ``margin`` of ``Tried``."""
        if not self.is_networks:
            unmet = self._unmet(edited, at)
            return unmet == 0, unmet, np.zeros(len(at))
        answers = edited.answers
        serves = np.column_stack([self._accepts(label, at) for label in answers.classes.labels])
        best_wanted = np.where(serves, answers.margins, -np.inf).max(1)
        margin = best_wanted - np.where(serves, -np.inf, answers.margins).max(1)
        return self._accepts(answers.predictions, at), self._unmet(edited, at), margin

    def is_met(self, edited: AuditContext) -> np.ndarray:
        return self.judge(edited, np.arange(len(self.was)))[0]

    def _accepts(self, labels: Any, at: np.ndarray) -> np.ndarray:
        if self.wanted is None:
            return self.was[at] != labels
        return np.broadcast_to(labels == self.wanted, len(at))

    def _unmet(self, edited: AuditContext, at: np.ndarray) -> np.ndarray:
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


class Tried(NamedTuple):
    """Plans, each with the row that it is for, and how it fared."""

    at: np.ndarray
    plans: np.ndarray
    cost: np.ndarray
    is_met: np.ndarray
    unmet: np.ndarray  # how many conditions and clauses keep the rules from the goal
    margin: np.ndarray  # by how much the network prefers a wanted class

    @classmethod
    def joined(cls, *parts: "Tried") -> "Tried":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, some: np.ndarray) -> "Tried":
        return Tried(*(field[some] for field in self))

    def replace(self, some: np.ndarray, others: "Tried") -> None:
        for field, new in zip(self, others, strict=True):
            field[some] = new

    def best(self, keys: list[np.ndarray], count: int) -> "Tried":
        """Keep each row's best, by one key after another. No two change the same variables."""
        order = np.lexsort(keys[::-1])
        changed = np.packbits(self.plans[order] != KEEP, axis=1)
        order = order[~pd.DataFrame(changed).assign(row=self.at[order]).duplicated()]
        return self.take(order[pd.Series(order).groupby(self.at[order]).cumcount() < count])


def smallest_changes(changes: Changes, goal: Goal, max_changes: int) -> np.ndarray:
    """Return a plan for each row. It is empty where the goal is met already, or never."""
    search = _Search(changes, goal)
    best = changes.no_plans(len(changes.rows))
    at = np.flatnonzero(~goal.is_met(changes.context))
    plans = best[at]
    for depth in range(min(max_changes, len(changes.variables))):
        if not len(at):
            break
        tried = search.extended(at, plans, thoroughly=depth == 0 and goal.is_networks)
        met = tried.take(tried.is_met)
        failed = tried.take(~np.isin(tried.at, met.at))
        # The margin can be flat, and the rules can be wrong, so each keeps its own best.
        by_rules = failed.best([failed.unmet, -failed.margin, failed.cost], _BEAM)
        by_network = failed.best([-failed.margin, failed.unmet, failed.cost], _BEAM)
        if goal.is_networks:
            search.tune(by_network)
            met = Tried.joined(met, by_network.take(by_network.is_met))

        finalists = met.best([met.cost, -met.margin], _FINALISTS)
        search.shrink(finalists)
        winners = finalists.best([finalists.cost, -finalists.margin], 1)
        best[winners.at] = winners.plans
        beam = Tried.joined(by_rules, by_network)
        beam = beam.take(~np.isin(beam.at, winners.at))
        distinct = np.unique(np.column_stack([beam.at, beam.plans]), axis=0)
        at, plans = distinct[:, 0], distinct[:, 1:].astype(best.dtype)
    return best


@dataclass
class _Search:
    changes: Changes
    goal: Goal

    def extended(self, at: np.ndarray, plans: np.ndarray, thoroughly: bool) -> Tried:
        """Add to each plan, in turn, some values of each variable that it has left alone."""
        variants = []
        for slot, variable in enumerate(self.changes.variables):
            parents = np.flatnonzero(plans[:, slot] == KEEP)
            values = variable.landmarks if thoroughly else variable.coarse
            variants.append(self._with_values(at, plans, parents, slot, values))
        parents, extended = map(np.concatenate, zip(*variants, strict=True))
        return self._judged(at[parents], extended)

    def tune(self, tried: Tried) -> None:
        """Adjust plans for a better margin, as coarse values can step over a narrow band."""
        for finely in (False, True):
            active = np.flatnonzero(~tried.is_met)
            for _ in range(_TUNING_ROUNDS):
                parents, plans = self._adjusted(tried, active, finely)
                new = self._judged(tried.at[parents], plans)
                is_better = new.is_met | (new.margin > tried.margin[parents])
                loss = np.where(new.is_met, -np.inf, -new.margin)
                chosen = _best_of_each(parents, is_better, loss)
                tried.replace(parents[chosen], new.take(chosen))
                active = parents[chosen][~new.is_met[chosen]]
                if not len(active):
                    break

    def shrink(self, tried: Tried) -> None:
        """Make one change at a time smaller, or drop it, for as long as the goal stays met."""
        for finely in (False, True):
            active = np.arange(len(tried.at))
            while len(active):
                parents, plans = self._adjusted(tried, active, finely)
                is_smaller = self.changes.cost(tried.at[parents], plans) < tried.cost[parents]
                parents = parents[is_smaller]
                new = self._judged(tried.at[parents], plans[is_smaller])
                chosen = _best_of_each(parents, new.is_met, new.cost)
                active = parents[chosen]
                tried.replace(active, new.take(chosen))

    def _adjusted(self, tried: Tried, active: np.ndarray, finely: bool) -> Variants:
        """Give each variable that a plan changes its landmarks or neighbours, or its old value."""
        variants = []
        for slot, variable in enumerate(self.changes.variables):
            parents = active[tried.plans[active, slot] != KEEP]
            values = variable.landmarks
            if finely:
                chosen = tried.plans[parents, slot]
                values = variable.neighbours(self.changes.rows, tried.at[parents], chosen)
            variants.append(self._with_values(tried.at, tried.plans, parents, slot, values))
            undone = tried.plans[parents]
            undone[:, slot] = KEEP
            variants.append((parents, undone))
        parents, plans = map(np.concatenate, zip(*variants, strict=True))
        is_change = (plans != KEEP).any(1)
        return parents[is_change], plans[is_change]

    def _with_values(
        self, at: np.ndarray, plans: np.ndarray, parents: np.ndarray, slot: int, values: np.ndarray
    ) -> Variants:
        """Give one variable each value in turn. ``values`` may have a row for each parent."""
        chosen = np.broadcast_to(values, (len(parents), values.shape[-1])).ravel()
        parents = np.repeat(parents, values.shape[-1])
        variable = self.changes.variables[slot]
        is_change = variable.sizes(self.changes.rows, at[parents], chosen) > 0
        varied = plans[parents[is_change]]
        varied[:, slot] = chosen[is_change]
        return parents[is_change], varied

    def _judged(self, at: np.ndarray, plans: np.ndarray) -> Tried:
        scores = np.zeros((3, len(at)))
        for some in runs(len(at), self.changes.batch_rows):
            scores[:, some] = self.goal.judge(self.changes.applied(at[some], plans[some]), at[some])
        is_met, unmet, margin = scores
        return Tried(at, plans, self.changes.cost(at, plans), is_met > 0, unmet, margin)


def _best_of_each(parents: np.ndarray, among: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return the position of each parent's variant with the lowest key."""
    order = np.argsort(key, kind="stable")
    order = order[among[order]]
    return order[np.unique(parents[order], return_index=True)[1]]
