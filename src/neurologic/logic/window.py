"""The part of each text that a model reads. Word rules ignore the rest, as the model does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from neurologic.data.inputs import Inputs, Pair, Texts, as_passages
from neurologic.logic.rows import Data, Rows
from neurologic.text.templates import Corpus, Nlp, encodable
from neurologic.text.words import Word, rewritten, sides_of

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Span = tuple[int, int]

TOKENS, WORDS = "tokens", "words"
# What a model may count, besides tokens. Rule files name these, so a change needs a new name.
UNITS = {
    WORDS: re.compile(r"\S+"),
    "characters": re.compile(r"(?s)."),
    "fields between spaces": re.compile(r"(?:^| )[^ ]*"),
    "runs of letters": re.compile(r"\w+"),
    "runs of letters and marks": re.compile(r"\w+|[^\w\s]"),
    "lines": re.compile(r"[^\n]*\n|[^\n]+"),
    "sentences": re.compile(r"[^.!?]*[.!?]|[^.!?]+"),
    "fields between full stops": re.compile(r"[^.]*\.|[^.]+"),
}


@dataclass(frozen=True)
class Cut:
    """A truncation: only a text's ``first`` and ``last`` units, such as tokens, are read."""

    unit: str
    first: int = 0
    last: int = 0

    def __post_init__(self) -> None:
        if self.unit not in (TOKENS, *UNITS) or min(self.first, self.last) < 0:
            raise ValueError(f"Expected two counts of one of {[TOKENS, *UNITS]}, got {self!r:.99}.")

    def __str__(self) -> str:
        ends = {"first": self.first, "last": self.last}
        counts = " and ".join(f"the {end} {count:,}" for end, count in ends.items() if count)
        return f"{counts} {self.unit}"

    def unread(self, spans: Sequence[Span], length: int) -> Span | None:
        """Return what is cut from a text of this length, whose units have these offsets."""
        if len(spans) <= self.first + self.last:
            return None
        start = spans[self.first - 1][1] if self.first else 0
        end = spans[-self.last][0] if self.last else length
        return (start, end) if start < end else None


@dataclass(frozen=True)
class Window:
    """A cut for a text, or for each side of a pair. None reads all of that side.

    If ``is_shared``, one limit applies to the two sides together. Unless ``is_exact``, the cuts
    are only lower bounds on what the model reads, so a longer text is refused. ``tokenizer`` is
    the JSON of the tokenizer that counts the tokens.
    """

    cuts: tuple[Cut | None, ...]
    is_shared: bool = False
    is_exact: bool = True
    tokenizer: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if len(self.cuts) not in (1, 2) or not any(self.cuts):
            raise ValueError(f"A window needs a cut for a text or a pair, got {self.cuts!r:.80}.")
        if self.tokenizer is None and any(cut and cut.unit == TOKENS for cut in self.cuts):
            raise ValueError("A window that counts tokens needs its tokenizer.")

    def unread(self, text: str) -> list[Word]:
        """Return the stretches of a text, or of a pair, that the model cuts off."""
        limit = min(cut.first + cut.last for cut in self.cuts if cut)
        # An ASCII character gives at most one unit, and a tokenizer may add one to each side.
        if text.isascii() and len(text) + 2 <= limit:
            return []
        sides = sides_of(text)
        unit = next(cut.unit for cut in self.cuts if cut)
        cuts = (*self.cuts, self.cuts[0])[: len(sides)]
        spans = [
            spans_of(side, cut.unit if cut else unit, self.tokenizer)
            for side, cut in zip(sides, cuts, strict=True)
        ]
        if self.is_shared and len(sides) == 2:
            cuts = _divided_cuts(cuts, list(map(len, spans)))
        stretches = []
        offset = 0
        for side, cut, side_spans in zip(sides, cuts, spans, strict=True):
            if cut and (span := cut.unread(side_spans, len(side))):
                if not self.is_exact:
                    raise self._too_long(cut, len(side_spans), limit)
                stretches.append(Word("", offset + span[0], offset + span[1]))
            offset += len(side) + 1
        return stretches

    def _too_long(self, cut: Cut, length: int, limit: int) -> ValueError:
        kept = f"[:{limit}]" if cut.first else f"[-{limit}:]"
        shortened = f"' '.join(text.split(){kept})"
        if len(self.cuts) == 2:
            shortened = f"tuple({shortened} for text in pair) for pair in pairs"
        else:
            shortened += " for text in texts"
        return ValueError(
            f"A text has {length} words, and the model cuts texts off somewhere after {limit}, in "
            "a way that word rules cannot follow. If its preprocessor calls a tokenizer, pass that "
            "as PredicateExtractor(model, tokenizer=...) instead. Or shorten the texts: "
            f"[{shortened}]."
        )


