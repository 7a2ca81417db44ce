"""Texts in which to score an entry: real ones that hold it, and ones it is substituted into."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors

from neurologic.grounding.lexicon.candidates import WORD
from neurologic.grounding.lexicon.grouping import Grouping
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet

_TRIALS = 200_000  # over all entries
_FEWEST_TRIALS, _MOST_TRIALS = 25, 200  # for each
_NEAREST = 40  # words that an entry may be substituted for
_TOTAL_WEIGHT = 15  # of all of an entry's substitutions, in units of one real text


@dataclass(eq=False)
class Insertions:
    """Each trial is one entry in one row of ``bags``, with soft labels and a weight."""

    bags: sparse.csr_array
    rows: np.ndarray
    entries: np.ndarray
    soft_labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def in_real_texts(cls, training_set: TrainingSet, pool: np.ndarray) -> "Insertions":
        bags = training_set.bags[:, pool]
        rows, entries = bags.nonzero()
        return cls(bags, rows, entries, training_set.soft_labels[rows], training_set.weights[rows])

    @classmethod
    def by_substitution(
        cls, training_set: TrainingSet, pool: np.ndarray, teacher: Teacher, rng: np.random.Generator
    ) -> "Insertions":
        """Substitute each entry for words of similar weights, and let the teacher label the text.

        If the entry were only added, a strong word already in the text would hide its effect.
        """
        candidates = training_set.candidates
        count = int(np.clip(_TRIALS // len(pool), _FEWEST_TRIALS, _MOST_TRIALS))
        entries = np.repeat(np.arange(len(pool)), count)
        parts = candidates.parts(pool)
        seen = np.flatnonzero(training_set.counts[candidates.of_kind[WORD]])
        finder = NearestNeighbors(n_neighbors=min(_NEAREST, len(seen))).fit(teacher.weights[seen])
        nearest = seen[finder.kneighbors(parts @ teacher.weights, return_distance=False)]
        replaced = nearest[entries, rng.integers(nearest.shape[1], size=len(entries))]

        columns = training_set.bags.tocsc()
        rows = columns.indices[rng.integers(columns.indptr[replaced], columns.indptr[replaced + 1])]
        bags = training_set.bags[rows]
        bags.data[candidates.word[bags.indices] == np.repeat(replaced, np.diff(bags.indptr))] = 0
        bags = bags.maximum(parts[entries])
        soft_labels = softmax(teacher.scores(bags), axis=1)
        weights = np.full(len(entries), _TOTAL_WEIGHT / count)
        return cls(bags[:, pool], np.arange(len(entries)), entries, soft_labels, weights)

    def agreement(self, grouping: Grouping) -> np.ndarray:
        return self._probability_of(grouping.predict(self.bags)[self.rows])

    def gains(self, grouping: Grouping) -> tuple[np.ndarray, np.ndarray]:
        """Sum each entry's gain in agreement from joining each used set, and the squared gain."""
        counts = grouping.counts(self.bags)[self.rows]
        others = np.asfortranarray(counts > grouping.members[self.entries])
        without = self._probability_of(grouping.decide(others))
        sums, squares = [], []
        for number in grouping.used:
            before = others[:, number].copy()
            others[:, number] = True
            gain = (self._probability_of(grouping.decide(others)) - without) * self.weights
            others[:, number] = before
            sums.append(self.by_entry(gain))
            squares.append(self.by_entry(gain**2))
        return np.column_stack(sums), np.column_stack(squares)

    def by_entry(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.entries, values, self.bags.shape[1])

    def _probability_of(self, codes: np.ndarray) -> np.ndarray:
        return self.soft_labels[np.arange(len(codes)), codes]
