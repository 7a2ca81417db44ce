"""A formula over the columns for each predicate, written as the cases in which it holds."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from neurologic._utils.progress import progress_bar
from neurologic.grounding.tabular.rare import without_rare
from neurologic.grounding.tabular.sample import Sample
from neurologic.grounding.tabular.substitution import true_cases
from neurologic.logic import Clause, RuleSet
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets
from neurologic.predicates.predicate_set import PredicateSet

Grounding = Callable[[np.ndarray, np.random.Generator], RuleSet]  # from where a predicate holds

_GROUNDING_ROWS = 10_000


def ground_all(
    grounding_on: Callable[[pd.DataFrame], Grounding],
    predicate_set: PredicateSet,
    scope: str,
    sample: Sample,
    rng: np.random.Generator,
) -> dict[str, list[Clause]]:
    """Ground each predicate on all the rows, or with ``scope="class"`` on those of its class."""
    scopes: Mapping = {None: list(sample.truth)}
    if scope == "class":
        scopes = predicate_set.names_by_class()
    groundings = {}
    with progress_bar("Grounding predicates", sample.truth.shape[1], "predicate") as bar:
        for label, names in scopes.items():
            indices = sample.drawn(_GROUNDING_ROWS, label, rng)
            X = sample.frame.iloc[indices].reset_index(drop=True)
            ground, rows = grounding_on(X), Rows(X)
            for name in sample.truth.columns.intersection(names):
                rules = _ground_one(ground, rows, sample.truth[name].to_numpy()[indices], rng)
                clauses = without_rare(rules.clauses, sample.rows)
                groundings[name] = true_cases(RuleSet(tuple(clauses)), RowSets(rows))
                bar.update()
    return groundings


def _ground_one(
    ground: Grounding, rows: Rows, holds: np.ndarray, rng: np.random.Generator
) -> RuleSet:
    if holds.all() or not holds.any():
        return RuleSet((Clause((), bool(holds.all())),))
    rules = ground(holds, rng)
    if not isinstance(rules, RuleSet) or any(c.label not in (True, False) for c in rules.clauses):
        raise TypeError(f"ground must return a RuleSet of True and False, got {rules!r:.200}.")
    if absent := [name for name in rules.used_columns if name not in rows.positions]:
        raise ValueError(
            f"ground returned rules over {absent}, which are not in its X. Use only X.columns: "
            "the columns that the network reads and that rules can use."
        )
    return rules


def tabulated(
    groundings: Mapping[str, list[Clause]],
    predicate_set: PredicateSet,
    training: Rows,
    truth: pd.DataFrame,
    weights: np.ndarray,
) -> pd.DataFrame:
    labels, records = predicate_set.predicates.set_index("name")["class"], []
    for name, clauses in groundings.items():
        rules = RuleSet(tuple(clauses), training.columns).measured(training, truth[name], weights)
        agreement = sum((c.coverage or 0) * (c.precision or 0) for c in rules.clauses)
        records.append((name, labels[name], as_formula(rules), agreement, rules))
    return pd.DataFrame(records, columns=["predicate", "class", "formula", "agreement", "rules"])


def as_formula(rules: RuleSet) -> str:
    """Write the cases in which a predicate holds as one formula."""
    *cases, default = rules.clauses
    if len(cases) == 1:
        return cases[0].premise
    parts = (f"({case.premise})" if len(case.conditions) > 1 else case.premise for case in cases)
    return " or ".join(parts) or str(bool(default.label)).lower()
