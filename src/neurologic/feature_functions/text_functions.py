"""Ready-made feature functions for text."""

from collections.abc import Callable

import regex

from neurologic.text.words import Terms

# Letters or digits, so that punctuation alone is not a clause.
_WORD = regex.compile(r"[\p{L}\p{N}]")
# The punctuation after the contrast word, except for a number's sign or decimal point.
_LEADING_PUNCTUATION = regex.compile(r"^[\s,;:.…\p{Pd}]+(?<!-(?=\d)|\.(?=\d))")
# A hyphen between letters joins them: "all-but-dead" draws no contrast.
_HYPHENATED = regex.compile(r"(?<=\w-)|-\w")
_OPENING = regex.compile(r"[\s\p{Ps}\p{Pi}]")
_CLOSING = regex.compile(r"\p{P}+(?!\w)")


class _WordFunction:
    """A text function that looks for some words. A class, because closures do not pickle."""

    factory_name: str

    def __init__(self, words: tuple[str, ...]) -> None:
        if not words or not all(isinstance(word, str) and word.strip() for word in words):
            raise ValueError(
                f"{self.factory_name} takes one or more words as separate arguments, such as "
                f"{self.factory_name}('yet', 'however'); got {words!r}. Unpack a list with *."
            )
        self.__name__ = f"{self.factory_name}({', '.join(map(repr, words))})"
        self._terms = Terms(words)

    def __repr__(self) -> str:
        return self.__name__

    def __call__(self, text: str) -> str:
        if not isinstance(text, str):
            raise TypeError(
                f"expected a text, got {type(text).__name__}. Pass the text column alone, with no "
                "missing values."
            )
        return self._rewrite(text)

    def _rewrite(self, text: str) -> str:
        raise NotImplementedError


class AfterContrast(_WordFunction):
    factory_name = "after_contrast"

    def _rewrite(self, text: str) -> str:
        for start, end in self._spans(text):
            before, after = text[:start], text[end:]
            if _WORD.search(before) and _WORD.search(after):
                return _LEADING_PUNCTUATION.sub("", after).strip()
        return text

    def _spans(self, text: str) -> list[tuple[int, int]]:
        return [
            (start, end)
            for _, start, end in self._terms.find(text)
            if not (_HYPHENATED.match(text, start) or _HYPHENATED.match(text, end))
        ]


class DropWords(_WordFunction):
    factory_name = "drop_words"

    def _rewrite(self, text: str) -> str:
        # Repeat, since dropping a word can bring those of a phrase together.
        while places := self._terms.find(text):
            for place in reversed(places):
                text = _rejoined(text[: place.start], text[place.end :])
            text = text.strip()
        return text


def _rejoined(before: str, after: str) -> str:
    """Close the gap that a word left, without running its neighbours into a new word."""
    if not before or _OPENING.fullmatch(before[-1]):
        return before + after.lstrip(" ")
    stands_alone = not after or after[0].isspace() or _CLOSING.match(after)
    return before + after if stands_alone else f"{before} {after}"


def after_contrast(*words: str) -> Callable[[str], str]:
    """Make a function that keeps what follows a contrast word, as `a_but_b` does for "but".

    Parameters
    ----------
    *words : str
        Words or phrases, matched whole and in any letter case. The first one in the text that has
        a word on each side is used.

    Returns
    -------
    callable
        A picklable function from text to text.

    Examples
    --------
    >>> after_contrast("however", "yet", "although")("It is slow. However, it works.")
    'it works.'
    """
    return AfterContrast(words)


def drop_words(*words: str) -> Callable[[str], str]:
    """Make a function that removes the given words.

    Parameters
    ----------
    *words : str
        Words or phrases, matched as word rules match them: whole, in any letter case, also as a
        hashtag or beside a hyphen.

    Returns
    -------
    callable
        A picklable function from text to text. A text made only of those words becomes empty.

    Examples
    --------
    >>> drop_words("spielberg", "#ad")("A fine Spielberg film #ad")
    'A fine film'
    """
    return DropWords(words)


_after_but = after_contrast("but")


def a_but_b(text: str) -> str:
    """Keep only B of "A but B".

    Parameters
    ----------
    text : str
        Any text, tokenised or not.

    Returns
    -------
    str
        What follows the first "but" that has a word on each side, or ``text`` if there is none.

    Examples
    --------
    >>> a_but_b("Slow at first, BUT worth the wait.")
    'worth the wait.'
    >>> a_but_b("But the butter is good.")
    'But the butter is good.'
    """
    return _after_but(text)
