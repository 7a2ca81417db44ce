"""TableGrounder: the steps that every grounder of tables takes."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from neurologic import search
from neurologic._utils.checks import (
    Seed,
    as_list,
    check_count,
    check_number,
    check_option,
    make_rng,
    suggestion,
)
from neurologic._utils.estimator import all_or_nothing
from neurologic._utils.progress import progress_bar
from neurologic._utils.warn import warn
from neurologic.data.inputs import Inputs
from neurologic.grounding.base import Grounder, Meaning
from neurologic.grounding.tabular.baselines import LinearModel, plain_tree
from neurologic.grounding.tabular.description import described, ready_to_describe
from neurologic.grounding.tabular.rare import without_rare
from neurologic.grounding.tabular.sample import Sample, Training, sample_rows
from neurologic.grounding.tabular.substitution import as_formula, substitute, true_cases
from neurologic.grounding.tabular.summary import ColumnSummary, summarise
from neurologic.grounding.tabular.synthetic import with_synthetic_rows
from neurologic.grounding.tabular.usage import Usage, check_columns_are_read, find_usage
from neurologic.logic import Clause, Column, Compare, Formula, MostPoints, RuleSet
from neurologic.logic.formulas import LONG_SUM
from neurologic.logic.kinds import kinds_of
from neurologic.logic.lexicons import LinePart
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets, shorten, simplify
from neurologic.predicates.truth_table import provenance_of
from neurologic.rules.assessment import LINEAR, Stage, size_of
from neurologic.rules.measures import balancing_weights
from neurologic.search.screening import columns_to_search

Grounding = Callable[[np.ndarray, np.random.Generator], RuleSet]  # from where a predicate holds

_GROUNDING_ROWS = 10_000
_SEARCH_FORMULAS = 16
_DEFAULT_LENGTH = 5
_PENALTY = 1e-4
_DIFFUSE_ERRORS = 2 / 3  # rules that leave more than this fraction of a constant's errors


@dataclass(kw_only=True, eq=False, repr=False)
class TableGrounder(Grounder):
    """Restate the hidden rules over a table's own columns. Subclass it, and write ``ground``.

    It grounds each predicate that the hidden rules use, and substitutes those formulas. Then it
    searches for rules that agree with the target, among the columns and those formulas, starting
    from a constant and from the substituted rules. Columns that the network does not read are left
    out of every stage.

    Parameters
    ----------
    describe : callable or transformer, optional
        From raw rows of any kind to a DataFrame of your own columns, such as the peak of a time
        series. The rules are then over those, and ``rules_`` reads that table. A transformer that
        is not fitted yet is cloned and fitted. No synthetic rows are made.
    exclude : list of column names, optional
        Columns that no rule may name, although the network reads them. The rules may then use
        columns that go with them instead.
    max_clauses : int, optional
        Counts the default clause too. Left unset, refinement takes the smallest size whose
        held-out fidelity is close to the best.
    max_length : int, optional
        Conditions per clause, of which an interval is two. Left unset, refinement stops at 5.
    refine : bool, default=True
        False gives the paper's method: substitution alone, cut to the caps.
    scope : {"all", "class"}, default="all"
        Ground a predicate on all rows, or as the paper does on those of its class.
    balance : float, default=0.25
        Refinement maximises ``(1 - balance) * fidelity + balance * balanced fidelity``. Raise it
        to serve a rare class better.
    synthetic_rows : int, default=20000
        How many new rows the network labels, for the groundings and for refinement. Most have one
        column from another row, which tells a column that it reads from a look-alike. 0 fits to
        real rows only, as does a fit with ``y`` or ``refine=False``.
    effort : float, default=1.0
        Scales the work that the search may do.
    random_state : int or RandomState, optional

    Attributes
    ----------
    rules_ : RuleSet
        The final rules over the columns.
    groundings_ : DataFrame
        Per ``predicate`` in the hidden rules: its ``formula`` as text, the same as ``rules`` that
        predict True or False, and its ``agreement`` with the predicate on the training rows.
    hidden_rules_, substituted_rules_ : RuleSet
        The earlier stages. ``evaluate`` compares all three on held-out rows.
    size_curve_ : DataFrame or None
        Where refinement chose the size: ``clauses``, ``conditions``, ``fidelity`` and
        ``balanced_fidelity`` on the fifth of the rows, real and synthetic, that it held out, and
        which was ``chosen``.
    n_synthetic_ : int
        The synthetic rows that the network labelled.
    """

    describe: Any = None
    exclude: Collection[Hashable] = ()
    max_clauses: int | None = None
    max_length: int | None = None
    refine: bool = True
    scope: str = "all"
    balance: float = 0.25
    synthetic_rows: int = 20_000
    effort: float = 1.0
    random_state: Seed = None

    unit = "column"
    surrogate_name = "a decision tree of as many clauses"
    _describe: Any = field(default=None, init=False)
    _linear: LinearModel | None = field(default=None, init=False)
    _summary = ColumnSummary()

    def ground(self, X: pd.DataFrame, holds: np.ndarray, rng: np.random.Generator) -> RuleSet:
        """Return rules over the columns of ``X`` that predict one predicate, as True or False.

        Parameters
        ----------
        X : DataFrame
            Up to 10,000 rows, real and synthetic, in random order. Column names are strings.
            With weights, rows are drawn by weight, and can repeat. It lacks the columns that the
            network does not read.
        holds : boolean array
            Whether the predicate holds on each. Both values occur.
        rng : numpy.random.Generator
            The source of any randomness.
        """
        raise NotImplementedError("Subclass TableGrounder and define ground(X, holds, rng).")

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Ground the hidden rules, and refine them for ``y`` or else the network's predictions.

        With ``sample_weight``, a synthetic row follows the real one that it was made from.
        """
        self._check_parameters()
        provenance, target, weights = self._start_fit(X, y, sample_weight)
        if self.describe is None and not provenance.rows.is_table:
            raise ValueError(
                f"{type(self).__name__} needs rows of a table. Pass as describe a function that "
                "makes one from these rows. For words, use CausalTokenGrounder."
            )
        predicates = self._predicates_to_ground()
        rng = make_rng(self.random_state)
        self._describe = ready_to_describe(self.describe, provenance.rows, target)
        rows = Rows(self.rule_input(X))
        training = Training(rows, X.loc[:, X.columns.isin(predicates)], target, weights)
        excluded = self._excluded(rows)

        # The products here are too small for threads, and workers would have fewer of them.
        with threadpool_limits(1, "blas"):
            sample = sample_rows(training, rng)
            usage = find_usage(self._predicate_set, self._describe, provenance.rows, rows, sample)
            sample = sample.without_columns(usage.unread)
            if excluded.issuperset(sample.frame):
                raise ValueError("exclude leaves no column that the network reads. Exclude fewer.")
            if y is None:
                sample = self._with_outputs(sample, provenance.rows)
            # A made-up description belongs to no input that the network could label.
            if self.refine and self.synthetic_rows and y is None and self.describe is None:
                sample = with_synthetic_rows(sample, self._predicate_set, self.synthetic_rows, rng)
            self.n_synthetic_ = sample.n_synthetic
            self._fit_rules(training, sample.without_columns(excluded), usage, rng)
            reader = self._predicate_set if self.describe is None else None
            self._summary = summarise(rows, sample, usage, self.rules_, excluded, reader)
            self._fit_baselines(sample)
        return self

    def _fit_rules(
        self, training: Training, sample: Sample, usage: Usage, rng: np.random.Generator
    ) -> None:
        rows, truth, target, weights = training
        self.size_curve_: pd.DataFrame | None = None
        self.groundings_ = self._measured(self._ground(sample, rng), rows, truth, weights)
        real = RowSets(sample.rows, sample.weights[: len(sample.rows)])
        groundings = self.groundings_.set_index("predicate")["rules"].to_dict()
        substituted = simplify(substitute(self.hidden_rules_, groundings, real), real)
        clauses = self._refine(substituted, real, sample, rng)
        self.substituted_rules_ = self._rule_set(substituted, rows, target, weights)
        if self.synthetic_rows:
            stages = [self.substituted_rules_, RuleSet(tuple(clauses)), *self.groundings_["rules"]]
            check_columns_are_read(stages, usage)
        self._set_rules(clauses, rows, target, weights)
        if self.refine:
            _warn_if_diffuse(self.rules_, sample, self.max_clauses)

    def _predicates_to_ground(self) -> list[str]:
        if any(isinstance(p, MostPoints) for c in self.hidden_rules_.clauses for p in c.conditions):
            raise ValueError(
                f"{type(self).__name__} cannot ground rules that count points. Give the learner "
                "method='vote' or 'tree', or use ScorecardGrounder."
            )
        return self.hidden_rules_.used_columns

    def _with_outputs(self, sample: Sample, raw: Inputs) -> Sample:
        """Add the network's outputs, for a subclass that needs more than its predictions."""
        return sample

    def _excluded(self, rows: Rows) -> set[str]:
        names = [] if self.exclude is None else list(map(str, as_list(self.exclude)))
        if absent := [name for name in names if name not in rows.positions]:
            hint = suggestion(absent[0], rows.columns)
            raise ValueError(f"exclude names {absent}, which are not columns of the table.{hint}")
        return set(names)

    def baselines(self, X: Any) -> dict[str, Stage]:
        linear = {} if self._linear is None else {LINEAR: (self._linear, self.rule_input(X))}
        return {**super().baselines(X), **linear}

    @property
    def has_described_columns(self) -> bool:
        """Whether the rules read the columns that ``describe`` makes, instead of the raw ones."""
        return self._describe is not None

    def column_summary(self) -> ColumnSummary:
        return self._summary

    def familiar_conditions(self) -> tuple[LinePart, ...]:
        """Return what a row must meet to be like the training rows."""
        if self._summary.familiar is None:
            raise ValueError("This grounder was stored without its columns' ranges. Fit it again.")
        return self._summary.familiar

    def _fit_baselines(self, sample: Sample) -> None:
        self._surrogate, self._linear = None, None
        if self._summary.usable:
            sample = sample._replace(frame=sample.frame[self._summary.usable])
            self._surrogate = plain_tree(sample, size_of(self.rules_)["clauses"])
            self._linear = LinearModel.fit(sample)

    def rule_input(self, X: Any) -> Any:
        rows = super().rule_input(X)
        if self._describe is None:
            return rows
        raw = rows if provenance_of(X) else self._predicate_set.prepare(X)
        return described(self._describe, raw)

    def _check_parameters(self) -> None:
        describe = self.describe
        if not (describe is None or callable(describe) or hasattr(describe, "transform")):
            raise TypeError(f"describe must be a function or a transformer, got {describe!r:.80}.")
        check_count("max_clauses", self.max_clauses, optional=True)
        check_count("max_length", self.max_length, optional=True)
        check_option("refine", self.refine, (True, False))
        check_option("scope", self.scope, ("all", "class"))
        check_number("balance", self.balance, 0, 1)
        check_count("synthetic_rows", self.synthetic_rows, 0)
        check_number("effort", self.effort, 0, 1000)

    def _grounding_on(self, X: pd.DataFrame) -> Grounding:
        return lambda holds, rng: self.ground(X.copy(deep=False), holds, rng)

    def _ground(self, sample: Sample, rng: np.random.Generator) -> dict[str, list[Clause]]:
        """Ground each predicate on all the rows, or on those of its class."""
        scopes: Mapping = {None: list(sample.truth)}
        if self.scope == "class":
            scopes = self._predicate_set.names_by_class()
        groundings = {}
        with progress_bar("Grounding predicates", sample.truth.shape[1], "predicate") as bar:
            for label, names in scopes.items():
                indices = sample.drawn(_GROUNDING_ROWS, label, rng)
                X = sample.frame.iloc[indices].reset_index(drop=True)
                ground, rows = self._grounding_on(X), Rows(X)
                for name in sample.truth.columns.intersection(names):
                    holds = sample.truth[name].to_numpy()[indices]
                    clauses = [Clause((), bool(holds.all()))]
                    if holds.any() and not holds.all():
                        clauses = without_rare(_checked(ground(holds, rng), rows), sample.rows)
                    groundings[name] = true_cases(RuleSet(tuple(clauses)), RowSets(rows))
                    bar.update()
        return groundings

    def _measured(
        self, cases: dict[str, list[Clause]], rows: Rows, truth: pd.DataFrame, weights: np.ndarray
    ) -> pd.DataFrame:
        labels = self._predicate_set.predicates.set_index("name")["class"]
        table = []
        for name, clauses in cases.items():
            rules = RuleSet(tuple(clauses), rows.columns).measured(rows, truth[name], weights)
            agreement = sum((c.coverage or 0) * (c.precision or 0) for c in rules.clauses)
            table.append((name, labels[name], as_formula(rules), agreement, rules))
        return pd.DataFrame(table, columns=["predicate", "class", "formula", "agreement", "rules"])

    def _refine(
        self, substituted: list[Clause], real: RowSets, sample: Sample, rng: np.random.Generator
    ) -> list[Clause]:
        """Search from the substituted rules, or without refinement only cut them to the caps."""
        target = sample.target[: len(sample.rows)]
        if not self.refine or self.max_clauses == 1:
            return shorten(substituted, real, target, self.max_clauses, self.max_length)
        length = self.max_length or _DEFAULT_LENGTH
        substituted = shorten(_among(substituted, target), real, target, max_length=length)
        start = partial(shorten, substituted, real, target)
        labels, codes = np.unique(sample.target, return_inverse=True)
        weights = balancing_weights(codes, self.balance, sample.weights)
        rows = Rows(sample.frame)
        cuts = self._cuts(rows, self._formulas(rows, codes), codes, rng)
        refinement = search.Refinement(cuts, labels, codes, weights, length, self.effort, start)
        if self.max_clauses is None:
            clauses, self.size_curve_ = refinement.by_size(sample.origins, len(sample.rows))
        else:
            clauses = refinement.at_size(self.max_clauses)
        clauses = without_rare(clauses, sample.rows)
        # A reader needs no clause that only synthetic rows reach. A condition that only they need
        # must stay, since it may be the very one that the network reads.
        reached = RowSets(sample.rows).decided(clauses)
        clauses = [c for c, rows in zip(clauses, reached, strict=True) if rows or not c.conditions]
        return simplify(clauses, RowSets(rows))

    def _formulas(self, rows: Rows, codes: np.ndarray) -> list[Formula]:
        """Return what to put thresholds on: the likeliest columns, and what the groundings use."""
        numeric = columns_to_search(rows, codes).numeric
        formulas: list[Formula] = [Column(name) for name in numeric]
        for rules in self.groundings_["rules"]:
            for clause in rules.clauses:
                formulas += [c.formula for c in clause.conditions if isinstance(c, Compare)]
        return list(dict.fromkeys(formulas))[: len(numeric) + _SEARCH_FORMULAS]

    def _cuts(
        self, rows: Rows, formulas: list[Formula], codes: np.ndarray, rng: np.random.Generator
    ) -> "search.Cuts":
        penalty = max(_PENALTY, 1.5 / len(rows))
        return search.Cuts(rows, formulas, kinds_of(rows).categorical, penalty, rng)

    def _grounded_rules(self) -> dict[str, RuleSet]:
        final = "refined rules" if self.refine else "final rules"
        return {"substituted rules": self.substituted_rules_, final: self.rules_}

    def meanings(self, table: Any, predicates: list[str]) -> dict[str, Meaning]:
        rows = self.rule_input(table)
        meanings = {}
        for entry in self.groundings_.set_index("predicate").loc[predicates].itertuples():
            agreement = np.mean(entry.rules.predict(rows) == table[entry.Index])
            cases = "\nor ".join(case.premise for case in entry.rules.clauses[:-1]) or entry.formula
            text = f"This formula matches the predicate on {agreement:.1%} of the rows:\n{cases}"
            meanings[entry.Index] = Meaning(text, entry.rules.used_columns)
        return meanings


