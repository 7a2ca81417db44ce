"""A beam search for few changes, which then makes each as small as it can."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic.audit.context import AuditContext
from neurologic.audit.counterfactuals.changes import Changes
from neurologic.audit.counterfactuals.variables import KEEP
from neurologic.logic.rows import Scalar
from neurologic.models.network import index_chunks

_BEAM = 2  # plans a row that each of the two guides keeps
_FINALISTS = 3  # plans a row that work, and are each made as small as they can be
_TUNING_ROUNDS = 8

Pool = np.ndarray  # a structured array of candidates, with the fields in smallest_changes


@dataclass
class Goal:
    """A class for each row: the ``wanted`` one, or else any but what it ``was``."""

    was: np.ndarray
    wanted: Scalar | None
    of_network: bool  # whether the network must give it, or only the rules

    def judge(self, edited: AuditContext, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the fields ``is_met``, ``unmet`` and ``shortfall`` of a ``Pool``."""
        unmet = self._unmet(edited, rows)
        if not self.of_network:
            return unmet == 0, unmet, np.zeros(len(rows))
        outputs = edited.outputs
        is_wanted = np.transpose([self._accepts(label, rows) for label in outputs.classes.labels])
        best_wanted = np.where(is_wanted, outputs.margins, -np.inf).max(1)
        best_other = np.where(is_wanted, -np.inf, outputs.margins).max(1)
        return self._accepts(outputs.predictions, rows), unmet, best_other - best_wanted

    def is_met(self, edited: AuditContext) -> np.ndarray:
        return self.judge(edited, np.arange(len(self.was)))[0]

    def _accepts(self, labels: np.ndarray | Scalar | None, rows: np.ndarray) -> np.ndarray:
        if self.wanted is None:
            return self.was[rows] != labels
        return np.broadcast_to(labels == self.wanted, len(rows))

    def _unmet(self, edited: AuditContext, rows: np.ndarray) -> np.ndarray:
        """A clause meets the goal once its conditions hold, and no rival above it does."""
        fewest = np.full(len(rows), np.inf)
        rivals = np.zeros(len(rows))
        for clause in edited.rules.clauses:
            failing = np.zeros(len(rows))
            for condition in clause.conditions:
                failing += ~condition.holds(edited.rule_rows)
            is_wanted = self._accepts(clause.label, rows)
            fewest = np.where(is_wanted, np.minimum(fewest, failing + rivals), fewest)
            rivals += ~is_wanted & (failing == 0)
        return fewest


def smallest_changes(changes: Changes, goal: Goal, max_changes: int) -> np.ndarray:
    """Return a plan for each row. It is empty where the goal is met already, or never."""
    best = changes.no_plans(len(changes.rows))
    fields = [
        ("row", int),
        ("plan", best.dtype, best.shape[1:]),
        ("cost", float),
        ("is_met", bool),
        ("unmet", float),  # how many conditions and clauses keep the rules from the goal
        ("shortfall", float),  # by what margin the network prefers an unwanted class
        ("parent", int),  # the position of the candidate that this is a variant of
    ]
    beam = np.zeros(len(best), fields)
    beam["row"] = np.arange(len(best))
    beam["plan"] = KEEP
    beam = beam[~goal.is_met(changes.context)]
    search = _Search(changes, goal)
    for depth in range(min(max_changes, len(changes.variables))):
        if not len(beam):
            break
        pool = search.extended(beam, thoroughly=depth == 0 and goal.of_network)
        met = pool[pool["is_met"]]
        failed = pool[~np.isin(pool["row"], met["row"])]
        # The margin can be flat, and the rules can be wrong, so each keeps its own best.
        by_rules = _best(failed, ["unmet", "shortfall", "cost"], _BEAM)
        by_network = _best(failed, ["shortfall", "unmet", "cost"], _BEAM)
        if goal.of_network:
            search.tune(by_network)
            met = np.append(met, by_network[by_network["is_met"]])

        finalists = _best(met, ["cost", "shortfall"], _FINALISTS)
        search.shrink(finalists)
        winners = _best(finalists, ["cost", "shortfall"], 1)
        best[winners["row"]] = winners["plan"]
        beam = np.append(by_rules, by_network)
        beam = beam[~np.isin(beam["row"], winners["row"])]
        beam = beam[np.unique(np.c_[beam["row"], beam["plan"]], axis=0, return_index=True)[1]]
    return best


