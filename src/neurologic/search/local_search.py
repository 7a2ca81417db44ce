"""Local search over decision lists.

The objective is weighted agreement with the target, less a penalty on size. With everything else
fixed, each row gains or loses a known amount by being covered by one clause, so that the best
replacement for one condition can be found directly. The search adds clauses from greedy and
random starts, re-optimises one condition at a time, and now and then removes a few and rebuilds.
This file holds that policy, and ``kernels`` the loops over rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurologic._utils.progress import progress_bar
from neurologic.search import kernels
from neurologic.search.cuts import TINY, Atom, Choice, Cuts
from neurologic.search.features import as_bits
from neurologic.search.kernels import Bits

_STARTS = ("greedy", "corner", "formula", "random")
_QUICK_START_CHANCES = (0.4, 0.15, 0.15, 0.3)
_MAX_RESTART_CLAUSES = 16  # longer lists cost too much to build afresh
_RESTART_FRACTION = 0.4
_MAX_EXTRA_STARTS = 6
_FINALISTS = 3
_FINALIST_FRACTION = 0.1
_RETUNE_FRACTION = 0.2  # of a clause's stakes: if fewer changed, it is not tuned again


class Stakes(NamedTuple):
    """The rows that a clause would correct by covering them, and those that it would spoil."""

    wins: Bits
    losses: Bits


class Rule(NamedTuple):
    """A clause under search: its atoms, the class code that it gives, and the rows it holds on."""

    atoms: tuple[Atom, ...]
    label: int
    mask: Bits
    tuned_for: Stakes | None = None

    @property
    def size(self) -> float:
        return sum(atom.size for atom in self.atoms)


Rules = list[Rule]  # the last has no atoms: it is the default


class Search:
    """One problem: conditions to choose from, and a class code and weight for each row."""

    def __init__(self, cuts: Cuts, codes: np.ndarray, weights: np.ndarray, max_length: int) -> None:
        self.cuts = cuts
        self.codes = codes
        self.weights = weights
        self.max_length = max_length
        self.rng = cuts.rng
        self.penalty = cuts.penalty
        self.budget = cuts.budget
        self._rows_of_class = [as_bits(codes == label) for label in range(codes.max() + 1)]
        self._everything = as_bits(codes >= 0)
        self._counted = as_bits(weights > 0)
        self._commonest = self.constant()[0].label

    def rule(self, atoms: Sequence[Atom], label: int) -> Rule:
        mask = self._everything
        for atom in atoms:
            mask = mask & atom.mask
        return Rule(tuple(atoms), label, mask)

    def constant(self) -> Rules:
        return [self._default(self._everything)]

    def predict(self, rules: Rules) -> np.ndarray:
        return np.array([rule.label for rule in rules])[self._deciding(rules)]

    def agreement(self, rules: Rules) -> float:
        return kernels.weight_of(self._right(rules), self.weights)

    def score(self, rules: Rules) -> float:
        size = sum(rule.size for rule in rules)
        if rules[-1].label != self._commonest:  # on a tie, prefer the commonest as the default
            size += 0.01
        return self.agreement(rules) - self.penalty * size

    def extend(self, rules: Rules, n_clauses: int, quick: bool = False) -> Rules:
        """Add clauses up to a size, while they raise the score. If ``quick``, try fewer starts."""
        failures = 0
        while len(rules) < n_clauses and failures < 2:
            starts = list(_STARTS)
            if quick and not failures:
                starts = [self.rng.choice(_STARTS, p=_QUICK_START_CHANCES)]
            # A start aims at one class, so many classes need more starts.
            starts += ["greedy"] * min(len(self._rows_of_class) // 3, _MAX_EXTRA_STARTS)
            if longer := self._with_another(rules, starts):
                rules = longer
            else:
                failures += 1
        return rules

    def tune(self, rules: Rules, sweeps: int = 2, quick: bool = False) -> Rules:
        """Re-optimise each clause with the others fixed, from the last to the first.

        If ``quick``, skip the clauses whose nearby rows have hardly changed.
        """
        score = self.score(rules)
        for _ in range(sweeps):
            reach = self._reach(rules)
            is_used = (reach[-1] & self._counted).any()
            tuned = [self._default(reach[-1]) if is_used else rules[-1]]
            right = self._rows_of_class[tuned[0].label]
            for index in reversed(range(len(rules) - 1)):
                stakes = self._stakes(reach[index], rules[index].label, right)
                rule = rules[index]
                if not (quick and self._is_settled(rule, stakes)):
                    rule = self._improved(rule, stakes, try_sums=True)._replace(tuned_for=stakes)
                if not rule.atoms:  # it has become the default
                    tuned, right = [rule], self._rows_of_class[rule.label]
                    continue
                *_, won, lost = self._gains(stakes, rule.mask)
                if won - lost - self.penalty * rule.size > TINY:
                    tuned.append(rule)
                    right = self._right_with(rule, right)
            rules = tuned[::-1]
            before = score
            if (score := self.score(rules)) < before + self.penalty / 2:
                break
        return rules

    def explore(self, rules: Rules, n_clauses: int, until: float, patience: int) -> Rules:
        """Compare a list with random restarts, and improve the best until the budget is ``until``.

        Many quick rounds find more than a few thorough ones. ``patience`` counts rounds.
        """
        work = until - self.budget.spent
        candidates = [rules]
        max_candidates = patience // 4 if n_clauses <= _MAX_RESTART_CLAUSES else 0
        restart_until = until - work * (1 - _RESTART_FRACTION)
        while len(candidates) < max_candidates and self.budget.spent < restart_until:
            default = self.rule([], len(candidates) % len(self._rows_of_class))
            candidates.append(self._rebuilt([default], n_clauses))
        if len(candidates) > 1:
            finalists = sorted(candidates, key=self.score)[-_FINALISTS:]
            for index, finalist in enumerate(finalists):
                limit = min(self.budget.spent + work * _FINALIST_FRACTION, until)
                finalists[index] = self._perturbed(finalist, n_clauses, limit, patience // 4)
            rules = max(finalists, key=self.score)
        return self._perturbed(rules, n_clauses, until, patience)

    def _perturbed(self, rules: Rules, n_clauses: int, until: float, patience: int) -> Rules:
        """Remove random clauses and rebuild, until the work is spent or it stops helping."""
        best, best_score = rules, self.score(rules)
        stale = 0
        with progress_bar("Refining", None, "round") as bar:
            while self.budget.spent < until and stale < patience:
                n_removed = self.rng.integers(1, 3 + len(best) // 12)
                removed = self.rng.permutation(len(best) - 1)[:n_removed].tolist()
                kept = [rule for index, rule in enumerate(best) if index not in removed]
                score = self.score(rebuilt := self._rebuilt(kept, n_clauses))
                stale = 0 if score > best_score + self.penalty / 2 else stale + 1
                if score >= best_score:
                    best, best_score = rebuilt, score
                bar.update()
        return best

    def _rebuilt(self, rules: Rules, n_clauses: int) -> Rules:
        return self.tune(self.extend(rules, n_clauses, quick=True), quick=True)

    def _default(self, left: Bits) -> Rule:
        weights = [kernels.weight_of(left & rows, self.weights) for rows in self._rows_of_class]
        return self.rule([], int(np.argmax(weights)))

    def _deciding(self, rules: Rules) -> np.ndarray:
        self.budget.spend(decided_rows=len(self.codes))
        return kernels.first_holding(np.array([rule.mask for rule in rules]), len(self.codes))

    def _reach(self, rules: Rules) -> list[Bits]:
        """For each position, return the rows that no clause above it decides."""
        reach = [self._everything]
        for rule in rules[:-1]:
            reach.append(reach[-1] & ~rule.mask)
        return reach

    def _right(self, rules: Rules) -> Bits:
        """Return the rows that the list classifies correctly."""
        right = self._rows_of_class[rules[-1].label]
        for rule in reversed(rules[:-1]):
            right = self._right_with(rule, right)
        return right

    def _right_with(self, rule: Rule, right: Bits) -> Bits:
        """Return the rows that are correct once a clause is put before the others."""
        return (rule.mask & self._rows_of_class[rule.label]) | (right & ~rule.mask)

    def _stakes(self, reach: Bits, label: int, right: Bits) -> Stakes:
        class_rows = self._rows_of_class[label]
        reach = reach & self._counted
        return Stakes(reach & class_rows & ~right, reach & right & ~class_rows)

    def _gains(self, stakes: Stakes, inside: Bits) -> tuple[np.ndarray, np.ndarray, float, float]:
        indices, gain = np.empty(len(self.codes), np.intp), np.empty(len(self.codes))
        filled, won, lost = kernels.gains(*stakes, inside, self.weights, indices, gain)
        return indices[:filled], gain[:filled], won, lost

    def _with_another(self, rules: Rules, starts: Sequence[str]) -> Rules | None:
        deciding = self._deciding(rules)
        reach = self._reach(rules)
        right = self._right(rules)
        wrong, errors, total, _ = self._gains(Stakes(~right, ~right), self._counted)
        if not total:
            return None
        best, best_gain = None, TINY
        seeds = self.rng.choice(wrong, len(starts), p=errors / total)
        for start, seed in zip(starts, seeds, strict=True):
            # Aim at one misclassified row, from any position before the clause that decides it.
            label = int(self.codes[seed])
            position = deciding[seed]
            if self.rng.random() >= 0.5:
                position = self.rng.integers(position + 1)
            stakes = self._stakes(reach[position], label, right)
            rule = self._grown(self._first_atoms(start, seed, stakes), label, stakes)
            rule = self._improved(rule, stakes, try_sums=False)
            indices, gain, *_ = self._gains(self._stakes(self._everything, label, right), rule.mask)
            by_position = np.bincount(deciding[indices], gain, len(rules))[::-1].cumsum()
            net_gain = by_position.max() - self.penalty * rule.size
            if net_gain > best_gain and rule.atoms:
                position = len(rules) - 1 - int(by_position.argmax())
                best, best_gain = [*rules[:position], rule, *rules[position:]], net_gain
        return best

    def _first_atoms(self, kind: str, seed: int, stakes: Stakes) -> list[Atom]:
        if kind == "greedy":
            return []
        if kind == "corner":
            return self.cuts.corner(*self._gains(stakes, self._everything)[:2])
        if kind == "formula":  # try a formula first, or greedy cuts approximate it with a box
            atom = self._best(stakes, self._everything, None, try_sums=True).atom
            return [atom] if atom else []
        return self.cuts.around(seed)

    def _grown(self, start: list[Atom], label: int, stakes: Stakes) -> Rule:
        """Grow a clause greedily. Losses count little at first, or a rare class never starts."""
        rule = self.rule(start[: self.max_length], label)
        eagerness = self.rng.uniform(0.4, 1.0)
        for room in range(self.max_length - len(rule.atoms), 0, -1):
            indices, gain, won, lost = self._gains(stakes, rule.mask)
            if not won or not lost:
                break
            discount = min(won / lost, 1) ** eagerness if room > 1 else 1
            eased = np.maximum(gain, discount * gain)
            choice = Choice(indices, eased, won - discount * lost, self.penalty)
            self.cuts.improve(choice, try_sums=False)
            if choice.atom is None:
                break
            rule = Rule((*rule.atoms, choice.atom), label, rule.mask & choice.atom.mask)
        return rule

    def _improved(self, rule: Rule, stakes: Stakes, try_sums: bool) -> Rule:
        """Replace or drop each condition in turn, then try one more."""
        kept: list[Atom] = []
        waiting = list(rule.atoms)
        for _ in range(len(rule.atoms) + 1):
            if len(kept) < self.max_length:
                current = waiting.pop(0) if waiting else None
                inside = self.rule(kept + waiting, rule.label).mask
                if (atom := self._best(stakes, inside, current, try_sums).atom) is not None:
                    kept.append(atom)
        return self.rule(kept, rule.label)

    def _is_settled(self, rule: Rule, stakes: Stakes) -> bool:
        """Say whether little has changed, since a clause was tuned, among the rows near it."""
        if rule.tuned_for is None:
            return False
        inside = near = self._everything  # near rows fail one condition at most
        for atom in rule.atoms:
            inside, near = inside & atom.mask, inside | (near & atom.mask)
        changed = (stakes.wins ^ rule.tuned_for.wins) | (stakes.losses ^ rule.tuned_for.losses)
        at_stake = stakes.wins | stakes.losses
        for rows in (inside, near):
            n_changed = np.bitwise_count(changed & rows).sum()
            if n_changed >= _RETUNE_FRACTION * np.bitwise_count(at_stake & rows).sum():
                return False
        return True

    def _best(self, stakes: Stakes, inside: Bits, current: Atom | None, try_sums: bool) -> Choice:
        """Choose the best condition for the rows that the rest of a clause lets through."""
        indices, gain, won, lost = self._gains(stakes, inside)
        choice = Choice(indices, gain, won - lost, self.penalty)
        if lost and current is not None:
            choice.offer(current)
        if lost and won:
            self.cuts.improve(choice, try_sums)
        return choice
