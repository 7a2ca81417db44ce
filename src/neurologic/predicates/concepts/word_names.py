"""Naming a concept by the words of the texts on which it is strongest."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from scipy import sparse

from neurologic.data.inputs import Inputs, as_passages
from neurologic.logic.window import read_part
from neurologic.models.interventions.word_masking import word_masking_for
from neurologic.models.layers import Layer
from neurologic.models.network import Network
from neurologic.models.tracing.truncation import find_window
from neurologic.predicates.concepts.names import Name
from neurologic.predicates.training_words import TrainingWords
from neurologic.text.entries import LexicalIndex, split_entry

_MAX_WORDS = 4
_LEAST_GAIN = 0.1  # of a further word, as a fraction of the first one's
_STRONG = (0.4, 0.2)  # fractions of the way from a concept's mean to its peak, tried in turn


def word_names(
    network: Network, layer: Layer, rows: Inputs, activations: np.ndarray, concepts: Iterable[int]
) -> dict[int, Name]:
    texts = as_passages(rows)
    masking = word_masking_for(network)(network, None, None, layer=layer, like=rows.head())
    with suppress(ValueError):  # then a name is still true of the whole text
        window = find_window(masking, texts)
        texts = [read_part(text, window) for text in texts]
    training = TrainingWords(texts, masking, ())
    mentions = LexicalIndex(texts).mentions(1)
    entries = list(mentions.codes_by_entry)
    ones = np.ones(len(mentions.rows), dtype=np.float32)
    has_word = sparse.csr_array((ones, (mentions.codes, mentions.rows)), (len(entries), len(texts)))
    is_plain = [not split_entry(entry)[1] and not entry.startswith("#") for entry in entries]
    allowed = np.flatnonzero(np.array(is_plain, dtype=bool) & (has_word.sum(1) > 1))
    allowed = allowed[[training.is_public(entries[code]) for code in allowed]]
    has_word = has_word[allowed]

    names = {}
    for concept in concepts if len(allowed) else ():
        if chosen := _covering_words(has_word, activations[:, concept]):
            words = [training.spelled(entries[allowed[index]]) for index in chosen]
            names[concept] = Name("/".join(words), has_word[chosen].sum(0) > 0)
    return names


def _covering_words(has_word: sparse.csr_array, values: np.ndarray) -> list[int]:
    """Pick words one by one. Each gains from strong texts that hold it, and loses by weak ones."""
    mean, peak = values.mean(), np.quantile(values, 0.995)
    for strong in _STRONG:
        level = mean + strong * (peak - mean)
        gains = values - level
        chosen: list[int] = []
        least = peak - level  # one strong text is no evidence, whatever its words
        while len(chosen) < _MAX_WORDS and (totals := has_word @ gains).max() > least:
            chosen.append(int(totals.argmax()))
            least = max(least, _LEAST_GAIN * totals.max())
            gains[has_word[chosen[-1:]].indices] = 0
        if chosen:
            break
    return chosen
