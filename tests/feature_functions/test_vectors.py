import gzip
import struct

import numpy as np
import pytest
import spacy

from neurologic.feature_functions.cnn.estimator import SentenceCNN
from neurologic.feature_functions.cnn.vectors import load_vectors

VECTORS = {"good": [1.0, 0.5], "bad": [-1.0, 0.25], "café": [10.0, 0.0]}
GLOVE = "good 1 0.5\nbad -1 2.5e-1\ncafé 10 0\n".encode()
PACKED = gzip.compress(GLOVE, mtime=0)


def binary(ending):
    rows = (f"{w} ".encode() + struct.pack("<2f", *v) + ending for w, v in VECTORS.items())
    return b"3 2\n" + b"".join(rows)


def read(source, words=VECTORS, n_extra=0):
    return {word: v.tolist() for word, v in load_vectors(source, words, n_extra).items()}


@pytest.fixture
def write(tmp_path):
    def write(content, name="vectors.txt"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE),
        ("phrases.txt", GLOVE + b". . . 7 7\nbad name@example.com 7 7\n"),
        ("windows.vec", b"\xef\xbb\xbf3 2\r\n" + GLOVE.replace(b"\n", b" \r\n") + b"\r\n"),
        ("tabs.txt", GLOVE.replace(b" ", b"\t")),
        ("word2vec.bin", binary(b"\n")),
        ("exported.bin.txt", b"3 2\n" + GLOVE),
        ("glove.bin", GLOVE),
        ("binary.txt", binary(b"\n")),
        ("no-suffix", binary(b"")),
        ("word2vec.bin.gz", gzip.compress(binary(b"\n"), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_formats(write, name, content):
    assert read(write(content, name)) == VECTORS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GLOVE + b"cut 1\n", "line 4, has 1 numbers, not 2"),
        (GLOVE + b"long 1 2 3\n", "line 4, has 3 numbers, not 2"),
        (GLOVE.replace(b".", b","), "line 1, is not a word vector"),
        (GLOVE.replace(b"10", b"nan"), "line 3, has missing or infinite"),
        (GLOVE.decode().encode("utf-16"), "Save it as UTF-8"),
        (b"4 2\n" + GLOVE, "announces 4 words and holds 3"),
        (binary(b"")[:-3], "middle of a vector"),
        (b"PK\x03\x04\0\0", "Unpack it"),
        (b"gut 1 2\n", "none of the training words"),
    ],
)
def test_broken_files(write, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(content))


def test_a_word_cut_in_the_middle_of_a_character_is_passed_over(write):
    with pytest.warns(UserWarning, match="1 words .* are not UTF-8"):
        assert read(write(b"na\xc3 7 7\n" + GLOVE), n_extra=5) == VECTORS


def test_a_path_in_the_home_folder(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(GLOVE)
    assert read("~/vectors.txt") == VECTORS


@pytest.mark.parametrize("content", [PACKED[:-12], PACKED[:12] + bytes(20) + PACKED[32:], GLOVE])
def test_a_broken_gzip_file_is_named(write, content):
    with pytest.raises(ValueError, match=r"vectors\.gz is cut short, damaged or not gzipped"):
        read(write(content, "vectors.gz"))


def test_lower_case_wins_and_extra_words_come_from_the_top(write):
    path = write(b"Good 1 1\nParis 2 2\nPARIS 3 3\nrare 4 4\ngood 5 5\n")
    assert read(path, {"good"}, n_extra=1) == {"good": [5, 5], "paris": [2, 2]}


def test_spacy_models(tmp_path):
    nlp = spacy.blank("xx")
    with pytest.raises(ValueError, match="no table of word vectors"):
        read(nlp)
    for word, vector in VECTORS.items():
        nlp.vocab.set_vector(word, np.float32(vector))
    nlp.to_disk(tmp_path)
    assert read(nlp) == read(tmp_path) == VECTORS
    with pytest.raises(FileNotFoundError, match="neither a file nor an installed spaCy model"):
        read(str(tmp_path / "missing.txt"))


def test_the_cnn_understands_synonyms_that_it_never_trained_on(write):
    path = write(b"good 90 10\nbad -90 10\nsuperb 80 20\nawful -80 20\n")
    cnn = SentenceCNN(
        vectors=path, max_epochs=20, validation_fraction=None, batch_size=4, random_state=0
    )
    cnn.fit(["good film", "bad film"] * 10, [1, 0] * 10)
    assert cnn.predict(["superb film", "awful film"]).tolist() == [1, 0]
