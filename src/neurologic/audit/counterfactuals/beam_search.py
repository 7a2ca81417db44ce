"""A beam search for few changes, which then makes each as small as it can."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurologic.audit.context import AuditContext
from neurologic.audit.counterfactuals.changes import Changes
from neurologic.audit.counterfactuals.variables import KEEP
from neurologic.models.network import index_chunks

_BEAM = 2  # plans a row that each of the two guides keeps
_FINALISTS = 3  # plans a row that work, and are each made as small as they can be
_TUNING_ROUNDS = 8

Variants = tuple[np.ndarray, np.ndarray]  # new plans, after the position of each one's parent


@dataclass
class Goal:
    """An answer for each row: the ``wanted`` one, or else any but what it ``was``."""

    was: np.ndarray
    wanted: Any
    of_network: bool  # whether the network must give it, or only the rules

    def judge(self, edited: AuditContext, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the fields ``is_met``, ``unmet`` and ``margin`` of ``Candidates``."""
        if not self.of_network:
            unmet = self._unmet(edited, rows)
            return unmet == 0, unmet, np.zeros(len(rows))
        outputs = edited.outputs
        is_wanted = np.column_stack(
            [self._accepts(label, rows) for label in outputs.classes.labels]
        )
        best_wanted = np.where(is_wanted, outputs.margins, -np.inf).max(1)
        margin = best_wanted - np.where(is_wanted, -np.inf, outputs.margins).max(1)
        return self._accepts(outputs.predictions, rows), self._unmet(edited, rows), margin

    def is_met(self, edited: AuditContext) -> np.ndarray:
        return self.judge(edited, np.arange(len(self.was)))[0]

    def _accepts(self, labels: Any, rows: np.ndarray) -> np.ndarray:
        if self.wanted is None:
            return self.was[rows] != labels
        return np.broadcast_to(labels == self.wanted, len(rows))

    def _unmet(self, edited: AuditContext, rows: np.ndarray) -> np.ndarray:
        """A clause gives the answer once its conditions hold, and no rival above it does."""
        fewest, rivals = np.full(len(rows), np.inf), np.zeros(len(rows))
        for clause in edited.rules.clauses:
            failing = np.zeros(len(rows))
            for condition in clause.conditions:
                failing += ~condition.holds(edited.rule_rows)
            is_wanted = self._accepts(clause.label, rows)
            fewest = np.where(is_wanted, np.minimum(fewest, failing + rivals), fewest)
            rivals += ~is_wanted & (failing == 0)
        return fewest


class Candidates(NamedTuple):
    """Plans, each with the row that it is for, and how it fared."""

    rows: np.ndarray
    plans: np.ndarray
    cost: np.ndarray
    is_met: np.ndarray
    unmet: np.ndarray  # how many conditions and clauses keep the rules from the goal
    margin: np.ndarray  # by how much the network prefers a wanted class

    @classmethod
    def joined(cls, *parts: "Candidates") -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, subset: np.ndarray) -> "Candidates":
        return Candidates(*(field[subset] for field in self))

    def replace(self, subset: np.ndarray, others: "Candidates") -> None:
        for field, new in zip(self, others, strict=True):
            field[subset] = new

    def best(self, keys: list[np.ndarray], count: int) -> "Candidates":
        """Keep each row's best, by one key after another. No two change the same variables."""
        order = np.lexsort(keys[::-1])
        changed = np.packbits(self.plans[order] != KEEP, axis=1)
        order = order[~pd.DataFrame(changed).assign(row=self.rows[order]).duplicated()]
        return self.take(order[pd.Series(order).groupby(self.rows[order]).cumcount() < count])


def smallest_changes(changes: Changes, goal: Goal, max_changes: int) -> np.ndarray:
    """Return a plan for each row. It is empty where the goal is met already, or never."""
    search = _Search(changes, goal)
    best = changes.no_plans(len(changes.rows))
    rows = np.flatnonzero(~goal.is_met(changes.context))
    plans = best[rows]
    for depth in range(min(max_changes, len(changes.variables))):
        if not len(rows):
            break
        pool = search.extended(rows, plans, thoroughly=depth == 0 and goal.of_network)
        met = pool.take(pool.is_met)
        failed = pool.take(~np.isin(pool.rows, met.rows))
        # The margin can be flat, and the rules can be wrong, so each keeps its own best.
        by_rules = failed.best([failed.unmet, -failed.margin, failed.cost], _BEAM)
        by_network = failed.best([-failed.margin, failed.unmet, failed.cost], _BEAM)
        if goal.of_network:
            search.tune(by_network)
            met = Candidates.joined(met, by_network.take(by_network.is_met))

        finalists = met.best([met.cost, -met.margin], _FINALISTS)
        search.shrink(finalists)
        winners = finalists.best([finalists.cost, -finalists.margin], 1)
        best[winners.rows] = winners.plans
        beam = Candidates.joined(by_rules, by_network)
        beam = beam.take(~np.isin(beam.rows, winners.rows))
        distinct = np.unique(np.column_stack([beam.rows, beam.plans]), axis=0)
        rows, plans = distinct[:, 0], distinct[:, 1:].astype(best.dtype)
    return best


