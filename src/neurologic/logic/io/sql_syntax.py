"""Names and literals that SQLite, DuckDB and PostgreSQL all read alike."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

_NAME_BYTES = 63  # PostgreSQL cuts off the rest
_EXACT_DIGITS = 15


def in_sqlite(sqlite: str, others: str = "") -> str:
    """Write SQL that only SQLite runs, and SQL that only the others run.

    Standard comments nest and SQLite's do not, so the others see the first as a comment. SQLite
    sees the second as a comment to the end of the line, so it must never hold the user's text.
    """
    return f"/* SQLite: /* */ {sqlite} -- */ {others}".rstrip() + "\n    "


def check_names(columns: Sequence[str], used: Sequence[str], table: str | None) -> None:
    for name in used if table is None else (*used, table):
        if not name or "/*" in name or "*/" in name:
            raise ValueError(
                f"A name in the SQL cannot be empty or hold /* or */, got {name!r}. Rename it."
            )
        # Between backticks, which DuckDB does not know, this would open a quotation.
        if table is None and re.search(r"\$\w*\$", name):
            raise ValueError(f"The column {name!r} needs its table's name: to_sql(table=...).")
    spellings = defaultdict(set)
    for name in (*columns, *used):
        as_read = name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore").lower()
        spellings[as_read].add(name)
    for alike in spellings.values():
        if len(alike) > 1 and not alike.isdisjoint(used):
            raise ValueError(
                f"The columns {sorted(alike)} differ only in case or after {_NAME_BYTES} bytes, "
                "which databases ignore. Rename one, and fit again."
            )


def quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}. Rename it.")
    return mark + text.replace(mark, mark * 2) + mark


def text_literal(text: str) -> str:
    if "\\" not in text:
        return quoted(text, "'")
    # PostgreSQL can be set to read a backslash as an escape. Doubled, it is safe either way.
    doubled = quoted(text.replace("\\", "\\\\"), "'")
    return rf"REPLACE({doubled}, '\\', SUBSTR('\\', 1, 1))"


def float_literal(value: float) -> str:
    """Write a float so that each database reads exactly that float."""
    value = float(value)
    if not math.isfinite(value):
        raise ValueError(f"SQL has no way to write {value}. Replace that value, and fit again.")
    if 1e-312 < abs(value) < 1e-280:  # SQLite parses these with an error in the last digit
        return f"({double(float_literal(value * 2.0**512))} / {float_literal(2.0**512)})"
    text = repr(value).upper()
    # SQLite rounds twice, which goes wrong for digits that lie almost halfway between two floats.
    gap = Fraction(math.ulp(math.nextafter(value, 0)))
    if abs(Fraction(text) - Fraction(value)) > gap * Fraction(49, 100):
        return f"{value:.17E}"
    # With no exponent it is read as a decimal, and a long one can round to another float.
    return f"{text}E0" if "E" not in text and len(text) > _EXACT_DIGITS else text


def double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"
