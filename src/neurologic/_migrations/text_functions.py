"""Feature functions that match words by a stored pattern. Models were trained on their results."""

import regex

from neurologic.feature_functions.text_functions import AfterContrast, DropWords


class AfterContrastByPattern(AfterContrast):
    """``after_contrast`` of versions 0.1 and 0.2."""

    _pattern: regex.Pattern

    def _spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._pattern.finditer(text)]


class DropWordsByPattern(DropWords):
    """``drop_words`` of version 0.1."""

    _pattern: regex.Pattern

    def _rewrite(self, text: str) -> str:
        first, *pieces = self._pattern.split(text)
        if not pieces:
            return text
        return "".join([first, *(piece.lstrip(" ") for piece in pieces)]).strip()
