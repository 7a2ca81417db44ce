"""From text to word ids."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
import regex
import torch

from neurologic.feature_functions.cnn.network import PADDING_ID
from neurologic.feature_functions.cnn.vectors import VectorSource, load_vectors

# Contractions split as in the Penn Treebank, so raw and tokenised text give the same words.
_TOKEN = regex.compile(r"\w+(?=n't\b)|n't\b|'(?:s|t|d|m|re|ve|ll)\b|\w+|\S")
_UNKNOWN_ID = PADDING_ID + 1
_N_RESERVED_IDS = 2
_RANDOM_SIZE = 300
_RANDOM_LIMIT = 0.25
# Pretrained words kept beyond those seen in training, so that new texts can use them.
_N_EXTRA_WORDS = 50_000


def tokenize(text: str) -> list[str]:
    """Return the lower-case words and punctuation marks of ``text``."""
    return _TOKEN.findall(text.lower().replace("\u2019", "'"))


def _distinct_words(texts: Iterable[str]) -> dict[str, None]:
    """Return the words of ``texts`` as an ordered set."""
    return dict.fromkeys(word for text in texts for word in tokenize(text))


def initial_vocabulary(
    texts: Sequence[str], spec: VectorSource, rng: np.random.Generator
) -> tuple[dict[str, int], np.ndarray]:
    """Return each word's id, and a vector for each id. Padding and unknown words get zeros."""
    words = _distinct_words(texts)
    if not words:
        raise ValueError("Every training text is empty, after the feature functions have run.")
    pretrained = {} if spec is None else load_vectors(spec, words, _N_EXTRA_WORDS)
    size = len(next(iter(pretrained.values()))) if pretrained else _RANDOM_SIZE
    known = np.array(list(pretrained.values()), dtype=np.float32).reshape(-1, size)
    if known.any():
        # Sources differ in scale many times over. Give them all that of the random vectors.
        known *= _RANDOM_LIMIT / np.sqrt(3 * np.mean(known**2))
    ids = dict(zip(pretrained, count(_N_RESERVED_IDS)))
    vocabulary, others = with_words_of(texts, ids, size, rng)
    reserved = np.zeros((_N_RESERVED_IDS, size), dtype=np.float32)
    return vocabulary, np.vstack([reserved, known, others])


def with_words_of(
    texts: Iterable[str], vocabulary: dict[str, int], size: int, rng: np.random.Generator
) -> tuple[dict[str, int], np.ndarray]:
    """Return a vocabulary in which the texts' new words have the next ids, and their vectors."""
    new = [word for word in _distinct_words(texts) if word not in vocabulary]
    vectors = rng.uniform(-_RANDOM_LIMIT, _RANDOM_LIMIT, (len(new), size)).astype(np.float32)
    return vocabulary | dict(zip(new, count(len(vocabulary) + _N_RESERVED_IDS))), vectors


def word_ids(vocabulary: dict[str, int], texts: Sequence[str]) -> torch.Tensor:
    """Return a padded (texts, length) tensor, at least one column wide."""
    rows = [[vocabulary.get(word, _UNKNOWN_ID) for word in tokenize(text)] for text in texts]
    ids = np.full((len(rows), max([1, *map(len, rows)])), PADDING_ID, dtype=np.int64)
    for padded, row in zip(ids, rows, strict=True):
        padded[: len(row)] = row
    return torch.from_numpy(ids)
