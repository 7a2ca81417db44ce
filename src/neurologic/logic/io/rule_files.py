"""The JSON format of saved rules. docs/saving.md describes it for users."""

import hashlib
import json
import math
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from neurologic.logic.clause import Clause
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
from neurologic.logic.rows import Scalar, scalar
from neurologic.logic.window import Cut, Window
from neurologic.text.templates import BUILT_IN_TEMPLATES, ENGLISH, needs_pair

FORMAT = "neurologic-rules"
VERSION = 3
MAX_BYTES = 64 * 2**20
MAX_DEPTH = 16
_CHECKSUM_DIGITS = 12
_ONLY_PRINTED = {"has_any": ("name", "unseen"), "named": ("name",), "at_least": ("group",)}

Functions = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
Built = TypeVar("Built")
_Kinds = dict[str, tuple[type, dict[str, Any]]]

# kind: (class, {field: what it holds}). A list means one or more; a tuple, exactly those.
_FLAG = {"column": "text", "negated": "flag"}
_neurologicN = _FLAG | {"neuron": "integer", "threshold": "number"}
_FORMULAS: _Kinds = {
    "column": (Column, {"name": "text"}),
    "call": (Call, {"name": "text", "arguments": ["formula"]}),
    "sum": (Sum, {"terms": [("number", "formula")], "constant": "number"}),
}
_MEMBERS: _Kinds = {
    "is_true": (IsTrue, _FLAG),
    "fires": (Fires, _neurologicN),
    "named": (Named, _neurologicN | {"name": "text"}),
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
    "share": (int, float, type(None)),
    "value": (str, bool, int, float),
    "list": (list,),
    "optional text": (str, type(None)),
}


def by_name(functions: Functions) -> dict[str, Callable[..., Any]]:
    """Name the user's functions, as rules and files refer to them."""
    if isinstance(functions, Mapping):
        named = dict(functions)
    else:
        listed = [functions] if callable(functions) else list(functions)
        named = {getattr(function, "__name__", "<lambda>"): function for function in listed}
        if "<lambda>" in named or len(named) < len(listed):
            raise ValueError(
                "Each function needs a name of its own, by which rules print and save it. Define "
                "it with def, or pass a dict of name: function."
            )
    for name, function in named.items():
        if not callable(function):
            raise TypeError(f"Expected a function for {name!r}, got {function!r}.")
    return named


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Open a binary file that takes the place of ``path`` only once it is complete."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def save(
    path: str | os.PathLike[str],
    clauses: Sequence[Clause],
    columns: Sequence[str],
    class_names: Mapping[Scalar, str],
    nlp: Any,
    window: Window | None,
) -> None:
    if not isinstance(nlp, str | None):
        nlp = f"your own {nlp.meta['lang']}_{nlp.meta['name']}"
    head = {
        "format": FORMAT,
        "version": VERSION,
        "columns": list(columns),
        "class_names": [[scalar(label), name] for label, name in class_names.items()],
        "nlp": nlp,
    }
    records, tables = _encode_rules(clauses)
    checksums = _checksums(clauses, columns, nlp, window)
    for record, checksum in zip(records, checksums, strict=True):
        if (record["coverage"], record["precision"]) != (None, None):
            record["checksum"] = checksum
    text = json.dumps(head).removesuffix("}")  # by hand, so that each clause gets a line
    text += _listed("clauses", records)
    if tables:
        text += _listed("points", tables)
    if window is not None:
        text += f',\n"window": {json.dumps(asdict(window))}'
    data = f"{text}}}\n".encode()
    if len(data) > MAX_BYTES:
        raise ValueError(
            f"These rules take over {MAX_BYTES // 2**20} MiB, which load refuses. Set max_clauses."
        )
    with replacing(path) as file:
        file.write(data)


def _checksums(
    clauses: Sequence[Clause], columns: Sequence[str], nlp: str | None, window: Window | None
) -> list[str]:
    """Digest each clause's coverage and precision, with all that they depend on."""
    records, tables = _encode_rules(clauses)
    scores = [table["scores"] for table in tables]
    so_far = hashlib.sha256(_canonical([list(columns), nlp, window and asdict(window)]))
    checksums, digests = [], [hashlib.sha256(_canonical(one)).digest() for one in scores]
    for record in records:
        so_far.update(_canonical(record["if"]))  # earlier clauses take rows from later ones
        for condition in record["if"]:
            if "points" in condition:
                so_far.update(digests[condition["points"]])
        own = so_far.copy()
        own.update(_canonical([record["then"], record["coverage"], record["precision"]]))
        checksums.append(own.hexdigest()[:_CHECKSUM_DIGITS])
    return checksums


