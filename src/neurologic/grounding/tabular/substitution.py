"""The paper's step from hidden rules to input rules: put each predicate's formula in its place."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from neurologic.logic import AtLeast, Clause, Condition, RuleSet
from neurologic.logic.simplify import RowSets, simplify

_MAX_BRANCHES = 64  # per hidden clause; a product of DNFs grows exponentially
_MAX_CLAUSES = 1000


class _Branch(NamedTuple):
    conditions: tuple[Condition, ...]
    rows: int
    votes: int  # for a grounding's own branches, 1 where it is true


def substitute(hidden: RuleSet, groundings: Mapping[str, RuleSet], sets: RowSets) -> list[Clause]:
    """Multiply the hidden clauses out, keeping the branches that some row takes."""
    outcomes = {name: _branches(rules, sets) for name, rules in groundings.items()}
    widest = max(min(_MAX_BRANCHES, _MAX_CLAUSES // hidden.n_clauses), 4)
    clauses, left = [], sets.everything
    for clause in hidden.clauses[:-1]:
        branches = [_Branch((), left, 0)]
        for condition in clause.conditions:
            branches = _where_holds(condition, branches, outcomes, widest)
        for branch in branches:
            clauses.append(Clause(branch.conditions, clause.label))
            left &= ~branch.rows
    return [*clauses, Clause((), hidden.clauses[-1].label)]


def _where_holds(
    condition: Any, branches: list[_Branch], outcomes: Mapping[str, list[_Branch]], widest: int
) -> list[_Branch]:
    """Split branches member by member until each is sure of the vote. One predicate is 1 of 1."""
    needed = condition.count if isinstance(condition, AtLeast) else 1
    undecided, sure = [branch._replace(votes=0) for branch in branches], []
    for seen, name in enumerate(condition.columns, 1):
        remaining = len(condition.columns) - seen
        split = [part for branch in undecided for part in _split(branch, outcomes[name])]
        won = [branch for branch in split if branch.votes >= needed]
        lost = [branch for branch in split if branch.votes + remaining < needed]
        undecided = _largest([b for b in split if needed - remaining <= b.votes < needed], widest)
        sure += lost if condition.negated else won
    return _largest(sure, widest)


def _split(branch: _Branch, outcomes: list[_Branch]) -> list[_Branch]:
    parts = []
    for outcome in outcomes:
        if rows := branch.rows & outcome.rows:
            conditions = tuple(dict.fromkeys(branch.conditions + outcome.conditions))
            parts.append(_Branch(conditions, rows, branch.votes + outcome.votes))
    return parts


def _largest(branches: list[_Branch], count: int) -> list[_Branch]:
    return sorted(branches, key=lambda branch: -branch.rows.bit_count())[:count]


def _branches(rules: RuleSet, sets: RowSets) -> list[_Branch]:
    """Restate a list read from the top as conjunctions that exclude each other."""
    done, undecided = [], [_Branch((), sets.everything, 0)]
    for clause in rules.clauses:
        whole = clause.conditions
        failures = [(*whole[:index], ~condition) for index, condition in enumerate(whole)]
        holds = [_Branch(whole, sets.of_all(whole), int(bool(clause.label)))]
        fails = [_Branch(conditions, sets.of_all(conditions), 0) for conditions in failures]
        following = []
        for branch in undecided:
            decided = _split(branch, holds)
            done += decided
            following += _split(branch, fails) if decided else [branch]
        undecided = _largest(following, _MAX_BRANCHES)
    return done


def true_cases(rules: RuleSet, sets: RowSets) -> list[Clause]:
    """Restate rules of True and False as the cases in which they are true, on the rows at hand."""
    *clauses, default = rules.clauses
    if not default.label and all(clause.label for clause in clauses):
        return list(rules.clauses)
    cases = _largest([case for case in _branches(rules, sets) if case.votes], _MAX_CLAUSES)
    return simplify([*(Clause(case.conditions, True) for case in cases), Clause((), False)], sets)


def as_formula(rules: RuleSet) -> str:
    """Write the cases in which a predicate holds as one formula."""
    *cases, default = rules.clauses
    if len(cases) == 1:
        return cases[0].premise
    parts = (f"({case.premise})" if len(case.conditions) > 1 else case.premise for case in cases)
    return " or ".join(parts) or str(bool(default.label)).lower()
