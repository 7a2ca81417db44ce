"""Refining a decision list against the target, at a given size or one chosen on held-out rows."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic._utils.progress import progress_bar
from neurologic.logic import Clause
from neurologic.rules import measures
from neurologic.search.cuts import Cuts
from neurologic.search.local_search import Rules, Search

_WORK = 3e8  # at effort=1, in the budget's units
_FEW_FEATURES = 24
_PATIENCE = 100
_WORK_PER_SIZE = 1 / 12  # as a fraction of _WORK, where the size is chosen
_WORK_AT_CHOSEN_SIZE = 1 / 5
_SIZES_WITHOUT_GAIN = 2
_TRIMMING_COST = 0.005
_CURVE_COLUMNS = ["clauses", "conditions", "fidelity", "balanced_fidelity"]


@dataclass
class Refinement:
    """Rows with their class codes and weights, and the conditions that may be used on them."""

    cuts: Cuts
    labels: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    max_length: int
    effort: float
    start: Callable[[int], list[Clause]] | None = None  # rules to start from, for a given size

    def at_size(self, n_clauses: int) -> list[Clause]:
        """Return the best list found."""
        search = self._search(self.weights)
        rules = self._initial(search, search.constant(), n_clauses)
        return self._clauses(self._polished(rules, n_clauses, self.effort))

    def by_size(self, origins: np.ndarray, n_real: int) -> tuple[list[Clause], pd.DataFrame | None]:
        """Grow a list on most rows, and refine the smallest that does well on the others.

        The real rows come first. ``origins`` gives the real row that each row stands near, so that
        a held-out row's synthetic neighbours are held out with it.
        """
        if n_real < measures.FEWEST_TO_HOLD_OUT:
            return self.at_size(2 * len(self.labels)), None
        held_real = measures.held_out_rows(self.codes[:n_real], self.cuts.rng)
        held = np.isin(origins, held_real)
        weights = np.where(held, 0, self.weights)
        search = self._search(weights / weights.sum())

        until = search.budget.spent
        # A synthetic row is less informative than a real one, so take the geometric mean.
        n_effective = round((len(held_real) * held.sum()) ** 0.5)
        lists = [search.constant()]
        scores, records = [], []
        sizes = list(_sizes(max(13, 5 * len(self.labels))))
        with progress_bar("Choosing a size", len(sizes), "size") as bar:
            for size in sizes:
                until += self._work * _WORK_PER_SIZE * self.effort
                rules = self._initial(search, lists[-1], size)
                lists.append(rules := search.explore(rules, size, until, patience=8))
                predicted, expected = search.predict(rules)[held], self.codes[held]
                scores.append(np.average(predicted == expected, weights=self.weights[held]))
                length = sum(len(rule.atoms) for rule in rules)
                balanced = measures.balanced_agreement(expected, predicted)
                records.append((len(rules), length, np.mean(predicted == expected), balanced))
                bar.update()
                best = measures.smallest_good_size(np.array(scores), n_effective)
                if len(scores) - best > _SIZES_WITHOUT_GAIN:
                    break
        curve = pd.DataFrame(records, columns=_CURVE_COLUMNS)
        curve["chosen"] = curve.index == best
        rules = self._polished(lists[best + 1], sizes[best], self.effort * _WORK_AT_CHOSEN_SIZE)
        return self._clauses(self._trimmed(rules)), curve

    @property
    def _work(self) -> float:
        """Each step costs more where there are many features, so those get more work."""
        return _WORK * float(np.clip(len(self.cuts.features) / _FEW_FEATURES, 1, 2))

    def _search(self, weights: np.ndarray, strictness: float = 1) -> Search:
        cuts = copy(self.cuts)
        cuts.penalty *= strictness
        return Search(cuts, self.codes, weights, self.max_length)

    def _polished(self, rules: Rules, n_clauses: int, effort: float) -> Rules:
        search = self._search(self.weights)
        until = search.budget.spent + effort * self._work * max(n_clauses / 16, 1) ** 0.2
        rules = search.explore(rules, n_clauses, until, round(_PATIENCE * effort))
        return search.tune(rules) if effort else rules

    def _trimmed(self, rules: Rules) -> Rules:
        """Raise the penalty on size for as long as that costs hardly any agreement."""
        floor = self._search(self.weights).agreement(rules) - _TRIMMING_COST
        for strictness in (3, 9, 27):
            search = self._search(self.weights, strictness)
            if search.agreement(shorter := search.tune(rules)) < floor:
                break
            rules = shorter
        return rules

    def _initial(self, search: Search, shorter: Rules, n_clauses: int) -> Rules:
        """Grow a shorter list to a size, and the given start too, and return the better."""
        starts = [shorter]
        if self.start is not None:
            start = []
            for clause in self.start(n_clauses):
                atoms = [self.cuts.atom(condition) for condition in clause.conditions]
                start.append(search.rule(atoms, self.labels.tolist().index(clause.label)))
            if search.agreement(start) > search.agreement(shorter):  # or tuning is time lost
                starts.insert(0, search.tune(start))
        return max((self._grown(search, rules, n_clauses) for rules in starts), key=search.score)

    def _grown(self, search: Search, rules: Rules, n_clauses: int) -> Rules:
        for size in [*_sizes(n_clauses - 1), n_clauses]:
            if size > len(rules):
                rules = search.tune(search.extend(rules, size), quick=True)
        return rules

    def _clauses(self, rules: Rules) -> list[Clause]:
        labels = self.labels.tolist()
        return [Clause(tuple(atom.condition for atom in r.atoms), labels[r.label]) for r in rules]


def _sizes(largest: int) -> Iterator[int]:
    """Yield 2, 3, 4, 5, 6, 8, 10, 13, ..."""
    size = 2
    while size <= largest:
        yield size
        size = max(size + 1, round(size * 1.27))
