"""Finding how much of a text a model reads: from its tokenizer, or else by querying it."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from neurologic.data.inputs import Pair
from neurologic.logic.window import TOKENS, Cut, Window, read_part, spans_of
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.interventions.word_masking import TextMasking
from neurologic.models.tracing.cut_search import CutSearch, Respond
from neurologic.text.words import find_words, has_word, sides_of, without

_TRIAL_LENGTHS = (2**10, 2**14, 2**18)  # in words. Keeping the longest counts as no limit.
_SEARCHED_WORDS = 4096  # or as many as the longest text has
_LONGEST_TEXTS = 32
_SHARED_REACH = 16  # how much further a side may be read when the other is short


def find_window(masking: TextMasking, texts: Sequence[str]) -> Window | None:
    """Return the part of a text that the network reads, or None if it reads all."""
    network = masking.network
    steps = [network, *network.preprocessors]
    tokenizer = next(filter(None, map(_as_json, chain.from_iterable(map(_parts, steps)))), None)
    if isinstance(network, TokenNetwork) and tokenizer and not network.preprocessors:
        window = _of_tokenizer(network, tokenizer, isinstance(texts[0], Pair))
    else:
        window = _by_querying(masking.input_digest, texts, tokenizer, _SEARCHED_WORDS)

    if getattr(network, "is_stock", False):
        return window
    return _of_forward(masking.output_digest, texts, tokenizer, window) or window


def _of_forward(
    respond: Respond, texts: Sequence[str], tokenizer: str | None, outer: Window | None
) -> Window | None:
    """Find where the user's own forward slices its input, if that is before the ``outer`` cut."""
    longest = sorted(texts, key=len)[-_LONGEST_TEXTS:]
    if not _ignores_an_end(respond, [read_part(text, outer) for text in longest]):
        return None
    inner = _by_querying(respond, texts, tokenizer, within=0)
    if not (inner and inner.is_exact and _n_read(longest, inner) < _n_read(longest, outer)):
        return None
    is_right = all(respond(read_part(text, inner)) == respond(text) for text in longest)
    return inner if is_right else None


def _of_tokenizer(network: TokenNetwork, tokenizer: str, on_pairs: bool) -> Window | None:
    """Count the tokens that are kept of a long text, after any prompt and special tokens."""
    for length in _TRIAL_LENGTHS:
        long = " ".join(["a"] * length)
        trials = [Pair.of(long, "a"), Pair.of("a", long)] if on_pairs else [long]
        cuts = tuple(_cut_of(network, text, long) for text in trials)
        if any(cuts):
            return Window(cuts, is_shared=on_pairs, tokenizer=tokenizer)
    return None


def _cut_of(network: TokenNetwork, text: str, long: str) -> Cut | None:
    try:
        ((_, offsets),) = network.encode_with_offsets([text])
    except Exception as error:  # tokenizers raises nothing narrower
        if isinstance(text, Pair) and "Truncation error" in str(error):
            return None  # only the other side may be cut
        raise
    kept = offsets[offsets[:, 1] > 0]
    start = text.index(long)
    reads_start, reads_end = np.isin([start + 1, start + len(long)], kept[:, 1])
    if reads_start and reads_end:
        return None
    return Cut(TOKENS, first=len(kept)) if reads_start else Cut(TOKENS, last=len(kept))


def _by_querying(
    respond: Respond, texts: Sequence[str], tokenizer: str | None, within: int
) -> Window | None:
    sides = range(2) if isinstance(texts[0], Pair) else [0]
    results = [CutSearch(respond, texts, side, tokenizer, within).run() for side in sides]
    cuts = tuple(result and result.cut for result in results)
    if not any(cuts):
        return None
    is_exact = all(result.is_exact for result in results if result)
    window = Window(cuts, is_exact=is_exact, tokenizer=tokenizer)
    if tokenizer and len(cuts) == 2 and not window.is_exact:
        reach = _SHARED_REACH * max(cut.first + cut.last for cut in cuts if cut)
        if shared := _shared_by_pairs(respond, texts, tokenizer, min(within, reach)):
            return shared
    counts_tokens = any(cut and cut.unit == TOKENS for cut in cuts)
    return window if counts_tokens else replace(window, tokenizer=None)


def _shared_by_pairs(
    respond: Respond, texts: Sequence[str], tokenizer: str, within: int
) -> Window | None:
    """Find one limit on the tokens of both sides, by keeping each side short in turn."""
    firsts, seconds = zip(*map(sides_of, texts), strict=True)
    beside_one_word = [Pair.of(text, "a") for text in firsts], [Pair.of("a", t) for t in seconds]
    n_beside = len(spans_of("a", TOKENS, tokenizer))
    cuts = []
    for side, pairs in enumerate(beside_one_word):
        result = CutSearch(respond, pairs, side, tokenizer, within).run()
        if not (result and result.is_exact and result.cut.unit == TOKENS):
            return None
        first, last = (count and count + n_beside for count in (result.cut.first, result.cut.last))
        cuts.append(Cut(TOKENS, first, last))
    window = Window(tuple(cuts), is_shared=True, tokenizer=tokenizer)
    long = [" ".join(islice(cycle(side), first + last)) for side in (firsts, seconds)]
    trials = [Pair.of(*long), *sorted(texts, key=len)[-_LONGEST_TEXTS:]]
    is_right = all(respond(read_part(text, window)) == respond(text) for text in trials)
    return window if is_right else None


def _ignores_an_end(respond: Respond, texts: Sequence[str]) -> bool:
    """Tell whether the first or last word never matters. It needs no long synthetic texts."""

    def ignores(end: int, text: str) -> bool:
        shorter = without(text, find_words(text)[end])
        return not has_word(shorter) or respond(shorter) == respond(text)

    worded = [text for text in reversed(texts) if len(find_words(text)) > 2]
    return bool(worded) and any(all(map(partial(ignores, end), worded)) for end in (-1, 0))


def _n_read(texts: Sequence[str], window: Window | None) -> int:
    return sum(len(find_words(read_part(text, window))) for text in texts)


def _parts(step: object) -> Iterator[object]:
    """Yield the objects that a preprocessor refers to, one of which may be its tokenizer."""
    parts = [step]
    if isinstance(step, partial):
        parts = [step.func, *step.args, *step.keywords.values()]
    for part in parts[:]:
        if inspect.isfunction(part) or inspect.ismethod(part):
            with suppress(ValueError):  # if it names a variable that has no value yet
                variables = inspect.getclosurevars(part)
                parts += [*variables.nonlocals.values(), *variables.globals.values()]
            parts.append(getattr(part, "__self__", None))
    for part in (part for part in parts if not inspect.ismodule(part)):
        yield from (part, getattr(part, "tokenizer", None), *getattr(part, "__dict__", {}).values())


def _as_json(candidate: Any) -> str | None:
    """Return a fast tokenizer's definition, without the settings that its last call left."""
    if hasattr(type(candidate), "backend_tokenizer"):
        candidate = candidate.backend_tokenizer
    if not isinstance(candidate, Tokenizer):
        return None
    try:
        tokenizer = Tokenizer.from_str(candidate.to_str())
    except Exception:  # one with a step written in Python has no definition
        return None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer.to_str()
