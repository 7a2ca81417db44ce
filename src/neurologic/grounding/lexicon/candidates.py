"""The candidate entries of a lexicon: words, phrases, and words in a place such as negated."""

from collections.abc import Sequence
from itertools import chain, compress

import numpy as np
import pandas as pd
from scipy import sparse

from neurologic.text.entries import PLACES, LexicalIndex, Passage, join_entry, n_words, split_entry
from neurologic.text.words import folded, sides_of

WORD, PHRASE = "word", "phrase"  # kinds of entry. Each of PLACES is a kind too.
_PHRASE_LENGTHS = (2, 3)
_FEWEST_TEXTS = 3  # for a phrase, or for a kind of place
_RANKS_PER_BAND = 1000
_DISCOUNT = 0.6  # absolute discounting: subtracted from a count to predict that in new texts


class Candidates:
    """Entries, each with its ``kind`` and the position of its ``word``. The words come first."""

    def __init__(self, words: Sequence[str], known: Sequence[str], index: LexicalIndex) -> None:
        kinds = dict.fromkeys(words, WORD)
        positions = list(range(len(words)))
        single = [(i, word) for i, word in enumerate(words) if " " not in word]
        for place in _common_places(index):
            kinds |= {join_entry(word, place): place for _, word in single}
            positions += [i for i, _ in single]
        spelled = {folded(word): word for word in words}
        for phrase in _common_phrases(index):
            parts = phrase.split(" ")
            if phrase not in spelled and all(part in spelled for part in parts):
                kinds[" ".join(spelled[part] for part in parts)] = PHRASE
                positions.append(-1)
        self.entries = pd.Index(list(kinds), dtype=object)
        self.kind = np.array(list(kinds.values()), dtype=object)
        self.of_kind = {kind: np.flatnonzero(self.kind == kind) for kind in pd.unique(self.kind)}
        self.word = np.array(positions)  # -1 for a phrase that the network is not run on
        # Each word's frequency band in the model's vocabulary, or -1 if it is not there.
        ranks = {folded(word): rank for rank, word in enumerate(known)}
        self.band = np.array([ranks.get(key, -1) for key in spelled]) // _RANKS_PER_BAND
        self._folded = pd.Index(list(map(folded, kinds)), dtype=object)
        self._lengths = sorted(set(map(n_words, kinds)))

    def bags_of(self, index: LexicalIndex) -> sparse.csr_array:
        """Return bags of words: a (texts, entries) matrix with a 1 where a text holds an entry."""
        rows, columns = [], []
        for length in self._lengths:
            mentions = index.mentions(length)
            spelled = pd.Index(list(mentions.codes_by_entry), dtype=object)
            rows.append(mentions.rows)
            columns.append(self._folded.get_indexer(spelled)[mentions.codes])
        return self._matrix(np.concatenate(rows), np.concatenate(columns), len(index.passages))

    def expected(self, counts: np.ndarray) -> np.ndarray:
        """Estimate each entry's count in as many new texts.

        By Good-Turing, the unseen words of a band together occur as often as those seen once. The
        count of a word in a place is smoothed towards the rate of that place over all words.
        """
        of_words = counts[self.of_kind[WORD]]
        bands = pd.DataFrame({"once": of_words == 1, "never": of_words == 0}).groupby(self.band)
        totals = bands.transform("sum")
        if_unseen = np.minimum((totals["once"] + 0.5) / (totals["never"] + 1), 1 - _DISCOUNT)
        by_word = np.where(of_words > 0, of_words - _DISCOUNT, if_unseen)
        expected = np.maximum(counts - _DISCOUNT, 0)
        for kind, indices in self.of_kind.items():
            if kind in PLACES:
                rate = counts[indices].sum() / max(of_words.sum(), 1)
                expected[indices] = (counts[indices] + rate * by_word[self.word[indices]]) / 2
        expected[self.of_kind[WORD]] = by_word
        return expected

    def known_without(self, counts: np.ndarray, held_out_counts: np.ndarray) -> np.ndarray:
        """Tell which entries would still be candidates if the held-out texts had not been seen."""
        of_words = counts[self.of_kind[WORD]]
        in_no_text = (counts + held_out_counts)[self.of_kind[WORD]] == 0
        # A word that the model does not know needs two texts, since it is private with one.
        is_known = np.where(self.band >= 0, of_words > 0, of_words > 1)
        is_known |= (self.band >= 0) & (self.band <= self.band[in_no_text].max(initial=-1))
        return np.where(self.word >= 0, is_known[self.word], counts > 0)

    def net_weights(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each given entry's weights plus those of the entries that it contains."""
        bare = LexicalIndex([split_entry(entry)[0] for entry in self.entries[indices]])
        return self.bags_of(bare).maximum(self.parts(indices)) @ weights

    def parts(self, indices: np.ndarray) -> sparse.csr_array:
        """Return a (given entries, entries) matrix that marks each entry and its words."""
        entries = self._folded[indices]
        pieces = [dict.fromkeys([entry, *split_entry(entry)[0].split(" ")]) for entry in entries]
        rows = np.repeat(np.arange(len(pieces)), np.fromiter(map(len, pieces), int))
        columns = self._folded.get_indexer(pd.Index(list(chain(*pieces)), dtype=object))
        return self._matrix(rows, columns, len(indices))

    def _matrix(self, rows: np.ndarray, columns: np.ndarray, n_rows: int) -> sparse.csr_array:
        """Put a 1 in each cell. A column of -1 is not a candidate, and is skipped."""
        cells = rows[columns >= 0], columns[columns >= 0]
        return sparse.csr_array((np.ones(len(cells[0])), cells), shape=(n_rows, len(self.kind)))


def _common_places(index: LexicalIndex) -> list[str]:
    mentions = index.mentions(1)
    places = np.array([split_entry(entry)[1] for entry in mentions.codes_by_entry], dtype=object)
    n_texts = pd.Series(mentions.rows).groupby(places[mentions.codes]).nunique()
    return [place for place in PLACES if n_texts.get(place, 0) >= _FEWEST_TEXTS]


def _common_phrases(index: LexicalIndex) -> list[str]:
    """Count duplicate texts once, so that the phrases cannot reveal a single text."""
    sides = (side for passage in index.passages for side in sides_of(passage.text))
    distinct = LexicalIndex(list({tuple(Passage(side).tokens): side for side in sides}.values()))
    return [
        phrase
        for known, _, codes in map(distinct.mentions, _PHRASE_LENGTHS)
        for phrase in compress(known, np.bincount(codes) >= _FEWEST_TEXTS)
    ]
