"""Numeric formulas over a table's columns.

A formula is NaN wherever it is undefined: on a missing value, a division by zero, the logarithm
of a number that is not positive, the root of a negative one, or an overflow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from neurologic.logic.rows import Rows

LONG_SUM = 6  # a sum of more terms than this prints one to a line
GROUP_SIZE = 100  # the most terms that are added from left to right
_KEYWORDS = {"and", "or", "not", "if", "then", "is", "in", "otherwise"}

Item = TypeVar("Item")


class Operation(NamedTuple):
    compute: Callable[..., np.ndarray]
    text: str


OPERATIONS = {
    "product": Operation(np.multiply, "{} * {}"),
    "ratio": Operation(np.divide, "{} / {}"),
    "square": Operation(np.square, "{}^2"),
    "cube": Operation(lambda x: x * x * x, "{}^3"),
    "sqrt": Operation(np.sqrt, "sqrt({})"),
    "abs": Operation(np.abs, "abs({})"),
    "log": Operation(np.log, "log({})"),
    "sin": Operation(np.sin, "sin({})"),
    "cos": Operation(np.cos, "cos({})"),
}


def show_name(name: str) -> str:
    """Quote a name if it could be mistaken for part of the rule's syntax."""
    if name.isidentifier() and name not in _KEYWORDS:
        return name
    return "`" + (name if name.isprintable() else repr(name)[1:-1]).replace("`", "``") + "`"


def show_number(value: float) -> str:
    """Write every digit of a number, so that what is printed is what is evaluated."""
    return repr(float(value) + 0.0).removesuffix(".0")


def grouped(items: Sequence[Item]) -> list[Sequence[Item]]:
    """Split a long list into at most GROUP_SIZE runs, since databases limit an expression's depth.

    Rounding depends on the order of addition, so predict and the exports group a sum alike.
    """
    size = GROUP_SIZE
    while size * GROUP_SIZE < len(items):
        size *= GROUP_SIZE
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class Column:
    """The numbers in one column."""

    name: str
    size: ClassVar[int] = 1

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    def values(self, rows: Rows) -> np.ndarray:
        return rows.numbers(self.name)

    def __str__(self) -> str:
        return show_name(self.name)


@dataclass(frozen=True)
class Call:
    """A function of formulas.

    ``name`` is one of product, ratio, square, cube, sqrt, abs, log, sin and cos, or else the name
    of the user's own ``function``, which takes and returns arrays.
    """

    name: str
    arguments: tuple["Formula", ...]
    function: Callable[..., np.ndarray] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if (self.function is None) != (self.name in OPERATIONS):
            raise ValueError(
                f"The function {self.name!r} must either be one of {list(OPERATIONS)}, or have "
                "another name and be passed with function=."
            )
        if self.function is None and len(self.arguments) != OPERATIONS[self.name].text.count("{}"):
            raise ValueError(f"{self.name} cannot take {len(self.arguments)} arguments.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.arguments for name in part.columns))

    @property
    def size(self) -> int:
        cost = 1 if len(self.arguments) == 1 else 0  # a product costs only its columns
        return cost + sum(part.size for part in self.arguments)

    def values(self, rows: Rows) -> np.ndarray:
        inputs = [part.values(rows) for part in self.arguments]
        with np.errstate(all="ignore"):
            if self.function is None:
                return _defined(OPERATIONS[self.name].compute(*inputs))
            known = ~np.isnan(inputs).any(0)
            result = np.full(len(rows), np.nan)
            try:
                result[known] = self.function(*(values[known] for values in inputs))
            except Exception as error:
                raise ValueError(
                    f"{self} failed: {error!r}. A function takes one numpy array per column and "
                    "returns an array of the same length."
                ) from error
        return _defined(result)

    def __str__(self) -> str:
        if self.function is not None:
            return f"{show_name(self.name)}({', '.join(map(str, self.arguments))})"
        text = OPERATIONS[self.name].text
        if text.endswith(")"):
            return text.format(*self.arguments)
        return text.format(*(p if isinstance(p, Column) else f"({p})" for p in self.arguments))


@dataclass(frozen=True)
class Sum:
    """``weight * formula + ... + constant``, from (weight, formula) terms."""

    terms: tuple[tuple[float, "Formula"], ...]
    constant: float = 0.0

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, part in self.terms for name in part.columns))

    @property
    def size(self) -> int:
        return sum(part.size for _, part in self.terms)

    def values(self, rows: Rows) -> np.ndarray:
        with np.errstate(all="ignore"):
            return _defined(_add_up(self.terms, rows) + self.constant)

    def __str__(self) -> str:
        return self.written(" ")

    def written(self, separator: str) -> str:
        pieces = []
        for weight, part in self.terms:
            factor = "" if abs(weight) == 1 else f"{show_number(abs(weight))} * "
            pieces.append((weight, factor + (f"({part})" if isinstance(part, Sum) else str(part))))
        if self.constant:
            pieces.append((self.constant, show_number(abs(self.constant))))
        (sign, first), *rest = pieces
        others = (f"{'-' if sign < 0 else '+'} {piece}" for sign, piece in rest)
        return separator.join([f"-{first}" if sign < 0 else first, *others])


Formula = Column | Call | Sum


def _add_up(terms: Sequence[tuple[float, Formula]], rows: Rows) -> np.ndarray:
    if len(terms) > GROUP_SIZE:
        return np.asarray(sum(_add_up(group, rows) for group in grouped(terms)))
    return np.asarray(sum(weight * part.values(rows) for weight, part in terms))


def _defined(values: np.ndarray) -> np.ndarray:
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values
