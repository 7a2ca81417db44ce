"""The entries of a lexicon: words, phrases, and words in a place.

An entry is its printed form: ``good``, ``customer service``, ``#sad``, ``good (negated)``.
It is matched in its ``folded`` form, which is the one that passages and indexes hold.
What counts as a negation or a pause is part of the file format, so a change needs a new place.
"""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from neurologic.data.inputs import Pair
from neurologic.text.words import PAUSE_MARKS, Word, find_words, folded

HASHTAG = "hashtag"
SIDES = ("in first", "in second")
PLACES = ("negated", "before but", "after but", HASHTAG, *SIDES)

_NEGATIONS = frozenset(
    {"no", "not", "never", "nothing", "nobody", "none", "neither", "nor", "without", "hardly"}
    | {"barely", "cannot", "aint", "cant", "didnt", "doesnt", "dont", "isnt", "wasnt", "wont"}
)
_NEGATED_WORDS = 4
_CONTRASTS = ("but", "yet")
_PAUSE = ""  # the token for any mark that ends a phrase


def join_entry(words: str, place: str = "") -> str:
    if place == HASHTAG:
        return f"#{words}"
    return f"{words} ({place})" if place else words


def split_entry(entry: str) -> tuple[str, str]:
    """Return an entry's word or phrase, and its place or "".

    >>> split_entry("good (negated)"), split_entry("#sad")
    (('good', 'negated'), ('sad', 'hashtag'))
    """
    if entry.startswith("#"):
        return entry[1:], HASHTAG
    words, _, place = entry.partition(" (")
    return words, place.removesuffix(")")


def as_entry(typed: str) -> str:
    """Normalise a string that a user typed, such as "Well-made", to an entry."""
    words, place = split_entry(typed.strip())
    tokens = printed_tokens(words)
    is_placed_word = place in PLACES and len(tokens) == 1
    if not tokens or _PAUSE in tokens or (place and not is_placed_word):
        raise ValueError(
            f"{typed!r:.80} is not a word, a phrase with no punctuation, a #hashtag, or a word in "
            f"a place such as 'good (negated)'. The places are {list(PLACES)}."
        )
    return join_entry(" ".join(tokens), place)


def printed_tokens(text: str) -> list[str]:
    """Return a text's words as rules print them, without any #, and "" for each pause."""
    tokens = chain.from_iterable(map(_printed_piece, text.split(" ")))
    return [token.removeprefix("#") for token in tokens]


def n_words(entry: str) -> int:
    return 1 if entry.endswith(")") else entry.count(" ") + 1


class Passage:
    """One text's words and pauses, and the entries that they make.

    >>> sorted(entry for _, entry in Passage("Not bad, just #long").entries(1))
    ['#long', 'bad', 'bad (negated)', 'just', 'long', 'not']
    """

    __slots__ = ("_hashtags", "text", "tokens")

    def __init__(self, text: str) -> None:
        self.text = text
        if isinstance(text, Pair):
            self.tokens = [*_tokens(text.sides[0]), _PAUSE, *_tokens(text.sides[1])]
        else:
            self.tokens = _tokens(text)
        self._hashtags: list[int] = []
        if "#" in text:
            self._hashtags = [i for i, token in enumerate(self.tokens) if token.startswith("#")]
            for index in self._hashtags:
                self.tokens[index] = self.tokens[index][1:]

    def entries(self, length: int) -> list[tuple[int, str]]:
        """Return each entry of ``length`` words, with the position of its first token."""
        if length > 1:
            runs = zip(*(self.tokens[first:] for first in range(length)), strict=False)
            return [(i, " ".join(run)) for i, run in enumerate(runs) if _PAUSE not in run]
        entries = [(index, token) for index, token in enumerate(self.tokens) if token != _PAUSE]
        for index, place in self._places():
            if self.tokens[index] != _PAUSE:
                entries.append((index, join_entry(self.tokens[index], place)))
        return entries

    def mentions(self, length: int) -> Iterator[Word]:
        """Yield the same entries with their character offsets."""
        positions = [index for index, token in enumerate(self.tokens) if token != _PAUSE]
        words = dict(zip(positions, find_words(self.text), strict=True))
        for index, entry in self.entries(length):
            yield Word(entry, words[index].start, words[index + length - 1].end)

    def find(self, entry: str) -> list[Word]:
        key = folded(entry)
        return [word for word in self.mentions(n_words(entry)) if word.text == key]

    def _places(self) -> list[tuple[int, str]]:
        places = [(index, HASHTAG) for index in self._hashtags]
        contrast = None  # the position of the last "but" or "yet"
        negated_until = -1
        for index, token in enumerate(self.tokens):
            if token in _CONTRASTS:
                contrast = index
            if token in _CONTRASTS or token == _PAUSE:
                negated_until = -1
            elif index <= negated_until:
                places.append((index, "negated"))
            if token in _NEGATIONS or token.endswith("n't"):
                negated_until = index + _NEGATED_WORDS
        if contrast is not None:
            places += [(index, "before but") for index in range(contrast)]
            places += [(index, "after but") for index in range(contrast + 1, len(self.tokens))]
        if isinstance(self.text, Pair):
            boundary = len(_tokens(self.text.sides[0]))
            places += [(index, SIDES[index >= boundary]) for index in range(len(self.tokens))]
        return places


