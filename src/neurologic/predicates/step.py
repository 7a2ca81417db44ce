"""What every step of a pipeline keeps from its fit, for the audits to read."""

from typing import Any

from neurologic._display.notebook import NotebookDisplay
from neurologic._utils.estimator import Estimator
from neurologic.predicates.fit_summary import FitSummary
from neurologic.predicates.predicate_set import PredicateSet


class Step(NotebookDisplay, Estimator):
    # scikit-learn reserves an instance's public attributes for parameters and documented results.
    _predicate_set: PredicateSet | None
    _fit_summary: FitSummary | None = None

    def fitted_predicates(self) -> Any:
        """Return the PredicateSet, or None for a learner that was fitted on a bare truth table."""
        return self._predicate_set

    def set_predicates(self, predicate_set: PredicateSet) -> None:
        """Take the fitted predicates again, under other names."""
        self._predicate_set = predicate_set

    def fit_summary(self) -> FitSummary | None:
        """Return None for a step that was stored without one."""
        return self._fit_summary
