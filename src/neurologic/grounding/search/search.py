"""Local search over lists of clauses.

The objective is weighted agreement with the target, less a penalty on size. With everything else
fixed, each row gains or loses a known amount by being covered by one clause, so that the best
replacement for one condition can be found directly. The search adds clauses from greedy and
random starts, re-optimises one condition at a time, and now and then knocks a few out and rebuilds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurologic._progress import progress_bar
from neurologic.grounding.search.cuts import Atom, Cuts

_TINY = 1e-12
_STARTS = 6


class Rule(NamedTuple):
    """A clause under search: its atoms, the class code that it gives, and the rows it holds on."""

    atoms: tuple[Atom, ...]
    label: int
    mask: np.ndarray


Rules = list[Rule]  # the last has no atoms: it is the default


class Search:
    """One problem: conditions to choose from, and a class code and weight for each row."""

    def __init__(self, cuts: Cuts, codes: np.ndarray, weights: np.ndarray, max_length: int) -> None:
        self.cuts, self.codes, self.weights, self.max_length = cuts, codes, weights, max_length
        self.rng, self.penalty, self.budget = cuts.rng, cuts.penalty, cuts.budget
        self._is = [codes == label for label in range(codes.max() + 1)]
        self._everything = np.ones(len(codes), dtype=bool)

    def rule(self, atoms: Sequence[Atom], label: int) -> Rule:
        mask = self._everything
        for atom in atoms:
            mask = mask & atom.mask
        return Rule(tuple(atoms), label, mask)

    def constant(self) -> Rules:
        return [self.rule([], int(np.bincount(self.codes, self.weights).argmax()))]

    def deciding(self, rules: Rules) -> np.ndarray:
        self.budget.spend(decided_rows=len(rules) * len(self.codes))
        deciding, left = np.zeros(len(self.codes), dtype=np.int32), self._everything
        for rule in rules[:-1]:
            left = left & ~rule.mask
            deciding += left
        return deciding

    def predict(self, rules: Rules) -> np.ndarray:
        return np.array([rule.label for rule in rules])[self.deciding(rules)]

    def agreement(self, rules: Rules) -> float:
        return float(self.weights @ (self.predict(rules) == self.codes))

    def score(self, rules: Rules) -> float:
        size = sum(atom.size for rule in rules for atom in rule.atoms)
        return self.agreement(rules) - self.penalty * size

    def extend(self, rules: Rules, n_clauses: int) -> Rules:
        """Add clauses up to a size, for as long as they pay."""
        failures = 0
        while len(rules) < n_clauses and failures < 2:
            if longer := self._with_another(rules):
                rules = longer
            else:
                failures += 1
        return rules

    def tune(self, rules: Rules, sweeps: int = 2) -> Rules:
        """Re-optimise each clause with the others fixed, from the last to the first."""
        for _ in range(sweeps):
            before, deciding = self.score(rules), self.deciding(rules)
            left = deciding == len(rules) - 1
            default = np.bincount(self.codes[left], self.weights[left], len(self._is)).argmax()
            tuned = [self.rule([], int(default)) if left.any() else rules[-1]]
            right = self._is[tuned[0].label]
            for index in reversed(range(len(rules) - 1)):
                own = self._is[rules[index].label]
                at, gain = self._stakes(deciding >= index, own, right)
                rule, worth = self._improved(rules[index], at, gain, try_sums=True)
                if not rule.atoms:
                    tuned, right = [rule], own
                elif worth > _TINY:
                    tuned.append(rule)
                    right = (rule.mask & own) | (right & ~rule.mask)
            rules = tuned[::-1]
            if self.score(rules) < before + self.penalty / 2:
                break
        return rules

    def explore(self, rules: Rules, n_clauses: int, work: float, patience: int) -> Rules:
        """Knock clauses out and rebuild, until the work is spent or it stops helping."""
        best, best_score = rules, self.score(rules)
        limit, stale = self.budget.spent + work, 0
        with progress_bar("Refining", None, "round") as bar:
            while self.budget.spent < limit and stale < patience:
                trial = self.tune(self.extend(self._damaged(best, n_clauses), n_clauses))
                score = self.score(trial)
                stale = 0 if score > best_score + self.penalty / 2 else stale + 1
                if score >= best_score:
                    best, best_score = trial, score
                bar.update()
        return best

    def _damaged(self, rules: Rules, n_clauses: int) -> Rules:
        if self.rng.random() < 1 / n_clauses:  # start afresh, perhaps from another default
            return [self.rule([], int(self.codes[self.rng.integers(len(self.codes))]))]
        count = min(int(self.rng.integers(1, 3 + len(rules) // 12)), len(rules) - 1)
        gone = set(self.rng.permutation(len(rules) - 1)[:count].tolist())
        return [rule for index, rule in enumerate(rules) if index not in gone]

    def _stakes(
        self, reach: np.ndarray, own: np.ndarray, right: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows whose fate a clause can change, and what covering each one gains."""
        at = np.flatnonzero(reach & (own != right) & (self.weights > 0))
        return at, self.weights[at] * (2.0 * own[at] - 1)

    def _with_another(self, rules: Rules) -> Rules | None:
        deciding = self.deciding(rules)
        right = np.array([rule.label for rule in rules])[deciding] == self.codes
        errors = self.weights * ~right
        if not errors.any():
            return None
        best, best_worth = None, _TINY
        seeds = self.rng.choice(len(errors), _STARTS, p=errors / errors.sum())
        for start, seed in enumerate(seeds):
            # Aim at one misjudged row, from anywhere above the clause that misjudges it.
            label, own = int(self.codes[seed]), self._is[self.codes[seed]]
            position = deciding[seed]
            if self.rng.random() >= 0.5:
                position = self.rng.integers(position + 1)
            at, gain = self._stakes(deciding >= position, own, right)
            rule = self._grown(self._opening(start, seed, at, gain), label, at, gain)
            at, gain = self._stakes(rule.mask, own, right)
            by_position = np.bincount(deciding[at], gain, len(rules))[::-1].cumsum()
            worth = by_position.max() - self.penalty * sum(atom.size for atom in rule.atoms)
            if worth > best_worth and rule.atoms:
                position = len(rules) - 1 - int(by_position.argmax())
                best, best_worth = [*rules[:position], rule, *rules[position:]], worth
        return best

    def _opening(self, start: int, seed: int, at: np.ndarray, gain: np.ndarray) -> list[Atom]:
        """Open each start another way: greedily, by a corner, by a formula, or at random."""
        if start == 0:
            return []
        if start == 1:
            return self.cuts.corner(at, gain)
        if start == 2:  # try a formula first, or greedy cuts approximate it with a box
            atom = self._best(at, gain, None, try_sums=True)
            return [atom] if atom else []
        return self.cuts.around(seed)

    def _grown(self, opening: list[Atom], label: int, at: np.ndarray, gain: np.ndarray) -> Rule:
        """Grow a clause greedily. Losses count little at first, or a rare class never starts."""
        rule = self.rule(opening[: self.max_length], label)
        eagerness = self.rng.uniform(0.4, 1.0)
        for room in range(self.max_length - len(rule.atoms), 0, -1):
            inside = rule.mask[at]
            wins, losses = gain[inside].clip(min=0), gain[inside].clip(max=0)
            if not wins.any() or not losses.any():
                break
            discount = min(wins.sum() / -losses.sum(), 1) ** eagerness if room > 1 else 1
            atom = self._best(at[inside], wins + discount * losses, None, try_sums=False)
            if atom is None:
                break
            rule = Rule((*rule.atoms, atom), label, rule.mask & atom.mask)
        return self._improved(rule, at, gain, try_sums=False)[0]

    def _improved(
        self, rule: Rule, at: np.ndarray, gain: np.ndarray, try_sums: bool
    ) -> tuple[Rule, float]:
        """Replace or drop each condition in turn, then try one more. Also return its worth."""
        kept: list[Atom] = []
        waiting: list[Atom] = list(rule.atoms)
        for _ in range(len(rule.atoms) + 1):
            if len(kept) < self.max_length:
                current = waiting.pop(0) if waiting else None
                inside = self.rule(kept + waiting, rule.label).mask[at]
                if (atom := self._best(at[inside], gain[inside], current, try_sums)) is not None:
                    kept.append(atom)
        rule = self.rule(kept, rule.label)
        return rule, float(gain @ rule.mask[at]) - self.penalty * sum(atom.size for atom in kept)

    def _best(
        self, at: np.ndarray, gain: np.ndarray, current: Atom | None, try_sums: bool
    ) -> Atom | None:
        """Return the best condition on these rows, or None if having none is best."""
        if not (gain < 0).any():
            return None
        options = [] if current is None else [current]
        if (gain > 0).any():
            options += self.cuts.propose(at, gain, current, try_sums)
        best, best_worth = None, gain.sum()
        for atom in options:
            worth = gain @ atom.mask[at] - self.penalty * atom.size
            is_smaller = best is not None and atom.size < best.size
            if worth > best_worth + (-_TINY if is_smaller else _TINY):
                best, best_worth = atom, worth
        return best
