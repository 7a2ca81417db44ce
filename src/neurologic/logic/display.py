"""Rules as printed text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd
from markupsafe import Markup

from neurologic._display.notebook import NotebookDisplay as NotebookDisplay, View as View
from neurologic._display.rendering import render
from neurologic.logic.clause import Clause, show_conditions
from neurologic.logic.conditions import Compare
from neurologic.logic.formulas import LONG_SUM, Sum
from neurologic.logic.legend import Note, legend
from neurologic.logic.lexicons import MostPoints
from neurologic.logic.rows import Scalar

_LINE_WIDTH = 100
_MANY_SCORES = 30
_SCORES_SHOWN = 5


class PrintedClause(NamedTuple):
    number: int  # its position in the rule set, from 0
    conditions: list[str]  # a long sum takes several lines
    label: str
    coverage: float | None
    precision: float | None


def printed_clause(number: int, clause: Clause, class_names: Mapping[Scalar, str]) -> PrintedClause:
    name = str(class_names.get(clause.label, clause.label))
    label = name if name.isprintable() else repr(name)
    return PrintedClause(number, _laid_out(clause), label, clause.coverage, clause.precision)


def printed_rules(
    clauses: Sequence[Clause], class_names: Mapping[Scalar, str]
) -> tuple[list[PrintedClause], list[Note]]:
    """Return the clauses to show, and their legend. Of many scores, only a few are shown."""
    numbered = list(enumerate(clauses))
    notes = legend(clauses)
    conditions = [condition for clause in clauses for condition in clause.conditions]
    scores = [condition.name for condition in conditions if isinstance(condition, MostPoints)]
    if len(clauses) > _MANY_SCORES and len(scores) == len(conditions):
        numbered = [*numbered[:_SCORES_SHOWN], numbered[-1]]
        left_out = Note(
            f"({len(clauses) - len(numbered):,} such clauses before the last are not shown. "
            "to_frame() lists them all.)"
        )
        hidden = set(scores[_SCORES_SHOWN:])
        notes = [left_out, *(note for note in notes if note.name not in hidden)]
    return [printed_clause(number, clause, class_names) for number, clause in numbered], notes


def rules_text(clauses: Sequence[Clause], class_names: Mapping[Scalar, str]) -> str:
    shown, notes = printed_rules(clauses, class_names)
    lines = []
    for number, conditions, outcome, coverage, precision in shown:
        if coverage is not None:
            precise = "" if precision is None else f", precision {precision:.1%}"
            outcome += f"  [covers {coverage:.1%}{precise}]"
        opening = "else if" if number else "if"
        line = f"{opening} {clauses[number].premise} then {outcome}"
        if not conditions:
            line = f"otherwise {outcome}"
        elif len(line) > _LINE_WIDTH or _long_sums(clauses[number]):
            premise = "\n    and ".join(_laid_out(clauses[number], "\n        "))
            line = f"{opening} {premise}\n    then {outcome}"
        lines.append(line)
    return "\n".join(lines + [note.wrapped(_LINE_WIDTH) for note in notes])


def _long_sums(clause: Clause) -> list[Sum]:
    formulas = (c.formula for c in clause.conditions if isinstance(c, Compare))
    return [f for f in formulas if isinstance(f, Sum) and len(f.terms) > LONG_SUM]


def _laid_out(clause: Clause, new_line: str = "\n") -> list[str]:
    """Write a clause's conditions, with a line for each term of a long sum and for its bound."""
    texts = show_conditions(clause.conditions)
    for formula in _long_sums(clause):
        for operator in ("<=", ">"):
            lines = f"{formula.written(new_line)}{new_line}{operator} "
            texts = [text.replace(f"{formula} {operator} ", lines) for text in texts]
    return texts


# -- For callers that do not use neurologic._display yet

Html = Markup


def styled(body: str) -> str:
    return str(render("notebook", Markup(body)))


def table_html(header: object, rows: object) -> Markup:
    return render("table", rows, header)


def frame_html(frame: pd.DataFrame) -> str:
    return str(render("table", frame.itertuples(index=False), frame.columns.str.replace("_", " ")))


def rules_html(clauses: Sequence[Clause], class_names: Mapping[Scalar, str]) -> str:
    return str(render("rules", *printed_rules(clauses, class_names)))