def _canonical(value: Any) -> bytes:
    """Write 64 and 64.0 alike, and leave out the fields that bear on no prediction."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    def essentials(record: dict[str, Any]) -> dict[str, Any]:
        printed = _ONLY_PRINTED.get(record.get("kind", ""), ())
        return {key: item for key, item in record.items() if key not in printed}

    plain = json.loads(json.dumps(value), parse_float=number, object_hook=essentials)
    return json.dumps(plain, sort_keys=True).encode()


def _listed(key: str, records: Iterable[Any]) -> str:
    lines = ",\n".join(json.dumps(record, allow_nan=False) for record in records)
    return f', "{key}": [\n{lines}\n]'


def _encode_rules(clauses: Sequence[Clause]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return a record for each clause, and for each table of points."""
    conditions = [part for clause in clauses for part in clause.conditions]
    tables = list(dict.fromkeys(c.points for c in conditions if isinstance(c, MostPoints)))
    records = [_encode_clause(clause, tables) for clause in clauses]
    return records, list(map(_encode_points, tables))


def _encode_clause(clause: Clause, tables: list[Points]) -> dict[str, Any]:
    conditions = _encode(clause.conditions, 0)
    for record in conditions:
        if "points" in record:
            record["points"] = tables.index(record["points"])
    record = {"if": conditions, "then": clause.label}
    return record | {"coverage": clause.coverage, "precision": clause.precision}


def _encode_points(points: Points) -> dict[str, Any]:
    scores = [
        {"name": name, "start": int(points.start[name]), "awards": _encode(list(own.items()), 1)}
        for name, own in points.awards.items()
    ]
    return {"scores": scores, "unseen": points.unseen}


def _encode(value: Any, depth: int) -> Any:
    if isinstance(value, tuple | list):
        return [_encode(item, depth) for item in value]
    if isinstance(value, Points) and depth:
        return value  # written once, below the clauses
    if type(value) not in _KINDS:
        if hasattr(value, "columns") or depth == 0:
            raise TypeError(
                f"Cannot save a {type(value).__name__}. Rule files hold only the conditions and "
                "formulas of neurologic.logic."
            )
        return scalar(value)
    _check_depth(depth)
    kind, fields = _KINDS[type(value)]
    return {"kind": kind} | {name: _encode(getattr(value, name), depth + 1) for name in fields}


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"a formula is nested more than {MAX_DEPTH} deep.")


def load(
    path: str | os.PathLike[str], build: Callable[..., Built], functions: Functions, nlp: Any
) -> Built:
    named = by_name(functions)
    with open(Path(path).expanduser(), "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        document = _parse(data)
        if document["version"] < VERSION:
            import_module("neurologic._migrations.rule_files").upgrade(document, named)
        reader = _Reader(named, document)
        names = reader.field(document, "class_names", "list")
        columns = reader.field(document, "columns", "texts")
        saved_nlp = reader.field(document, "nlp", "optional text")
        window = reader.window(document.get("window"))
        records = reader.field(document, "clauses", "list")
        clauses = [reader.clause(record) for record in records]
        for index, checksum in enumerate(_checksums(clauses, columns, saved_nlp, window)):
            if records[index].get("checksum") != checksum:
                clauses[index] = replace(clauses[index], coverage=None, precision=None)
        return build(
            clauses=clauses,
            columns=columns,
            class_names=dict(reader.read(pair, ("value", "text")) for pair in names),
            nlp=_pipeline(saved_nlp, nlp),
            window=window,
        )
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot load rules from {path}: {error}") from None


def _parse(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        document = json.loads(data, object_pairs_hook=_distinct_keys)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep.") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is cut short, or is not JSON ({error}). Save it again.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it was not written by RuleSet.save.")
    version: Any = document.get("version")
    if type(version) not in (int, float) or version % 1 or version < 1:
        raise ValueError(f"its format version, {version!r:.20}, is not a whole number above 0.")
    if version > VERSION:
        raise ValueError(
            f"it has format version {version!r:.20}, and this release reads up to version "
            f"{VERSION}. Upgrade neurologic."
        )
    return document


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"an object repeats one of the keys {list(record)!r:.80}.")
    return record


