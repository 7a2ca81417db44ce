"""Choosing between two table grounders: the one that is more faithful for its size."""

import warnings

import numpy as np
from sklearn.base import clone

from neurologic.grounding.base import Grounder
from neurologic.predicates.truth_table import TruthTable
from neurologic.rules.assessment import size_of
from neurologic.rules.base import target_of
from neurologic.rules.learner import DNFRuleLearner

_COMPARED_ON = 0.25  # of the rows
_CONDITION_COST = 0.002  # as a fraction of the rows that a constant gets wrong


def better_grounder(
    grounders: list[Grounder], learner: DNFRuleLearner, table: TruthTable, rng: np.random.Generator
) -> tuple[Grounder, str]:
    """Fit a copy of each on some of the table's rows, and compare them on the others.

    The larger rules must lead by a standard error, and by the cost of their extra conditions.
    """
    provenance = table.provenance
    assert provenance is not None
    predictions = target_of(learner, provenance)
    is_compared = _stratified(predictions, rng)
    compared = provenance.rows.take(np.flatnonzero(is_compared))
    others = provenance.rows.take(np.flatnonzero(~is_compared))
    table = learner.transform(provenance.predicate_set.transform(others))
    expected = predictions[is_compared]
    sizes, agrees = [], []
    for grounder in grounders:
        with warnings.catch_warnings(action="ignore"):  # the winner gives its own when refitted
            trial = clone(grounder).fit(table)
        sizes.append(size_of(trial.rules_)["conditions"])
        agrees.append(trial.predict(compared) == expected)
    small, large = np.argsort(sizes, kind="stable")
    constant_error = 1 - np.unique(expected, return_counts=True)[1].max() / len(expected)
    cost = _CONDITION_COST * constant_error * (sizes[large] - sizes[small])
    lead = agrees[large].astype(float) - agrees[small]
    standard_error = lead.std() / np.sqrt(len(lead))
    winner = grounders[large if lead.mean() - standard_error > cost else small]

    figures = [
        f"{type(grounder).__name__} reached {agreement.mean():.1%} with {size:,} conditions"
        for grounder, agreement, size in zip(grounders, agrees, sizes, strict=True)
    ]
    trial_rows = f"In a trial on {len(expected):,} of the training rows"
    return winner, f"{trial_rows}, {', and '.join(figures)}."


def _stratified(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark a random part of each class. A class's first row is never marked."""
    is_marked = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        is_marked[members[1 :: round(1 / _COMPARED_ON)]] = True
    return is_marked