def _checked(rules: object, rows: Rows) -> tuple[Clause, ...]:
    """Return the clauses that a subclass's ``ground`` gave."""
    if not isinstance(rules, RuleSet) or any(c.label not in (True, False) for c in rules.clauses):
        raise TypeError(f"ground must return a RuleSet of True and False, got {rules!r:.200}.")
    if absent := [name for name in rules.used_columns if name not in rows.positions]:
        raise ValueError(
            f"ground returned rules over {absent}, which are not in its X. Use only X.columns: "
            "the columns that the network reads and that rules can use."
        )
    return rules.clauses


def _among(clauses: list[Clause], target: np.ndarray) -> list[Clause]:
    """Leave out the classes that the hidden rules know and the target lacks."""
    labels = pd.unique(target).tolist()
    default = clauses[-1] if clauses[-1].label in labels else Clause((), labels[0])
    return [*(clause for clause in clauses[:-1] if clause.label in labels), default]


def _warn_if_diffuse(rules: RuleSet, sample: Sample, max_clauses: int | None) -> None:
    """Suggest a long sum where there are many numbers, and the rules add little to a guess."""
    rows = Rows(sample.frame)
    sizes = np.bincount(pd.factorize(sample.target)[0], sample.weights)
    has_sum = any(len(c.columns) > LONG_SUM for clause in rules.clauses for c in clause.conditions)
    lacks_clauses = max_clauses is not None and max_clauses < len(sizes)
    if has_sum or lacks_clauses or len(kinds_of(rows).numeric) <= LONG_SUM:
        return
    fidelity = np.average(rules.predict(rows) == sample.target, weights=sample.weights)
    baseline = sizes.max() / sizes.sum()
    if 1 - fidelity > _DIFFUSE_ERRORS * (1 - baseline):
        warn(
            f"These rules do little better than a constant, if at all: {fidelity:.1%} against "
            f"{baseline:.1%}, on the rows searched. If a class is rare, pass more rows of it. If "
            "the network weighs many columns a little, a long sum does better: "
            f"SynthesisGrounder(max_columns=32, max_clauses={len(sizes)}, max_length=1)."
        )