@dataclass
class _Search:
    changes: Changes
    goal: Goal

    def extended(self, beam: Pool, thoroughly: bool) -> Pool:
        """Add to each plan, in turn, some values of each variable that it has left alone."""
        variants = []
        for slot, variable in enumerate(self.changes.variables):
            values = variable.landmarks if thoroughly else variable.coarse
            variants.append(self._with_values(beam[beam["plan"][:, slot] == KEEP], slot, values))
        return self._scored(np.concatenate(variants))

    def tune(self, pool: Pool) -> None:
        """Adjust plans for a better margin, as coarse values can step over a narrow band."""
        pool["parent"] = np.arange(len(pool))
        for finely in (False, True):
            active = pool[~pool["is_met"]]
            for _ in range(_TUNING_ROUNDS):
                new = self._scored(self._adjusted(active, finely))
                new = new[new["is_met"] | (new["shortfall"] < pool["shortfall"][new["parent"]])]
                new = _best_of_each(new, np.where(new["is_met"], -np.inf, new["shortfall"]))
                pool[new["parent"]] = new
                active = new[~new["is_met"]]
                if not len(active):
                    break

    def shrink(self, pool: Pool) -> None:
        """Make one change at a time smaller, or drop it, for as long as the goal stays met."""
        pool["parent"] = np.arange(len(pool))
        for finely in (False, True):
            active = pool
            while len(active):
                new = self._adjusted(active, finely)
                costs = self.changes.cost(new["row"], new["plan"])
                new = self._scored(new[costs < pool["cost"][new["parent"]]])
                new = new[new["is_met"]]
                active = _best_of_each(new, new["cost"])
                pool[active["parent"]] = active

    def _adjusted(self, pool: Pool, finely: bool) -> Pool:
        """Give each variable that a plan changes its landmarks or neighbours, or its old value."""
        variants = []
        for slot, variable in enumerate(self.changes.variables):
            chosen = pool[pool["plan"][:, slot] != KEEP]
            values = variable.landmarks
            if finely:
                current = chosen["plan"][:, slot]
                values = variable.neighbours(self.changes.rows, chosen["row"], current)
            variants.append(self._with_values(chosen, slot, values))
            chosen["plan"][:, slot] = KEEP
            variants.append(chosen[(chosen["plan"] != KEEP).any(1)])
        return np.concatenate(variants)

    def _with_values(self, pool: Pool, slot: int, values: np.ndarray) -> Pool:
        """Give one variable each value in turn. ``values`` may have a row for each candidate."""
        chosen = np.broadcast_to(values, (len(pool), values.shape[-1])).ravel()
        new = pool.repeat(values.shape[-1])
        new["plan"][:, slot] = chosen
        return new[self.changes.variables[slot].sizes(self.changes.rows, new["row"], chosen) > 0]

    def _scored(self, pool: Pool) -> Pool:
        pool["cost"] = self.changes.cost(pool["row"], pool["plan"])
        for batch in index_chunks(len(pool), self.changes.batch_rows):
            rows = pool["row"][batch]
            scores = self.goal.judge(self.changes.applied(rows, pool["plan"][batch]), rows)
            pool["is_met"][batch], pool["unmet"][batch], pool["shortfall"][batch] = scores
        return pool


def _best(pool: Pool, keys: list[str], count: int) -> Pool:
    """Keep each row's best, by one field after another. No two change the same variables."""
    pool = pool[np.lexsort([pool[key] for key in reversed(keys)])]
    changed = pd.DataFrame(np.packbits(pool["plan"] != KEEP, axis=1))
    pool = pool[~changed.assign(row=pool["row"]).duplicated()]
    return pool[pd.Series(pool["row"]).groupby(pool["row"]).cumcount() < count]


def _best_of_each(variants: Pool, key: np.ndarray) -> Pool:
    """Keep each parent's variant with the lowest key."""
    variants = variants[np.argsort(key, kind="stable")]
    return variants[np.unique(variants["parent"], return_index=True)[1]]