class Mentions(NamedTuple):
    """Which texts hold which entries, as pairs of a row and an entry's code."""

    codes_by_entry: dict[str, int]
    rows: np.ndarray
    codes: np.ndarray


class LexicalIndex:
    """An inverted index from entries to texts. Each phrase length is indexed on first use."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.passages = [Passage(text) for text in texts]
        self._mentions: dict[int, Mentions] = {}

    def mentions(self, length: int) -> Mentions:
        if length not in self._mentions:
            known: dict[str, int] = {}
            codes = array("i")
            counts = []
            for passage in self.passages:
                text_codes = {
                    known.setdefault(entry, len(known)) for _, entry in passage.entries(length)
                }
                codes.extend(text_codes)
                counts.append(len(text_codes))
            rows = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            self._mentions[length] = Mentions(known, rows, np.asarray(codes))
        return self._mentions[length]

    def rows_with(self, word: str) -> list[int]:
        """Return the rows of the texts that hold a word."""
        code = self.mentions(1).codes_by_entry.get(folded(word))
        return [] if code is None else self._rows_by_code[code].tolist()

    def commonest(self, count: int) -> list[str]:
        """Return, as rules print them, the entries of one word that most distinct texts hold.

        An entry that only one text holds may be personal data, and is left out.
        """
        distinct = {tuple(passage.tokens): passage for passage in self.passages}.values()
        held = (dict.fromkeys(entry for _, entry in passage.entries(1)) for passage in distinct)
        n_texts = Counter(chain.from_iterable(held))
        printed = {
            folded(word): word for passage in distinct for word in printed_tokens(passage.text)
        }
        shared = (split_entry(entry) for entry, n in n_texts.most_common(count) if n > 1)
        return [join_entry(printed[word], place) for word, place in shared]

    @cached_property
    def _rows_by_code(self) -> list[np.ndarray]:
        _, rows, codes = self.mentions(1)
        return np.split(rows[codes.argsort(kind="stable")], np.bincount(codes).cumsum())

    def add_up(self, points: Mapping[str, int], lengths: Iterable[int]) -> np.ndarray:
        """Return, for each text, the sum of the points of the folded entries that it holds."""
        total = np.zeros(len(self.passages), dtype=np.int64)
        for length in lengths:
            known, rows, codes = self.mentions(length)
            by_code = np.zeros(len(known), dtype=np.int64)
            for entry in known.keys() & points.keys():
                by_code[known[entry]] = points[entry]
            np.add.at(total, rows, by_code[codes])
        return total


def _tokens(text: str) -> list[str]:
    # No word holds a space, and most pieces between spaces recur, so each is read only once.
    return list(chain.from_iterable(map(_folded_piece, text.split(" "))))


@lru_cache(maxsize=2**16)
def _folded_piece(piece: str) -> tuple[str, ...]:
    return tuple(map(folded, _printed_piece(piece)))


def _printed_piece(piece: str) -> list[str]:
    if piece.isascii() and piece.isalpha():
        return [piece.lower()]
    tokens = []
    end = 0
    for word in find_words(piece):
        if not PAUSE_MARKS.isdisjoint(piece[end : word.start]):
            tokens.append(_PAUSE)
        tokens.append(word.text)
        end = word.end
    if not PAUSE_MARKS.isdisjoint(piece[end:]):
        tokens.append(_PAUSE)
    return tokens
