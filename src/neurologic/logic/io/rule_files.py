"""Saving and loading rule files. docs/saving.md describes the format for users."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from importlib import import_module
from typing import Any, TypeVar

from neurologic._utils.files import replacing
from neurologic.logic.abstention import Certificate
from neurologic.logic.clause import Clause
from neurologic.logic.io.records import MAX_DEPTH, Record, RecordReader, encode_rules
from neurologic.logic.rows import Scalar, scalar
from neurologic.logic.window import Window
from neurologic.text.templates import ENGLISH, Nlp

FORMAT = "neurologic-rules"
VERSION = 3
MAX_BYTES = 64 * 2**20
_CHECKSUM_DIGITS = 12
_ONLY_PRINTED = {
    "has_any": ("name", "unseen"),
    "named": ("name",),
    "at_least": ("group",),
    "concept": ("name", "name_precision"),
}

Functions = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
Built = TypeVar("Built")


def functions_by_name(functions: Functions) -> dict[str, Callable[..., Any]]:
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


def save(
    path: str | os.PathLike[str],
    clauses: Sequence[Clause],
    columns: Sequence[str],
    class_names: Mapping[Scalar, str],
    nlp: Nlp,
    window: Window | None,
    certificate: Certificate | None,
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
    records, tables = _with_checksums(clauses, columns, nlp, window)
    text = json.dumps(head).removesuffix("}")  # by hand, so that each clause gets a line
    for key, items in (("clauses", records), ("points", tables)):
        if lines := ",\n".join(json.dumps(item, allow_nan=False) for item in items):
            text += f', "{key}": [\n{lines}\n]'
    if window is not None:
        text += f',\n"window": {json.dumps(asdict(window))}'
    if certificate is not None:
        checksum = _checksum_of(certificate, [records, tables, columns, nlp], window)
        text += f',\n"certificate": {json.dumps(asdict(certificate) | {"checksum": checksum})}'
    data = f"{text}}}\n".encode()
    if len(data) > MAX_BYTES:
        raise ValueError(
            f"These rules take over {MAX_BYTES // 2**20} MiB, which load refuses. Set max_clauses."
        )
    with replacing(path) as file:
        file.write(data)


def _with_checksums(
    clauses: Sequence[Clause], columns: Sequence[str], nlp: Nlp, window: Window | None
) -> tuple[list[Record], list[Record]]:
    """Encode the rules, with a hash of each coverage and precision and all that they depend on."""
    records, tables = encode_rules(clauses)
    context = hashlib.sha256(_canonical([list(columns), nlp, window and asdict(window)]))
    table_hashes = [hashlib.sha256(_canonical(table["scores"])).digest() for table in tables]
    for record in records:
        context.update(_canonical(record["if"]))  # earlier clauses take rows from later ones
        for condition in record["if"]:
            if "points" in condition:
                context.update(table_hashes[condition["points"]])
        if (record["coverage"], record["precision"]) != (None, None):
            checksum = context.copy()
            checksum.update(_canonical([record["then"], record["coverage"], record["precision"]]))
            record["checksum"] = checksum.hexdigest()[:_CHECKSUM_DIGITS]
    return records, tables


def _checksum_of(certificate: Certificate, rules: list[object], window: Window | None) -> str:
    whole = [asdict(certificate), rules, window and asdict(window)]
    return hashlib.sha256(_canonical(whole)).hexdigest()[:_CHECKSUM_DIGITS]


def _canonical(value: object) -> bytes:
    """Serialise for hashing: 64 equals 64.0, and fields that are only printed are left out."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    def essentials(record: Record) -> Record:
        printed = _ONLY_PRINTED.get(record.get("kind", ""), ())
        return {key: item for key, item in record.items() if key not in printed}

    plain = json.loads(json.dumps(value), parse_float=number, object_hook=essentials)
    return json.dumps(plain, sort_keys=True).encode()


def load(
    path: str | os.PathLike[str], build: Callable[..., Built], functions: Functions, nlp: Nlp
) -> tuple[Built, Certificate | None]:
    named = functions_by_name(functions)
    with open(os.path.expanduser(path), "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        document = _parse(data)
        if document["version"] < VERSION:
            import_module("neurologic._migrations.rule_files").upgrade(document, named)
        reader = RecordReader(named, document)
        names = reader.field(document, "class_names", tuple[tuple[Scalar, str], ...])
        columns = reader.field(document, "columns", tuple[str, ...])
        saved_nlp = reader.field(document, "nlp", str | None)
        window = reader.read(document.get("window"), Window | None)
        records = reader.field(document, "clauses", list)
        clauses = [reader.clause(record) for record in records]
        encoded, tables = _with_checksums(clauses, columns, saved_nlp, window)
        if certificate := reader.read(document.get("certificate"), Certificate | None):
            checksum = _checksum_of(certificate, [encoded, tables, columns, saved_nlp], window)
            if document["certificate"].get("checksum") != checksum:
                certificate = None
        for index, expected in enumerate(encoded):
            if records[index].get("checksum") != expected.get("checksum"):
                clauses[index] = replace(clauses[index], coverage=None, precision=None)
        # spaCy imports whatever a name points to, so a file may choose only the standard pipeline.
        if nlp is None and saved_nlp not in (None, ENGLISH):
            raise ValueError(f"it needs the spaCy pipeline {saved_nlp!r:.80}. Pass it as nlp=.")
        rules = build(clauses, columns, dict(names), saved_nlp if nlp is None else nlp, window)
        return rules, certificate
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot load rules from {path}: {error}") from None


def _parse(data: bytes) -> Record:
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


def _distinct_keys(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"an object repeats one of the keys {list(record)!r:.80}.")
    return record
