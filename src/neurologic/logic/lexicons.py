"""Conditions over long lists, which print once in the legend: word sets and tables of points."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from neurologic.logic.conditions import IsTrue, Negatable
from neurologic.logic.rows import Rows
from neurologic.text.entries import as_entry, n_words, split_entry
from neurologic.text.words import folded

Member = str | IsTrue  # an entry of a lexicon, or a predicate

_MOST_POINTS = 10**9  # so that no total can overflow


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
class Points:
    """An integer scorecard: the points that words, or predicates, add to each named score.

    Parameters
    ----------
    awards : mapping
        For each score's name, a mapping from members to their points. The members are entries as
        in ``HasAny``, which count once however often they occur, or else ``IsTrue`` and ``Fires``.
    start : mapping, optional
        The points that a score has before any member counts.
    unseen : tuple of str, optional
        The entries that no training text held. They print with a mark.
    """

    awards: Mapping[str, Mapping[Any, int]] = field(hash=False, repr=False)
    start: Mapping[str, int] = field(default_factory=dict, hash=False)
    unseen: tuple[str, ...] = field(default=(), hash=False, repr=False)
    names: tuple[str, ...] = field(init=False)  # their order settles ties

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.awards))
        object.__setattr__(self, "awards", {name: dict(self.awards[name]) for name in self.names})
        object.__setattr__(self, "unseen", tuple(self.unseen))
        if len(self.names) < 2:
            raise ValueError(f"Points needs two or more scores, got {list(self.names)}.")
        if unknown := [name for name in self.start if name not in self.names]:
            raise ValueError(f"start names {unknown}, but the scores are {list(self.names)}.")
        object.__setattr__(self, "start", {name: self.start.get(name, 0) for name in self.names})
        for points in (self.start, *self.awards.values()):
            for n in set(points.values()):
                if not isinstance(n, Integral) or abs(int(n)) > _MOST_POINTS:
                    raise ValueError(f"Points must be whole numbers up to a billion: {n!r:.40}.")
        members = self._members()
        if not all(isinstance(member, IsTrue) for member in members):
            _check_entries(members)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        predicates = (member for member in self._members() if isinstance(member, IsTrue))
        return tuple(dict.fromkeys(predicate.column for predicate in predicates))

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
        if self not in rows.winners:
            highest = self._total(self.names[0], rows)
            winners = np.zeros(len(rows), dtype=int)
            for position, name in enumerate(self.names[1:], 1):  # one score at a time, for memory
                total = self._total(name, rows)
                winners[total > highest] = position
                highest = np.maximum(highest, total)
            rows.winners[self] = winners
        return rows.winners[self]

    def _total(self, name: str, rows: Rows) -> np.ndarray:
        total = np.full(len(rows), self.start[name])
        if self.lengths:
            return total + rows.lexical.add_up(self.folded_awards[name], self.lengths)
        for member, points in self.awards[name].items():
            total += points * member.holds(rows)
        return total

    def _members(self) -> Collection[Member]:
        return dict.fromkeys(chain.from_iterable(self.awards.values()))


@dataclass(frozen=True)
class MostPoints(Negatable):
    """The score of this ``name`` has the most ``points``. Of equal scores, the first wins."""

    name: str
    points: Points
    negated: bool = False

    def __post_init__(self) -> None:
        if self.name not in self.points.awards:
            raise ValueError(f"{self.name!r} is none of the scores {list(self.points.names)}.")

    @property
    def reads_text(self) -> bool:  # type: ignore[override]
        return bool(self.points.lengths)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.points.columns

    def holds(self, rows: Rows) -> np.ndarray:
        return (self.points.winners(rows) == self.points.names.index(self.name)) != self.negated

    def __str__(self) -> str:
        return f"[{self.name}] {'does not have' if self.negated else 'has'} the most points"


def _check_entries(entries: Iterable[object]) -> None:
    for entry in entries:
        if not isinstance(entry, str):
            raise ValueError(f"Expected only words or only predicates, got {entry!r:.80}.")
        meant = as_entry(entry)
        if folded(meant) != folded(entry):
            raise ValueError(f"The entry {entry!r:.80} would match no text. Write {meant!r:.80}.")
