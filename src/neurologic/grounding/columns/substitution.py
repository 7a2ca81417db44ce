"""The paper's step from hidden rules to input rules: put each predicate's formula in its place."""

from collections.abc import Mapping
from typing import NamedTuple

from neurologic.logic import AtLeast, Clause, Condition, IsTrue, RuleSet
from neurologic.logic.simplify import RowSets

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
            assert isinstance(condition, AtLeast | IsTrue)
            branches = _where_holds(condition, branches, outcomes, widest)
        for branch in branches:
            clauses.append(Clause(branch.conditions, clause.label))
            left &= ~branch.rows
    return [*clauses, Clause((), hidden.clauses[-1].label)]


def _where_holds(
    condition: AtLeast | IsTrue,
    branches: list[_Branch],
    outcomes: Mapping[str, list[_Branch]],
    widest: int,
) -> list[_Branch]:
    """Split branches member by member until each is sure of the vote. One predicate is 1 of 1."""
    needed = condition.count if isinstance(condition, AtLeast) else 1
    undecided, sure = [branch._replace(votes=0) for branch in branches], []
    for to_come, name in reversed(list(enumerate(reversed(condition.columns)))):
        split = [part for branch in undecided for part in _split(branch, outcomes[name])]
        undecided = _largest([b for b in split if needed - to_come <= b.votes < needed], widest)
        sure += [
            b
            for b in split
            if (b.votes + to_come < needed if condition.negated else b.votes >= needed)
        ]
    return _largest(sure, widest)


def _split(branch: _Branch, outcomes: list[_Branch]) -> list[_Branch]:
    return [
        _Branch(
            tuple(dict.fromkeys(branch.conditions + one.conditions)), rows, branch.votes + one.votes
        )
        for one in outcomes
        if (rows := branch.rows & one.rows)
    ]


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
        done += [part for branch in undecided for part in _split(branch, holds)]
        undecided = [
            part
            for branch in undecided
            for part in (_split(branch, fails) if branch.rows & holds[0].rows else [branch])
        ]
        undecided = _largest(undecided, _MAX_BRANCHES)
    return done
