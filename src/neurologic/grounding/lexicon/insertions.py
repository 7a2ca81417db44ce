"""Texts in which to try an entry: those that hold it, and others that it is put into."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors

from neurologic.grounding.lexicon.candidates import WORD
from neurologic.grounding.lexicon.grouping import Grouping
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet

_SWAPS = 200_000  # over all entries
_FEWEST_SWAPS, _MOST_SWAPS = 25, 200  # for each
_ALIKE = 40  # words that an entry may take the place of
_TRUST = 15  # in all of an entry's swaps, as a number of real texts


@dataclass(eq=False)
class Insertions:
    """Each trial is an entry in a row of ``held``, with the classes' shares and a weight."""

    held: sparse.csr_array
    rows: np.ndarray
    entries: np.ndarray
    shares: np.ndarray
    weights: np.ndarray

    @classmethod
    def where_held(cls, training_set: TrainingSet, pool: np.ndarray) -> "Insertions":
        held = training_set.held[:, pool]
        rows, entries = held.nonzero()
        return cls(held, rows, entries, training_set.shares[rows], training_set.weights[rows])

    @classmethod
    def by_swapping(
        cls, training_set: TrainingSet, pool: np.ndarray, teacher: Teacher, rng: np.random.Generator
    ) -> "Insertions":
        """Put each entry in the place of words of like weights, and ask the teacher.

        A text that already has a strong word of its own would hide what the entry can do.
        """
        candidates = training_set.candidates
        count = int(np.clip(_SWAPS // len(pool), _FEWEST_SWAPS, _MOST_SWAPS))
        entries, parts = np.repeat(np.arange(len(pool)), count), candidates.parts(pool)
        seen = np.flatnonzero(training_set.counts[candidates.kinds[WORD]])
        finder = NearestNeighbors(n_neighbors=min(_ALIKE, len(seen))).fit(teacher.weights[seen])
        alike = seen[finder.kneighbors(parts @ teacher.weights, return_distance=False)]
        gone = alike[entries, rng.integers(alike.shape[1], size=len(entries))]

        by_entry = training_set.held.tocsc()
        hosts = by_entry.indices[rng.integers(by_entry.indptr[gone], by_entry.indptr[gone + 1])]
        held = training_set.held[hosts]
        held.data[candidates.word[held.indices] == np.repeat(gone, np.diff(held.indptr))] = 0
        held = held.maximum(parts[entries])
        shares = softmax(teacher.scores(held), axis=1)
        weights = np.full(len(entries), _TRUST / count)
        return cls(held[:, pool], np.arange(len(entries)), entries, shares, weights)

    def agreement(self, grouping: Grouping) -> np.ndarray:
        return self._share_of(grouping.predict(self.held)[self.rows])

    def gains(self, grouping: Grouping) -> tuple[np.ndarray, np.ndarray]:
        """Return what each entry gains by being in each used set rather than none, and squared."""
        counts = grouping.counts(self.held)[self.rows]
        others = np.asfortranarray(counts > grouping.members[self.entries])
        without = self._share_of(grouping.decide(others))
        sums, squares = [], []
        for one in grouping.used:
            before = others[:, one].copy()
            others[:, one] = True
            gain = (self._share_of(grouping.decide(others)) - without) * self.weights
            others[:, one] = before
            sums.append(self.by_entry(gain))
            squares.append(self.by_entry(gain**2))
        return np.column_stack(sums), np.column_stack(squares)

    def by_entry(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.entries, values, self.held.shape[1])

    def _share_of(self, codes: np.ndarray) -> np.ndarray:
        return self.shares[np.arange(len(codes)), codes]
