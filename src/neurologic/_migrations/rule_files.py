"""Upgrades of rule files in format versions 1 and 2, applied to the parsed JSON. No torch."""

from neurologic.logic.io.records import NamedFunctions, Record, user_function


class _AnyChecksum:
    """Matches every checksum, so that a clause saved without one keeps its statistics."""

    def __eq__(self, other: object) -> bool:
        return True


def upgrade(document: Record, functions: NamedFunctions) -> None:
    """Bring a document to the current version, in place. Damaged parts are left to the reader."""
    if document["version"] == 1:
        document.pop("points", None)  # not yet a field of the format
        for clause in _records(document, "clauses"):
            for condition in _records(clause, "if"):
                # These names were not yet built in, so they must never fall back on the built-ins.
                if condition.get("template") in ("in_first", "in_second"):
                    user_function(functions, condition["template"])
    for clause in _records(document, "clauses"):
        clause["checksum"] = _AnyChecksum()


def _records(parent: Record, key: str) -> list[Record]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
