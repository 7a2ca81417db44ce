"""Table rules as standalone Python and as SQL. Each gives predict's answer, or refuses."""

from collections.abc import Sequence

from neurologic.logic.clause import Clause
from neurologic.logic.io.python import Python
from neurologic.logic.io.sql import Sql
from neurologic.logic.io.sql_syntax import check_names


def to_python(clauses: Sequence[Clause], name: str) -> str:
    return Python().function(clauses, name)


def to_sql(
    clauses: Sequence[Clause], columns: Sequence[str], used: Sequence[str], table: str | None
) -> str:
    check_names(columns, used, table)
    return Sql(table).expression(clauses)
