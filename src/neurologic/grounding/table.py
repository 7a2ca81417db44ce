"""TableGrounder: the steps that every grounder of tables takes."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from neurologic._checks import check_count, check_number, check_option, make_rng
from neurologic._progress import progress_bar
from neurologic.grounding.base import Grounder
from neurologic.grounding.columns.kinds import by_relevance, kinds_of, usable_columns
from neurologic.grounding.columns.substitution import substitute
from neurologic.grounding.columns.synthetic import in_form_of, rows_near, unread_columns
from neurologic.grounding.search.cuts import Cuts
from neurologic.grounding.search.refinement import Refinement
from neurologic.logic import Clause, Column, Compare, Formula, RuleSet
from neurologic.logic.rows import Rows, as_frame, is_text
from neurologic.logic.simplify import RowSets, shrink, simplify
from neurologic.predicates.table import Source
from neurologic.rules.base import target_of
from neurologic.rules.measures import balancing_weights

_SEARCH_ROWS = 50_000
_SEARCH_CELLS = 30_000_000
_GROUNDING_ROWS = 10_000
SEARCH_COLUMNS = 48
_DEFAULT_LENGTH = 5
_PENALTY = 1e-4


class TableGrounder(Grounder):
    """Restate the hidden rules over a table's own columns. Subclass it, and write ``ground``.

    It grounds each predicate that the hidden rules use, substitutes those formulas, and then
    refines the result against the target.

    Parameters
    ----------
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

    def __init__(
        self,
        *,
        max_clauses: int | None = None,
        max_length: int | None = None,
        refine: bool = True,
        scope: str = "all",
        balance: float = 0.25,
        synthetic_rows: int = 20_000,
        effort: float = 1.0,
        random_state: Any = None,
    ) -> None:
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Ground the hidden rules, and refine them for ``y`` or else the network's predictions."""
        self._check_parameters()
        source, hidden = self._open(X)
        if is_text(source.rows) or np.ndim(source.rows[:1]) > 2:
            raise ValueError(
                f"{type(self).__name__} needs rows of a table. For texts use CausalTokenGrounder; "
                "for images pass flat rows, and a preprocessor that reshapes them."
            )
        target, rng = target_of(self, source, y, len(X)), make_rng(self.random_state)
        everything = Rows(as_frame(source.rows))
        most = int(np.clip(_SEARCH_CELLS // len(everything.columns), 2000, _SEARCH_ROWS))
        sample, shares = _sample_by_class(target, most, rng)
        frame = everything.frame.iloc[sample].reset_index(drop=True)
        usable = usable_columns(frame)

        self._probe, self.hidden_rules_ = source.probe, hidden
        self.groundings_ = self._ground_all(X, everything, usable, sample, target, rng)
        sets = RowSets(everything if len(sample) == len(target) else Rows(frame))
        groundings = dict(
            zip(self.groundings_["predicate"], self.groundings_["rules"], strict=True)
        )
        order = slice(None) if len(sample) == len(target) else sample
        substituted = simplify(substitute(hidden, groundings, sets), sets)
        self.substituted_rules_ = self._rule_set(substituted, everything, target)

        def within(n_clauses: int | None, length: int | None) -> list[Clause]:
            return simplify(shrink(substituted, sets, target[order], n_clauses, length), sets)

        self.size_curve_, self.n_synthetic_ = None, 0
        if not self.refine or self.max_clauses == 1:
            clauses = within(self.max_clauses, self.max_length)
        else:
            search, origins = self._refinement(
                source, frame, target[sample], shares, y is None, rng
            )
            if self.max_clauses is None:
                clauses, self.size_curve_ = search.by_size(origins, len(frame))
            else:
                seed = within(self.max_clauses, search.max_length)
                clauses = search.at_size(seed, self.max_clauses)
        self._publish(simplify(clauses, RowSets(everything)), everything, target)
        if self.refine and self.synthetic_rows and y is None:  # so it may be given made-up rows
            used = dict.fromkeys(name for clause in self.rules_.clauses for name in clause.columns)
            if unread := unread_columns(frame, list(used), source, rng):
                warnings.warn(
                    f"The rules use the columns {unread}, which the network does not seem to "
                    "read. They only stand in for what it does read. Drop them from X.",
                    stacklevel=2,
                )
        return self

    def _check_parameters(self) -> None:
        check_count("max_clauses", self.max_clauses, optional=True)
        check_count("max_length", self.max_length, optional=True)
        check_option("refine", self.refine, (True, False))
        check_option("scope", self.scope, ("all", "class"))
        check_number("balance", self.balance, 0, 1)
        check_count("synthetic_rows", self.synthetic_rows, 0)
        check_number("effort", self.effort, 0, 1000)

    def _ground_all(
        self,
        table: pd.DataFrame,
        everything: Rows,
        frame: pd.DataFrame,
        sample: np.ndarray,
        target: np.ndarray,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        assert self._probe is not None
        used = {name for clause in self.hidden_rules_.clauses for name in clause.columns}
        predicates = self._probe.predicates[self._probe.predicates["name"].isin(used)]
        records = []
        with progress_bar("Grounding predicates", len(predicates), "predicate") as bar:
            for name, label in zip(predicates["name"], predicates["class"], strict=True):
                in_scope = target[sample] == label if self.scope == "class" else sample >= 0
                at, truth = (
                    rng.permutation(np.flatnonzero(in_scope))[:_GROUNDING_ROWS],
                    table[name].to_numpy(),
                )
                holds = truth[sample[at]]
                constant = holds.all() or not holds.any()
                found = (
                    RuleSet((Clause((), holds.all()),))
                    if constant
                    else self.ground(frame.iloc[at], holds, rng)
                )
                if not isinstance(found, RuleSet) or any(
                    c.label not in (True, False) for c in found.clauses
                ):
                    raise TypeError(
                        f"ground must return a RuleSet of True and False, got {found!r:.200}."
                    )
                rules = RuleSet(found.clauses, everything.columns).measured(everything, truth)
                agreement = sum((c.coverage or 0) * (c.precision or 0) for c in rules.clauses)
                records.append((name, label, _formula(rules), agreement, rules))
                bar.update()
        return pd.DataFrame(
            records, columns=["predicate", "class", "formula", "agreement", "rules"]
        )

    def _refinement(
        self,
        source: Source,
        frame: pd.DataFrame,
        target: np.ndarray,
        shares: np.ndarray,
        explains_network: bool,
        rng: np.random.Generator,
    ) -> tuple[Refinement, np.ndarray]:
        """Gather the rows to search on, real and synthetic, and the conditions to search among."""
        origins = np.arange(len(frame))
        wanted = min(self.synthetic_rows, _SEARCH_CELLS // frame.shape[1]) - len(frame)
        if explains_network and wanted > 0:
            near, anchors = rows_near(frame, wanted, rng)
            reader = source.probe.reader
            labelled = np.asarray(reader.read(in_form_of(source.rows, near), [])[1])
            known = np.isin(labelled, target)
            frame = pd.concat([frame, near[known]], ignore_index=True)
            target, origins = np.append(target, labelled[known]), np.append(origins, anchors[known])
            self.n_synthetic_ = wanted
        labels, codes = np.unique(target, return_inverse=True)
        weights = balancing_weights(codes, self.balance, shares[origins])
        rows = Rows(frame)
        cuts = self._cuts(rows, self._formulas(rows, codes), codes, rng)
        length = self.max_length or _DEFAULT_LENGTH
        return Refinement(cuts, labels, codes, weights, length, self.effort), origins

    def _formulas(self, rows: Rows, codes: np.ndarray) -> list[Formula]:
        """Return what to put thresholds on: the likeliest columns, and what the groundings use."""
        numeric = by_relevance(rows, kinds_of(rows.frame).numeric, codes, SEARCH_COLUMNS)
        clauses = (clause for rules in self.groundings_["rules"] for clause in rules.clauses)
        grounded = [
            c.formula for clause in clauses for c in clause.conditions if isinstance(c, Compare)
        ]
        return list(dict.fromkeys([*map(Column, numeric), *grounded]))[: len(numeric) + 16]

    def _cuts(
        self, rows: Rows, formulas: list[Formula], codes: np.ndarray, rng: np.random.Generator
    ) -> Cuts:
        return Cuts(
            rows, formulas, kinds_of(rows.frame).categorical, max(_PENALTY, 1.5 / len(rows)), rng
        )

    def _grounded_rules(self) -> dict[str, RuleSet]:
        final = "refined rules" if self.refine else "final rules"
        return {"substituted rules": self.substituted_rules_, final: self.rules_}


def _sample_by_class(
    target: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return about ``most`` rows, sparing rare classes, and how many rows each one stands for."""
    if len(target) <= most:
        return np.arange(len(target)), np.ones(len(target))
    codes = pd.factorize(target)[0]
    sizes = np.bincount(codes)
    chance = np.minimum(np.maximum(most / len(target), most / (10 * len(sizes) * sizes)), 1)[codes]
    sample = np.flatnonzero(rng.random(len(target)) < chance)
    return sample, 1 / chance[sample]


def _formula(rules: RuleSet) -> str:
    """Write rules that predict True or False as one formula of not, and, or."""
    *clauses, default = rules.clauses
    text, joint = "", ""
    for clause in reversed(clauses):
        bare = clause.label and len(clause.conditions) == 1
        part = "not " * (not clause.label) + (clause.premise if bare else f"({clause.premise})")
        inner, joint = joint, "or" if clause.label else "and"
        if text:
            text = f"{part} {joint} " + (text if inner in ("", joint) else f"({text})")
        elif clause.label != default.label:
            text, joint = part, ""
    return text or str(bool(default.label)).lower()
