"""What every grounder shares: it fits on a carried truth table, and predicts from raw rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from neurologic._utils.checks import as_list, check_row_order
from neurologic._utils.weights import check_weights
from neurologic.logic import Clause, RuleSet
from neurologic.logic.rows import Scalar
from neurologic.models.adapters.datasets import as_rows
from neurologic.predicates.fit_summary import FitSummary
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.truth_table import Provenance, provenance_of
from neurologic.rules.assessment import Stage
from neurologic.rules.base import RuleClassifier, named_where_used, names_of, target_of

SURROGATE = "plain surrogate"


class Meaning(NamedTuple):
    text: str
    columns: Sequence[str] = ()  # those that its examples should show
    crops: Markup | None = None  # which then stand in for its examples


class Section(NamedTuple):
    heading: str
    note: str
    body: Markup


class Grounder(RuleClassifier):
    """A classifier whose rules restate the hidden rules over the network's input."""

    hidden_rules_: RuleSet
    _predicate_set: PredicateSet
    _surrogate: RuleSet | None = None  # plain rules of the same size, from the same rows
    surrogate_name = ""

    def _start_fit(self, X: Any, y: Any, weights: Any) -> tuple[Provenance, np.ndarray, np.ndarray]:
        """Take over what the earlier steps handed on. Return it, each row's target and weight."""
        provenance = provenance_of(X)
        if provenance is None or provenance.hidden_rules is None:
            name = type(self).__name__
            raise ValueError(
                f"{name} needs the whole truth table from the two steps that must come before it: "
                f"make_pipeline(PredicateExtractor(model), DNFRuleLearner(), {name}()).fit(X). A "
                "table that was sliced or converted no longer carries the rows."
            )
        check_row_order(provenance.rows.index, sample_weight=weights)
        self._predicate_set, self.hidden_rules_ = provenance.predicate_set, provenance.hidden_rules
        self._fit_summary = FitSummary.on(provenance.rows, y, weights)
        return provenance, target_of(self, provenance, y, len(X)), check_weights(weights, len(X))

    def rule_input(self, X: Any) -> Any:
        if (provenance := provenance_of(X)) is not None:
            return provenance.rows
        if list(getattr(X, "columns", ())) == list(self._predicate_set.conditions):
            raise ValueError(
                "This truth table was sliced or converted, so it no longer carries the rows that "
                "the rules read. Pass the raw rows instead."
            )
        return as_rows(X)

    def set_predicates(self, predicate_set: PredicateSet) -> None:
        super().set_predicates(predicate_set)
        self.hidden_rules_ = named_where_used(self.hidden_rules_, names_of(predicate_set))

    def stages(self, X: Any) -> dict[str, tuple[RuleSet, Any]]:
        self._check_predicates(X)
        rows = self.rule_input(X)
        grounded = {name: (rules, rows) for name, rules in self._grounded_rules().items()}
        return {"hidden rules": (self.hidden_rules_, X), **grounded}

    def baselines(self, X: Any) -> dict[str, Stage]:
        return {} if self._surrogate is None else {SURROGATE: (self._surrogate, self.rule_input(X))}

    def _check_predicates(self, table: Any) -> None:
        """The hidden rules would run on another fit's truth table too, and mean nothing."""
        provenance = provenance_of(table)
        if provenance is not None and not provenance.predicate_set.equals(self._predicate_set):
            raise ValueError(
                "This truth table holds other predicates than were grounded, as after a refit that "
                f"was interrupted. Refit the {type(self).__name__} too."
            )

    def resolve_classes(self, classes: Any) -> list[Scalar]:
        known = list(self._predicate_set.names_by_class())
        if self._predicate_set.concepts is not None:  # a class may have texts, but no concepts
            known = sorted(self._predicate_set.classes.labels)
        if classes is None:
            return known
        if isinstance(classes, str) or not as_list(classes):
            raise ValueError(f"classes must be a list with at least one item, got {classes!r}.")
        labels = pd.unique(self._predicate_set.classes.translate(as_list(classes))).tolist()
        if absent := [label for label in labels if label not in known]:
            raise ValueError(
                f"The classes {absent} have no predicates. Choose from {known!r:.300}."
            )
        return labels

    def _grounded_rules(self) -> dict[str, RuleSet]:
        raise NotImplementedError

    def meanings(self, table: Any, predicates: list[str]) -> dict[str, Meaning]:
        """Say what some predicates stand for, given the truth table of a report's rows."""
        raise NotImplementedError

    def illustrations(self, clauses: Sequence[Clause]) -> list[Markup]:
        """Return anything to show under each of some clauses."""
        return [Markup() for _ in clauses]

    def illustration_note(self) -> str:
        return ""

    def report_section(self, table: Any) -> Section | None:
        """Return anything else that this kind of grounder found."""
        return None
