"""Putting to the network each question that fits it, for one report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neurologic._utils.checks import make_rng
from neurologic._utils.intervals import fraction_of
from neurologic.audit.columns import column_effects_of
from neurologic.audit.context import TABLE, TEXTS, AuditContext, some_of
from neurologic.audit.disclosure import quotable_columns, quotable_table
from neurologic.audit.evaluation import MAX_ROWS, Assessment, groups_of
from neurologic.audit.failures import failure_rules, natural_groups, weak_groups
from neurologic.audit.neurons import neuron_effects_of
from neurologic.audit.words import edits_of, word_effects_of
from neurologic.grounding.words.base import TextGrounder
from neurologic.logic import RuleSet
from neurologic.logic.display import laid_out
from neurologic.logic.rows import Rows
from neurologic.models.runtime.sizes import is_out_of_memory

_neurologicN_ROWS = 300  # of texts or images
_WORDS, _TEXTS_A_WORD = 16, 40


@dataclass
class AuditResults:
    context: AuditContext
    y: np.ndarray | None
    groups: pd.DataFrame | None
    n_given: int
    positions: np.ndarray  # of the rows in X. Its index is never shown, since it may name people.
    random_state: Any
    columns: pd.DataFrame | None = None
    neurons: pd.DataFrame | None = None
    words: pd.DataFrame | None = None
    credited: dict[str, Any] = field(default_factory=dict)  # the class that the rules give a word
    failed: dict[str, str] = field(default_factory=dict)  # why a question could not be put

    @classmethod
    def of(cls, context: AuditContext, y: Any, by: Any, random_state: Any) -> "AuditResults":
        count = len(context.rows)
        at = some_of(count, MAX_ROWS, np.random.default_rng(0))
        y = None if y is None else context.checked(y)[at]
        groups = None if by is None else groups_of(context, by).iloc[at]
        return cls(context.take(at), y, groups, count, at, random_state)

    def query_the_network(self, words: Any) -> None:
        context, seed = self.context, self.random_state
        if words is not None:
            edits = edits_of(words)
            self.words = word_effects_of(context, edits)
        if self.judge != "network" or not context.predicate_set.has_network:
            return
        if context.kind == TABLE:
            self.columns = self._tried(
                "columns", lambda: column_effects_of(context, make_rng(seed))
            )
        if words is None and isinstance(context.last, TextGrounder):
            self.credited = context.last._leading_words(context.rule_rows, _WORDS)
        if self.credited:
            edits = dict.fromkeys(self.credited)
            self.words = self._tried(
                "words", lambda: word_effects_of(context, edits, _TEXTS_A_WORD)
            )
        count = None if context.kind == TABLE else _neurologicN_ROWS
        self.neurons = self._tried(
            "neurons", lambda: neuron_effects_of(context, make_rng(seed), count)
        )

    def _tried(self, what: str, question: Callable[[], pd.DataFrame]) -> pd.DataFrame | None:
        """A network may refuse edited rows. The rest of the report still stands, and says so."""
        try:
            return question()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            # The message may quote a row, so the page gives only the kind of error.
            self.failed[what] = (
                f"The attempt ended in a {type(error).__name__}. For its message, call "
                f"neurologic.{what.removesuffix('s')}_effects."
            )
            return None

    @cached_property
    def assessment(self) -> Assessment:
        return Assessment.of(self.context, self.y)

    @cached_property
    def stages(self) -> pd.DataFrame:
        return self.assessment.overall().rename(columns=self._as_agreement)

    @cached_property
    def by_group(self) -> pd.DataFrame | None:
        if self.groups is None:
            return None
        return self.assessment.by_group(self.groups).rename(columns=self._as_agreement)

    def _as_agreement(self, column: str) -> str:
        return column.replace(self.assessment.measure, "agreement")

    @property
    def final_stage(self) -> str:
        return next(
            n for n, one in reversed(self.assessment.stages.items()) if one is self.context.rules
        )

    @cached_property
    def agrees(self) -> np.ndarray:
        return self.assessment.predicted[self.final_stage] == self.assessment.expected

    @cached_property
    def clauses(self) -> list[dict[str, Any]]:
        return self.measured(self.context.rules, self.context.rule_rows)

    def measured(self, rules: RuleSet, rows: Any) -> list[dict[str, Any]]:
        """Return each clause with the rows that it decides, and its agreement on those."""
        deciding, records = rules.decide(rows), []
        for index, clause in enumerate(rules.clauses):
            agrees = self.assessment.expected[deciding == index] == clause.label
            shown = {"conditions": laid_out(clause, "\n"), "label": self.name_of(clause.label)}
            counts = {"rows": len(agrees), "coverage": len(agrees) / len(deciding)}
            records.append(
                {"number": index + 1, **shown, **counts, **fraction_of("agreement", agrees)}
            )
        return records

    @cached_property
    def quotable_columns(self) -> list[str]:
        return quotable_columns(self.context)

    @cached_property
    def quotable_table(self) -> Rows | None:
        return quotable_table(self.context, self.quotable_columns)

    @cached_property
    def weak_groups(self) -> pd.DataFrame:
        """Those that were asked about come first, and then any that a table's columns show."""
        candidates = [] if self.groups is None else [_combined(self.groups)]
        if self.context.network_predicates is not None:
            candidates.append(natural_groups(self.quotable_table))
        found = [weak_groups(one, self.agrees) for one in candidates or [pd.DataFrame()]]
        return pd.concat(found).drop_duplicates("by")

    @cached_property
    def failure_rules(self) -> pd.DataFrame:
        rng = make_rng(self.random_state)
        return failure_rules(self.context, self.quotable_table, ~self.agrees, rng)

    # -- Words for things

    @property
    def n_rows(self) -> int:
        return len(self.context.rows)

    @property
    def judge(self) -> str:
        return "network" if self.assessment.measure == "fidelity" else "labels"

    @property
    def unit(self) -> str:
        if self.context.colours is not None:
            return "image"
        return "text" if self.context.kind == TEXTS else "row"

    @property
    def rows_are(self) -> str:
        seen = self.context.seen_in_fit
        return f"{self.unit}s" if seen is None or seen.any() else f"held-out {self.unit}s"

    def name_of(self, label: Any) -> Any:
        return self.context.rules.class_names.get(label, label)


def _combined(groups: pd.DataFrame) -> pd.DataFrame:
    if groups.shape[1] == 1:
        return groups
    values = [" and ".join(map(str, row)) for row in groups.itertuples(index=False)]
    return pd.DataFrame({" and ".join(map(str, groups.columns)): values})
