"""Pretrained word vectors from a word2vec or GloVe file or a spaCy model."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np

from neurologic._utils.warn import warn

if TYPE_CHECKING:
    from spacy.language import Language

VectorSource: TypeAlias = "str | os.PathLike[str] | Language | None"
# A word, and a function that parses its vector. Most entries are skipped, and never parsed.
Entry = tuple[str, Callable[[], np.ndarray]]

_File = IO[bytes] | gzip.GzipFile
_UNUSED_COMPONENTS = ["tok2vec", "tagger", "parser", "senter", "ner"]
_HEADER = re.compile(r"\s*(\d+)[ \t]+(\d+)\s*")  # word2vec's count of words and of dimensions
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_EXPECTED = "Expected a word and then its numbers, separated by spaces, as in GloVe or word2vec."


def load_vectors(spec: VectorSource, words: Collection[str], n_extra: int) -> dict[str, np.ndarray]:
    """Return the vectors of the lower-case ``words`` and of the first ``n_extra`` others.

    A lower-case entry is preferred; failing that, the first entry in any letter case stands in.
    """
    vectors: dict[str, np.ndarray] = {}
    spellings: dict[str, str] = {}  # of the entry that each vector came from
    n_garbled = 0
    for entry, read in _entries(spec):
        word = entry.lower()
        if "\N{REPLACEMENT CHARACTER}" in word:
            n_garbled += 1
        if word not in words and word not in vectors:
            if n_extra <= 0 or not word.isalpha():
                continue
            n_extra -= 1
        if word not in vectors or (entry == word and spellings[word] != word):
            vectors[word] = read()
            spellings[word] = entry
    if not any(word in vectors for word in words):
        raise ValueError(
            f"vectors={spec!r} is empty or has none of the training words. Use vectors for the "
            "texts' language, or vectors=None for random ones."
        )
    if n_garbled:
        warn(f"{n_garbled} words in {spec} are not UTF-8, and will not be used.")
    return vectors


def _entries(spec: Any) -> Iterator[Entry]:
    if isinstance(spec, str | os.PathLike):
        path = Path(spec).expanduser()
        if path.is_file():
            return _file_entries(path)
        import spacy

        try:
            spec = spacy.load(os.path.expanduser(spec), exclude=_UNUSED_COMPONENTS)
        except OSError as error:
            raise FileNotFoundError(
                f"vectors={str(path)!r} is neither a file nor an installed spaCy model. Check the "
                "path, or install a model, as with `python -m spacy download en_core_web_lg`."
            ) from error
    if not hasattr(spec, "vocab") or not hasattr(spec, "pipe_names"):
        raise TypeError(
            "vectors must be None, the path of a word2vec or GloVe file, or a spaCy model or its "
            f"name; got {type(spec).__name__}."
        )
    strings, vectors = spec.vocab.strings, spec.vocab.vectors
    if vectors.n_keys <= 0:
        raise ValueError("This spaCy model has no table of word vectors. Try en_core_web_lg.")
    return ((strings[key], partial(vectors.__getitem__, key)) for key in vectors)


def _file_entries(path: Path) -> Iterator[Entry]:
    """Read a file, text or binary, gzipped or not, a word at a time."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from _parsed(file, path)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is cut short, damaged or not gzipped ({error}). Download it again, or take "
            "the .gz off its name if it is already unpacked."
        ) from None


def _parsed(file: _File, path: Path) -> Iterator[Entry]:
    first_line, _, rest = file.read(4096).partition(b"\n")
    file.seek(0)
    if header := _HEADER.fullmatch(_decode(first_line)):
        file.readline()
        expected, size = map(int, header.groups())
        n_words = 0
        for entry in _binary(file, path, size) if _is_binary(rest) else _text(file, path, size, 2):
            n_words += 1
            yield entry
        if n_words != expected:
            raise ValueError(
                f"{path} announces {expected} words and holds {n_words}. Download it again, or "
                "correct its first line if you shortened it."
            )
    elif b"\0" in first_line + rest:
        raise ValueError(
            f"{path} is neither UTF-8 text nor word2vec's binary format. Unpack it if it is an "
            "archive. Save it as UTF-8 if it is text."
        )
    else:
        yield from _text(file, path, None, 1)


def _is_binary(start: bytes) -> bool:
    """Judge by the content, since file names mislead. In text, a line ends in plain ASCII."""
    fields = start.lstrip().partition(b"\n")[0].split()
    return bool(_CONTROL_BYTE.search(start)) or (len(fields) > 1 and not fields[-1].isascii())


def _text(file: _File, path: Path, size: int | None, first_line: int) -> Iterator[Entry]:
    for number, line in enumerate(file, first_line):
        if not line.strip():
            continue
        word, *fields = line.split()
        place = f"{path}, line {number},"
        if size is None:
            size = len(_vector(fields, place))
        if len(fields) == size:
            yield _decode(word), partial(_vector, fields, place)
        # GloVe has a few entries with spaces inside, such as ". . .". No token can match them.
        elif len(fields) < size or re.fullmatch(rb"-?\.?\d[\d.eE+-]*", fields[0]):
            raise ValueError(f"{place} has {len(fields)} numbers, not {size}. {_EXPECTED}")


def _binary(file: _File, path: Path, size: int) -> Iterator[Entry]:
    while word := _read_word(file):
        content = file.read(4 * size)
        if len(content) < 4 * size:
            raise ValueError(f"{path} ends in the middle of a vector. Download it again.")
        values = np.frombuffer(content, "<f4")
        yield _decode(word), partial(_vector, values, f"{path}, at {word!r},")


def _read_word(file: _File) -> bytes:
    word = b""
    while (byte := file.read(1)) not in (b" ", b""):
        word += byte
    return word.strip()


def _vector(values: list[bytes] | np.ndarray, place: str) -> np.ndarray:
    try:
        vector = np.array(values, dtype=np.float32)
    except ValueError as error:
        raise ValueError(f"{place} is not a word vector ({error}). {_EXPECTED}") from error
    if vector.size == 0 or not np.isfinite(vector).all():
        raise ValueError(f"{place} has missing or infinite numbers. {_EXPECTED}")
    return vector


def _decode(content: bytes) -> str:
    # Not strict, since word2vec itself cuts long words in the middle of a character.
    return content.decode("utf-8-sig", errors="replace")
