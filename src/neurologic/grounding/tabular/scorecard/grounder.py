"""ScorecardGrounder: lines over a table's columns, whose points add up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from neurologic._utils.checks import check_count
from neurologic.data.inputs import Inputs
from neurologic.grounding.base import Meaning
from neurologic.grounding.tabular.grounder import TableGrounder
from neurologic.grounding.tabular.sample import Sample, Training
from neurologic.grounding.tabular.scorecard.fitting import CardFit, class_targets
from neurologic.grounding.tabular.scorecard.reasons import lines_earned, rates_of, reasons_for
from neurologic.grounding.tabular.usage import Usage, check_columns_are_read
from neurologic.logic import Clause, Points, RuleSet, ValueBelow
from neurologic.logic.bands import shown_labels
from neurologic.predicates.decoders import BandDecoder
from neurologic.predicates.truth_table import provenance_of
from neurologic.rules.points import clauses_for

_STAGE = "scorecard"
_DISAGREES = "The network predicts another class, so the scorecard cannot give its reasons."


@dataclass(kw_only=True, eq=False, repr=False)
class ScorecardGrounder(TableGrounder):
    """Follow a table network with a scorecard: lines that are worth points, which add up.

    The class with the most points wins. Two classes need one score, and under ``Bands`` the score
    is the regressor's output itself. The card is fitted to the network's outputs, and not to its
    predicates, so it follows any learner and has no ``groundings_``.

    Parameters
    ----------
    max_lines : int, default=30
        The fit takes the fewest lines whose held-out loss is close to the best, up to so many.
    max_length : {1, 2}, default=2
        Conditions per line. With 1, each column's points are independent of the others.
    describe, exclude, synthetic_rows, random_state
        As for ``TableGrounder``.

    Attributes
    ----------
    rules_ : RuleSet
        It prints as a scorecard, and ``totals`` gives its scores without the network.
    scorecard_ : DataFrame
        The ``points`` that each ``line`` gives a ``class``, most important columns first. For a
        regressor, ``class`` is None and the points are in the units of its output.
    size_curve_ : DataFrame or None
        ``lines``, ``conditions``, ``fidelity``, ``balanced_fidelity`` and ``loss`` on a fifth of
        the rows, real and synthetic, and which size was ``chosen``. None under 50 rows.
    hidden_rules_, n_synthetic_
        As for ``TableGrounder``.
    """

    max_lines: int = 30
    max_length: int = 2
    # These belong to decision lists, so they are no parameters here.
    max_clauses: int | None = field(default=None, init=False)
    refine: bool = field(default=True, init=False)
    scope: str = field(default="all", init=False)
    balance: float = field(default=0, init=False)
    effort: float = field(default=1, init=False)

    surrogate_name = "a decision tree with a clause for each line"
    _constant_advice = "No line helps on held-out rows. Try more rows."

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's points, with a column for each of ``classes_``.

        Two classes have one score, which is above 0 for the second. For a regressor it is the
        estimate of the network's output.
        """
        check_is_fitted(self)
        totals = self._points.totals(self.rules_.prepare(self.rule_input(X)))
        return self._points.value(totals[:, -1] if totals.shape[1] <= 2 else totals)

    def explain(self, X: Any) -> pd.DataFrame:
        """Give each row's lines, and the reasons for its class. This runs the network.

        Returns
        -------
        DataFrame
            The scorecard's ``prediction``, the ``network``'s own, the ``score``, the ``lines`` that
            hold with their points, the row's ``values``, and up to four ``reasons``: the columns
            that give its class most points beyond their mean on the training rows. Where the two
            predictions differ there are no reasons, and ``note`` says so.
        """
        check_is_fitted(self)
        points = self._points
        provenance = provenance_of(table := self._with_provenance(X))
        rows = self.rules_.prepare(self.rule_input(table))
        explained = self.rules_.explain(rows)[["prediction", "values"]]
        network, agrees = np.full(len(rows), None), np.ones(len(rows), bool)
        if provenance is not None and provenance.predictions is not None:
            network = shown_labels(provenance.predictions, self.rules_.class_names)
            agrees = provenance.predictions == self.rules_.predict(rows)
        # Of two classes the second's score is shown, and of more the winner's.
        shown = points.winners(rows) if len(points.names) > 2 else np.full(len(rows), -1)
        reasons = reasons_for(points, rows, self._rates)
        return explained.assign(
            network=network,
            score=points.value(points.totals(rows)[np.arange(len(rows)), shown]),
            lines=list(lines_earned(points, rows, shown)),
            reasons=[names if agree else [] for names, agree in zip(reasons, agrees, strict=True)],
            note=np.where(agrees, "", _DISAGREES),
        )[["prediction", "network", "score", "reasons", "note", "lines", "values"]]

    def estimates(self, table: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        if self._points.exponent is None or (provenance := provenance_of(table)) is None:
            return {}
        outputs = self._predicate_set.query(provenance.rows).values[:, 0]
        return {_STAGE: (outputs, self.decision_function(table))}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("max_lines", self.max_lines)
        if self.max_length not in (1, 2):
            raise ValueError(f"max_length must be 1 or 2, got {self.max_length!r}.")

    def _predicates_to_ground(self) -> list[str]:
        return []

    def _with_outputs(self, sample: Sample, raw: Inputs) -> Sample:
        rows = raw if len(raw) == len(sample.positions) else raw.take(sample.positions)
        return sample._replace(outputs=self._predicate_set.query(rows).values)

    def _fit_rules(
        self, training: Training, sample: Sample, usage: Usage, rng: np.random.Generator
    ) -> None:
        rows, _, target, weights = training
        classes = self._predicate_set.classes
        decoder = self._predicate_set.predictor.decoder
        labels = np.unique(target)
        if len(labels) == 1:
            raise ValueError(f"A scorecard needs two classes, but y has one class: {labels[0]}.")
        names = [str(classes.name_of(label)) for label in labels.tolist()]
        if sample.outputs is None:
            fit = CardFit(sample, sample.target[:, None] == labels, None)
        elif isinstance(decoder, BandDecoder):
            fit, names = CardFit(sample, sample.outputs, decoder.edges), ["value"]
        else:
            margins = self._predicate_set.decode(sample.outputs).margins
            margins = margins[:, pd.Index(classes.labels).get_indexer(labels)]
            fit = CardFit(sample, class_targets(margins), None)
        fit.fit(self.max_lines, self.max_length, rng)
        self._points = points = fit.points(names)
        self.size_curve_ = fit.curve

        if fit.edges is not None:
            clauses = _band_clauses(points, fit.edges, classes.labels.tolist())
        else:
            clauses = clauses_for(points, labels.tolist(), default=0 if len(labels) == 2 else -1)
        if not points.lines:
            clauses = [Clause((), RuleSet(tuple(clauses)).predict(sample.rows)[0])]
        if self.synthetic_rows:
            check_columns_are_read([RuleSet(tuple(clauses))], usage)
        self._set_rules(clauses, rows, target, weights)
        if fit.edges is not None:  # an estimate can fall in a band that no training row is in
            counts = pd.DataFrame(self._class_weights, columns=self.classes_)
            self.classes_ = np.unique(classes.labels)
            self._class_weights = counts.reindex(columns=self.classes_, fill_value=0).to_numpy()
        self._rates = rates_of(points, rows, weights)
        owners = labels.tolist() if fit.edges is None else [None]
        records = [
            (str(line), label, points.value(award))
            for line in points.lines
            for label, awards in zip(owners, points.awards.values(), strict=True)
            if (award := awards.get(line))
        ]
        self.scorecard_ = pd.DataFrame(records, columns=["line", "class", "points"])

    def _grounded_rules(self) -> dict[str, RuleSet]:
        return {_STAGE: self.rules_}

    def meanings(self, table: Any, predicates: list[str]) -> dict[str, Meaning]:
        return {}


def _band_clauses(points: Points, edges: Sequence[float], labels: list[Any]) -> list[Clause]:
    clauses = []
    for edge, label in zip(edges, labels, strict=False):
        near = math.floor(np.clip(edge / points.value(1), -1e15, 1e15))
        limit = near + sum(points.value(total) < edge for total in (near, near + 1))
        clauses.append(Clause((ValueBelow(points, int(limit)),), label))
    return [*clauses, Clause((), labels[-1])]
