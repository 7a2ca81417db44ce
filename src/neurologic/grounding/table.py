"""TableGrounder: the steps that every grounder of tables takes."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from neurologic._checks import check_count, check_number, check_option, make_rng
from neurologic._estimator import all_or_nothing
from neurologic._progress import progress_bar
from neurologic.grounding.base import Grounder
from neurologic.grounding.columns.description import described, ready_to_describe
from neurologic.grounding.columns.kinds import kinds_of
from neurologic.grounding.columns.sample import MAX_CELLS, Sample, sample_rows
from neurologic.grounding.columns.screening import by_relevance
from neurologic.grounding.columns.substitution import as_formula, substitute
from neurologic.grounding.columns.synthetic import rows_near, unread_columns
from neurologic.grounding.search.cuts import Cuts
from neurologic.grounding.search.refinement import Refinement
from neurologic.logic import Clause, Column, Compare, Formula, RuleSet
from neurologic.logic.display import Html, frame_html
from neurologic.logic.rows import Rows
from neurologic.logic.simplify import RowSets, shorten, simplify
from neurologic.predicates.table import source_of
from neurologic.rules.base import target_of
from neurologic.rules.measures import balancing_weights

_GROUNDING_ROWS = 10_000
SEARCH_COLUMNS = 48
_SEARCH_FORMULAS = 16
_DEFAULT_LENGTH = 5
_PENALTY = 1e-4


class TableGrounder(Grounder):
    """Restate the hidden rules over a table's own columns. Subclass it, and write ``ground``.

    It grounds each predicate that the hidden rules use, and substitutes those formulas. Then it
    searches for rules that agree with the target, among the columns and those formulas. The search
    starts from the substituted rules only if ``max_clauses`` is set.

    Parameters
    ----------
    describe : callable or transformer, optional
        From raw rows of any kind to a DataFrame of your own columns, such as the peak of a time
        series. The rules are then over those, and ``rules_`` reads that table. A transformer that
        is not fitted yet is cloned and fitted. No synthetic rows are made.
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
        When it explains a network, refinement tops the real rows up to this many with rows near
        them that the network labels. 0 uses real rows only.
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
        ``balanced_fidelity`` on the fifth of the rows that it held out, and which was ``chosen``.
    n_synthetic_ : int
        The synthetic rows that the network labelled.
    """

    _describe: Any = None

    def __init__(
        self,
        *,
        describe: Any = None,
        max_clauses: int | None = None,
        max_length: int | None = None,
        refine: bool = True,
        scope: str = "all",
        balance: float = 0.25,
        synthetic_rows: int = 20_000,
        effort: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.describe = describe
        self.max_clauses = max_clauses
        self.max_length = max_length
        self.refine = refine
        self.scope = scope
        self.balance = balance
        self.synthetic_rows = synthetic_rows
        self.effort = effort
        self.random_state = random_state

    def ground(self, X: pd.DataFrame, holds: np.ndarray, rng: np.random.Generator) -> RuleSet:
        """Return rules over the columns of ``X`` that predict one predicate, as True or False.

        Parameters
        ----------
        X : DataFrame
            Up to 10,000 of the raw rows, with their column names as strings.
        holds : boolean array
            Whether the predicate holds on each. Both values occur.
        rng : numpy.random.Generator
            The source of any randomness.
        """
        raise NotImplementedError("Subclass TableGrounder and define ground(X, holds, rng).")

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Ground the hidden rules, and refine them for ``y`` or else the network's predictions."""
        self._check_parameters()
        source = self._open(X)
        if self.describe is None and not source.rows.is_table:
            raise ValueError(
                f"{type(self).__name__} needs rows of a table. Pass as describe a function that "
                "makes one from these rows. For words, use CausalTokenGrounder."
            )
        target, rng = target_of(self, source, y, len(X)), make_rng(self.random_state)
        self._describe = ready_to_describe(self.describe, source.rows, target)
        training = Rows(self._rule_input(X))
        # A made-up description belongs to no input that the network could label.
        may_ask_network = y is None and self.describe is None
        sample = sample_rows(training, target, rng)
        self.groundings_ = self._ground_all(X, training, sample, rng)

        sets = RowSets(sample.rows)
        groundings = self.groundings_.set_index("predicate")["rules"].to_dict()
        substituted = simplify(substitute(self.hidden_rules_, groundings, sets), sets)
        self.substituted_rules_ = self._rule_set(substituted, training, target)

        self.size_curve_, self.n_synthetic_ = None, 0
        if self.refine and self.max_clauses != 1:
            clauses = self._refine(substituted, sample, may_ask_network, rng)
        else:
            clauses = shorten(substituted, sets, sample.target, self.max_clauses, self.max_length)
        self._publish(simplify(clauses, RowSets(training)), training, target)
        if self.refine and self.synthetic_rows and may_ask_network:
            self._warn_of_unread_columns(sample, rng)
        return self

    def _rule_input(self, X: Any) -> Any:
        rows = super()._rule_input(X)
        if self._describe is None:
            return rows
        return described(self._describe, rows if source_of(X) else self._probe.prepare(X))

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

    def _ground_all(
        self, table: pd.DataFrame, training: Rows, sample: Sample, rng: np.random.Generator
    ) -> pd.DataFrame:
        used = {name for clause in self.hidden_rules_.clauses for name in clause.columns}
        predicates = self._probe.predicates[self._probe.predicates["name"].isin(used)]
        records = []
        with progress_bar("Grounding predicates", len(predicates), "predicate") as bar:
            for name, label in zip(predicates["name"], predicates["class"], strict=True):
                truth, at = table[name].to_numpy(), np.arange(len(sample.at))
                if self.scope == "class":
                    at = at[sample.target == label]
                at = rng.permutation(at)[:_GROUNDING_ROWS]
                clauses = self._ground_one(sample.frame.iloc[at], truth[sample.at[at]], rng)
                rules = RuleSet(clauses, training.columns).measured(training, truth)
                agreement = sum((c.coverage or 0) * (c.precision or 0) for c in rules.clauses)
                records.append((name, label, as_formula(rules), agreement, rules))
                bar.update()
        columns = ["predicate", "class", "formula", "agreement", "rules"]
        return pd.DataFrame(records, columns=columns)

    def _ground_one(
        self, X: pd.DataFrame, holds: np.ndarray, rng: np.random.Generator
    ) -> tuple[Clause, ...]:
        if holds.all() or not holds.any():
            return (Clause((), bool(holds.all())),)
        found = self.ground(X, holds, rng)
        if isinstance(found, RuleSet) and all(c.label in (True, False) for c in found.clauses):
            return found.clauses
        raise TypeError(f"ground must return a RuleSet of True and False, got {found!r:.200}.")

    def _refine(
        self, start: list[Clause], sample: Sample, may_ask_network: bool, rng: np.random.Generator
    ) -> list[Clause]:
        """Search on the sample, topped up with synthetic rows that the network labels."""
        frame, target, origins = sample.frame, sample.target, np.arange(len(sample.at))
        wanted = min(self.synthetic_rows, MAX_CELLS // frame.shape[1]) - len(frame)
        if may_ask_network and wanted > 0:
            near, anchors = rows_near(frame, wanted, rng)
            labelled = self._probe.predict(sample.rows.take(anchors).edited(near))
            known = np.isin(labelled, target)
            frame = pd.concat([frame, near[known]], ignore_index=True)
            target, origins = np.append(target, labelled[known]), np.append(origins, anchors[known])
            self.n_synthetic_ = wanted

        labels, codes = np.unique(target, return_inverse=True)
        weights = balancing_weights(codes, self.balance, sample.counts[origins])
        rows, length = Rows(frame), self.max_length or _DEFAULT_LENGTH
        cuts = self._cuts(rows, self._formulas(rows, codes), codes, rng)
        search = Refinement(cuts, labels, codes, weights, length, self.effort)
        if self.max_clauses is None:
            clauses, self.size_curve_ = search.by_size(origins, len(sample.at))
            return clauses
        start = shorten(start, RowSets(sample.rows), sample.target, self.max_clauses, length)
        return search.at_size(start, self.max_clauses)

    def _formulas(self, rows: Rows, codes: np.ndarray) -> list[Formula]:
        """Return what to put thresholds on: the likeliest columns, and what the groundings use."""
        numeric = by_relevance(rows, kinds_of(rows).numeric, codes, SEARCH_COLUMNS)
        formulas: list[Formula] = [Column(name) for name in numeric]
        for rules in self.groundings_["rules"]:
            for clause in rules.clauses:
                formulas += [c.formula for c in clause.conditions if isinstance(c, Compare)]
        return list(dict.fromkeys(formulas))[: len(numeric) + _SEARCH_FORMULAS]

    def _cuts(
        self, rows: Rows, formulas: list[Formula], codes: np.ndarray, rng: np.random.Generator
    ) -> Cuts:
        penalty = max(_PENALTY, 1.5 / len(rows))
        return Cuts(rows, formulas, kinds_of(rows).categorical, penalty, rng)

    def _warn_of_unread_columns(self, sample: Sample, rng: np.random.Generator) -> None:
        used = dict.fromkeys(name for clause in self.rules_.clauses for name in clause.columns)
        if unread := unread_columns(sample.rows, list(used), self._probe, rng):
            warnings.warn(
                f"The rules use the columns {unread}, which the network does not seem to read. "
                "They only stand in for what it does read. Drop them from X.",
                stacklevel=4,
            )

    def _grounded_rules(self) -> dict[str, RuleSet]:
        final = "refined rules" if self.refine else "final rules"
        return {"substituted rules": self.substituted_rules_, final: self.rules_}

    def _report_section(self, table: pd.DataFrame) -> tuple[str, Html]:
        rows, records = self._rule_input(table), []
        for found in self.groundings_.itertuples():
            agreement = np.mean(found.rules.predict(rows) == table[found.predicate])
            records.append((self._probe.conditions[found.predicate], found.formula, agreement))
        frame = pd.DataFrame(records, columns=["predicate", "holds where", "agreement"])
        note = "What each predicate means in the input, with its agreement on the held-out rows."
        return note, frame_html(frame, percent=["agreement"])
