"""What a word is, and where the words of some texts stand."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from neurologic.logic.inputs import Pair
from neurologic.logic.templates import Template, exists, locate

_LETTER = r"[[\w\p{M}]--[\p{Han}\p{Extended_Pictographic}\u200d\ufe0f]]"
_WORD = rf"""(?xV1)
    (?i:https?://|www\.) \S* [\w/]                                   # a URL
  | (?=[\p{{Extended_Pictographic}}\p{{Regional_Indicator}}\p{{Han}}]) \X    # an emoji or ideograph
  | (?:(?<!\w)[\#@])? {_LETTER}+ (?:['\u2019]{_LETTER}+ | (?<=\d)[.,]\d+)*  # don't, #tag, 3.5
"""


class Word(NamedTuple):
    """One occurrence: the word in lower case, and its character offsets."""

    text: str
    start: int
    end: int


@cache
def _pattern() -> Any:
    import regex  # re knows neither emoji nor combining marks

    return regex.compile(_WORD)


def find_words(text: str) -> list[Word]:
    """Split a text into words. Punctuation is not a word.

    >>> [word.text for word in find_words("Don't be #sad, @Ann!")]
    ["don't", 'be', '#sad', '@ann']
    """
    return [Word(match[0].lower(), *match.span()) for match in _pattern().finditer(text)]


def has_word(text: str) -> bool:
    """Tell whether a text has any word, or each side of a pair has."""
    return all(map(_pattern().search, text.sides if isinstance(text, Pair) else [text]))


def without(text: str, *words: Word) -> str:
    """Delete words or phrases from a text."""
    return rewritten(text, dict.fromkeys(words, ""))


def rewritten(text: str, replacements: Mapping[Word, str]) -> str:
    """Put other strings in the places of some words. A pair keeps its two sides."""
    result, boundary = str(text), getattr(text, "boundary", 0)
    for word in sorted(replacements, key=lambda word: -word.start):
        result = result[: word.start] + replacements[word] + result[word.end :]
        if word.start < getattr(text, "boundary", 0):
            boundary += len(replacements[word]) - (word.end - word.start)
    return Pair.of(result[: boundary - 1], result[boundary:]) if isinstance(text, Pair) else result


def find_tokens(text: str) -> list[Word]:
    """Return a text's words, and between them each mark that is no space."""
    words = find_words(text)
    inside = {index for word in words for index in range(word.start, word.end)}
    marks = [Word(mark, at, at + 1) for at, mark in enumerate(text) if at not in inside]
    tokens = words + [mark for mark in marks if not mark.text.isspace()]
    return sorted(tokens, key=lambda token: token.start)


def spellings(word: str) -> set[str]:
    """Return the rule words that an occurrence satisfies: #sad is also an occurrence of sad."""
    return {word, word.removeprefix("#")}


class Terms:
    """Words, phrases or marks to find in texts: whole, in any letter case, and as hashtags too.

    >>> Terms(["no good", ":("]).find("No good, no goodness :(")
    [Word(text='no good', start=0, end=7), Word(text=':(', start=21, end=23)]
    """

    def __init__(self, terms: Iterable[str]) -> None:
        self._by_first_token: dict[str, list[tuple[str, list[str]]]] = {}
        spelled = [(term, [plain(token.text) for token in find_tokens(term)]) for term in terms]
        for term, tokens in sorted(spelled, key=lambda pair: -len(pair[1])):
            self._by_first_token.setdefault(tokens[0], []).append((term, tokens))

    def may_be_in(self, lowered: str) -> bool:
        """A quick test, which spares most texts from being split."""
        return not lowered.isascii() or any(first in lowered for first in self._by_first_token)

    def find(self, text: str) -> list[Word]:
        """Return each place of a term, under the term as it was given. The longest wins."""
        tokens, found, at = find_tokens(text), [], 0
        forms = [spellings(plain(token.text)) for token in tokens]
        while at < len(tokens):
            starting = (one for form in forms[at] for one in self._by_first_token.get(form, []))
            matches = [(len(own), term) for term, own in starting if _spell(forms, at, own)]
            length, term = max(matches, default=(1, None))
            if term is not None:
                found.append(Word(term, tokens[at].start, tokens[at + length - 1].end))
            at += length
        return found


def plain(token: str) -> str:
    """Write accents and apostrophes in one way."""
    return unicodedata.normalize("NFC", token).replace("\u2019", "'")


def _spell(forms: list[set[str]], start: int, tokens: list[str]) -> bool:
    there = forms[start : start + len(tokens)]
    return len(there) == len(tokens) and all(map(set.__contains__, there, tokens))


class Corpus:
    """Texts indexed by word. A text is parsed only if a template asks about it."""

    def __init__(self, texts: Sequence[str], nlp: Any = None) -> None:
        self.texts, self._nlp = texts, nlp
        self._matches: dict[Template, dict[int, set[str]]] = defaultdict(dict)

    @cached_property
    def _rows_with(self) -> dict[str, list[int]]:
        index = defaultdict(list)
        for row, text in enumerate(self.texts):
            for word in {form for found in find_words(text) for form in spellings(found.text)}:
                index[word].append(row)
        return dict(index)

    def rows_with(self, word: str, template: Template) -> np.ndarray:
        """Return the rows in which the word occurs at a place that matches the template."""
        rows = self._rows_with.get(word, [])
        if template is not exists:
            self.place([(word, template)])
            rows = [row for row in rows if word in self._matches[template][row]]
        return np.array(rows, dtype=np.intp)

    def place(self, questions: Iterable[tuple[str, Template]]) -> None:
        """Get ready for several (word, template) questions, from one parse of each text."""
        placed = [(word, template) for word, template in questions if template is not exists]
        templates = list(dict.fromkeys(template for _, template in placed))
        rows = {row for word, _ in placed for row in self._rows_with.get(word, [])}
        new = [row for row in sorted(rows) if any(row not in self._matches[t] for t in templates)]
        texts = [self.texts[row] for row in new]
        words = [find_words(text) for text in texts]
        located = locate(texts, words, templates, self._nlp)
        for row, found, held in zip(new, words, located, strict=True):
            for template, marks in zip(templates, held.T, strict=True):
                matched = compress(found, marks)
                self._matches[template][row] = {s for word in matched for s in spellings(word.text)}
