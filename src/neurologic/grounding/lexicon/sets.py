"""Alternating between assigning entries to sets, and searching for clauses over the sets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from neurologic import search
from neurologic.grounding.lexicon.candidates import WORD
from neurologic.grounding.lexicon.grouping import NO_SET, Grouping, SetClause
from neurologic.grounding.lexicon.insertions import Insertions
from neurologic.grounding.lexicon.points import most_important
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet
from neurologic.logic import Clause, Column, Compare
from neurologic.logic.rows import Rows

_USUAL_CLAUSES = 15
_POOL_RATIO = 4  # entries considered for each of max_words
_SMALLEST_POOL, _LARGEST_POOL = 200, 8000
_TIERS = 4
_STRONG_SINGLES, _COMMON_SINGLES = 32, 16
_ROUNDS, _MOVES = 3, 5
_MOVED_FRACTION = 0.3  # of the entries in one move. All at once would overshoot.
_STANDARD_ERRORS = 0.5  # standard errors taken off each gain
_LEAST_GAIN = 0.02  # in each text that holds the entry
_CONDITION_COST = 0.001
_SCORE_TOLERANCE = 0.02
_PENALTY = 0.001  # this and the next two are the clause search's
_MAX_LENGTH = 3
_EFFORT = 0.05


class SetSearch:
    """Each entry goes to the set where it gains most, on real texts and substitutions.

    Substitutions give evidence for unseen words, and keep rare words from fitting noise.
    """

    def __init__(
        self,
        teacher: Teacher,
        training_set: TrainingSet,
        max_words: int | None,
        max_clauses: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.training_set = training_set
        self.max_clauses = max_clauses or max(_USUAL_CLAUSES, 2 * len(teacher.start))
        self.rng = rng
        self.max_words = max_words or _LARGEST_POOL
        size = max(min(_POOL_RATIO * self.max_words, _LARGEST_POOL), self.max_words, _SMALLEST_POOL)
        expected = training_set.expected
        is_word = training_set.candidates.kind == WORD
        # Only plain words may be unseen: the weight of an unseen word in a place is too uncertain.
        strong = most_important(teacher, expected * (is_word | (training_set.counts > 0)), size)
        by_count = np.argsort(-training_set.counts[is_word], kind="stable")
        common = by_count[:_COMMON_SINGLES]
        self.pool = np.array(list(dict.fromkeys([*strong, *common])))
        self.is_word = is_word[self.pool]
        self.is_single = np.isin(self.pool, [*strong[:_STRONG_SINGLES], *common])
        self.weights = teacher.weights[self.pool]
        self.expected = expected[self.pool]
        self.default = SetClause((), (), training_set.commonest)
        self.real = Insertions.in_real_texts(training_set, self.pool)
        self.substituted = Insertions.by_substitution(training_set, self.pool, teacher, rng)

    def best(self) -> Grouping:
        """Return the best grouping found, over all the candidates."""
        best = self._settled(self._after_moves(self._tiers()))
        # Single entries may matter only together, as "not" and "good" do, so start from them too.
        sets = np.where(self.is_single, self.is_single.cumsum() - 1, NO_SET)
        singles = self._searched(Grouping(sets, [self.default]))
        if self._score(singles) > self._score(best) - _SCORE_TOLERANCE:
            best = max(self._settled(singles), best, key=self._score)
        best = self._pruned(self._fewer_sets(best))
        sets = np.full(self.training_set.bags.shape[1], NO_SET)
        sets[self.pool] = max(best, self._topped_up(best), key=self._score).sets
        return Grouping(sets, _ending_on_presence(best.clauses))

    def _fewer_sets(self, grouping: Grouping) -> Grouping:
        """Merge redundant sets, which moving one entry at a time would join only by chance."""
        while len(used := grouping.used) > 1:
            gains = self._gains(grouping) * self.expected[:, None]
            together = grouping.members[:, used].T @ gains  # of each set's entries, in each set
            np.fill_diagonal(together, -np.inf)
            targets = zip(used, together.argmax(1), strict=True)
            merged = [grouping.merged(n, into=used[target]) for n, target in targets]
            best = max(grouping, *merged, key=self._score)
            if best is grouping:
                break
            grouping = best
        return grouping

    def _pruned(self, grouping: Grouping) -> Grouping:
        """Drop each redundant phrase or placed word, such as "good (negated)" beside "not"."""
        sets = grouping.sets.copy()
        bags = self.real.bags.tocsc()
        counts = grouping.counts(self.real.bags)
        for entry in np.flatnonzero((sets != NO_SET) & ~self.is_word)[::-1]:
            rows = bags.indices[bags.indptr[entry] : bags.indptr[entry + 1]]
            if (counts[rows, sets[entry]] > 1).all():
                counts[rows, sets[entry]] -= 1
                sets[entry] = NO_SET
        return replace(grouping, sets=sets)

    def _topped_up(self, grouping: Grouping) -> Grouping:
        """Add the best remaining words, since random moves stop a little short of max_words."""
        if not grouping.used:
            return grouping
        gains = self._gains(grouping)
        sets = grouping.sets.copy()
        left = np.flatnonzero((sets == NO_SET) & self.is_word & (gains.max(1) > _LEAST_GAIN))
        left = left[np.argsort(-(gains.max(1) * self.expected)[left], kind="stable")]
        added = left[: self.max_words - grouping.n_words]
        sets[added] = np.array(grouping.used)[gains[added].argmax(1)]
        return replace(grouping, sets=sets)

    def _tiers(self) -> Grouping:
        """Make initial sets by class and tier of strength, strongest first. Some may be empty."""
        top = self.weights[: self.max_words]
        n_classes = top.shape[1]
        ranks = np.argsort(top.mean(1) - top.max(1), kind="stable").argsort()
        sets = np.full(len(self.pool), NO_SET)
        sets[: len(top)] = (ranks * _TIERS // len(top)) * n_classes + top.argmax(1)
        clauses = [SetClause((n,), (), n % n_classes) for n in range(_TIERS * n_classes)]
        return Grouping(sets, [*clauses, self.default])

    def _settled(self, grouping: Grouping) -> Grouping:
        tried = [self._searched(grouping)]
        for _ in range(_ROUNDS):
            tried.append(self._searched(self._after_moves(tried[-1])))
        allowed = (result for result in tried if result.n_words <= self.max_words)
        return max(allowed, key=self._score)

    def _searched(self, grouping: Grouping) -> Grouping:
        """Search for clauses, starting from the present ones, and keep the sets fixed."""
        if not grouping.n_words:
            return Grouping(grouping.sets, [self.default])
        presence = grouping.counts(self.real.bags) > 0
        start = [clause for clause in grouping.clauses if presence[:, clause.present].any(0).all()]
        rows = Rows(pd.DataFrame(presence, dtype=float).rename(columns=str))
        columns = [Column(str(number)) for number in range(presence.shape[1])]
        has = {number: Compare(column, ">", 0) for number, column in enumerate(columns)}
        lacks = {number: Compare(column, "<=", 0) for number, column in enumerate(columns)}
        labels = np.arange(self.weights.shape[1])

        def opening(size: int) -> list[Clause]:
            return [c.to_clause(has, lacks, labels) for c in start[:-1][: size - 1] + start[-1:]]

        cuts = search.Cuts(rows, columns, [], max(_PENALTY, 1.5 / len(rows)), self.rng)
        codes = self.training_set.codes
        weights = self.training_set.weights / self.training_set.weights.sum()
        refinement = search.Refinement(cuts, labels, codes, weights, _MAX_LENGTH, _EFFORT, opening)
        clauses = list(map(SetClause.from_clause, refinement.at_size(self.max_clauses)))
        return Grouping(grouping.sets, clauses).without_idle_sets()

    def _after_moves(self, grouping: Grouping) -> Grouping:
        """Move random entries to the sets where they gain most, and keep the clauses fixed."""
        used = np.array(grouping.used)
        fraction = max(_MOVED_FRACTION, 2 / self.max_words)  # or under a tiny cap none might move
        for _ in range(_MOVES if len(used) else 0):
            gains = self._gains(grouping)
            wanted = np.where(gains.max(1) > _LEAST_GAIN, used[gains.argmax(1)], NO_SET)
            wanted = self._capped(wanted, gains.max(1))
            sets = np.where(self.rng.random(len(wanted)) < fraction, wanted, grouping.sets)
            gain = np.where(sets[:, None] == used, gains, 0).sum(1)
            grouping = replace(grouping, sets=self._capped(sets, gain))
        return grouping

    def _capped(self, sets: np.ndarray, gain: np.ndarray) -> np.ndarray:
        priority = np.where(sets == NO_SET, -np.inf, gain * self.expected)
        ranks = np.argsort(-priority, kind="stable").argsort()
        return np.where(ranks < self.max_words, sets, NO_SET)

    def _gains(self, grouping: Grouping) -> np.ndarray:
        """Return what each entry gains by being in each used set, per text that holds it."""
        sums, squares = np.add(self.real.gains(grouping), self.substituted.gains(grouping))
        totals = sum(trials.by_entry(trials.weights) for trials in (self.real, self.substituted))
        return (sums - _STANDARD_ERRORS * np.sqrt(squares)) / np.c_[totals]

    def _score(self, grouping: Grouping) -> float:
        """Return agreement on the training set and on expected unseen entries, less a size cost."""
        data = self.training_set
        entries = self.substituted.entries
        right = data.soft_labels[np.arange(len(data)), grouping.predict(self.real.bags)]
        is_unseen = data.counts[self.pool] == 0
        weights = (self.expected * is_unseen / np.bincount(entries))[entries]
        agreement = data.weights @ right + weights @ self.substituted.agreement(grouping)
        size = sum(len(clause.present + clause.absent) for clause in grouping.clauses)
        return agreement / (data.weights.sum() + weights.sum()) - _CONDITION_COST * size


def _ending_on_presence(clauses: list[SetClause]) -> list[SetClause]:
    """Rewrite a final "if it lacks x then A, otherwise B" as "if it has x then B, otherwise A"."""
    if len(clauses) < 2 or clauses[-2].present or len(clauses[-2].absent) > 1:
        return clauses
    *earlier, last, default = clauses
    return [*earlier, SetClause(last.absent, (), default.code), SetClause((), (), last.code)]
