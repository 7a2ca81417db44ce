"""Rules laid out for print. The ``rules`` macro in ``_display`` takes the same layout."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from neurologic.logic.clause import Clause, conditions_in, show_conditions
from neurologic.logic.conditions import Compare
from neurologic.logic.formulas import LONG_SUM, Sum
from neurologic.logic.legend import Note, legend
from neurologic.logic.lexicons import MostPoints
from neurologic.logic.rows import Scalar
from neurologic.logic.scorecard import PrintedCard
from neurologic.logic.window import Window, window_note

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
    texts = show_conditions(clause.conditions)
    for formula in (part.formula for part in clause.conditions if isinstance(part, Compare)):
        if isinstance(formula, Sum) and len(formula.terms) > LONG_SUM:
            for operator in ("<=", ">"):  # each term gets a line, and so does the bound
                lines = formula.written("\n") + f"\n{operator} "
                texts = [text.replace(f"{formula} {operator} ", lines) for text in texts]
    name = "abstain" if clause.label is None else str(class_names.get(clause.label, clause.label))
    label = name if name.isprintable() else repr(name)
    return PrintedClause(number, texts, label, clause.coverage, clause.precision)


def printed_rules(
    clauses: Sequence[Clause], class_names: Mapping[Scalar, str], window: Window | None
) -> tuple[list[PrintedClause], list[Note | PrintedCard]]:
    """Return the clauses to show, and the notes under them. Of many scores, only a few show."""
    numbered = list(enumerate(clauses))
    notes = legend(clauses)
    conditions = conditions_in([clause for clause in clauses if clause.label is not None])
    scores = [condition.name for condition in conditions if isinstance(condition, MostPoints)]
    if len(clauses) > _MANY_SCORES and len(scores) == len(conditions):
        n_abstaining = max(len(clauses) - len(scores) - 1, 0)  # they come first
        numbered = [*numbered[: n_abstaining + _SCORES_SHOWN], numbered[-1]]
        left_out = f"{len(clauses) - len(numbered):,} such clauses before the last are not shown."
        hidden = set(scores[_SCORES_SHOWN:])
        notes = [note for note in notes if note.name not in hidden]
        notes.insert(0, Note(f"({left_out} to_frame() lists them all.)"))
    if truncation := window_note(window):
        notes.append(Note(truncation))
    return [printed_clause(number, clause, class_names) for number, clause in numbered], notes


def rules_text(clauses: Sequence[PrintedClause], notes: Sequence[Note | PrintedCard]) -> str:
    lines = []
    for number, conditions, outcome, coverage, precision in clauses:
        if coverage is not None:
            precise = "" if precision is None else f", precision {precision:.1%}"
            outcome += f"  [covers {coverage:.1%}{precise}]"
        opening = "else if" if number else "if"
        line = f"{opening} {' and '.join(conditions)} then {outcome}"
        if not conditions:
            line = f"otherwise {outcome}"
        elif len(line) > _LINE_WIDTH or "\n" in line:
            premise = "\n    and ".join(text.replace("\n", "\n        ") for text in conditions)
            line = f"{opening} {premise}\n    then {outcome}"
        lines.append(line)
    return "\n".join(lines + [note.wrapped(_LINE_WIDTH) for note in notes])
