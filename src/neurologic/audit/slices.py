"""Where is the network wrong? A few short rules, found on some rows and confirmed on others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import hypergeom
from sklearn.base import BaseEstimator

from neurologic import search
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, make_rng
from neurologic._utils.intervals import fraction_of
from neurologic.audit.context import TABLE, TEXTS, AuditContext, some_of
from neurologic.audit.disclosure import without_identifiers
from neurologic.audit.evaluation import MAX_ROWS
from neurologic.data.inputs import as_passages
from neurologic.logic import Clause, Column, Compare, Condition, HasAny, RuleSet
from neurologic.logic.kinds import common_categories, kinds_of
from neurologic.logic.rows import Rows
from neurologic.logic.window import WindowedRows
from neurologic.predicates.training_words import shared_words
from neurologic.text.entries import split_entry
from neurologic.text.words import folded

WORSE = 1.5  # times the rate of errors elsewhere

_COLUMNS = ["where", "rules", "rows", "rate", "rate_low", "rate_high", "elsewhere", "of_errors"]
_FEWEST_ERRORS = 10
_MAX_FLAGS = 300
_SEARCHED_ERRORS, _SEARCHED_OTHERS = 1500, 2400  # so few that the search screens them all
_SIGNIFICANCE = 0.025


@one_call()
def error_slices(
    pipeline: BaseEstimator, X: object, y: ArrayLike, *, random_state: Seed = None
) -> pd.DataFrame:
    """Find up to three short rules for where the network's predictions differ from ``y``.

    Slices are found on half of the rows, and confirmed and measured on the other half. Errors at
    random give a slice in at most 1 of 40 calls, and fewer than 10 errors give none.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted. Slices name the columns of ``X``, the words of texts, or else predicates. They name
        no identifier, free text, rare category, or word of only one text.
    X : rows
        If there are over 100,000, a sample is used.
    y : array
        True labels, or another model's predictions, to see where the two models differ.
    random_state : int or RandomState, optional

    Returns
    -------
    DataFrame
        A row per slice, the most important first. ``where`` describes it, and ``rules`` is a
        ``RuleSet`` that gives True inside it. Of its ``rows`` in the second half, the fraction
        ``rate`` are errors, with the 95% interval ``rate_low`` to ``rate_high``. ``elsewhere`` is
        the rate outside it, and ``of_errors`` its fraction of all errors. Slices may overlap.
    """
    context = AuditContext.of(pipeline, X, "error_slices")
    context.require_network()
    indices = some_of(len(context.rows), MAX_ROWS)
    if (labels := context.labels_at(y, indices)) is None:
        raise ValueError("y is None. Pass the true labels, or another model's predictions.")
    truth = context.predicate_set.classes.translate(labels)
    context = context.take(indices)
    table = None
    if context.kind == TABLE:
        names = without_identifiers(context.columns, context.columns.columns)
        table = Rows(context.columns.frame(names)) if names else None
    return slices_of(context, table, context.outputs.predictions != truth, make_rng(random_state))


def slices_of(
    context: AuditContext,
    table: Rows | None,
    wrong: np.ndarray,
    rng: np.random.Generator,
    extra: Sequence[Any] = (),
) -> pd.DataFrame:
    """Describe the ``wrong`` rows by ``table``, or else by words or predicates, and ``extra``."""
    if wrong.sum() < _FEWEST_ERRORS or (terms := _terms_of(context, table, extra)) is None:
        return pd.DataFrame(columns=_COLUMNS)
    halves = np.argsort(rng.random(len(wrong)) + wrong)  # each gets half of the errors
    first, second = rng.permutation(halves[::2]), halves[1::2]
    # Sampling by outcome keeps the odds ratios, and all of a rare kind of error.
    errors, others = first[wrong[first]], first[~wrong[first]]
    searched = np.concatenate([errors[:_SEARCHED_ERRORS], others[:_SEARCHED_OTHERS]])
    clauses = terms.clauses(searched, wrong[searched], rng)

    wrong = wrong[second]
    is_free = np.ones(len(wrong), dtype=bool)
    records = []
    for clause in clauses:
        inside = clause.holds(terms.rows)[second]
        new = wrong[inside & is_free]  # overlapping an earlier slice must not confirm this one
        if not (len(new) and is_unusual(new.sum(), len(new), wrong[is_free], len(clauses))):
            continue
        if wrong[inside].mean() < WORSE * (elsewhere := wrong[~inside].mean()):
            continue
        is_free &= ~inside
        record = {"where": clause.premise, "rules": terms.rules(context, clause)}
        record |= {"rows": inside.sum(), **fraction_of("rate", wrong[inside])}
        records.append(record | {"elsewhere": elsewhere, "of_errors": inside[wrong].mean()})
    return pd.DataFrame(records, columns=_COLUMNS)


def is_unusual(errors: Any, rows: Any, wrong: np.ndarray, n_tried: int) -> Any:
    """Fisher's test. Among many groups some look bad by chance, so it is stricter for more."""
    return hypergeom.sf(errors - 1, len(wrong), wrong.sum(), rows) < _SIGNIFICANCE / n_tried


