"""Conditions over long lists, which print once in the legend: word sets and tables of points."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from neurologic.logic.conditions import Compare, IsMissing, IsTrue, Negatable, OneOf
from neurologic.logic.formulas import show_number
from neurologic.logic.rows import Rows
from neurologic.text.entries import as_entry, n_words, split_entry
from neurologic.text.words import folded

LinePart = Compare | OneOf | IsMissing

_MOST_POINTS = 10**9  # so that no total can overflow
_LARGEST_EXPONENT = 200


@dataclass(frozen=True)
class HasAny(Negatable):
    """The text has any of some entries. ``name`` stands for them in print.

    An entry is a word, a phrase, a ``#hashtag``, or a word in a place, as in ``good (negated)``.
    Those that are also in ``unseen`` print with a mark: no training text held them.
    """

    name: str
    entries: tuple[str, ...] = field(hash=False)
    unseen: tuple[str, ...] = field(default=(), hash=False)
    negated: bool = False
    reads_text: ClassVar[bool] = True
    columns: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if isinstance(self.entries, str):
            raise ValueError(f"Expected a list of entries, got one string: {self.entries!r:.80}.")
        object.__setattr__(self, "entries", tuple(self.entries))
        object.__setattr__(self, "unseen", tuple(self.unseen))
        if not self.entries:
            raise ValueError(f"The set {self.name!r} needs at least one entry.")
        _check_entries(self.entries)

    def holds(self, rows: Rows) -> np.ndarray:
        ones = dict.fromkeys(map(folded, self.entries), 1)
        return (rows.lexical.add_up(ones, set(map(n_words, self.entries))) > 0) != self.negated

    @property
    def is_listed(self) -> bool:
        """Whether it needs a line in the legend. A set named after its one entry does not."""
        return self.entries != (self.name,) or bool(self.unseen)

    def __str__(self) -> str:
        if not self.is_listed:
            words, place = split_entry(self.name)
            shown = f"{words!r} ({place})" if place else repr(words)
            return f"text {'lacks' if self.negated else 'has'} {shown}"
        return f"text has {'none' if self.negated else 'any'} of [{self.name}]"


@dataclass(frozen=True)
class Line:
    """A line of a scorecard. It earns its points where all its conditions hold."""

    conditions: tuple[LinePart, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "conditions", tuple(self.conditions))
        if not self.conditions or not all(isinstance(part, LinePart) for part in self.conditions):
            raise ValueError(f"A line takes Compare, OneOf or IsMissing, got {self.conditions}.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.conditions for name in part.columns))

    def holds(self, rows: Rows) -> np.ndarray:
        if self not in rows.computed:  # every class's score asks
            rows.computed[self] = np.all([part.holds(rows) for part in self.conditions], axis=0)
        return rows.computed[self]

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))


Member = str | IsTrue | Line  # an entry of a lexicon, a predicate, or a line over columns


@dataclass(frozen=True)
class Points:
    """An integer scorecard: the points that words, predicates or lines add to each named score.

    Parameters
    ----------
    awards : mapping
        For each score's name, a mapping from members to their points. The members are entries as
        in ``HasAny``, which count once however often they occur; or ``IsTrue`` and ``Fires``;
        or ``Line``.
    start : mapping, optional
        The points that a score has before any member counts.
    unseen : tuple of str, optional
        The entries that no training text held. They print with a mark.
    exponent : int, optional
        Makes a single score stand for a number: its points times ``10 ** exponent``.
    """

    awards: Mapping[str, Mapping[Any, int]] = field(hash=False, repr=False)
    start: Mapping[str, int] = field(default_factory=dict, hash=False)
    unseen: tuple[str, ...] = field(default=(), hash=False, repr=False)
    exponent: int | None = None
    names: tuple[str, ...] = field(init=False)  # their order settles ties

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.awards))
        object.__setattr__(self, "awards", {name: dict(self.awards[name]) for name in self.names})
        object.__setattr__(self, "unseen", tuple(self.unseen))
        if self.exponent is None and len(self.names) < 2:
            raise ValueError(f"Points needs two or more scores, got {list(self.names)}.")
        exponents = range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)
        if self.exponent is not None and (len(self.names) != 1 or self.exponent not in exponents):
            raise ValueError(
                f"An exponent is a whole number within {_LARGEST_EXPONENT} of 0, for one score. "
                f"Got {self.exponent!r:.40} for {list(self.names)}."
            )
        if unknown := [name for name in self.start if name not in self.names]:
            raise ValueError(f"start names {unknown}, but the scores are {list(self.names)}.")
        object.__setattr__(self, "start", {name: self.start.get(name, 0) for name in self.names})
        for points in (self.start, *self.awards.values()):
            for n in set(points.values()):
                if not isinstance(n, Integral) or abs(int(n)) > _MOST_POINTS:
                    raise ValueError(f"Points must be whole numbers up to a billion: {n!r:.40}.")
        members = self._members()
        if not any(all(isinstance(member, kind) for member in members) for kind in (IsTrue, Line)):
            _check_entries(members)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        tests = (member for member in self._members() if not isinstance(member, str))
        return tuple(dict.fromkeys(name for test in tests for name in test.columns))

    @cached_property
    def lines(self) -> list[Line]:
        """The members, if this is a scorecard over a table's columns."""
        return [member for member in self._members() if isinstance(member, Line)]

    @property
    def scored(self) -> tuple[str, ...]:
        """The names, without the first of two if it stays at 0. One score then says it all."""
        first = self.names[0]
        is_idle = len(self.names) == 2 and not (self.awards[first] or self.start[first])
        return self.names[1:] if is_idle else self.names

    def value(self, total: Any) -> Any:
        """Return what some points stand for. It divides, since a float holds 10 but not 0.1."""
        if self.exponent is None:
            return total
        scale = float(10 ** abs(self.exponent))
        return total / scale if self.exponent < 0 else total * scale

    @cached_property
    def lengths(self) -> set[int]:
        """The distinct lengths of its entries, in words. Empty if the members are predicates."""
        return {n_words(member) for member in self._members() if isinstance(member, str)}

    @cached_property
    def folded_awards(self) -> dict[str, dict[str, int]]:
        """The awards of a lexicon, by entries in the form in which they are matched."""
        return {  # reversed, so that of two spellings of one entry the first counts
            name: {folded(entry): points for entry, points in reversed([*awards.items()])}
            for name, awards in self.awards.items()
        }

    def totals(self, rows: Rows) -> np.ndarray:
        """Return the points of each row, with a column for each name."""
        return np.column_stack([self._total(name, rows) for name in self.names])

    def winners(self, rows: Rows) -> np.ndarray:
        """Return the position of each row's highest score. It is cached for all clauses."""
        if self not in rows.computed:
            highest = self._total(self.names[0], rows)
            winners = np.zeros(len(rows), dtype=int)
            for position, name in enumerate(self.names[1:], 1):  # one score at a time, for memory
                total = self._total(name, rows)
                winners[total > highest] = position
                highest = np.maximum(highest, total)
            rows.computed[self] = winners
        return rows.computed[self]

    def _total(self, name: str, rows: Rows) -> np.ndarray:
        total = np.full(len(rows), self.start[name])
        if self.lengths:
            return total + rows.lexical.add_up(self.folded_awards[name], self.lengths)
        for member, points in self.awards[name].items():
            total += points * member.holds(rows)
        return total

    def _members(self) -> Collection[Member]:
        return dict.fromkeys(chain.from_iterable(self.awards.values()))


