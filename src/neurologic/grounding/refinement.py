"""Refining input rules against the target, at a given size or at one chosen from held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurologic._progress import progress_bar
from neurologic.grounding.cuts import Cuts
from neurologic.grounding.search import Rules, Search
from neurologic.logic import Clause
from neurologic.rules.measures import balanced_agreement, smallest_good_size

WORK = 1.0e9  # at effort=1; a few seconds on one core
_PATIENCE = 40
_HELD_OUT_SHARE = 0.2
_FEWEST_TO_HOLD_OUT = 50
_SIZES_WITHOUT_GAIN = 3


@dataclass
class Refinement:
    """Rows with their class codes and weights, and the conditions that may be used on them."""

    cuts: Cuts
    labels: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    max_length: int
    effort: float

    def at_size(self, seed: Sequence[Clause], n_clauses: int) -> list[Clause]:
        """Return the best list found, from the seed or from nothing."""
        search = Search(self.cuts, self.codes, self.weights, self.max_length)
        code = {label: index for index, label in enumerate(self.labels.tolist())}
        seeded = [search.rule([*map(self.cuts.atom, c.conditions)], code[c.label]) for c in seed]
        starts = [search.tune(seeded), search.constant()] if seed else [search.constant()]
        best = max((self._grown(search, rules, n_clauses) for rules in starts), key=search.score)
        work = self.effort * WORK * max(n_clauses / 16, 1) ** 0.7
        best = search.explore(best, n_clauses, work, round(_PATIENCE * self.effort))
        return self._clauses(search.tune(best, 4))

    def by_size(self, origins: np.ndarray, n_real: int) -> tuple[list[Clause], pd.DataFrame | None]:
        """Grow a list on most rows, and return the smallest that does well on the others.

        The real rows come first. ``origins`` gives the real row that each row stands near, so that
        a held-out row's synthetic neighbours are held out with it.
        """
        if n_real < _FEWEST_TO_HOLD_OUT:
            return self.at_size([], 2 * len(self.labels)), None
        shuffled = self.cuts.rng.permutation(n_real)
        by_class = shuffled[self.codes[shuffled].argsort(kind="stable")]
        held = by_class[2 :: round(1 / _HELD_OUT_SHARE)]
        weights = np.where(np.isin(origins, held), 0, self.weights)
        search = Search(self.cuts, self.codes, weights / weights.sum(), self.max_length)

        found, scores, records = [search.constant()], [], []
        sizes = list(_sizes(max(16, 5 * len(self.labels))))
        with progress_bar("Choosing a size", len(sizes), "size") as bar:
            for size in sizes:
                rules = self._grown(search, found[-1], size)
                found.append(search.explore(rules, size, self.effort * WORK / 16, 8))
                predicted, expected = search.predict(found[-1])[held], self.codes[held]
                scores.append(np.average(predicted == expected, weights=self.weights[held]))
                records.append(self._record(found[-1], predicted, expected))
                bar.update()
                if (
                    len(scores) - smallest_good_size(np.array(scores), len(held))
                    > _SIZES_WITHOUT_GAIN
                ):
                    break
        best = smallest_good_size(np.array(scores), len(held))
        curve = pd.DataFrame(records).assign(chosen=np.arange(len(records)) == best)
        return self._clauses(found[best + 1]), curve

    def _record(
        self, rules: Rules, predicted: np.ndarray, expected: np.ndarray
    ) -> dict[str, float]:
        return {
            "clauses": len(rules),
            "conditions": sum(len(rule.atoms) for rule in rules),
            "fidelity": float(np.mean(predicted == expected)),
            "balanced_fidelity": balanced_agreement(expected, predicted),
        }

    def _grown(self, search: Search, rules: Rules, n_clauses: int) -> Rules:
        for size in [*_sizes(n_clauses - 1), n_clauses]:
            if size > len(rules):
                rules = search.tune(search.extend(rules, size))
        return rules

    def _clauses(self, rules: Rules) -> list[Clause]:
        labels = self.labels.tolist()
        return [Clause(tuple(atom.condition for atom in r.atoms), labels[r.label]) for r in rules]


def _sizes(most: int) -> Iterator[int]:
    """Yield 2, 3, 4, 5, 6, 8, 10, 13, ..."""
    size = 2
    while size <= most:
        yield size
        size = max(size + 1, round(size * 1.27))
