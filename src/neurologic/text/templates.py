"""Templates: where in its sentence a word stands.

A template is a function of one word, given as a spaCy ``Span``, since spaCy may see several
tokens in it ("don't"). spaCy is imported only when one is evaluated.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from neurologic.text.words import Word, find_words, folded, sides_of, spellings

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Span, Token

Template = Callable[["Span"], bool]
Nlp: TypeAlias = "str | Language | None"  # a spaCy pipeline, or its name

ENGLISH = "en_core_web_sm"
INSTALL_ENGLISH = f"python -m spacy download {ENGLISH}"
_EDGE_FRACTION = 0.2
_WINDOW = 6
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def exists(word: "Span") -> bool:
    return True


def is_hashtag(word: "Span") -> bool:
    return word.text.startswith("#")


def in_first(word: "Span") -> bool:
    return word.side == 0


def in_second(word: "Span") -> bool:
    return word.side == 1


def at_start(word: "Span") -> bool:
    tokens = _sentence(word)
    return sum(token.i < word.start for token in tokens) < _EDGE_FRACTION * len(tokens)


def at_end(word: "Span") -> bool:
    tokens = _sentence(word)
    return sum(token.i >= word.end for token in tokens) < _EDGE_FRACTION * len(tokens)


def before_subject(word: "Span") -> bool:
    return -_WINDOW <= _offset(word, _is_subject) < 0


def after_subject(word: "Span") -> bool:
    return 0 < _offset(word, _is_subject) <= _WINDOW


def before_verb(word: "Span") -> bool:
    return -_WINDOW <= _offset(word, _is_verb) < 0


def after_verb(word: "Span") -> bool:
    return 0 < _offset(word, _is_verb) <= _WINDOW


def _sentence(word: "Span") -> list["Token"]:
    return [token for token in word[0].sent if not token.is_space]


def names_a_subject(label: str) -> bool:
    """Recognise a subject label in English, Universal Dependencies (``nsubj:pass``) or German."""
    return label.partition(":")[0] in ("nsubj", "nsubjpass", "sb")


def _is_subject(token: "Token") -> bool:
    return names_a_subject(token.dep_)


def _is_verb(token: "Token") -> bool:
    return token.pos_ == "VERB"


def _offset(word: "Span", is_anchor: Callable[["Token"], bool]) -> int:
    """Return the signed distance in tokens from the sentence's first anchor, or 0 without one."""
    tokens = _sentence(word)
    anchor = next((token.i for token in tokens if is_anchor(token)), word.start)
    if anchor < word.start:
        return sum(anchor < token.i <= word.start for token in tokens)
    return -sum(word.end <= token.i <= anchor for token in tokens)


def _by_name(*templates: Template) -> dict[str, Template]:
    return {template.__name__: template for template in templates}


SUBJECT_TEMPLATES = _by_name(before_subject, after_subject)
VERB_TEMPLATES = _by_name(before_verb, after_verb)
UNPARSED_TEMPLATES = _by_name(is_hashtag, exists, in_first, in_second)
# In the order in which a grounder tries them.
BUILT_IN_TEMPLATES = _by_name(in_first, in_second, is_hashtag, at_start, at_end)
BUILT_IN_TEMPLATES |= SUBJECT_TEMPLATES | VERB_TEMPLATES | _by_name(exists)


def needs_pair(name: str) -> bool:
    """Whether a template is built in only for pairs, which leaves its name free for a user's."""
    return BUILT_IN_TEMPLATES.get(name) in (in_first, in_second)


class _Spot(NamedTuple):
    """A word on its side of a pair. The templates that need no parse take this, not a Span."""

    text: str
    start: int
    end: int
    side: int


