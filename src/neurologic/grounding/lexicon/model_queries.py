"""Every query that one fit of a lexicon sends to the network."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from neurologic.grounding.lexicon import findings
from neurologic.grounding.lexicon.candidates import WORD, Candidates
from neurologic.grounding.lexicon.lone_words import LoneWords, query_lone_words, run_by_length
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet, blend_labels, deletions
from neurologic.grounding.words.training_words import TrainingWords
from neurologic.grounding.words.vocabulary import Vocabulary, as_words, choose_words, whole_words
from neurologic.logic.window import read_part
from neurologic.models.tracing.truncation import find_window
from neurologic.predicates.truth_table import Provenance
from neurologic.text.entries import LexicalIndex


class ModelQueries:
    """The texts of positive weight, their target, and the network to query about them."""

    def __init__(
        self,
        provenance: Provenance,
        texts: Sequence[str],
        target: np.ndarray,
        weights: np.ndarray,
        vocabulary: Vocabulary,
        cache: Path | None,
        rng: np.random.Generator,
    ) -> None:
        self.provenance = provenance
        self.predicate_set = provenance.predicate_set
        self.rng = rng
        self.n_asked = 0
        keep_outputs = provenance.predictions is not None
        self.queries = self.predicate_set.text_queries(provenance.rows, cache, keep_outputs)
        # Edited texts can be labelled only if the target is the network's predictions.
        self.explains_network = np.array_equal(target, provenance.predictions)  # type: ignore[arg-type]
        self.rows = np.flatnonzero(weights)
        self.window = find_window(self.queries, texts)
        # One for each row of the training set, so edited texts are appended later.
        self.texts = [read_part(texts[row], self.window) for row in self.rows.tolist()]
        self.target, self.weights = target[self.rows], weights[self.rows]
        self.index = LexicalIndex(self.texts)
        self.labels = np.unique(self.target)
        if len(self.labels) < 2:
            raise ValueError(
                f"All texts with positive weight are of one class, {self.labels.tolist()[0]!r}. "
                "Pass texts of at least two classes."
            )
        self.vocabulary = vocabulary
        self.tokens = self.queries.network.vocabulary()
        is_list = isinstance(vocabulary, Collection) and not isinstance(vocabulary, str)
        listed = as_words(vocabulary) if is_list else ()
        self.training_words = TrainingWords(self.texts, self.queries, self.tokens, listed)

    @property
    def names(self) -> list[str]:
        names = map(self.predicate_set.classes.name_of, self.labels.tolist())
        return [str(name) if _reads_as_a_name(name) else f"class {name}" for name in names]

    def about_words(self, max_probes: int) -> tuple[Candidates, LoneWords]:
        known = whole_words(self.tokens)
        words, n_probed = choose_words(
            self.vocabulary, self.index.passages, self.training_words, known, max_probes
        )
        candidates = Candidates.of(words, known, self.index)
        if not candidates.bags_of(self.index).nnz:
            raise ValueError(
                "No training text holds any word of the vocabulary, so there is nothing to learn "
                "their weights from. To add words, pass vocabulary=lambda words: [*words, *yours]."
            )
        self.n_asked += n_probed * (2 if self.provenance.rows.holds_pairs else 1)
        alone = query_lone_words(self.predicate_set, self.queries, words[:n_probed], self.rng)
        return candidates, alone

    def about_texts(self, candidates: Candidates) -> TrainingSet:
        bags = candidates.bags_of(self.index)
        codes = np.searchsorted(self.labels, self.target)
        if self.explains_network:
            soft_labels = self._blended(codes, self.provenance.network_probabilities()[self.rows])
        else:
            soft_labels = np.eye(len(self.labels))[codes]
        is_real = np.ones(len(codes), bool)
        origins = np.arange(len(codes))
        real = TrainingSet(candidates, bags, codes, soft_labels, self.weights, origins, is_real)
        if not self.explains_network:
            return real
        return self._extended(real, *deletions(real, self.index, self.rng))[0]

    def about_unseen_words(
        self, candidates: Candidates, teacher: Teacher, training_set: TrainingSet
    ) -> tuple[TrainingSet, pd.DataFrame]:
        """Test the strongest unseen words. Return the extended training set, and their flips."""
        is_unseen = (candidates.kind == WORD) & (training_set.counts == 0) & self.explains_network
        weights, words = teacher.weights[is_unseen], candidates.entries[is_unseen]
        trials = findings.insertions(weights, words, self.texts, training_set.codes, self.rng)
        origins = training_set.origins[trials["row"]]
        extended, predictions = self._extended(training_set, trials["text"].tolist(), origins)
        return extended, findings.confirmed(trials, predictions, self.labels)

    def predicate_words(
        self,
        candidates: Candidates,
        alone: LoneWords,
        training_set: TrainingSet,
        table: pd.DataFrame,
    ) -> pd.DataFrame:
        real = training_set.take(training_set.is_real)
        truth = table.to_numpy(dtype=bool)[self.rows]
        return findings.predicate_words(self.predicate_set.predicates, alone.margins, real, truth)

    def _extended(
        self, training_set: TrainingSet, edited: Sequence[str], origins: np.ndarray
    ) -> tuple[TrainingSet, np.ndarray]:
        """Add edited texts to the training set. Also return the network's predictions for them."""
        if not edited:
            return training_set, self.labels[:0]
        self.n_asked += len(edited)
        cases = [(text, None) for text in edited]
        predicted = run_by_length(self.predicate_set, self.queries, cases)
        kept = np.flatnonzero(np.isin(predicted.predictions, self.labels))
        self.texts += [edited[row] for row in kept.tolist()]
        bags = training_set.candidates.bags_of(LexicalIndex(edited))[kept]
        codes = np.searchsorted(self.labels, predicted.predictions[kept])
        soft_labels = self._blended(codes, predicted.probabilities[kept])
        extended = training_set.with_edits(bags, codes, soft_labels, origins[kept])
        return extended, predicted.predictions

    def _blended(self, codes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        columns = pd.Index(self.predicate_set.classes.labels).get_indexer(self.labels)
        return blend_labels(codes, probabilities[:, columns])


def _reads_as_a_name(name: object) -> bool:
    """Sets print as [name], where a number or a band would look like an index or an interval."""
    return isinstance(name, str) and name.strip()[:1].isalpha()