class OverPoints(Negatable):
    """The base of conditions on a table of points."""

    points: Points

    @property
    def reads_text(self) -> bool:  # type: ignore[override]
        return bool(self.points.lengths)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.points.columns


@dataclass(frozen=True)
class MostPoints(OverPoints):
    """The score of this ``name`` has the most ``points``. Of equal scores, the first wins."""

    name: str
    points: Points
    negated: bool = False

    def __post_init__(self) -> None:
        if self.name not in self.points.awards:
            raise ValueError(f"{self.name!r} is none of the scores {list(self.points.names)}.")
        if self.points.exponent is not None:
            raise ValueError("These points stand for a number. Test it with ValueBelow.")

    def holds(self, rows: Rows) -> np.ndarray:
        return (self.points.winners(rows) == self.points.names.index(self.name)) != self.negated

    def __str__(self) -> str:
        if self.points.lines and self.points.scored == (self.name,):
            return f"[{self.name}] {'<=' if self.negated else '>'} 0"
        return f"[{self.name}] {'does not have' if self.negated else 'has'} the most points"


@dataclass(frozen=True)
class ValueBelow(OverPoints):
    """The score of ``points`` that stand for a number has fewer points than ``limit``."""

    points: Points
    limit: int
    negated: bool = False

    def __post_init__(self) -> None:
        if self.points.exponent is None or self.points.lengths or abs(self.limit) >= 2**63:
            raise ValueError("ValueBelow needs lines with an exponent, and a limit within 64 bits.")

    def holds(self, rows: Rows) -> np.ndarray:
        return (self.points.totals(rows)[:, 0] < self.limit) != self.negated

    def __str__(self) -> str:
        limit = show_number(self.points.value(self.limit))
        return f"[{self.points.names[0]}] {'>=' if self.negated else '<'} {limit}"


@dataclass(frozen=True)
class LeadBelow(OverPoints):
    """The highest score of ``points`` leads the next by fewer points than ``limit``."""

    points: Points
    limit: int
    negated: bool = False

    def __post_init__(self) -> None:
        if len(self.points.names) < 2 or not 0 < self.limit < 2**63:
            raise ValueError("LeadBelow needs two or more scores, and a positive 64-bit limit.")

    def holds(self, rows: Rows) -> np.ndarray:
        if (key := (self.points, "lead")) not in rows.computed:
            rows.computed[key] = np.diff(np.sort(self.points.totals(rows))[:, -2:])[:, 0]
        return (rows.computed[key] < self.limit) != self.negated

    def __str__(self) -> str:
        if self.points.lines and len(scored := self.points.scored) == 1:
            return f"abs([{scored[0]}]) {'>=' if self.negated else '<'} {self.limit}"
        return f"the top score leads by {'at least' if self.negated else 'under'} {self.limit}"


def _check_entries(entries: Iterable[object]) -> None:
    for entry in entries:
        if not isinstance(entry, str):
            raise ValueError(
                f"Expected only words or only predicates, or only lines, got {entry!r:.80}."
            )
        meant = as_entry(entry)
        if folded(meant) != folded(entry):
            raise ValueError(f"The entry {entry!r:.80} would match no text. Write {meant!r:.80}.")
