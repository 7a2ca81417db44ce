"""Splitting texts into words, and finding and editing words by their offsets."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex  # re knows neither emoji nor combining marks

from neurologic.data.inputs import Pair

PAUSE_MARKS = frozenset(".,;:!?\u2026\u2014")  # no phrase runs across one

_APOSTROPHES = "'\u2018\u2019\uff07"
_ONE_APOSTROPHE = str.maketrans(dict.fromkeys(_APOSTROPHES, "'"))
# Turkish pairs I with a dotless i, so only one i for all makes capitals match in every language.
_SAME_LETTERS = str.maketrans({"\u0131": "i", "\u02bc": "'"}) | _ONE_APOSTROPHE
_TWO_DOTS = regex.compile("i\u0307+")  # Python lowers a Turkish dotted I to an i with one more dot
_LETTER = r"[[\w\p{M}]--[\p{Han}\p{Extended_Pictographic}\u200d\ufe0f]]"
_WORD = regex.compile(rf"""(?xV1)
    (?i:https?://|www\.) [^\s\p{{Cc}}\p{{Cs}}]* [\w/]                        # a URL
  | (?=[\p{{Extended_Pictographic}}\p{{Regional_Indicator}}\p{{Han}}]) \X    # an emoji or ideograph
  | (?:(?<!\w)[\#@])? {_LETTER}+                                             # a word, #tag or @name
    (?:[{_APOSTROPHES}]{_LETTER}+ | (?<=\d)[.,]\d+)*                         # don't, 3.5
""")


class Word(NamedTuple):
    """One occurrence: the word as rules print it, and its character offsets."""

    text: str
    start: int
    end: int


def find_words(text: str) -> list[Word]:
    """Split a text into words. Punctuation is not a word.

    >>> [word.text for word in find_words("Don't be #sad, @Ann!")]
    ["don't", 'be', '#sad', '@ann']
    """
    return [Word(_printed(match[0]), *match.span()) for match in _WORD.finditer(text)]


def folded(text: str) -> str:
    """Normalise letter case, apostrophes and the encoding of accents, for comparison.

    >>> folded("STRASSE") == folded("Stra\\u00dfe"), folded("Don\\u2019t")
    (True, "don't")
    """
    if text.isascii():
        return text.lower()
    caseless = unicodedata.normalize("NFD", text).casefold().translate(_SAME_LETTERS)
    return unicodedata.normalize("NFC", _TWO_DOTS.sub("i", caseless))


def _printed(word: str) -> str:
    """Write a word in lower case. Unlike ``folded``, this keeps it correctly spelled."""
    if word.isascii():
        return word.lower()
    lowered = _TWO_DOTS.sub("i", word.lower()).translate(_ONE_APOSTROPHE)
    lowered = unicodedata.normalize("NFC", lowered)
    match = _WORD.match(lowered)  # lowering the circled M emoji gives a non-word
    return lowered if match and match[0] == lowered else word


def has_word(text: str) -> bool:
    """Return whether a text, or each side of a pair, contains a word."""
    return all(map(_WORD.search, sides_of(text)))


def sides_of(text: str) -> Sequence[str]:
    """Return the two texts of a pair, or a list of the single text."""
    return text.sides if isinstance(text, Pair) else [text]


def without(text: str, *words: Word) -> str:
    """Delete words or phrases from a text."""
    return rewritten(text, dict.fromkeys(words, ""))


def rewritten(text: str, replacements: Mapping[Word, str]) -> str:
    """Put other strings in the places of some words. A pair keeps its two sides."""
    result = str(text)
    boundary = getattr(text, "boundary", 0)
    for word in sorted(replacements, key=lambda word: -word.start):
        result = result[: word.start] + replacements[word] + result[word.end :]
        if word.start < getattr(text, "boundary", 0):
            boundary += len(replacements[word]) - (word.end - word.start)
    return Pair.of(result[: boundary - 1], result[boundary:]) if isinstance(text, Pair) else result


def spellings(word: str) -> set[str]:
    """Return the folded words that an occurrence satisfies: #Sad is also an occurrence of sad."""
    key = folded(word)
    return {key, key.removeprefix("#")}


class _Token(NamedTuple):
    """A word, or any other character except whitespace."""

    text: str
    start: int
    end: int
    is_word: bool

    @property
    def joins_a_phrase(self) -> bool:
        return not self.is_word and self.text not in PAUSE_MARKS


def _find_tokens(text: str) -> list[_Token]:
    tokens = [_Token(*word, is_word=True) for word in find_words(text)]
    inside = {index for word in tokens for index in range(word.start, word.end)}
    for index, mark in enumerate(text):
        if index not in inside and not mark.isspace():
            tokens.append(_Token(mark, index, index + 1, is_word=False))
    return sorted(tokens, key=lambda token: token.start)


class Terms:
    """Words, phrases or marks to find in texts. Words and phrases match as they do in rules.

    >>> Terms(["no good", ":("]).find("No-good, no goodness :(")
    [Word(text='no good', start=0, end=7), Word(text=':(', start=21, end=23)]
    """

    def __init__(self, terms: Iterable[str]) -> None:
        self._by_first_token: dict[str, list[tuple[str, list[_Token]]]] = {}
        for term in terms:
            tokens = _find_tokens(term)
            if tokens[0].is_word and tokens[-1].is_word:  # "well-made" is the phrase "well made"
                tokens = [token for token in tokens if token.text != "-"]
            self._by_first_token.setdefault(folded(tokens[0].text), []).append((term, tokens))

    def find(self, text: str) -> list[Word]:
        """Return each occurrence, named by the term as given. The longest match wins."""
        if isinstance(text, Pair):
            first, second = map(self.find, text.sides)
            shift = text.boundary
            return first + [Word(term, start + shift, end + shift) for term, start, end in second]
        if text.isascii() and not any(map(text.lower().__contains__, self._by_first_token)):
            return []  # a fast path, which avoids tokenising most texts
        tokens = _find_tokens(text)
        terms: list[Word] = []
        for index, token in enumerate(tokens):
            if terms and token.start < terms[-1].end:
                continue
            matches = [
                (end, term)
                for form in spellings(token.text)
                for term, wanted in self._by_first_token.get(form, [])
                if (end := _end_of_match(tokens, index, wanted)) is not None
            ]
            if matches:
                end, term = max(matches)
                terms.append(Word(term, token.start, end))
        return terms


def _end_of_match(tokens: list[_Token], start: int, wanted: list[_Token]) -> int | None:
    """Between two words of a phrase, any mark but a pause is skipped."""
    index = start
    for previous, token in pairwise(wanted):
        index += 1
        if previous.is_word and token.is_word:
            while index < len(tokens) and tokens[index].joins_a_phrase:
                index += 1
        if index == len(tokens) or folded(token.text) not in spellings(tokens[index].text):
            return None
    return tokens[index].end
