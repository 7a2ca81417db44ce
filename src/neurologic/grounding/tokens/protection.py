"""The parts of a text that are never masked."""

from collections.abc import Sequence
from typing import Any

from neurologic._utils.checks import as_list
from neurologic.text.words import Terms


class Protection:
    """Finds the spans that match ``protect``: strings, compiled patterns, or functions."""

    def __init__(self, protect: object) -> None:
        self.finders = [] if protect is None else list(map(_finder, as_list(protect)))

    def spans(self, text: str) -> list[tuple[int, int]]:
        spans = []
        for finder in self.finders:
            if isinstance(finder, Terms):
                spans += [(place.start, place.end) for place in finder.find(text)]
            elif hasattr(finder, "finditer"):
                spans += [match.span() for match in finder.finditer(text)]
            else:
                result = finder(text)
                try:
                    spans += [slice(start, end).indices(len(text))[:2] for start, end in result]
                except (TypeError, ValueError):
                    raise ValueError(
                        f"protect must return a list of (start, end) offsets, got {result!r:.80}."
                    ) from None
        return spans

    def check_finds_any(self, texts: Sequence[str]) -> None:
        if self.finders and not any(map(self.spans, texts)):
            raise ValueError(
                "protect is found in none of the texts. A string is matched literally, so for "
                "a regular expression pass re.compile(...)."
            )


def _finder(item: object) -> Any:
    if hasattr(item, "finditer") or callable(item):
        return item
    if not isinstance(item, str) or not item.strip():
        raise ValueError(
            "protect must be a string, a compiled pattern, a function from a text to (start, end) "
            f"offsets, or a list of those, got {item!r:.80}."
        )
    return Terms([item])
