"""What every estimator that ends in a RuleSet shares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_row_order
from neurologic._utils.warn import warn
from neurologic.logic import Clause, Named, RuleSet
from neurologic.logic.display import printed_rules
from neurologic.logic.naming import predicates_in
from neurologic.logic.rows import Rows, Scalar
from neurologic.logic.window import Window
from neurologic.models.adapters.datasets import as_rows
from neurologic.predicates.classes import check_labels
from neurologic.predicates.concepts.explanation import explain_by_concepts
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.step import Step
from neurologic.predicates.truth_table import Provenance, provenance_of
from neurologic.rules.assessment import Assessment, Stage

_MANY_ROWS = 20


class RuleClassifier(ClassifierMixin, Step):
    """A classifier that predicts with ``rules_``."""

    rules_: RuleSet
    _class_weights: np.ndarray | None = None  # of the training rows, by deciding clause and class
    _window: Window | None = None  # the part of each text that the model reads
    unit = "predicate"
    _constant_advice = "Allow more or longer clauses, or try a later layer or more rows."

    def predict(self, X: Any) -> np.ndarray:
        """Return the class that the rules give each row."""
        check_is_fitted(self)
        labels = self.rules_.predict(self.rule_input(X))
        return labels if pd.isna(labels).any() else labels.astype(self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the frequency of each class among the training rows of the clause that decides.

        Columns follow ``classes_``. These are not the network's probabilities. A clause that
        serves a rare class may be right on less than half of its rows, and the commonest class is
        then not the one that ``predict`` gives.
        """
        check_is_fitted(self)
        if self._class_weights is None:
            raise ValueError("This estimator was stored without class frequencies. Fit again.")
        # A clause's own class wins a tie, and takes all where the clause decided no row.
        is_own_class = np.array([self.classes_ == clause.label for clause in self.rules_.clauses])
        weights = self._class_weights * (1 + 1e-12 * is_own_class)
        weights = np.where(weights.any(1, keepdims=True), weights, is_own_class)
        frequencies = weights / weights.sum(1, keepdims=True)
        return frequencies[self.rules_.decide(self.rule_input(X))]

    @one_call()
    def explain(self, X: Any) -> pd.DataFrame:
        """Say why each row gets its class. See ``RuleSet.explain``.

        Rules over concepts take raw rows too, and add ``concepts``: a dict for each of up to four
        that hold and support the class, with its ``predicate``, ``concept`` and ``name``. It also
        says where the concept fires: a text's ``words`` and their ``spans``, or an image's ``mask``
        and a PIL ``picture``. A notebook shows those.
        """
        check_is_fitted(self)
        fitted = self._predicate_set
        if self.unit == "predicate" and fitted is not None and fitted.concepts is not None:
            table = self._with_provenance(X)
            rows = self.rule_input(table)
            return explain_by_concepts(self.rules_, fitted, rows, provenance_of(table))
        return self.rules_.explain(self.rule_input(X))

    def score(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return accuracy on ``y``, or without it fidelity: agreement with the network."""
        check_row_order(index_of(X), sample_weight=sample_weight)
        predicted = self.predict(X)
        return float(accuracy_score(self._expected(X, y), predicted, sample_weight=sample_weight))

    def evaluate(self, X: Any, y: ArrayLike | None = None) -> pd.DataFrame:
        """Measure each stage's rules, and the majority baseline, on held-out rows.

        Parameters
        ----------
        X : raw rows, or their truth table
            Rows that played no part in ``fit``, as the ``PredicateExtractor`` takes them.
            ``neurologic.evaluate`` takes the whole pipeline, and adds intervals and groups.
        y : array, optional
            True labels, for an ``accuracy`` column.

        Returns
        -------
        DataFrame
            A row per stage, with ``fidelity``, ``balanced_fidelity``, ``clauses``, ``conditions``
            and ``length``. Where no network predicts, ``y`` is needed, and the first two are
            named ``accuracy`` and ``balanced_accuracy``. A regressor's card adds ``r_squared``.
        """
        check_is_fitted(self)
        X = self._with_provenance(X)
        expected, truth, name = self.reference_labels(X, y)
        if name == "fidelity" and len(expected) >= _MANY_ROWS and len(np.unique(expected)) == 1:
            warn(
                f"The network gives all {len(expected)} rows one class, so these figures say "
                "little. If any step comes before the PredicateExtractor, the rows must go through "
                "it too: call neurologic.evaluate(pipe, X), or pass pipe[:-1].transform(X)."
            )
        assessment = Assessment.of(self.stages(X), expected, truth, name)
        assessment.values = self.estimates(X)
        return assessment.brief_table()

    def reference_labels(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray | None, str]:
        """Return what the rules should give, any true labels besides, and the measure's name."""
        provenance = provenance_of(X)
        if y is not None and (provenance is None or provenance.predictions is None):
            return self._expected(X, y), None, "accuracy"
        return self._expected(X, None), None if y is None else self._expected(X, y), "fidelity"

    def stages(self, X: Any) -> dict[str, tuple[RuleSet, Any]]:
        """Name each rule set that this estimator stands on, with the input that it takes."""
        raise NotImplementedError

    def baselines(self, X: Any) -> dict[str, Stage]:
        """Do the same for any simpler rules that these ought to beat."""
        return {}

    def estimates(self, table: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each stage that estimates a regressor's output, return that and the estimates."""
        return {}

    def rule_input(self, X: Any) -> Any:
        """Return what ``rules_`` reads, given raw rows or their truth table."""
        raise NotImplementedError

    def used_units(self) -> list[str]:
        """Return the predicates, columns or words that the rules name. ``unit`` says which."""
        return self.rules_.used_columns

    def set_predicates(self, predicate_set: PredicateSet) -> None:
        super().set_predicates(predicate_set)
        self.rules_ = named_where_used(self.rules_, names_of(predicate_set))

    def _with_provenance(self, X: Any) -> Any:
        """Return X as a truth table that carries its provenance, running the network if need be."""
        if provenance_of(X) is not None or self._predicate_set is None:
            return X
        if list(getattr(X, "columns", ())) == list(self._predicate_set.conditions):
            return X  # a truth table without its raw rows, so the network cannot run
        return self._predicate_set.transform(X)

    def _expected(self, X: Any, y: Any) -> np.ndarray:
        if y is not None:
            check_row_order(index_of(X), y=y)
            y = check_labels(y, len(as_rows(X)))
            return y if self._predicate_set is None else self._predicate_set.classes.translate(y)
        return target_of(self, provenance_of(self._with_provenance(X)))

    def _set_rules(
        self, clauses: Sequence[Clause], rows: Rows, target: np.ndarray, weights: np.ndarray
    ) -> None:
        self.rules_ = self._rule_set(clauses, rows, target, weights)
        self.classes_, codes = np.unique(target, return_inverse=True)
        self._class_weights = np.zeros((self.rules_.n_clauses, len(self.classes_)))
        np.add.at(self._class_weights, (self.rules_.decide(rows), codes), weights)
        if self.rules_.n_clauses == 1:
            warn(
                f"The rules of {type(self).__name__} are only a constant: every row gets "
                f"{clauses[0].label!r}. {self._constant_advice}"
            )

    def _rule_set(
        self, clauses: Sequence[Clause], rows: Rows, target: np.ndarray, weights: np.ndarray
    ) -> RuleSet:
        rules = RuleSet(tuple(clauses), rows.columns, self._class_names, rows.nlp, self._window)
        return rules.measured(rows, target, weights)

    @property
    def _class_names(self) -> dict[Scalar, str]:
        return {} if self._predicate_set is None else self._predicate_set.classes.printed

    def _fitted_html(self) -> str:
        rules = self.rules_
        return render("rules", *printed_rules(rules.clauses, rules.class_names, rules.window))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rules_")


def names_of(predicate_set: PredicateSet) -> dict[str, str]:
    """Return what each predicate on a concept prints as."""
    return {p.column: p.name for p in predicate_set.conditions.values() if isinstance(p, Named)}


def named_where_used(rules: RuleSet, names: Mapping[str, str]) -> RuleSet:
    used = {p.column: names[p.column] for p in predicates_in(rules.clauses) if p.column in names}
    return rules.named(used) if used else rules


def index_of(X: Any) -> pd.Index | None:
    """Return the user's own index. A truth table always has one, even where its rows had none."""
    provenance = provenance_of(X)
    return (as_rows(X) if provenance is None else provenance.rows).index


def target_of(
    estimator: object, provenance: Provenance | None, y: ArrayLike | None = None, n_rows: int = 0
) -> np.ndarray:
    """Return what to learn: ``y`` if given, and else the network's predictions."""
    if y is not None:
        check_row_order(provenance and provenance.rows.index, y=y)
        y = check_labels(y, n_rows)
        return y if provenance is None else provenance.predicate_set.classes.translate(y)
    if provenance is None or provenance.predictions is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None, and X "
            "carries no predictions of a network. Pass y, or the whole, unsliced truth table of a "
            "PredicateExtractor whose model has a classification head."
        )
    return provenance.predictions