@dataclass
class _Terms:
    """What a slice may name: the columns of ``rows``, or else some conditions on them."""

    rows: Rows
    flags: Sequence[Condition] = ()

    def clauses(
        self, indices: np.ndarray, wrong: np.ndarray, rng: np.random.Generator
    ) -> list[Clause]:
        if self.flags:
            held = [flag.holds(self.rows)[indices] for flag in self.flags]
            table = Rows(np.array(held, dtype=float).T)
        else:
            table = Rows(_without_rare_categories(self.rows).iloc[indices])
        if not table.columns:
            return []
        numeric, categorical = kinds_of(table)
        found = search.find_slices(table, list(map(Column, numeric)), categorical, wrong, rng)
        return [Clause(tuple(self._restated(c, table) for c in parts), True) for parts in found]

    def _restated(self, condition: Condition, table: Rows) -> Condition:
        if not (self.flags and isinstance(condition, Compare)):
            return condition
        flag = self.flags[table.positions[condition.columns[0]]]
        return flag if condition.operator == ">" else ~flag

    def rules(self, context: AuditContext, clause: Clause) -> RuleSet:
        clauses = clause, Clause((), False)
        if isinstance(self.rows, WindowedRows):
            return RuleSet(clauses, window=self.rows.window)
        is_raw = context.kind == TABLE and set(clause.columns) <= set(context.columns.columns)
        return RuleSet(clauses, (context.columns if is_raw else self.rows).columns)


def _terms_of(context: AuditContext, table: Rows | None, extra: Sequence[Any]) -> _Terms | None:
    """Choose the terms that a reader knows best."""
    if table is not None:
        return _Terms(table)
    if context.network_predicates is None:
        return None
    flags: list[Condition]
    if context.kind == TEXTS:
        rules = None if context.earlier else getattr(context.steps[-1], "rules_", None)
        rows: Rows = WindowedRows(context.rows, rules and rules.window)
        public = shared_words(as_passages(context.rows))
        entries = rows.lexical.commonest(_MAX_FLAGS)
        flags = [HasAny(x, (x,)) for x in entries if folded(split_entry(x)[0]) in public]
    else:
        rows = Rows(context.response.table)
        flags = list(context.predicate_set.conditions.values())
    flags = [*extra[-_MAX_FLAGS:], *flags[:_MAX_FLAGS]]
    return _Terms(rows, flags) if flags else None


def _without_rare_categories(rows: Rows) -> pd.DataFrame:
    """Let the search see a rare category as the commonest one, so that no slice can name it."""
    numeric, categorical = kinds_of(rows)
    columns = {name: rows.numbers(name) for name in numeric}
    for name in categorical:
        if common := common_categories(rows, name):
            codes, values = rows.categories(name)
            allowed = set(common)
            shown = [value if value in allowed else common[0] for value in values]
            columns[name] = pd.Categorical(np.array([*shown, None], dtype=object)[codes])
    return pd.DataFrame(columns, index=range(len(rows)))