@cache
def load_pipeline(name: str | None) -> "Language":
    """Load a spaCy pipeline that keeps #tags whole. None gives one that only splits sentences."""
    import spacy

    if name is None:
        nlp = spacy.blank("en")
        nlp.add_pipe("sentencizer")
    else:
        try:
            nlp = spacy.load(name, **({"exclude": ["ner"]} if name == ENGLISH else {}))
        except OSError as error:
            raise OSError(
                f"spaCy's model {name!r} is not installed. Run: python -m spacy download {name}"
            ) from error
    prefixes = [prefix for prefix in nlp.Defaults.prefixes if prefix != "#"]
    nlp.tokenizer.prefix_search = spacy.util.compile_prefix_regex(prefixes).search
    return nlp


def encodable(text: str) -> str:
    """Replace lone surrogates, on which spaCy and tokenizers fail. Offsets stay as they are."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def locate(
    texts: Sequence[str], words: Sequence[Sequence[Word]], templates: Sequence[Template], nlp: Any
) -> list[np.ndarray]:
    """Return, for each text, a (words, templates) array of which templates each word matches."""
    parses = bool(texts) and not set(templates) <= set(UNPARSED_TEMPLATES.values())
    docs = _parsed_sides(texts, nlp) if parses else repeat(None)
    matches = [np.zeros((len(text_words), len(templates)), dtype=bool) for text_words in words]
    # The user's own pipeline is pickled with the rules, and would remember every word it parsed.
    with nlp.memory_zone() if parses and not isinstance(nlp, str | None) else nullcontext():
        for text, text_words, held in zip(texts, words, matches, strict=True):
            sides = [next(docs) for _ in sides_of(text)]
            boundary = len(sides_of(text)[0]) + 1  # past the end of a single text
            for row, word in enumerate(text_words):
                spot = _Spot(*word, side=0)
                if word.start >= boundary:
                    spot = _Spot(word.text, word.start - boundary, word.end - boundary, side=1)
                held[row] = [_holds(template, spot, sides[spot.side]) for template in templates]
    return matches


def _parsed_sides(texts: Sequence[str], nlp: Nlp) -> Iterator["Doc"]:
    pipeline = load_pipeline(nlp) if isinstance(nlp, str | None) else nlp
    for doc in pipeline.pipe(encodable(side) for text in texts for side in sides_of(text)):
        if len(doc) and not doc.has_annotation("SENT_START"):
            for token in doc:  # a pipeline with no sentence splitter: the text is one sentence
                token.is_sent_start = token.i == 0
        yield doc


def _holds(template: Template, word: _Spot, doc: "Doc") -> bool:
    if template in UNPARSED_TEMPLATES.values():
        return template(word)
    try:
        return bool(template(doc.char_span(word.start, word.end, alignment_mode="expand")))
    except Exception as error:
        raise ValueError(
            f"The template {getattr(template, '__name__', template)!r} failed on {word.text!r} in "
            f"{doc.text!r:.80}: {error!r}. A template takes a spaCy Span and returns a bool."
        ) from error


class Corpus:
    """Texts, with the words at which each template holds. Texts are parsed on demand."""

    def __init__(self, texts: Sequence[str], nlp: Nlp = None) -> None:
        self.texts = texts
        self._nlp = nlp
        self._matches: dict[Template, dict[int, set[str]]] = defaultdict(dict)

    def placed(self, rows: Sequence[int], word: str, template: Template) -> list[int]:
        """Keep the rows in which the word occurs at a place that matches the template."""
        self.parse(rows, [template])
        key = folded(word)
        return [row for row in rows if key in self._matches[template][row]]

    def parse(self, rows: Iterable[int], templates: Sequence[Template]) -> None:
        """Evaluate and cache several templates, parsing each text only once."""
        new = [row for row in rows if any(row not in self._matches[t] for t in templates)]
        texts = [self.texts[row] for row in new]
        words = [find_words(text) for text in texts]
        located = locate(texts, words, templates, self._nlp)
        for row, text_words, held in zip(new, words, located, strict=True):
            for template, marks in zip(templates, held.T, strict=True):
                matched = compress(text_words, marks)
                self._matches[template][row] = {s for word in matched for s in spellings(word.text)}
