"""Ready-made feature functions for text."""

from collections.abc import Callable

import regex

# Letters or digits, so that punctuation alone is not a clause.
_WORD = regex.compile(r"[\p{L}\p{N}]")
# What parts the contrast word from its clause, short of the sign or point of a number.
_LEADING_PUNCTUATION = regex.compile(r"^[\s,;:.…\p{Pd}]+(?<!-(?=\d)|\.(?=\d))")


class _WordFunction:
    """A text function that looks for whole words. A class, because closures do not pickle."""

    def __init__(self, factory_name: str, words: tuple[str, ...]) -> None:
        if not words or not all(isinstance(word, str) and word.strip() for word in words):
            raise ValueError(
                f"{factory_name} takes one or more words as separate arguments, such as "
                f"{factory_name}('yet', 'however') or {factory_name}(*words); got {words!r}."
            )
        self.__name__ = f"{factory_name}({', '.join(map(repr, words))})"
        longest_first = sorted(words, key=len, reverse=True)
        choices = "|".join(r"\s+".join(map(regex.escape, word.split())) for word in longest_first)
        # A hyphen or an apostrophe between letters joins them: "all-but-dead" is one word.
        self._pattern = regex.compile(
            rf"(?<!\w|\w[-'\u2019])(?:{choices})(?!\w|[-'\u2019]\w)", regex.IGNORECASE
        )

    def __repr__(self) -> str:
        return self.__name__

    def _matches(self, text: str) -> "list[regex.Match[str]]":
        if not isinstance(text, str):
            raise TypeError(
                f"expected a text, got {type(text).__name__}. Pass the text column alone, with no "
                "missing values."
            )
        return list(self._pattern.finditer(text))


class _AfterContrast(_WordFunction):
    def __call__(self, text: str) -> str:
        for match in self._matches(text):
            before, after = text[: match.start()], text[match.end() :]
            if _WORD.search(before) and _WORD.search(after):
                return _LEADING_PUNCTUATION.sub("", after).strip()
        return text


class _DropWords(_WordFunction):
    def __call__(self, text: str) -> str:
        if not self._matches(text):
            return text
        first, *pieces = self._pattern.split(text)
        # Each dropped word takes the spaces after it along.
        return "".join([first, *(piece.lstrip(" ") for piece in pieces)]).strip()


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
    return _AfterContrast("after_contrast", words)


def drop_words(*words: str) -> Callable[[str], str]:
    """Make a function that removes the given words.

    Parameters
    ----------
    *words : str
        Words or phrases, matched whole and in any letter case.

    Returns
    -------
    callable
        A picklable function from text to text. A text made only of those words becomes empty.

    Examples
    --------
    >>> drop_words("spielberg", "#ad")("A fine Spielberg film #ad")
    'A fine film'
    """
    return _DropWords("drop_words", words)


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
