"""A fitted pipeline with some raw rows: what every question starts from."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from neurologic._utils.checks import check_row_order
from neurologic.data import containers
from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import Inputs, Texts
from neurologic.data.one_hot import OneHot, one_hot_groups
from neurologic.grounding.regions.grounder import CausalRegionGrounder
from neurologic.grounding.words.base import TextGrounder
from neurologic.logic import RuleSet
from neurologic.logic.rows import Rows, comparable
from neurologic.models.adapters.datasets import as_rows
from neurologic.models.colours import Colours
from neurologic.predicates.classes import check_labels, in_bands
from neurologic.predicates.decoders import Predictions
from neurologic.predicates.extractor import PredicateExtractor
from neurologic.predicates.fit_summary import FitSummary
from neurologic.predicates.predicate_set import PredicateSet, Response
from neurologic.predicates.step import Step
from neurologic.predicates.truth_table import provenance_of
from neurologic.rules.base import RuleClassifier
from neurologic.rules.pipelines import fitted_steps, steps_of

Columns = dict[str, pd.Series]

TABLE, TEXTS, OTHER = "a table", "texts", "neither a table nor texts"
_AUDITS_FOR = {
    TABLE: "For a table, use column_effects or counterfactuals.",
    TEXTS: "For texts, use word_effects.",
    OTHER: "For images and other input, use neuron_effects or top_examples.",
}
_EXAMPLE = "make_pipeline(PredicateExtractor(model), DNFRuleLearner(), DecisionTreeGrounder())"


@dataclass(eq=False)
class AuditContext:
    earlier: list[BaseEstimator]  # the user's own steps, before the network
    steps: list[BaseEstimator]  # all the others
    X: object
    caller: str  # the public function, for messages
    given_rules: RuleSet | None = None  # to check in place of the last step's own

    @classmethod
    def of(
        cls, pipeline: BaseEstimator, X: object, caller: str, rules: RuleSet | None = None
    ) -> "AuditContext":
        if isinstance(X, cls):  # from a report, whose audits share one pass over the rows
            return X
        steps = steps_of(pipeline)
        our_steps = fitted_steps(pipeline)
        if not our_steps:
            raise TypeError(
                f"{caller} takes a fitted pipeline such as {_EXAMPLE}, and then the rows. It got "
                f"a {type(pipeline).__name__}. From explain's result, pass result.pipeline."
            )
        first = steps.index(our_steps[0])
        if first == 0 and (provenance := provenance_of(X)) is not None:
            X = provenance.rows
        context = cls(steps[:first], steps[first:], X, caller, rules)
        if rules is not None:
            _check_rules(rules, context.last)
        while context.earlier and not containers.can_be_rebuilt(context.X):
            context = context._after_first_step()
        if not len(context.rows):
            raise ValueError("X has no rows. Pass at least one.")
        return context

    # -- The rows

    @cached_property
    def rows(self) -> Inputs:
        return as_rows(self.X)

    @property
    def index(self) -> pd.Index:
        """X's index. A context that is derived from this one does not keep it."""
        return pd.RangeIndex(len(self.rows)) if self.rows.index is None else self.rows.index

    @cached_property
    def kind(self) -> str:
        """The kind of X. After earlier steps, the network may receive another kind."""
        fitted = self.network_predicates and self.predicate_set.input_kind
        if fitted is InputKind.IMAGES:
            return OTHER
        reads_text = not self.earlier and (fitted is InputKind.TEXTS or self._holds_text_pairs)
        if reads_text or isinstance(self.rows, Texts):
            return TEXTS
        return TABLE if self.rows.is_table else OTHER

    @property
    def unit(self) -> str:
        """What to call one row."""
        return "image" if self.colours else "text" if self.kind == TEXTS else "row"

    @property
    def _holds_text_pairs(self) -> bool:
        """Two columns of strings may also be categories, so the pipeline has to decide."""
        fitted = self.network_predicates
        has_no_width = fitted is not None and fitted.predictor.n_features is None
        return self.rows.holds_pairs and (has_no_width or isinstance(self.steps[-1], TextGrounder))

    @cached_property
    def columns(self) -> Rows:
        """A table's rows, under the names that the rules would use."""
        is_unnamed = self.rows.labels is None and not self.earlier and self.network_predicates
        return Rows(self.predicate_set.prepare(self.rows) if is_unnamed else self.rows)

    @property
    def column_labels(self) -> pd.Index:
        labels = self.columns.inputs.labels
        return pd.Index(self.columns.columns) if labels is None else labels

    def labels_at(self, y: ArrayLike | None, indices: np.ndarray) -> np.ndarray | None:
        """Check the labels of all the rows, if there are any, and select some by position."""
        check_row_order(self.rows.index, y=y)
        target = self.extractor and self.extractor.target
        return None if y is None else check_labels(in_bands(y, target), len(self.rows))[indices]

    def with_rows(self, rows: Inputs) -> "AuditContext":
        """Return the same pipeline with other rows."""
        return replace(self, X=containers.contained_like(self.X, rows) if self.earlier else rows)

    def take(self, indices: np.ndarray, changes: Columns | None = None) -> "AuditContext":
        """Select rows by position. A table's may get new values in some columns."""
        if not changes and np.array_equal(indices, np.arange(len(self.rows))):
            return self
        new = pd.DataFrame({name: x.reset_index(drop=True) for name, x in (changes or {}).items()})
        if self.earlier and containers.is_foreign_table(self.X):
            return replace(self, X=containers.edit_foreign_table(self.X, indices, new))
        return self.with_rows(
            self.columns.edited(indices, new) if changes else self.rows.take(indices)
        )

    def sample(self, count: int, rng: np.random.Generator | int = 0) -> "AuditContext":
        """Select random rows. If the network has run on them already, it does not run again."""
        sample = self.take(indices := some_of(len(self.rows), count, rng))
        if sample is not self and self.has_response:
            _, values, columns, outputs = self.response
            outputs = outputs and outputs.take(indices)
            table = self.predicate_set.tabulate(sample.prepared, values[indices], outputs, columns)
            sample.response = Response(table, values[indices], columns, outputs)
        return sample

    def advanced_to(self, kind: str) -> "AuditContext":
        """Apply earlier steps only until the rows are of a kind that can be edited."""
        columns = self.network_predicates and self.predicate_set.predictor.columns
        if isinstance(self.X, pd.Series) and columns is not None and self.X.index.equals(columns):
            raise TypeError("X is one row as a Series. Pass a table of one row, as X.iloc[[0]] is.")
        context = self
        while context.kind != kind and context.earlier:
            context = context._after_first_step()
        is_pairs = kind == TEXTS and context.kind == TABLE and context.rows.holds_pairs
        if context.kind != kind and not is_pairs:
            raise TypeError(
                f"{self.caller} needs {kind}, but these rows are {self.kind}. "
                f"{_AUDITS_FOR[self.kind]}"
            )
        return context

    def _after_first_step(self) -> "AuditContext":
        # A step may work in place.
        X = deepcopy(self.X) if containers.can_be_rebuilt(self.X) else self.X
        first, *others = self.earlier
        return replace(self, earlier=others, X=first.transform(X))

    @cached_property
    def extractor_input(self) -> object:
        """The rows after the earlier steps."""
        return self._after_first_step().extractor_input if self.earlier else self.X

    @cached_property
    def prepared(self) -> Inputs:
        """The rows after the earlier steps, in the form that the network had in fit."""
        return self.predicate_set.prepare(self.extractor_input)

    # -- The network

    @property
    def extractor(self) -> PredicateExtractor | None:
        return self.steps[0] if isinstance(self.steps[0], PredicateExtractor) else None

    @cached_property
    def network_predicates(self) -> PredicateSet | None:
        """None for a learner that was fitted on, or is now given, a bare truth table."""
        predicate_set = self.steps[0].fitted_predicates()
        columns = list(getattr(self.X, "columns", ()))
        is_bare = predicate_set is not None and columns == list(predicate_set.conditions)
        return None if is_bare else predicate_set

    @property
    def predicate_set(self) -> PredicateSet:
        if self.network_predicates is None:
            raise TypeError(
                f"{self.caller} needs a network and its raw rows, not a bare truth table. Pass a "
                f"pipeline such as {_EXAMPLE}. For the rules alone, use evaluate."
            )
        return self.network_predicates

    def require_network(self) -> None:
        if not self.predicate_set.has_network or self.take(np.arange(1)).response.outputs is None:
            raise TypeError(
                f"{self.caller} runs the network, but this pipeline has no model that predicts "
                "classes. Without one, use evaluate, stability or top_examples."
            )

    @cached_property
    def colours(self) -> Colours | None:
        """How to show the rows, if they are images."""
        if self.kind != OTHER or not (self.network_predicates and self.predicate_set.has_network):
            return None
        if isinstance(last := self.steps[-1], CausalRegionGrounder):
            return last.colours()
        return Colours.if_images(self.predicate_set.network(), self.prepared)

    @cached_property
    def response(self) -> Response:
        return self.predicate_set.respond(self.extractor_input)

    @property
    def has_response(self) -> bool:
        """Whether a network has run on these rows already."""
        return "response" in vars(self) and self.predicate_set.has_network

    @property
    def outputs(self) -> Predictions:
        assert self.response.outputs is not None
        return self.response.outputs

    def activations(self, predicate: str) -> np.ndarray:
        """Return the activation of a predicate's neuron on each row."""
        table, values, columns, _ = self.response
        return np.array(values[:, columns[table.columns.get_loc(predicate)]].tolist(), dtype=float)

    # -- The rules

    @property
    def last(self) -> RuleClassifier:
        if not isinstance(last := self.steps[-1], RuleClassifier):
            raise TypeError(
                f"{self.caller} needs rules, so the pipeline must end in a DNFRuleLearner or a "
                f"grounder, not {type(last).__name__}. Without rules, use neuron_effects, "
                "word_effects or top_examples."
            )
        return last

    @cached_property
    def table(self) -> object:
        """What the last step receives."""
        table = self.extractor_input if self.network_predicates is None else self.response.table
        for step in self.steps[:-1]:
            if step is not self.extractor:
                table = step.transform(table)
        return table

    @property
    def rules(self) -> RuleSet:
        return self.given_rules or self.last.rules_

    @property
    def pipeline(self) -> Pipeline:
        """All the steps, for another audit. A copy of the last holds any given rules."""
        last = self.steps[-1]
        if self.given_rules is not None:
            last = copy(last)
            last.rules_ = self.given_rules
        return make_pipeline(*self.earlier, *self.steps[:-1], last)

    @cached_property
    def rule_rows(self) -> Rows:
        return self.rules.prepare(self.last.rule_input(self.table))

    @cached_property
    def rule_predictions(self) -> np.ndarray:
        return self.rules.predict(self.rule_rows)

    # -- The fit

    @property
    def fit_summaries(self) -> list[FitSummary | None]:
        return [step.fit_summary() for step in self.steps if isinstance(step, Step)]

    @cached_property
    def names_by_fitted_name(self) -> dict[str, str]:
        """X's columns, under the names that the fit knew them by. An array had only positions."""
        names, predictor = self.columns.columns, self.predicate_set.predictor
        was_array = predictor.columns is None and predictor.n_features is not None
        fitted = [f"x{i}" for i in range(len(names))] if was_array else names
        return dict(zip(fitted, names, strict=True))

    def one_hot_groups(self, fallback: Rows) -> list[OneHot]:
        """Return X's groups as the fit found them, or where it could not, as other rows show."""
        summary = self.fit_summaries[-1]
        if self.earlier or summary is None or summary.one_hot is None:
            groups = tuple(group.with_every_level() for group in one_hot_groups(fallback.inputs))
            names = {name: name for name in self.columns.columns}
        else:
            groups, names = summary.one_hot, self.names_by_fitted_name
        return [group.renamed(names) for group in groups if names.keys() >= set(group.columns)]

    @cached_property
    def seen_in_fit(self) -> np.ndarray | None:
        """Which rows equal one that some step was fitted on, or None if that cannot be told."""
        if self.network_predicates is None:
            return None
        masks = [None if fit is None else fit.includes(self.prepared) for fit in self.fit_summaries]
        known = [mask for mask in masks if mask is not None]
        return np.any(known, axis=0) if len(known) == len(masks) else None


def _check_rules(rules: object, last: RuleClassifier) -> None:
    if not isinstance(rules, RuleSet):
        raise TypeError(
            f"rules must be a RuleSet, got {rules!r:.60}. For a file, use RuleSet.load."
        )
    labels = [clause.label for clause in rules.clauses if clause.label is not None]
    if labels and not comparable(labels, classes := last.classes_.tolist()):
        raise ValueError(
            f"The rules predict labels such as {labels[0]!r}, but the pipeline's classes are "
            f"{classes!r:.200}. Use those."
        )


def some_of(total: int, count: int, rng: np.random.Generator | int = 0) -> np.ndarray:
    """Draw positions, in order, since some containers can only be read that way."""
    return np.sort(np.random.default_rng(rng).permutation(total)[:count])
