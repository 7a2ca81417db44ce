"""The conditions that a clause joins with "and". ``~condition`` is its exact opposite."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from neurologic.logic.formulas import Column, Formula, show_name, show_number
from neurologic.logic.rows import EXACT_INTEGERS, Rows, Scalar, comparable
from neurologic.text.templates import BUILT_IN_TEMPLATES, Template, exists, needs_pair

MAX_LISTED = 8  # the most categories that a learned condition lists


class Negatable:
    """The base of conditions. Each declares its input through ``columns`` and ``reads_text``."""

    reads_text: ClassVar[bool] = False

    def __invert__(self: Any) -> Any:
        return replace(self, negated=not self.negated)


@dataclass(frozen=True)
class Compare(Negatable):
    """``formula <= threshold`` or ``formula > threshold``.

    Where the formula is missing or undefined, the result is ``or_missing``.
    """

    formula: Formula
    operator: Literal["<=", ">"]
    threshold: float
    or_missing: bool = False

    def __post_init__(self) -> None:
        if self.operator not in ("<=", ">") or not np.isfinite(self.threshold):
            raise ValueError(
                f"Expected <= or > and a finite number, got {self.operator} {self.threshold}."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.formula.columns

    @property
    def has_huge_threshold(self) -> bool:
        """Whether an integer in the column could round to the threshold without being equal."""
        return isinstance(self.formula, Column) and abs(self.threshold) >= EXACT_INTEGERS

    def holds(self, rows: Rows) -> np.ndarray:
        values = self.formula.values(rows)
        if self.has_huge_threshold:
            ties = rows.column(self.columns[0])[values == self.threshold].tolist()
            if rounded := [value for value in ties if value != self.threshold]:
                raise ValueError(
                    f"Column {self.columns[0]!r} holds {rounded[0]}, which a float cannot tell "
                    f"from the threshold in {self}. Subtract an offset from it, and fit again."
                )
        held = values <= self.threshold if self.operator == "<=" else values > self.threshold
        return held | np.isnan(values) if self.or_missing else held

    def __invert__(self) -> "Compare":
        opposite: Literal["<=", ">"] = ">" if self.operator == "<=" else "<="
        return Compare(self.formula, opposite, self.threshold, not self.or_missing)

    def __str__(self) -> str:
        return self._or_missing(f"{self.formula} {self.operator} {show_number(self.threshold)}")

    def _or_missing(self, text: str) -> str:
        lacking = "missing" if isinstance(self.formula, Column) else "undefined"
        return f"({text} or is {lacking})" if self.or_missing else text


@dataclass(frozen=True)
class _OnColumn(Negatable):
    column: str
    negated: bool = field(default=False, kw_only=True)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


@dataclass(frozen=True)
class OneOf(_OnColumn):
    """The category is among ``values``. Where it is missing, the result is ``or_missing``."""

    values: tuple[Scalar, ...]
    or_missing: bool = False

    def holds(self, rows: Rows) -> np.ndarray:
        codes, seen = rows.categories(self.column)
        if seen and not comparable(seen, self.values):
            raise ValueError(
                f"Column {self.column!r} holds values such as {seen[0]!r}, but the rules expect "
                f"ones such as {self.values[0]!r}. Convert it to the type used in fit."
            )
        wanted = set(self.values)
        outcomes = [(value in wanted) != self.negated for value in seen]
        return np.array([*outcomes, self.or_missing])[codes]

    def __invert__(self) -> Self:
        return replace(self, negated=not self.negated, or_missing=not self.or_missing)

    def __str__(self) -> str:
        listed = ", ".join(map(repr, self.values))
        if len(self.values) == 1:
            test = f"is not {listed}" if self.negated else f"is {listed}"
        else:
            test = f"{'not in' if self.negated else 'in'} {{{listed}}}"
        text = f"{show_name(self.column)} {test}"
        return f"({text} or is missing)" if self.or_missing else text


@dataclass(frozen=True)
class IsMissing(_OnColumn):
    """The column has no value."""

    def holds(self, rows: Rows) -> np.ndarray:
        return rows.missing(self.column) != self.negated

    def __str__(self) -> str:
        return f"{show_name(self.column)} {'is not' if self.negated else 'is'} missing"


@dataclass(frozen=True)
class IsTrue(_OnColumn):
    """A boolean column is true."""

    def holds(self, rows: Rows) -> np.ndarray:
        return rows.truth(self.column) != self.negated

    def __str__(self) -> str:
        return f"not {show_name(self.column)}" if self.negated else show_name(self.column)


@dataclass(frozen=True)
class Fires(IsTrue):
    """A truth table's column is true. It prints as a threshold on the neuron's activation."""

    neuron: int
    threshold: float

    def __str__(self) -> str:
        return f"n{self.neuron} {'<' if self.negated else '>='} {show_number(self.threshold)}"


@dataclass(frozen=True)
class Named(Fires):
    """A predicate that prints under a ``name`` that the user gave it."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ValueError(f"A name must be a non-empty string, got {self.name!r:.80}.")

    def __str__(self) -> str:
        return f"not {show_name(self.name)}" if self.negated else show_name(self.name)


@dataclass(frozen=True)
class Concept(Named):
    """A threshold on a concept, whose position among the activations is ``neuron``.

    ``name_precision`` is how often the name was true of the training rows on which this held.
    """

    name_precision: float | None = None


@dataclass(frozen=True)
class AtLeast(Negatable):
    """At least ``count`` of the members hold. ``group`` names them in print."""

    count: int
    members: tuple[IsTrue, ...]
    group: str
    negated: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(member.column for member in self.members)

    def holds(self, rows: Rows) -> np.ndarray:
        votes = np.count_nonzero([member.holds(rows) for member in self.members], axis=0)
        return (votes >= self.count) != self.negated

    def __str__(self) -> str:
        return f"{'fewer than' if self.negated else 'at least'} {self.count} of [{self.group}]"


@dataclass(frozen=True)
class HasWord(Negatable):
    """The text has the word, in any letter case or as a hashtag, where the template holds.

    ``template`` names a built-in template, or else the user's own ``function``.
    """

    word: str
    template: str = "exists"
    negated: bool = False
    function: Template | None = field(default=None, compare=False, repr=False)
    reads_text: ClassVar[bool] = True
    columns: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if self.word.split() != [self.word]:
            raise ValueError(f"Expected one word, got {self.word!r}. For a phrase, use HasAny.")
        is_built_in = self.template in BUILT_IN_TEMPLATES
        if (self.function is None) != is_built_in and not needs_pair(self.template):
            raise ValueError(
                f"The template {self.template!r} must either be one of {list(BUILT_IN_TEMPLATES)}, "
                "or have another name and be passed with function=."
            )

    @property
    def test(self) -> Template:
        return self.function or BUILT_IN_TEMPLATES[self.template]

    def holds(self, rows: Rows) -> np.ndarray:
        holders = rows.lexical.rows_with(self.word)
        if self.test is not exists:
            holders = rows.corpus.placed(holders, self.word, self.test)
        held = np.zeros(len(rows), dtype=bool)
        held[holders] = True
        return held != self.negated

    def __str__(self) -> str:
        place = "" if self.template == "exists" else f" ({show_name(self.template)})"
        return f"text {'lacks' if self.negated else 'has'} {self.word!r}{place}"