@dataclass
class _Search:
    changes: Changes
    goal: Goal

    def extended(self, rows: np.ndarray, plans: np.ndarray, thoroughly: bool) -> Candidates:
        """Add to each plan, in turn, some values of each variable that it has left alone."""
        variants = []
        for slot, variable in enumerate(self.changes.variables):
            parents = np.flatnonzero(plans[:, slot] == KEEP)
            values = variable.landmarks if thoroughly else variable.coarse
            variants.append(self._with_values(rows, plans, parents, slot, values))
        parents, extended = map(np.concatenate, zip(*variants, strict=True))
        return self._evaluate(rows[parents], extended)

    def tune(self, pool: Candidates) -> None:
        """Adjust plans for a better margin, as coarse values can step over a narrow band."""
        for finely in (False, True):
            active = np.flatnonzero(~pool.is_met)
            for _ in range(_TUNING_ROUNDS):
                parents, plans = self._adjusted(pool, active, finely)
                new = self._evaluate(pool.rows[parents], plans)
                is_better = new.is_met | (new.margin > pool.margin[parents])
                loss = np.where(new.is_met, -np.inf, -new.margin)
                chosen = _best_of_each(parents, is_better, loss)
                pool.replace(parents[chosen], new.take(chosen))
                active = parents[chosen][~new.is_met[chosen]]
                if not len(active):
                    break

    def shrink(self, pool: Candidates) -> None:
        """Make one change at a time smaller, or drop it, for as long as the goal stays met."""
        for finely in (False, True):
            active = np.arange(len(pool.rows))
            while len(active):
                parents, plans = self._adjusted(pool, active, finely)
                is_smaller = self.changes.cost(pool.rows[parents], plans) < pool.cost[parents]
                parents = parents[is_smaller]
                new = self._evaluate(pool.rows[parents], plans[is_smaller])
                chosen = _best_of_each(parents, new.is_met, new.cost)
                active = parents[chosen]
                pool.replace(active, new.take(chosen))

    def _adjusted(self, pool: Candidates, active: np.ndarray, finely: bool) -> Variants:
        """Give each variable that a plan changes its landmarks or neighbours, or its old value."""
        variants = []
        for slot, variable in enumerate(self.changes.variables):
            parents = active[pool.plans[active, slot] != KEEP]
            values = variable.landmarks
            if finely:
                chosen = pool.plans[parents, slot]
                values = variable.neighbours(self.changes.rows, pool.rows[parents], chosen)
            variants.append(self._with_values(pool.rows, pool.plans, parents, slot, values))
            undone = pool.plans[parents]
            undone[:, slot] = KEEP
            variants.append((parents, undone))
        parents, plans = map(np.concatenate, zip(*variants, strict=True))
        is_change = (plans != KEEP).any(1)
        return parents[is_change], plans[is_change]

    def _with_values(
        self,
        rows: np.ndarray,
        plans: np.ndarray,
        parents: np.ndarray,
        slot: int,
        values: np.ndarray,
    ) -> Variants:
        """Give one variable each value in turn. ``values`` may have a row for each parent."""
        chosen = np.broadcast_to(values, (len(parents), values.shape[-1])).ravel()
        parents = np.repeat(parents, values.shape[-1])
        variable = self.changes.variables[slot]
        is_change = variable.sizes(self.changes.rows, rows[parents], chosen) > 0
        varied = plans[parents[is_change]]
        varied[:, slot] = chosen[is_change]
        return parents[is_change], varied

    def _evaluate(self, rows: np.ndarray, plans: np.ndarray) -> Candidates:
        scores = np.zeros((3, len(rows)))
        for batch in index_chunks(len(rows), self.changes.batch_rows):
            scores[:, batch] = self.goal.judge(
                self.changes.applied(rows[batch], plans[batch]), rows[batch]
            )
        is_met, unmet, margin = scores
        return Candidates(rows, plans, self.changes.cost(rows, plans), is_met > 0, unmet, margin)


def _best_of_each(parents: np.ndarray, among: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return the position of each parent's variant with the lowest key."""
    order = np.argsort(key, kind="stable")
    order = order[among[order]]
    return order[np.unique(parents[order], return_index=True)[1]]
