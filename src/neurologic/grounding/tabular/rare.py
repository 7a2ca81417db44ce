"""A category that only one or two rows hold may be a person's name, so no rule names it."""

from collections.abc import Iterable
from dataclasses import replace

from neurologic.logic import Clause, Condition, IsMissing, OneOf
from neurologic.logic.kinds import common_categories
from neurologic.logic.rows import Rows


def without_rare(clauses: Iterable[Clause], rows: Rows) -> list[Clause]:
    """Rewrite rules so that they treat a rare category as one that they have never seen."""
    kept = []
    for clause in clauses:
        conditions: list[Condition] = []
        for condition in clause.conditions:
            if not isinstance(condition, OneOf):
                conditions.append(condition)
                continue
            common = set(common_categories(rows, condition.column))
            if values := tuple(value for value in condition.values if value in common):
                conditions.append(replace(condition, values=values))
            elif condition.negated != condition.or_missing:
                conditions.append(IsMissing(condition.column, negated=condition.negated))
            elif not condition.negated:
                break  # the clause holds for rare categories alone
        else:
            kept.append(replace(clause, conditions=tuple(conditions)))
            if not conditions:
                break
    return kept
