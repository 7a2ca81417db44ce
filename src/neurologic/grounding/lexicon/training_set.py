"""What a lexicon learns from: the real texts, and copies with a word taken out or put in."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from neurologic.grounding.lexicon.candidates import WORD, Candidates
from neurologic.rules.measures import held_out_rows
from neurologic.text.entries import LexicalIndex, Passage
from neurologic.text.words import has_word, without

_DELETED_WORDS = 200
_FEWEST_EDITS = 1000
_MOST_EDITS = 5000
_EDITS_PER_TEXT = 0.3


@dataclass(eq=False)
class TrainingSet:
    """Bags of entries with the class of each. The real texts come first."""

    candidates: Candidates
    bags: sparse.csr_array
    codes: np.ndarray
    soft_labels: np.ndarray  # (rows, classes)
    weights: np.ndarray
    origins: np.ndarray  # the real text that each row is, or was made from
    is_real: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def with_edits(
        self, bags: sparse.csr_array, codes: np.ndarray, soft: np.ndarray, origins: np.ndarray
    ) -> "TrainingSet":
        return TrainingSet(
            self.candidates,
            sparse.vstack([self.bags, bags], format="csr"),
            np.concatenate([self.codes, codes]),
            np.concatenate([self.soft_labels, soft]),
            np.concatenate([self.weights, self.weights[origins]]),
            np.concatenate([self.origins, origins]),
            np.concatenate([self.is_real, np.zeros(len(codes), bool)]),
        )

    def take(self, is_kept: np.ndarray) -> "TrainingSet":
        names = ("bags", "codes", "soft_labels", "weights", "origins", "is_real")
        return replace(self, **{name: getattr(self, name)[is_kept] for name in names})

    def split(self, rng: np.random.Generator) -> tuple["TrainingSet", "TrainingSet"]:
        """Hold out a fifth of each class's texts, together with their copies."""
        is_out = np.isin(self.origins, held_out_rows(self.codes[self.is_real], rng))
        return self.take(~is_out), self.take(is_out)

    @property
    def commonest(self) -> int:
        return int(np.bincount(self.codes, self.weights).argmax())

    @cached_property
    def counts(self) -> np.ndarray:
        """How many real texts hold each entry."""
        return self.is_real.astype(float) @ self.bags

    @cached_property
    def expected(self) -> np.ndarray:
        """How many of as many new texts are expected to hold each entry."""
        return self.candidates.expected(self.counts)


def deletions(
    real: TrainingSet, index: LexicalIndex, rng: np.random.Generator
) -> tuple[list[str], np.ndarray]:
    """Ablate the words most associated with a class. Return the edited texts and their rows.

    Without this intervention, a word that co-occurs with the cause looks just like the cause.
    """
    bags = real.bags[:, real.candidates.of_kind[WORD]].tocsc()
    one_hot = np.eye(real.soft_labels.shape[1])[real.codes]
    counts = bags.sum(0)
    by_chance = np.outer(counts, one_hot.mean(0))
    chi_squared = ((bags.T @ one_hot - by_chance) ** 2 / (by_chance + 1)).sum(1)
    associated = [i for i in np.argsort(-chi_squared, kind="stable")[:_DELETED_WORDS] if counts[i]]
    n_edits = np.clip(_EDITS_PER_TEXT * len(real), _FEWEST_EDITS, _MOST_EDITS)
    edits = {}
    for entry in associated:
        word = real.candidates.entries[entry]
        rows = bags.indices[bags.indptr[entry] : bags.indptr[entry + 1]]
        for row in rng.permutation(rows)[: int(n_edits / len(associated))].tolist():
            edits[row, word] = _without_all(index.passages[row], word)
    kept = {key: text for key, text in edits.items() if has_word(text)}
    return list(kept.values()), np.array([row for row, _ in kept], dtype=int)


def _without_all(passage: Passage, entry: str) -> str:
    text = passage.text
    limit = len(text)
    for word in reversed(passage.find(entry)):
        if word.end <= limit:  # "ha ha" overlaps itself in "ha ha ha"
            text = without(text, word)
            limit = word.start
    return text
