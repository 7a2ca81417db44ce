"""Pretrained word vectors from a word2vec or GloVe file or a spaCy model."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from neurologic._utils.warn import warn
from neurologic.feature_functions.cnn.vector_files import Entry, file_entries

if TYPE_CHECKING:
    from spacy.language import Language

VectorSource: TypeAlias = "str | os.PathLike[str] | Language | None"


def load_vectors(spec: VectorSource, words: Collection[str], n_extra: int) -> dict[str, np.ndarray]:
    """Return the vectors of the lower-case ``words`` and of the first ``n_extra`` others.

    A lower-case entry is preferred; failing that, the first entry in any letter case stands in.
    """
    vectors: dict[str, np.ndarray] = {}
    stand_ins: set[str] = set()
    n_garbled = 0
    for entry, read in _entries(spec):
        word = entry.lower()
        if "\N{REPLACEMENT CHARACTER}" in word:
            n_garbled += 1
        if word in vectors:
            if entry == word and word in stand_ins:
                vectors[word] = read()
                stand_ins.remove(word)
        elif word in words or (n_extra > 0 and word.isalpha()):
            vectors[word] = read()
            if word not in words:
                n_extra -= 1
            if entry != word:
                stand_ins.add(word)
    if not any(word in vectors for word in words):
        raise ValueError(
            f"vectors={spec!r} is empty or has none of the training words. Use vectors for the "
            "texts' language, or vectors=None for random ones."
        )
    if n_garbled:
        message = f"{n_garbled} words in {spec} are not UTF-8, and will not be used."
        warn(message)
    return vectors


def _entries(spec: Any) -> Iterator[Entry]:
    if isinstance(spec, str | os.PathLike):
        path = Path(spec).expanduser()
        if path.is_file():
            return file_entries(path)
        spec = _load_spacy(os.path.expanduser(spec))
    if not hasattr(spec, "vocab") or not hasattr(spec, "pipe_names"):
        raise TypeError(
            "vectors must be None, the path of a word2vec or GloVe file, or a spaCy model or its "
            f"name; got {type(spec).__name__}."
        )
    strings, vectors = spec.vocab.strings, spec.vocab.vectors
    if vectors.n_keys <= 0:
        raise ValueError("This spaCy model has no table of word vectors. Try en_core_web_lg.")
    return ((strings[key], partial(vectors.__getitem__, key)) for key in vectors)


def _load_spacy(name: str | os.PathLike) -> "Language":
    import spacy

    try:
        return spacy.load(name, exclude=["tok2vec", "tagger", "parser", "senter", "ner"])
    except OSError as error:
        raise FileNotFoundError(
            f"vectors={name!r} is neither a file nor an installed spaCy model. Check the path, or "
            "install a model, for example with `python -m spacy download en_core_web_lg`."
        ) from error
