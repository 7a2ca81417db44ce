"""The results of every audit that applies to a pipeline, gathered for one report."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from neurologic._utils.checks import Seed, make_rng
from neurologic._utils.intervals import fraction_of
from neurologic.audit.columns import column_effects
from neurologic.audit.context import TABLE, AuditContext, some_of
from neurologic.audit.disclosure import quotable_columns, quotable_table
from neurologic.audit.evaluation import MAX_ROWS, assess, groups_of
from neurologic.audit.failures import failure_rules, natural_groups, weak_groups
from neurologic.audit.groups import binned, flips_of, outcomes_of
from neurologic.audit.neurons import neuron_effects
from neurologic.audit.predicates import predicate_effects
from neurologic.audit.slices import slices_of
from neurologic.audit.words import effects_of_terms, word_effects
from neurologic.grounding.base import Grounder
from neurologic.grounding.words.base import TextGrounder
from neurologic.logic import RuleSet
from neurologic.logic.display import printed_clause
from neurologic.logic.rows import Scalar
from neurologic.models.runtime.sizes import is_out_of_memory

Record = dict[str, Any]

_TESTED_WORDS = 16
_RARE_TEXTS, _INSERTED_TEXTS = 30, 200
_WHOLE_LAYER = 0.8  # of its neurons


class AuditResults:
    """Every report has what ``__init__`` measures. ``measure_effects`` adds the interventions."""

    def __init__(self, given: AuditContext, y: ArrayLike | None, by: object, seed: Seed) -> None:
        self.random_state = seed
        self.n_given = len(given.rows)
        # Rows go by their positions in X. Its index is never shown, since it may name people.
        self.positions = some_of(self.n_given, MAX_ROWS)
        self.n_sampled = len(self.positions)
        self.abstains = any(clause.label is None for clause in given.rules.clauses)
        if self.abstains:
            self.positions = self.positions[pd.notna(given.take(self.positions).rule_predictions)]
        if not len(self.positions):
            raise ValueError(
                "The rules answer none of the rows of X, so there is nothing to check."
            )
        self.n_rows = len(self.positions)
        self._by = None if by is None else groups_of(given, by).iloc[self.positions]
        self.groups = None if self._by is None else binned(self._by)
        self.context = context = given.take(self.positions)
        self.grounder = context.last if isinstance(context.last, Grounder) else None
        self.assessment = assess(context, given.labels_at(y, self.positions))

        self.is_table = context.kind == TABLE
        self.unit = context.unit
        fitted = context.network_predicates
        self.feature = "neuron" if fitted is None or fitted.concepts is None else "concept"
        seen = context.seen_in_fit
        held_out = "" if seen is None or seen.any() else "held-out "
        self.rows_checked = f"{self.n_rows:,} {held_out}{self.unit}s"
        self.rows_checked += " that get an answer" if self.abstains else ""

        self.reference = "network" if self.assessment.measure == "fidelity" else "labels"
        self.stages = self.as_agreement(self.assessment.table())
        stages = reversed(self.assessment.stages.items())
        self.final_stage = next(name for name, rules in stages if rules is context.rules)
        self.predicted = self.assessment.predicted[self.final_stage]
        self.agrees = self.predicted == self.assessment.expected
        self.has_one_class = len(pd.unique(self.assessment.expected)) == 1
        self.clauses = self.score_clauses(context.rules, context.rule_rows)

        self.quotable_columns = quotable_columns(context)
        table = quotable_table(context, self.quotable_columns)
        self.failure_rules = failure_rules(context, table, ~self.agrees, make_rng(seed))
        # The groups of ``by`` come first, and then a table's own categories.
        weak = [weak_groups(_combined(self.groups), self.agrees)]
        if table is not None and context.network_predicates is not None:
            weak.append(weak_groups(natural_groups(table), self.agrees))
        self.weak_groups = pd.concat(weak).drop_duplicates("by")

        self.error_slices: pd.DataFrame | None = None
        self.outcomes: pd.DataFrame | None = None
        truth = self.assessment.truth
        if truth is not None:
            wrong = self.assessment.expected != truth
            self.error_slices = slices_of(context, table, wrong, make_rng(seed))
        if self.groups is not None and self.reference == "network" and fitted is not None:
            self.outcomes = outcomes_of(context, self.groups, truth, None)

        self.columns: pd.DataFrame | None = None
        self.neurons: pd.DataFrame | None = None
        self.concepts: pd.DataFrame | None = None
        self.words: pd.DataFrame | None = None
        self.word_classes: dict[str, Scalar] = {}  # according to the rules
        self.errors: dict[str, str] = {}  # the type of error, by the name of the audit

    def measure_effects(self, words: Collection[str] | None) -> None:
        """Run the interventions on columns, words, and neurons or concepts, where they apply."""
        context = self.context

        def attempt(audit: Callable[..., pd.DataFrame], **options: object) -> pd.DataFrame | None:
            with self._noting_errors(audit.__name__):
                return audit(context.pipeline, context, **options)
            return None

        if words is not None:
            self.words = _term_effects(context, words)
        if self.reference != "network" or not context.predicate_set.has_network:
            return
        if self._by is not None:
            with self._noting_errors("group_outcomes"):
                flips = flips_of(context, self._by, self.random_state)
                self.outcomes = outcomes_of(context, self._by, self.assessment.truth, flips)
        if self.is_table:
            self.columns = attempt(column_effects, random_state=self.random_state)
        if words is None and isinstance(context.last, TextGrounder):
            self.word_classes = context.last.leading_words(context.rule_rows, _TESTED_WORDS)
        if self.word_classes:
            self.words = attempt(word_effects, words=list(self.word_classes), max_texts=40)
        if self.feature == "concept":
            self.concepts = attempt(predicate_effects, random_state=self.random_state)
        elif not self.has_one_class:  # neurons are patched with another class's activations
            count = None if self.is_table else 300
            self.neurons = attempt(neuron_effects, max_rows=count, random_state=self.random_state)

    @contextmanager
    def _noting_errors(self, audit: str) -> Iterator[None]:
        """A network may refuse edited rows. The rest of the report still stands."""
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.errors[audit] = type(error).__name__

    @property
    def patches_whole_layer(self) -> bool:
        """Whether so many neurons were patched that the control has nearly the same ones."""
        layer = self.context.predicate_set.layer
        if self.neurons is None or layer is None or layer.layout.width is None:
            return False
        return bool(self.neurons["neurons"].max() >= _WHOLE_LAYER * layer.layout.width)

    def as_agreement(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Rename the columns of fidelity, or of accuracy where no network predicts."""
        return scores.rename(columns=lambda c: c.replace(self.assessment.measure, "agreement"))

    def score_clauses(self, rules: RuleSet, rows: object) -> list[Record]:
        """Return each clause with the number of rows that it decides, and its agreement on them."""
        deciding = rules.decide(rows)
        records = []
        for number, clause in enumerate(rules.clauses):
            agrees = self.assessment.expected[deciding == number] == clause.label
            printed = printed_clause(number, clause, self.context.rules.class_names)._asdict()
            counts = {"rows": len(agrees), "coverage": len(agrees) / len(deciding)}
            records.append(printed | counts | fraction_of("agreement", agrees))
        return records

    def name_of(self, label: Scalar | None) -> Scalar:
        return "abstain" if label is None else self.context.rules.class_names.get(label, label)


def _term_effects(context: AuditContext, words: Collection[str]) -> pd.DataFrame:
    """Test the user's terms where they occur, and insert those that few texts hold."""
    effects = effects_of_terms(context, words)
    rare = effects["word"][effects["texts"] < _RARE_TEXTS].unique().tolist()
    if isinstance(words, Mapping) or not rare:
        return effects
    inserted = effects_of_terms(context, rare, insert=True, max_texts=_INSERTED_TEXTS)
    return pd.concat([effects[effects["texts"] > 0], inserted], ignore_index=True)


def _combined(groups: pd.DataFrame | None) -> pd.DataFrame:
    """Return at most one column, whose values name each combination of groups."""
    if groups is None or groups.shape[1] == 1:
        return pd.DataFrame(groups)
    values = [" and ".join(map(str, row)) for row in groups.itertuples(index=False)]
    return pd.DataFrame({" and ".join(map(str, groups.columns)): values})
