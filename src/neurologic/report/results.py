"""The results of every audit that applies to a pipeline, gathered for one report."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurologic._utils.checks import make_rng
from neurologic._utils.intervals import fraction_of
from neurologic.audit.columns import column_effects_of
from neurologic.audit.context import TABLE, TEXTS, AuditContext, some_of
from neurologic.audit.disclosure import quotable_columns, quotable_table
from neurologic.audit.evaluation import MAX_ROWS, assess, groups_of
from neurologic.audit.failures import failure_rules, natural_groups, weak_groups
from neurologic.audit.neurons import neuron_effects_of
from neurologic.audit.words import edits_of, word_effects_of
from neurologic.grounding.words.base import TextGrounder
from neurologic.logic import RuleSet
from neurologic.logic.display import printed_clause
from neurologic.logic.rows import Rows, Scalar
from neurologic.models.runtime.sizes import is_out_of_memory
from neurologic.rules.assessment import Assessment

Record = dict[str, Any]
Seed = int | np.random.RandomState | None

_PATCHED_ROWS = 300  # of texts or images
_TESTED_WORDS = 16
_TEXTS_PER_WORD = 40


@dataclass
class AuditResults:
    context: AuditContext
    y: np.ndarray | None
    groups: pd.DataFrame | None
    n_given: int
    positions: np.ndarray  # of the rows in X. Its index is never shown, since it may name people.
    random_state: Seed
    columns: pd.DataFrame | None = None
    neurons: pd.DataFrame | None = None
    words: pd.DataFrame | None = None
    word_classes: dict[str, Scalar] = field(default_factory=dict)  # according to the rules
    errors: dict[str, str] = field(default_factory=dict)  # the type of error, by kind of effect

    @classmethod
    def of(cls, context: AuditContext, y: ArrayLike | None, by: object, random_state: Seed) -> Self:
        count = len(context.rows)
        indices = some_of(count, MAX_ROWS, np.random.default_rng(0))
        labels = None if y is None else context.checked(y)[indices]
        groups = None if by is None else groups_of(context, by).iloc[indices]
        return cls(context.take(indices), labels, groups, count, indices, random_state)

    def measure_effects(self, words: Collection[str] | None) -> None:
        """Run the interventions on columns, words and neurons that apply to this pipeline."""
        context = self.context
        if words is not None:
            self.words = word_effects_of(context, edits_of(words))
        if self.reference != "network" or not context.predicate_set.has_network:
            return
        if self.is_table:
            with self._recording_errors("column"):
                self.columns = column_effects_of(context, make_rng(self.random_state))
        if words is None and isinstance(context.last, TextGrounder):
            self.word_classes = context.last.leading_words(context.rule_rows, _TESTED_WORDS)
        if self.word_classes:
            edits = dict.fromkeys(self.word_classes)
            with self._recording_errors("word"):
                self.words = word_effects_of(context, edits, _TEXTS_PER_WORD)
        count = None if self.is_table else _PATCHED_ROWS
        with self._recording_errors("neuron"):
            self.neurons = neuron_effects_of(context, make_rng(self.random_state), count)

    @contextmanager
    def _recording_errors(self, kind: str) -> Iterator[None]:
        """A network may refuse edited rows. The rest of the report still stands, and says so."""
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.errors[kind] = type(error).__name__

    @cached_property
    def assessment(self) -> Assessment:
        return assess(self.context, self.y)

    @cached_property
    def stages(self) -> pd.DataFrame:
        return self.as_agreement(self.assessment.table())

    def as_agreement(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Rename the columns of fidelity, or of accuracy where no network predicts."""
        return scores.rename(columns=lambda c: c.replace(self.assessment.measure, "agreement"))

    @property
    def final_stage(self) -> str:
        stages = reversed(self.assessment.stages.items())
        return next(name for name, rules in stages if rules is self.context.rules)

    @cached_property
    def agrees(self) -> np.ndarray:
        return self.assessment.predicted[self.final_stage] == self.assessment.expected

    @cached_property
    def clauses(self) -> list[Record]:
        return self.score_clauses(self.context.rules, self.context.rule_rows)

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

    @cached_property
    def quotable_columns(self) -> list[str]:
        return quotable_columns(self.context)

    @cached_property
    def quotable_table(self) -> Rows | None:
        return quotable_table(self.context, self.quotable_columns)

    @cached_property
    def weak_groups(self) -> pd.DataFrame:
        """Groups with low agreement: first those of ``by``, then a table's own categories."""
        candidates = [] if self.groups is None else [_combined(self.groups)]
        if self.context.network_predicates is not None:
            candidates.append(natural_groups(self.quotable_table))
        weak = [weak_groups(groups, self.agrees) for groups in candidates or [pd.DataFrame()]]
        return pd.concat(weak).drop_duplicates("by")

    @cached_property
    def failure_rules(self) -> pd.DataFrame:
        rng = make_rng(self.random_state)
        return failure_rules(self.context, self.quotable_table, ~self.agrees, rng)

    @property
    def is_table(self) -> bool:
        return self.context.kind == TABLE

    @property
    def n_rows(self) -> int:
        return len(self.context.rows)

    @property
    def reference(self) -> str:
        """What the rules are compared with."""
        return "network" if self.assessment.measure == "fidelity" else "labels"

    @property
    def unit(self) -> str:
        if self.context.colours is not None:
            return "image"
        return "text" if self.context.kind == TEXTS else "row"

    @property
    def rows_checked(self) -> str:
        """A phrase such as "1,500 held-out rows"."""
        seen = self.context.seen_in_fit
        held_out = "" if seen is None or seen.any() else "held-out "
        return f"{self.n_rows:,} {held_out}{self.unit}s"

    def name_of(self, label: Scalar) -> Scalar:
        return self.context.rules.class_names.get(label, label)


def _combined(groups: pd.DataFrame) -> pd.DataFrame:
    if groups.shape[1] == 1:
        return groups
    values = [" and ".join(map(str, row)) for row in groups.itertuples(index=False)]
    return pd.DataFrame({" and ".join(map(str, groups.columns)): values})
