"""Which of a table's columns may a report show values of?"""

from collections.abc import Sequence

import numpy as np

from neurologic.audit.context import TABLE, AuditContext
from neurologic.data.inputs import Inputs
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.grounding.tabular.outputs import outputs_of
from neurologic.grounding.tabular.usage import usage_of
from neurologic.logic.kinds import flaws_of, numeric_identifiers
from neurologic.logic.rows import Rows

_MAX_COLUMNS = 300
_MAX_ROWS = 20_000
_MAX_CELLS = 10_000_000


def quotable_columns(context: AuditContext) -> list[str]:
    """Return the raw columns that the network reads, without identifiers and free text.

    Those in the rules come first. Only a column that is shown to be read is returned.
    """
    if context.kind != TABLE:
        return []
    last = context.last
    confidential: frozenset[str] = frozenset()
    if isinstance(last, TableGrounder) and not (context.earlier or last.has_described_columns):
        confidential = last.column_summary().confidential
    names = _quotable(context, context.columns, confidential)
    if context.network_predicates is None:
        return [name for name in names if name in context.rules.columns]
    return read_columns(context, names)


def read_columns(context: AuditContext, names: list[str]) -> list[str]:
    """Return those of some raw columns that the network is shown to read."""
    if not names:
        return []

    def run(edited: Inputs) -> np.ndarray:
        return outputs_of(context.predicate_set, context.with_rows(edited).extractor_input)

    count = min(_MAX_ROWS, max(_MAX_CELLS // len(context.columns.columns), 2))
    read = usage_of(context.sample(count).columns, names, run).read
    return [name for name in names if name in read]


def quotable_table(context: AuditContext, raw_names: list[str]) -> Rows | None:
    """Return the columns that a report may describe rows by: the user's own, or the raw ones."""
    if isinstance(last := context.last, TableGrounder) and last.has_described_columns:
        rows = context.rule_rows
        names = _quotable(context, rows, last.column_summary().confidential)
        return Rows(rows.frame(names)) if names else None
    return Rows(context.columns.frame(raw_names)) if raw_names else None


def _quotable(context: AuditContext, rows: Rows, hidden: frozenset[str]) -> list[str]:
    used = set(context.rules.used_columns)
    names = [name for name in rows.columns if name not in hidden]
    return without_identifiers(rows, sorted(names, key=lambda name: name not in used))


def without_identifiers(rows: Rows, names: Sequence[str]) -> list[str]:
    """Return the first of some columns, less identifiers, dates and free text."""
    frame = rows.frame(names[:_MAX_COLUMNS])
    frame = frame.drop(columns=list(flaws_of(frame)))
    identifiers = set() if frame.columns.empty else numeric_identifiers(Rows(frame))
    return [name for name in frame if name not in identifiers]
