"""Finding where a model truncates texts, by querying it as a black box.

A *signal* is a word or two that changes the model's response. It is moved along a *host*, a text
that repeats one word, until it has no effect. The model counts in the unit (words, tokens...) in
which that happens at the same count in every host. Only that count is kept, never a response.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, cycle, islice
from typing import NamedTuple

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from neurologic.data.inputs import Pair
from neurologic.logic.window import TOKENS, UNITS, WORDS, Cut, Window, read_part, spans_of
from neurologic.text.words import find_words, without

Respond = Callable[[str], str | None]  # a digest of what a text gives, or None if it raises

_SEPARATORS = (", ", "-", "  ", "\n", "! ", " ", ". ", " ")
_COMMON_WORDS = 50
_FILLERS = 4
_NONSENSE = "zuvoqixajo"  # one word, but many tokens or syllables
_SAMPLED_TEXTS = 500
_DISTINCT_RESPONSES = 6
_CHECKED_TEXTS = 100
_SIGNALS = 3
_ROUNDS = 3


class FoundCut(NamedTuple):
    cut: Cut
    is_exact: bool


class _Host(NamedTuple):
    text: str
    other: str | None  # the other side of a pair
    is_plain: bool  # with only spaces between its words
    is_common: bool = True  # a preprocessor may drop an unknown word, and so read further


class _Reach(NamedTuple):
    """The signal had an effect as unit number ``read`` of a text, and none as number ``unread``."""

    read: int
    unread: float


class CutSearch:
    """Looks for a cut in texts, or in one side of pairs, within so many words of an end."""

    def __init__(
        self, respond: Respond, texts: Sequence[str], side: int, tokenizer: str | None, within: int
    ) -> None:
        self.respond = lru_cache(maxsize=64)(respond)  # each host is compared with many texts
        self.side = side
        self.tokenizer = tokenizer
        step = math.ceil(len(texts) / _SAMPLED_TEXTS)
        self.sample = [self._split(text) for text in texts[::step]]
        self.longest = [self._split(text) for text in sorted(texts, key=len)[-_CHECKED_TEXTS:]]
        self.hosts = self._make_hosts(within)

    def run(self) -> FoundCut | None:
        by_response: dict[str | None, str] = {}
        for text, other in self.sample:
            if (response := self._query(text, other)) not in by_response:
                if self._shows_in_the_middle("", text, ""):
                    return None
                by_response[response] = text
            if len(by_response) == _DISTINCT_RESPONSES:
                break
        texts = list(by_response.values())
        best: FoundCut | None = None
        for _ in range(_ROUNDS):
            signals = self._signals(texts, may_be_one_word=best is None)[:_SIGNALS]
            measured = next(filter(None, map(self._measure, signals)), None)
            if measured is None or (best and self._n_read(measured.cut) <= self._n_read(best.cut)):
                break
            best = measured
            # Another signal may reach further, as where one word counts only at the very start.
            texts = list(islice(self._contradictions(best.cut), _DISTINCT_RESPONSES))
            if any(self._shows_far_from_the_ends(text, best.cut) for text in texts):
                return None
        return best

    # -- Hosts and signals

    def _make_hosts(self, within: int) -> list[_Host]:
        counts = Counter(word.text for text, _ in self.sample for word in find_words(text))
        ranked = [word for word, _ in counts.most_common()]
        if not ranked:
            return []
        common = ranked[:_COMMON_WORDS]
        common = [word for word in common if word not in ENGLISH_STOP_WORDS] or common
        fillers = list(dict.fromkeys([min(common, key=len), max(common, key=len), *common]))
        count = max(within, *(len(text.split()) for text, _ in self.longest))
        others = sorted((other for _, other in self.sample), key=lambda other: len(other or ""))
        partners = cycle([others[len(others) // 2], others[0], others[-1]])
        hosts = []
        for number, word in enumerate(fillers[:_FILLERS]):
            marks = islice(cycle(_SEPARATORS), 2 * number, 2 * number + count)
            punctuated = "".join(word + mark for mark in marks) + word
            hosts.append(_Host(punctuated, next(partners), is_plain=False))
            hosts.append(_Host(" ".join([word] * count), next(partners), is_plain=True))
        return [*hosts, _Host(" ".join([_NONSENSE] * count), others[0], True, is_common=False)]

    def _shows_in_the_middle(self, opening: str, middle: str, ending: str) -> bool:
        def around(host: _Host, inner: str) -> str:
            return " ".join(filter(None, [opening, host.text, inner, host.text, ending]))

        hosts = (host for host in self.hosts if not host.is_plain)
        return any(self._differ(around(host, middle), around(host, ""), host) for host in hosts)

    def _shows_far_from_the_ends(self, text: str, cut: Cut) -> bool:
        """Tell whether what a cut removes has an effect mid-text, with or without the rest."""
        ((_, start, end),) = Window((cut,), tokenizer=self.tokenizer).unread(text)
        arrangements = (text[:start], text[start:end], text[end:]), ("", text, "")
        return any(self._shows_in_the_middle(*parts) for parts in arrangements)

    def _signals(self, texts: Sequence[str], may_be_one_word: bool) -> list[str]:
        """Return the minimal parts of some texts that have an effect in two hosts, shortest first.

        One host is not enough: if its word matters, any insertion has an effect by displacing it.
        """
        plain = [host for host in self.hosts if host.is_plain and host.is_common]
        parts = (
            self._minimal_part(text, host, may_be_one_word) for host in plain for text in texts
        )
        signals = [
            part
            for part in dict.fromkeys(filter(None, parts))
            if sum(self._shows(part, host) for host in plain) >= min(2, len(plain) - 1)
        ]
        return sorted(signals, key=lambda signal: len(find_words(signal)))

    def _minimal_part(self, text: str, host: _Host, may_be_one_word: bool) -> str | None:
        shows = partial(self._shows, host=host)
        words = find_words(text)
        if not words or not shows(text):
            return None
        typed = dict.fromkeys(text[word.start : word.end] for word in words)
        if may_be_one_word and (alone := next(filter(shows, typed), None)):
            return alone
        while len(words) > 1 and shows(text[words[0].start : words[-2].end]):
            del words[-1]
        while len(words) > 1 and shows(text[words[1].start : words[-1].end]):
            del words[0]
        return text[words[0].start : words[-1].end]

    # -- Measuring

    def _measure(self, signal: str) -> FoundCut | None:
        ends = {
            at_start: [host for host in self.hosts if self._shows_at_end(signal, host, at_start)]
            for at_start in (True, False)
        }
        if any(not host.is_plain for hosts in ends.values() for host in hosts):
            for hosts in ends.values():  # a plain host is one sentence, so is read to both ends
                if all(host.is_plain for host in hosts):
                    hosts.clear()
        fitting = []
        for unit in [TOKENS, *UNITS] if self.tokenizer else UNITS:
            first, last = (self._count(signal, unit, ends, at_start) for at_start in (True, False))
            if first is not None and last is not None and first + last > 0:
                fitting.append(Cut(unit, first, last))
                if not any(self._contradictions(fitting[-1])):
                    return FoundCut(fitting[-1], is_exact=True)
        if fitting:  # the model reads further in real texts, as where it drops markup first
            return FoundCut(fitting[0], is_exact=True)
        return self._lower_bound(signal, ends)

    def _count(
        self, signal: str, unit: str, ends: dict[bool, list[_Host]], at_start: bool
    ) -> int | None:
        """Return how many units are read from one end, or None if the hosts disagree."""
        if not ends[at_start]:
            return 0
        read, unread = 0, math.inf
        for host in ends[at_start]:
            reach = self._reach(signal, unit, host, at_start, is_padded=all(ends.values()))
            read = max(read, reach.read if host.is_common else 0)
            unread = min(unread, reach.unread)
            if read >= unread:
                return None
        return read if unread == read + 1 else None

    def _lower_bound(self, signal: str, ends: dict[bool, list[_Host]]) -> FoundCut | None:
        """Return how many words every host keeps, or None if the model does not cut by length."""
        counts = []
        for at_start, showing in ends.items():
            hosts = [host for host in showing if host.is_common]
            is_padded = all(ends.values())
            reaches = [self._reach(signal, WORDS, host, at_start, is_padded) for host in hosts]
            plain = (r for r, host in zip(reaches, hosts, strict=True) if host.is_plain)
            if hosts and all(reach.unread == math.inf for reach in plain):
                return None
            counts.append(min((reach.read for reach in reaches), default=0))
        return FoundCut(Cut(WORDS, *counts), is_exact=False) if any(counts) else None

    def _reach(
        self, signal: str, unit: str, host: _Host, at_start: bool, is_padded: bool
    ) -> _Reach:
        """Bisect on how much of the host lies between the signal and one end of the text."""
        spans = spans_of(host.text, unit, self.tokenizer)
        padding = [host.text] if is_padded else []  # keeps the signal from the other end

        def try_at(n_between: int) -> tuple[int, bool]:
            if at_start:
                text = f"{host.text[: spans[n_between - 1][1]]} {signal}" if n_between else signal
                units = spans_of(text, unit, self.tokenizer)
                shorter = text[: max(units[-1][0], len(text) - len(signal))]
                texts = [" ".join([variant, *padding]) for variant in (text, shorter)]
            else:
                text = f"{signal} {host.text[spans[-n_between][0] :]}" if n_between else signal
                units = spans_of(text, unit, self.tokenizer)
                shorter = text[min(units[0][1], len(signal)) :]
                texts = [" ".join([*padding, variant]) for variant in (text, shorter)]
            return len(units), n_between == 0 or self._differ(texts[0], texts[1], host)

        low, high = 0, None
        reach = _Reach(try_at(0)[0], math.inf)
        while low < len(spans) and (high is None or high - low > 1):
            n_between = min(2 * low + 1, len(spans)) if high is None else (low + high) // 2
            count, is_read = try_at(n_between)
            if is_read:
                low = n_between
                reach = reach._replace(read=count)
            else:
                high = n_between
                reach = reach._replace(unread=count)
        return reach

    def _shows(self, signal: str, host: _Host) -> bool:
        ends = f"{signal} {host.text}", f"{host.text} {signal}"
        return any(self._differ(placed, host.text, host) for placed in ends)

    def _shows_at_end(self, signal: str, host: _Host, at_start: bool) -> bool:
        """Tell whether the signal's word that is furthest from that end makes a difference."""
        shorter = without(signal, find_words(signal)[-1 if at_start else 0])
        if at_start:
            return self._differ(f"{signal} {host.text}", f"{shorter}{host.text}", host)
        return self._differ(f"{host.text} {signal}", f"{host.text}{shorter}", host)

    def _contradictions(self, cut: Cut) -> Iterator[str]:
        """Yield the real texts in which the model responds to something that the cut removes."""
        window = Window((cut,), tokenizer=self.tokenizer)
        for text, other in dict.fromkeys(chain(self.longest, self.sample)):
            part = read_part(text, window)
            if part != text and self._query(part, other) != self._query(text, other):
                yield text

    def _n_read(self, cut: Cut) -> int:
        window = Window((cut,), tokenizer=self.tokenizer)
        return sum(len(read_part(text, window)) for text, _ in self.longest)

    # -- Querying

    def _differ(self, text: str, another: str, host: _Host) -> bool:
        responses = {self._query(text, host.other), self._query(another, host.other)}
        return len(responses - {None}) == 2

    def _query(self, text: str, other: str | None) -> str | None:
        if other is None:
            return self.respond(text)
        return self.respond(Pair.of(other, text) if self.side else Pair.of(text, other))

    def _split(self, text: str) -> tuple[str, str | None]:
        """Return the side that is searched, and any other."""
        if isinstance(text, Pair):
            return text.sides[self.side], text.sides[1 - self.side]
        return text, None
