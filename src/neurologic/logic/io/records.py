"""Clauses to and from JSON records. The dataclasses' annotated fields are the schema."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from neurologic.logic.clause import Clause, Condition, points_in
from neurologic.logic.conditions import Concept, Fires, HasWord, Named
from neurologic.logic.formulas import OPERATIONS, Call, Formula
from neurologic.logic.lexicons import Line, Member, Points
from neurologic.logic.rows import Scalar, scalar
from neurologic.text.templates import BUILT_IN_TEMPLATES, needs_pair

MAX_DEPTH = 16

Record = dict[str, Any]
NamedFunctions = Mapping[str, Callable[..., Any]]

# A record's kind is its class in snake case, so class and field names are part of the file format.
_KINDS = {
    cls: re.sub(r"\B([A-Z])", r"_\1", cls.__name__).lower()
    for cls in (*get_args(Formula), *get_args(Condition), Fires, Named, Concept, Line)
}
_TYPE_NAMES = {str: "text", bool: "flag", float: "number", int: "integer", list: "list"}


def encode_rules(clauses: Sequence[Clause]) -> tuple[list[Record], list[Record]]:
    """Return a record for each clause, and one for each table of points."""
    tables = points_in(clauses)

    def encode(value: object, depth: int) -> Any:
        if isinstance(value, tuple | list):
            return [encode(item, depth) for item in value]
        if isinstance(value, Points) and depth:
            return tables.index(value)  # the table itself is written once, below the clauses
        if type(value) in _KINDS:
            _check_depth(depth)
            fields = {key: encode(getattr(value, key), depth + 1) for key in _fields(type(value))}
            return {"kind": _KINDS[type(value)]} | fields
        if hasattr(value, "columns") or depth == 0:
            raise TypeError(
                f"Cannot save a {type(value).__name__}. Rule files hold only the conditions and "
                "formulas of neurologic.logic."
            )
        return None if value is None else scalar(value)

    records, table_records = [], []
    for clause in clauses:
        record = {"if": encode(clause.conditions, 0), "then": clause.label}
        records.append(record | {"coverage": clause.coverage, "precision": clause.precision})
    for points in tables:
        scores = [
            {"name": name, "start": int(points.start[name]), "awards": encode([*awards.items()], 1)}
            for name, awards in points.awards.items()
        ]
        scale = {} if points.exponent is None else {"exponent": int(points.exponent)}
        table_records.append({"scores": scores, "unseen": points.unseen} | scale)
    return records, table_records


class RecordReader:
    """Builds clauses from parsed JSON, checking every field on the way."""

    def __init__(self, functions: NamedFunctions, document: Record) -> None:
        self.functions = functions
        self.tables = list(map(self._points, self.read(document.get("points", []), list)))

    def clause(self, record: object) -> Clause:
        return Clause(
            self.field(record, "if", tuple[Condition, ...]),
            self.field(record, "then", Scalar | None),
            self.field(record, "coverage", float | None),
            self.field(record, "precision", float | None),
        )

    def field(self, record: object, name: str, annotation: object, depth: int = 0) -> Any:
        if not isinstance(record, dict) or name not in record:
            raise ValueError(f"{name!r} is missing from {record!r:.80}.")
        return self.read(record[name], annotation, depth)

    def read(self, value: Any, annotation: object, depth: int = 0) -> Any:
        """Convert a JSON value to the annotated type, or raise a ValueError."""
        types = get_args(Formula if annotation == "Formula" else annotation) or (annotation,)
        if get_origin(annotation) is Literal:
            return self.read(value, str)  # the class checks which
        if get_origin(annotation) is tuple:
            items = self.read(value, list)
            types = types[:1] * len(items) if ... in types else types
            if len(items) != len(types):
                raise ValueError(f"expected {len(types)} items, got {value!r:.80}.")
            return tuple(self.read(*pair, depth) for pair in zip(items, types, strict=True))
        if annotation is Points:
            if self.read(value, int) not in range(len(self.tables)):
                raise ValueError(f"expected table, got {value!r:.80}.")
            return self.tables[int(value)]
        if type(value) is dict and any(map(dataclasses.is_dataclass, types)):
            return self._build(value, types, depth)
        if type(value) in types and (type(value) is not float or math.isfinite(value)):
            return value
        if type(value) is int and float in types:
            return float(value)
        if type(value) is float and int in types and value.is_integer():
            return int(value)  # some tools write every number with a point
        raise ValueError(f"expected {_TYPE_NAMES.get(types[0], 'an object')}, got {value!r:.80}.")

    def _build(self, record: Record, types: tuple[type, ...], depth: int) -> object:
        _check_depth(depth)
        cls = types[0]  # for a window and its cuts, which have no kind
        if kinds := {kind: option for option, kind in _KINDS.items() if issubclass(option, types)}:
            kind = self.field(record, "kind", str)
            if kind not in kinds:
                raise ValueError(f"expected one of the kinds {list(kinds)}, got {kind!r:.80}.")
            cls = kinds[kind]
        values = {}
        for name, field in _fields(cls).items():
            values[name] = self.field(record, name, field.type, depth + 1)
            if values[name] == () and field.default != ():
                raise ValueError(f"{name!r} is empty in {record!r:.80}.")
        if cls is Call and values["name"] not in OPERATIONS:
            values["function"] = user_function(self.functions, values["name"])
        if cls is HasWord:
            name = values["template"]
            if name not in BUILT_IN_TEMPLATES or (needs_pair(name) and name in self.functions):
                values["function"] = user_function(self.functions, name)
        return cls(**values)

    def _points(self, record: Record) -> Points:
        awards, start = {}, {}
        for score in self.field(record, "scores", list):
            name = self.field(score, "name", str)
            pairs = self.field(score, "awards", tuple[tuple[Member, int], ...])
            if name in awards or len(dict(pairs)) < len(pairs):
                raise ValueError(f"the score {name!r:.80}, or one of its members, is listed twice.")
            awards[name] = dict(pairs)
            start[name] = self.field(score, "start", int)
        unseen = self.field(record, "unseen", tuple[str, ...])
        return Points(awards, start, unseen, self.read(record.get("exponent"), int | None))


def _fields(cls: type) -> dict[str, dataclasses.Field]:
    """Return the fields that are saved. The others hold the user's own functions."""
    return {field.name: field for field in dataclasses.fields(cls) if field.compare}


def user_function(functions: NamedFunctions, name: str) -> Callable[..., Any]:
    if name not in functions:
        raise ValueError(
            f"it uses your own function {name!r:.80}. Pass it again, as "
            "RuleSet.load(path, functions=[...])."
        )
    return functions[name]


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"a formula is nested more than {MAX_DEPTH} deep.")
