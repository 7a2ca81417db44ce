"""Fidelity and its baseline, as scikit-learn scorers: ``scorer(estimator, X, y)``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from neurologic.predicates.truth_table import provenance_of
from neurologic.rules.base import RuleClassifier
from neurologic.rules.measures import balanced_agreement, majority
from neurologic.rules.pipelines import steps_of


def fidelity(estimator: BaseEstimator, X: Any, y: ArrayLike | None = None) -> float:
    """Return the fraction of rows on which the rules agree with the network.

    Pass it as ``scoring=`` to ``cross_validate`` or ``GridSearchCV``, or call it.

    Parameters
    ----------
    estimator : fitted estimator
        A pipeline with a ``PredicateExtractor`` in it, or a grounder.
    X : rows
        Held-out input.
    y : ignored
        Except where no network predicts, as with ready activations: then it must hold the
        network's predictions.
    """
    expected, predicted = _compare(estimator, X, y)
    return float(np.mean(expected == predicted))


def balanced_fidelity(estimator: BaseEstimator, X: Any, y: ArrayLike | None = None) -> float:
    """Return the mean of ``fidelity`` over the network's classes."""
    return balanced_agreement(*_compare(estimator, X, y))


def majority_baseline(estimator: BaseEstimator, X: Any, y: ArrayLike | None = None) -> float:
    """Return the ``fidelity`` of the best constant: the network's commonest class on ``X``."""
    expected, _ = _compare(estimator, X, y)
    return float(np.mean(expected == majority(expected).clauses[0].label))


def _compare(estimator: BaseEstimator, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's predictions, and those of the last step."""
    *earlier, final = steps_of(estimator)
    for step in earlier:
        X = step.transform(X)
    table = final._with_provenance(X) if isinstance(final, RuleClassifier) else X
    provenance = provenance_of(table)
    if provenance is not None and provenance.predictions is not None:
        classes = provenance.predicate_set.classes
        return provenance.predictions, classes.translate(final.predict(table))
    if not isinstance(final, RuleClassifier):
        raise ValueError(
            "Fidelity compares with a network, but none was found. Pass a fitted pipeline whose "
            "last step directly follows a PredicateExtractor or a DNFRuleLearner."
        )
    return final._expected(table, y), final.predict(table)
