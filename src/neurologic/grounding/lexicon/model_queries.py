"""Every query that one fit of a lexicon sends to the network."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from neurologic.data.inputs import as_passages
from neurologic.grounding.lexicon import findings
from neurologic.grounding.lexicon.candidates import WORD, Candidates
from neurologic.grounding.lexicon.lone_words import (
    LoneWords,
    concepts_to_read,
    query_lone_words,
    run_by_length,
)
from neurologic.grounding.lexicon.teacher import Teacher
from neurologic.grounding.lexicon.training_set import TrainingSet, deletions
from neurologic.grounding.words.vocabulary import Vocabulary, as_words, choose_words, whole_words
from neurologic.logic.window import read_part
from neurologic.models.tracing.truncation import find_window
from neurologic.predicates.training_words import TrainingWords
from neurologic.predicates.truth_table import Provenance
from neurologic.text.entries import LexicalIndex

_TRUST_IN_PROBABILITIES = 0.9  # the rest goes to the predicted class


class ModelQueries:
    """The texts of positive weight, their target, and the network to query about them."""

    def __init__(
        self,
        provenance: Provenance,
        target: np.ndarray,
        weights: np.ndarray,
        cache: Path | None,
        rng: np.random.Generator,
    ) -> None:
        self.provenance = provenance
        self.predicate_set = provenance.predicate_set
        self.rng = rng
        self.count = 0  # of the inputs that the network was run on
        keep_outputs = provenance.predictions is not None
        self.queries = self.predicate_set.text_queries(provenance.rows, cache, keep_outputs)
        self.queries.neurons = concepts_to_read(self.predicate_set)
        # Edited texts can be labelled only if the target is the network's predictions.
        self.explains_network = np.array_equal(target, provenance.predictions)  # type: ignore[arg-type]
        self.rows = np.flatnonzero(weights)
        texts = as_passages(provenance.rows)
        self.window = find_window(self.queries, texts)
        # One for each row of the training set, so edited texts are appended later.
        self.texts = [read_part(texts[row], self.window) for row in self.rows.tolist()]
        self.target = target[self.rows]
        self.weights = weights[self.rows]
        self.index = LexicalIndex(self.texts)
        self.labels = np.unique(self.target)
        if len(self.labels) < 2:
            raise ValueError(
                f"All texts with positive weight are of one class, {self.labels.tolist()[0]!r}. "
                "Pass texts of at least two classes."
            )

    def about_words(
        self, vocabulary: Vocabulary, limit: int
    ) -> tuple[Candidates, LoneWords, TrainingWords]:
        is_list = isinstance(vocabulary, Collection) and not isinstance(vocabulary, str)
        listed = as_words(vocabulary) if is_list else ()
        in_texts = TrainingWords(self.texts, self.queries, listed)
        known = whole_words(in_texts.model_tokens)
        words, n_probed = choose_words(vocabulary, self.index.passages, in_texts, known, limit)
        candidates = Candidates(words, known, self.index)
        if not candidates.bags_of(self.index).nnz:
            raise ValueError(
                "No training text holds any word of the vocabulary, so there is nothing to learn "
                "their weights from. To add words, pass vocabulary=lambda words: [*words, *yours]."
            )
        self.count += n_probed * (2 if self.provenance.rows.holds_pairs else 1)
        alone = query_lone_words(self.predicate_set, self.queries, words[:n_probed], self.rng)
        return candidates, alone, in_texts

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
        self, teacher: Teacher, data: TrainingSet
    ) -> tuple[TrainingSet, pd.DataFrame]:
        """Test the strongest unseen words. Return the extended training set, and their flips."""
        is_unseen = (data.candidates.kind == WORD) & (data.counts == 0) & self.explains_network
        words = data.candidates.entries[is_unseen]
        weights = teacher.weights[is_unseen]
        trials = findings.unseen_word_trials(weights, words, self.texts, data.codes, self.rng)
        origins = data.origins[trials["row"]]
        extended, predictions = self._extended(data, trials["text"].tolist(), origins)
        return extended, findings.confirmed(trials, predictions, self.labels)

    def _extended(
        self, training_set: TrainingSet, edited: Sequence[str], origins: np.ndarray
    ) -> tuple[TrainingSet, np.ndarray]:
        """Add edited texts to the training set. Also return the network's predictions for them."""
        if not edited:
            return training_set, self.labels[:0]
        self.count += len(edited)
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
        """Blend one-hot labels with the probabilities, unless a threshold makes them disagree."""
        columns = pd.Index(self.predicate_set.classes.labels).get_indexer(self.labels)
        soft = probabilities[:, columns] / probabilities[:, columns].sum(1)[:, None].clip(1e-12)
        one_hot = np.eye(len(self.labels))[codes]
        blend = _TRUST_IN_PROBABILITIES * soft + (1 - _TRUST_IN_PROBABILITIES) * one_hot
        return np.where((soft.argmax(1) == codes)[:, None], blend, one_hot)
