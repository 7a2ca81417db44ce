"""DNFRuleLearner: the second step, from a truth table to rules over predicates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from neurologic._utils.checks import Seed, check_count, check_option, check_row_order, make_rng
from neurologic._utils.estimator import all_or_nothing
from neurologic._utils.warn import warn
from neurologic._utils.weights import check_weights
from neurologic.data.inputs import Texts, as_inputs
from neurologic.logic import AtLeast, Clause, Condition, IsTrue, RuleSet
from neurologic.logic.rows import Rows, Scalar
from neurologic.logic.simplify import RowSets, shorten
from neurologic.predicates.fit_summary import FitSummary
from neurologic.predicates.truth_table import TruthTable, provenance_of
from neurologic.rules.base import RuleClassifier, index_of, target_of
from neurologic.rules.patterns import pattern_clauses, positive_clauses
from neurologic.rules.points import JOINT_CLASSES, JOINT_PREDICATES, joint_points, naive_points
from neurologic.rules.trees import tree_clauses

_METHODS = ("tree", "vote", "points", "patterns", "positive")
_GROUP_SIZE = 15
_MANY_CLASSES = 300
_WORTH_A_WARNING = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class DNFRuleLearner(TransformerMixin, RuleClassifier):
    """Learn a decision list over the predicates of a truth table.

    Without ``y`` it learns the predictions that the table carries. With ``y`` it fits any boolean
    matrix. ``transform`` passes the table on, with the rules, to a grounder.

    Parameters
    ----------
    method : {"tree", "vote", "points", "patterns", "positive"}, default="tree"
        - ``"tree"``: the leaves of a pruned decision tree, simplified.
        - ``"vote"``: the same over conditions "at least m of a class's predicates hold". It is
          the most faithful for its size where predicates are near copies, as in transformers.
        - ``"points"``: one clause a class, "it has the most points". A class gets points from up to
          15 predicates that are evidence for it, fitted jointly as a logistic model. It suits
          concepts. Above 30 classes or 1,000 predicates, each of a class's own predicates is
          weighed alone, as in naive Bayes, which is fast enough for thousands of classes.
        - ``"patterns"``: every distinct truth vector of a class's predicates on its rows.
        - ``"positive"``: the minimal sets of true predicates among those patterns.
    max_clauses : int, optional
        Counts the default clause too. Left unset, "tree" and "vote" choose a size by
        cross-validation, and the others keep every clause.
    max_length : int, optional
        Conditions per clause.
    min_length : int, default=3
        For "positive", the fewest true predicates that make a clause.
    random_state : int or RandomState, optional
        Seeds the tree's ties and the folds.

    Attributes
    ----------
    rules_ : RuleSet
        Rules that run on the truth table.
    classes_ : ndarray

    Examples
    --------
    >>> import pandas as pd
    >>> from neurologic import DNFRuleLearner
    >>> table = pd.DataFrame({"wings": [1, 1, 0, 0], "fur": [0, 1, 0, 1]})
    >>> DNFRuleLearner().fit(table, ["bird", "other", "other", "other"]).rules_
    if ... then bird  [covers 25.0%, precision 100.0%]
    otherwise other  [covers 75.0%, precision 100.0%]
    """

    method: str = "tree"
    max_clauses: int | None = None
    max_length: int | None = None
    min_length: int = 3
    random_state: Seed = None

    @all_or_nothing
    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn ``y``, or without it the network's predictions, with a weight for each row."""
        check_option("method", self.method, _METHODS)
        check_count("max_clauses", self.max_clauses, optional=True)
        check_count("max_length", self.max_length, optional=True)
        check_count("min_length", self.min_length)
        if self.method == "positive" and self.min_length > (self.max_length or self.min_length):
            raise ValueError("min_length exceeds max_length, so no clause fits. Lower min_length.")
        provenance = provenance_of(X)
        rows = Rows(_check_table(X))
        check_row_order(index_of(X), y=y, sample_weight=sample_weight)
        target = target_of(self, provenance, y, len(rows))
        weights = check_weights(sample_weight, len(rows))
        if len(np.unique(target[weights > 0])) < 2:
            raise ValueError("y holds only one class. Pass rows of at least two classes.")

        self._predicate_set = None if provenance is None else provenance.predicate_set
        counted = np.flatnonzero(weights)
        for name in rows.columns:  # refuses anything but true and false
            rows.truth(name)
        sets = RowSets(rows if weights.all() else rows.take(counted), weights[counted])
        self._check_classes(len(np.unique(target[counted])))
        self._set_rules(self._learn(target[counted], sets), rows, target, weights)
        self._warn_if_points_do_far_better(target[counted], sets)
        self._fit_summary = None
        if provenance is not None:
            self._fit_summary = FitSummary.on(provenance.rows, y, sample_weight)
        self.n_features_in_ = len(rows.columns)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(rows.columns, dtype=object)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """Return the same truth table, which now carries these rules too."""
        check_is_fitted(self)
        provenance = provenance_of(X)
        table = self.rule_input(X)
        if provenance is None:
            return table
        return TruthTable.with_provenance(table, replace(provenance, hidden_rules=self.rules_))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the truth table's columns."""
        check_is_fitted(self)
        renamed = input_features is not None and not hasattr(self, "feature_names_in_")
        return np.array(input_features if renamed else self.rules_.columns, dtype=object)

    def _check_classes(self, count: int) -> None:
        if self.method == "points" and (self.max_clauses or count) < count:
            raise ValueError(
                f"Points take a clause for each of {count} classes, but max_clauses is "
                f"{self.max_clauses}. Raise it, or choose another method."
            )
        if self.method != "points" and count >= _MANY_CLASSES:
            warn(
                f"With {count:,} classes, method={self.method!r} takes much time and memory, and "
                "its rules are seldom faithful. Pass method='points'."
            )

    def _warn_if_points_do_far_better(self, target: np.ndarray, sets: RowSets) -> None:
        count = len(np.unique(target))
        if self.method == "points" or count < 3 or (self.max_clauses or count) < count:
            return
        by_points = RuleSet(tuple(self._points(target, sets, jointly=False)))  # which is quick
        agreement = np.average(self.rules_.predict(sets.rows) == target, weights=sets.weights)
        points_agreement = np.average(by_points.predict(sets.rows) == target, weights=sets.weights)
        if points_agreement - agreement >= _WORTH_A_WARNING:
            warn(
                f"These rules agree with the target on {agreement:.0%} of the training rows. With "
                f"method='points', they would on about {points_agreement:.0%} or more. Consider it."
            )

    def _conditions(self, sets: RowSets) -> list[IsTrue]:
        known = {} if self._predicate_set is None else self._predicate_set.conditions
        return [known.get(name) or IsTrue(name) for name in sets.rows.columns]

    def _points(self, target: np.ndarray, sets: RowSets, jointly: bool) -> list[Clause]:
        conditions = self._conditions(sets)
        labels = np.unique(target).tolist()
        names = {label: str(self._class_names.get(label, label)) for label in labels}
        if jointly and len(labels) <= JOINT_CLASSES and len(conditions) <= JOINT_PREDICATES:
            return joint_points(conditions, names, sets, target)
        columns = self._columns_by_class(target, sets)
        groups = {label: [conditions[i] for i in columns.get(label, ())] for label in labels}
        return naive_points(groups, names, sets, target)

    def _learn(self, target: np.ndarray, sets: RowSets) -> list[Clause]:
        if self.method == "points":
            return self._points(target, sets, jointly=True)
        conditions = self._conditions(sets)
        caps = self.max_clauses, self.max_length
        rng = make_rng(self.random_state)
        if self.method == "tree":
            truth = _matrix(sets.rows, range(len(conditions)))
            return tree_clauses(truth, target, lambda i, *_: conditions[i], sets, *caps, rng)

        columns = self._columns_by_class(target, sets)
        groups = {label: tuple(conditions[i] for i in group) for label, group in columns.items()}
        if self.method == "vote":
            labels = list(groups)
            votes = np.column_stack([_matrix(sets.rows, columns[label]).sum(1) for label in labels])

            def at_least(index: int, threshold: float, _: bool) -> Condition:
                name = str(self._class_names.get(labels[index], labels[index]))
                return AtLeast(math.floor(threshold) + 1, groups[labels[index]], name)

            return tree_clauses(votes, target, at_least, sets, *caps, rng)
        if self.method == "patterns":
            clauses = pattern_clauses(groups, sets, target, self.max_length)
        else:
            clauses = positive_clauses(groups, sets, target, self.min_length, self.max_length)
        if self.max_clauses is None or len(clauses) <= self.max_clauses:
            return clauses
        return shorten(clauses, sets, target, *caps)

    def _columns_by_class(self, target: np.ndarray, sets: RowSets) -> dict[Scalar, list[int]]:
        """Return each class's predicates, purest first. In a plain matrix, find them."""
        names = sets.rows.columns
        columns: dict[Scalar, list[int]] = {}
        if self._predicate_set is not None:
            # A narrow layer runs out of useful neurons, and the rest hold on every row.
            position = {name: i for i, name in enumerate(names) if not sets.rows.truth(name).all()}
            for label, listed in self._predicate_set.names_by_class().items():
                useful = [position[name] for name in listed if name in position]
                if listed:
                    columns[label] = useful or [names.index(listed[0])]
            # A class without any borrows some, or another's pattern "none holds" takes its rows.
            if self.method != "patterns" or columns.keys() >= set(np.unique(target).tolist()):
                return columns
        labels, codes = np.unique(target, return_inverse=True)
        sizes = np.bincount(codes, sets.weights)
        held = np.array([np.bincount(codes, sets.weights * sets.rows.truth(n)) for n in names]).T
        lifts = held / sizes[:, None] - (held.sum(0) - held) / (sizes.sum() - sizes[:, None])
        for label, lift in zip(labels.tolist(), lifts, strict=True):
            order = np.argsort(-lift, kind="stable")
            n_kept = len(order) if self.method == "patterns" else max(np.count_nonzero(lift > 0), 1)
            columns.setdefault(label, order[: min(n_kept, _GROUP_SIZE)].tolist())
        return columns

    def rule_input(self, X: Any) -> pd.DataFrame:
        provenance = provenance_of(X)
        fitted = self._predicate_set
        if provenance and fitted and not provenance.predicate_set.equals(fitted):
            raise ValueError(
                "This truth table holds other predicates than the rules were learned on. Refit the "
                "DNFRuleLearner after refitting the PredicateExtractor."
            )
        table = _check_table(X)
        if not isinstance(table, pd.DataFrame) and table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the truth table's columns."
            )
        return Rows(table, self.rules_.columns).frame(self.rules_.columns)

    def stages(self, X: Any) -> dict[str, tuple[RuleSet, Any]]:
        return {"hidden rules": (self.rules_, self.rule_input(X))}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.transformer_tags.preserves_dtype = []
        return tags


def _matrix(rows: Rows, positions: Iterable[int]) -> np.ndarray:
    return np.column_stack([rows.truth(rows.columns[index]) for index in positions])


def _check_table(X: Any) -> Any:
    if getattr(X, "ndim", 2) > 2 or isinstance(as_inputs(X), Texts):
        raise ValueError(
            "DNFRuleLearner takes a truth table, not raw rows. Pass PredicateExtractor's "
            "transform(X), or call the pipeline."
        )
    if not isinstance(X, pd.DataFrame):
        return check_array(X, input_name="X")
    if X.empty:
        raise ValueError(f"X has no rows or no columns: its shape is {X.shape}.")
    return X
