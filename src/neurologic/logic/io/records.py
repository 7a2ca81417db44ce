"""Clauses to and from JSON records. One schema drives both directions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from neurologic.logic.clause import Clause, points_in
from neurologic.logic.conditions import (
    AtLeast,
    Compare,
    Fires,
    HasWord,
    IsMissing,
    IsTrue,
    Named,
    OneOf,
)
from neurologic.logic.formulas import OPERATIONS, Call, Column, Sum
from neurologic.logic.lexicons import HasAny, MostPoints, Points
from neurologic.logic.rows import scalar
from neurologic.logic.window import Cut, Window
from neurologic.text.templates import BUILT_IN_TEMPLATES, needs_pair

MAX_DEPTH = 16

Record = dict[str, Any]
NamedFunctions = Mapping[str, Callable[..., Any]]
_Shape = str | list[Any] | tuple[Any, ...]  # a list means one or more items; a tuple, exactly those
_Kinds = dict[str, tuple[type, dict[str, _Shape]]]  # kind: (class, {field: shape})

_FLAG: dict[str, _Shape] = {"column": "text", "negated": "flag"}
_NEURON = _FLAG | {"neuron": "integer", "threshold": "number"}
_FORMULAS: _Kinds = {
    "column": (Column, {"name": "text"}),
    "call": (Call, {"name": "text", "arguments": ["formula"]}),
    "sum": (Sum, {"terms": [("number", "formula")], "constant": "number"}),
}
_MEMBERS: _Kinds = {
    "is_true": (IsTrue, _FLAG),
    "fires": (Fires, _NEURON),
    "named": (Named, _NEURON | {"name": "text"}),
}
_CONDITIONS: _Kinds = _MEMBERS | {
    "compare": (
        Compare,
        {"formula": "formula", "operator": "text", "threshold": "number", "or_missing": "flag"},
    ),
    "one_of": (OneOf, _FLAG | {"values": ["value"], "or_missing": "flag"}),
    "is_missing": (IsMissing, _FLAG),
    "at_least": (
        AtLeast,
        {"count": "integer", "members": ["member"], "group": "text", "negated": "flag"},
    ),
    "has_word": (HasWord, {"word": "text", "template": "text", "negated": "flag"}),
    "has_any": (
        HasAny,
        {"name": "text", "entries": ["text"], "unseen": "texts", "negated": "flag"},
    ),
    "most_points": (MostPoints, {"name": "text", "points": "table", "negated": "flag"}),
}
_NODES = {"formula": _FORMULAS, "member": _MEMBERS, "condition": _CONDITIONS}
_KINDS = {cls: (kind, fields) for kind, (cls, fields) in (_FORMULAS | _CONDITIONS).items()}
_PLAIN = {
    "text": (str,),
    "flag": (bool,),
    "integer": (int,),
    "number": (int, float),
    "fraction": (int, float, type(None)),
    "value": (str, bool, int, float),
    "list": (list,),
    "optional text": (str, type(None)),
}
_WINDOW = {"cuts": "cuts", "is_shared": "flag", "is_exact": "flag", "tokenizer": "optional text"}
_OPTIONAL: dict[str, tuple[type, dict[str, str]]] = {
    "cut": (Cut, {"first": "integer", "last": "integer", "unit": "text"}),
    "window": (Window, _WINDOW),
}
_ANY_NUMBER_OF = {"texts": "text", "conditions": "condition", "cuts": "cut"}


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
            kind, fields = _KINDS[type(value)]
            return {"kind": kind} | {key: encode(getattr(value, key), depth + 1) for key in fields}
        if hasattr(value, "columns") or depth == 0:
            raise TypeError(
                f"Cannot save a {type(value).__name__}. Rule files hold only the conditions and "
                "formulas of neurologic.logic."
            )
        return scalar(value)

    def encode_clause(clause: Clause) -> Record:
        record = {"if": encode(clause.conditions, 0), "then": clause.label}
        return record | {"coverage": clause.coverage, "precision": clause.precision}

    def encode_points(points: Points) -> Record:
        scores = [
            {"name": name, "start": int(points.start[name]), "awards": encode([*awards.items()], 1)}
            for name, awards in points.awards.items()
        ]
        return {"scores": scores, "unseen": points.unseen}

    return list(map(encode_clause, clauses)), list(map(encode_points, tables))


class RecordReader:
    """Builds clauses from parsed JSON, checking every field on the way."""

    def __init__(self, functions: NamedFunctions, document: Record) -> None:
        self.functions = functions
        self.tables = list(map(self._points, self.read(document.get("points", []), "list")))

    def clause(self, record: object) -> Clause:
        return Clause(
            self.field(record, "if", "conditions"),
            self.field(record, "then", "value"),
            self.field(record, "coverage", "fraction"),
            self.field(record, "precision", "fraction"),
        )

    def field(self, record: object, name: str, shape: _Shape, depth: int = 0) -> Any:
        if not isinstance(record, dict) or name not in record:
            raise ValueError(f"{name!r} is missing from {record!r:.80}.")
        return self.read(record[name], shape, depth)

    def read(self, value: Any, shape: _Shape, depth: int = 0) -> Any:
        """Convert a JSON value, or raise a ValueError if it does not have this shape."""
        if isinstance(shape, list | tuple):
            if isinstance(value, list) and value:
                shapes = shape * len(value) if isinstance(shape, list) else shape
                if len(shapes) == len(value):
                    return tuple(self.read(v, s, depth) for v, s in zip(value, shapes, strict=True))
        elif shape in _ANY_NUMBER_OF:
            item_shape = _ANY_NUMBER_OF[shape]
            return tuple(self.read(item, item_shape) for item in self.read(value, "list"))
        elif shape in _OPTIONAL:
            cls, fields = _OPTIONAL[shape]
            return None if value is None else cls(**self._fields(value, fields, depth))
        elif shape == "entry or member":
            return value if isinstance(value, str) else self.read(value, "member")
        elif shape == "table":
            if (position := self.read(value, "integer")) in range(len(self.tables)):
                return self.tables[position]
        elif shape == "integer" and type(value) is float and value.is_integer():
            return int(value)  # some tools write every number with a point
        elif shape in _NODES:
            return self._node(value, _NODES[shape], depth)
        elif type(value) in _PLAIN[shape] and (type(value) is not float or math.isfinite(value)):
            return float(value) if shape in ("number", "fraction") and value is not None else value
        raise ValueError(f"expected {shape}, got {value!r:.80}.")

    def _node(self, record: object, kinds: _Kinds, depth: int) -> Any:
        _check_depth(depth)
        kind = self.field(record, "kind", "text")
        if kind not in kinds:
            raise ValueError(f"expected one of the kinds {list(kinds)}, got {kind!r:.80}.")
        cls, shapes = kinds[kind]
        fields = self._fields(record, shapes, depth + 1)
        if cls is Call and fields["name"] not in OPERATIONS:
            fields["function"] = user_function(self.functions, fields["name"])
        if cls is HasWord:
            name = fields["template"]
            if name not in BUILT_IN_TEMPLATES or (needs_pair(name) and name in self.functions):
                fields["function"] = user_function(self.functions, name)
        return cls(**fields)

    def _fields(self, record: object, shapes: Mapping[str, _Shape], depth: int) -> dict[str, Any]:
        return {name: self.field(record, name, shape, depth) for name, shape in shapes.items()}

    def _points(self, record: object) -> Points:
        awards, start = {}, {}
        for score in self.field(record, "scores", "list"):
            name = self.field(score, "name", "text")
            pairs = self.field(score, "awards", "list")
            members = dict(self.read(pair, ("entry or member", "integer")) for pair in pairs)
            if name in awards or len(members) < len(pairs):
                raise ValueError(f"the score {name!r:.80}, or one of its members, is listed twice.")
            awards[name] = members
            start[name] = self.field(score, "start", "integer")
        return Points(awards, start, self.field(record, "unseen", "texts"))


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