def _pipeline(saved: str | None, given: Any) -> Any:
    # spaCy imports whatever a name points to, so a file may choose only the standard pipeline.
    if given is None and saved not in (None, ENGLISH):
        raise ValueError(f"it needs the spaCy pipeline {saved!r:.80}. Pass it as nlp=.")
    return saved if given is None else given


class _Reader:
    """Builds clauses from parsed JSON, checking every field on the way."""

    def __init__(self, functions: dict[str, Callable[..., Any]], document: dict[str, Any]) -> None:
        self.functions = functions
        self.tables = list(map(self.points, self.read(document.get("points", []), "list")))

    def points(self, record: Any) -> Points:
        awards, start = {}, {}
        for score in self.field(record, "scores", "list"):
            name, pairs = self.field(score, "name", "text"), self.field(score, "awards", "list")
            own = dict(self.read(pair, ("entry or member", "integer")) for pair in pairs)
            if name in awards or len(own) < len(pairs):
                raise ValueError(f"the score {name!r:.80}, or one of its members, is listed twice.")
            awards[name], start[name] = own, self.field(score, "start", "integer")
        return Points(awards, start, self.field(record, "unseen", "texts"))

    def window(self, record: Any) -> Window | None:
        if record is None:
            return None
        return Window(
            tuple(map(self._cut, self.field(record, "cuts", "list"))),
            self.field(record, "is_shared", "flag"),
            self.field(record, "is_exact", "flag"),
            self.field(record, "tokenizer", "optional text"),
        )

    def _cut(self, record: Any) -> Cut | None:
        if record is None:
            return None
        first, last = (self.field(record, end, "integer") for end in ("first", "last"))
        return Cut(self.field(record, "unit", "text"), first, last)

    def clause(self, record: Any) -> Clause:
        return Clause(
            tuple(self.read(item, "condition") for item in self.field(record, "if", "list")),
            self.field(record, "then", "value"),
            self.field(record, "coverage", "share"),
            self.field(record, "precision", "share"),
        )

    def field(self, record: Any, name: str, shape: Any, depth: int = 0) -> Any:
        if not isinstance(record, dict) or name not in record:
            raise ValueError(f"{name!r} is missing from {record!r:.80}.")
        return self.read(record[name], shape, depth)

    def read(self, value: Any, shape: Any, depth: int = 0) -> Any:
        if isinstance(shape, list | tuple):
            if isinstance(value, list) and value:
                shapes = shape * len(value) if isinstance(shape, list) else shape
                if len(shapes) == len(value):
                    return tuple(self.read(v, s, depth) for v, s in zip(value, shapes, strict=True))
        elif shape == "texts":
            return tuple(self.read(item, "text") for item in self.read(value, "list"))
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
            return float(value) if shape in ("number", "share") and value is not None else value
        raise ValueError(f"expected {shape}, got {value!r:.80}.")

    def _node(self, record: Any, kinds: _Kinds, depth: int) -> Any:
        _check_depth(depth)
        kind = self.field(record, "kind", "text")
        if kind not in kinds:
            raise ValueError(f"expected one of the kinds {list(kinds)}, got {kind!r:.80}.")
        cls, shapes = kinds[kind]
        fields = {name: self.field(record, name, s, depth + 1) for name, s in shapes.items()}
        if cls is Call and fields["name"] not in OPERATIONS:
            fields["function"] = user_function(self.functions, fields["name"])
        if cls is HasWord:
            name = fields["template"]
            if name not in BUILT_IN_TEMPLATES or (needs_pair(name) and name in self.functions):
                fields["function"] = user_function(self.functions, name)
        return cls(**fields)


def user_function(functions: Mapping[str, Callable[..., Any]], name: str) -> Callable[..., Any]:
    if name not in functions:
        raise ValueError(
            f"it uses your own function {name!r:.80}. Pass it again, as "
            "RuleSet.load(path, functions=[...])."
        )
    return functions[name]