def window_note(window: Window | None) -> str:
    """Describe the truncation to the user, unless it is only the tokenizer's usual limit."""
    if window is None or window.tokenizer is not None or not window.is_exact:
        return ""
    texts = ["a text"] if len(window.cuts) == 1 else ["the first text", "the second text"]
    parts = (f"{cut} of {text}" for cut, text in zip(window.cuts, texts, strict=True) if cut)
    return f"Like the model, the rules read only {', and '.join(parts)}."


def read_part(text: str, window: Window | None) -> str:
    """Return a text without what the model cuts off."""
    stretches = [] if window is None else window.unread(text)
    return edited(text, {}, stretches) if stretches else text


def edited(text: str, replacements: Mapping[Word, str], deleted: Sequence[Word]) -> str:
    """Replace and delete words. A stretch that is cut from between two others leaves a space."""
    ends = {0, len(text)}
    if isinstance(text, Pair):
        ends |= {text.boundary - 1, text.boundary}
    gaps = {word: "" if word.text or ends & {word.start, word.end} else " " for word in deleted}
    return rewritten(text, {**replacements, **gaps})


def blanked(text: str, window: Window | None) -> str:
    """Return a text with spaces for what the model cuts off, which preserves offsets."""
    stretches = [] if window is None else window.unread(text)
    spaces = {stretch: " " * (stretch.end - stretch.start) for stretch in stretches}
    return rewritten(text, spaces) if spaces else text


class WindowedRows(Rows):
    """Texts in which conditions find only what the model reads."""

    def __init__(self, X: Data, window: Window | None, nlp: Nlp = None) -> None:
        index = X.index if isinstance(X, Inputs) else None
        super().__init__(Texts(as_passages(X), index), nlp=nlp)
        self.window = window

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus([blanked(text, self.window) for text in self.inputs.data], self.nlp)


def spans_of(text: str, unit: str, tokenizer: str | None) -> list[Span]:
    """Return the offsets of each unit of a text."""
    if unit == TOKENS:
        return _parsed(tokenizer).encode(encodable(text), add_special_tokens=False).offsets
    return [match.span() for match in UNITS[unit].finditer(text)]


@lru_cache(maxsize=4)
def _parsed(tokenizer: str) -> "Tokenizer":
    from tokenizers import Tokenizer  # which needs neither torch nor transformers

    try:
        parsed = Tokenizer.from_str(tokenizer)
    except Exception as error:  # it raises nothing narrower
        raise ValueError(f"These rules' tokenizer is damaged ({error}). Save them again.") from None
    parsed.no_truncation()
    parsed.no_padding()
    return parsed


def _divided_cuts(cuts: Sequence[Cut | None], lengths: list[int]) -> tuple[Cut | None, ...]:
    """Divide one limit between two sides. Tokenizers shorten the longer side first."""
    limit = max(cut.first + cut.last for cut in cuts if cut)
    limits = [max(limit - length, 0) for length in reversed(lengths)]
    if all(cuts):
        shorter = int(lengths[0] > lengths[1])
        limits[shorter] = min(lengths[shorter], limit // 2)
        limits[1 - shorter] = limit - limits[shorter]
    return tuple(
        cut and (replace(cut, first=count) if cut.first else replace(cut, last=count))
        for cut, count in zip(cuts, limits, strict=True)
    )
