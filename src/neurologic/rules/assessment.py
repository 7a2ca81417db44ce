"""Each stage's predictions on some rows, from which every table of fidelity is made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from neurologic._utils.intervals import fraction_of, mean_of
from neurologic.logic import RuleSet
from neurologic.logic.abstention import agreement
from neurologic.logic.clause import points_in
from neurologic.rules.measures import balanced_agreement, majority

LINEAR, MAJORITY, NETWORK = "linear model", "majority baseline", "network"

_NOTABLE_LEAD = 0.01
_BRIEF_COLUMNS = "(answered|fidelity|accuracy|clauses|conditions|length|r_squared)$"


class Classifier(Protocol):
    def predict(self, X: Any) -> np.ndarray: ...


Stage = tuple[Classifier, Any]  # usually a RuleSet, with the input that it takes


@dataclass
class Assessment:
    stages: dict[str, RuleSet]
    predicted: dict[str, np.ndarray]
    expected: np.ndarray
    truth: np.ndarray | None
    measure: str  # "accuracy" where no network predicts
    # For a stage that estimates a regressor's output: that output, and the estimates.
    values: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        stages: Mapping[str, Stage],
        expected: np.ndarray,
        truth: np.ndarray | None,
        measure: str = "fidelity",
    ) -> "Assessment":
        predicted = {name: _predictions(*stage, len(expected)) for name, stage in stages.items()}
        rules = {name: stage[0] for name, stage in stages.items() if isinstance(stage[0], RuleSet)}
        return cls(rules, predicted, expected, truth, measure)

    @property
    def constant(self) -> RuleSet:
        return majority(self.expected)

    def table(self, indices: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Score each stage, the majority baseline and the network, with 95% intervals."""
        expected = self.expected[indices]
        predicted = {name: labels[indices] for name, labels in self.predicted.items()}
        constant = majority(expected)
        predicted[MAJORITY] = _predictions(constant, None, len(expected))
        records = {name: self._scores(labels, indices) for name, labels in predicted.items()}
        for name, (outputs, estimates) in self.values.items():
            if len(expected) > 1:
                records[name]["r_squared"] = r2_score(outputs[indices], estimates[indices])
        for name, rules in (self.stages | {MAJORITY: constant}).items():
            records[name] |= size_of(rules)
        if self.truth is not None:
            records[NETWORK] = self._scores(expected, indices) | {"fidelity_low": 1.0}
        table = pd.DataFrame.from_dict(records, orient="index").rename_axis("stage")
        abstains = any(c.label is None for rules in self.stages.values() for c in rules.clauses)
        return table if abstains else table.drop(columns="answered")

    def scorecard_advice(self, rules: RuleSet) -> str | None:
        """Name the better grounder, if a linear model clearly beats this decision list."""
        if LINEAR not in self.predicted or points_in(rules.clauses):
            return None
        stage = next(name for name, other in self.stages.items() if other is rules)
        ours, theirs = (agreement(self.expected, self.predicted[name]) for name in (stage, LINEAR))
        if not mean_of("lead", theirs - ours)["lead_low"] > _NOTABLE_LEAD:
            return None
        return (
            f"It reaches {theirs.mean():.1%}, and the rules {ours.mean():.1%}. A decision list "
            "cannot follow a network that adds up many small effects. Try ScorecardGrounder."
        )

    def brief_table(self) -> pd.DataFrame:
        """Leave out the intervals and the network."""
        table = self.table().drop(index=NETWORK, errors="ignore")
        return table.filter(regex=_BRIEF_COLUMNS).astype({"clauses": int, "conditions": int})

    def _scores(self, predicted: np.ndarray, indices: np.ndarray | slice) -> dict[str, float]:
        expected = self.expected[indices]
        agrees = agreement(expected, predicted)
        answered = ~np.isnan(agrees)
        scores = {"rows": len(expected), "answered": answered.mean()}
        scores |= fraction_of(self.measure, agrees[answered])
        scores[f"balanced_{self.measure}"] = balanced_agreement(expected, predicted)
        if self.truth is not None:
            scores |= fraction_of("accuracy", agreement(self.truth[indices], predicted)[answered])
        return scores


def size_of(rules: RuleSet) -> dict[str, Any]:
    """Count clauses and conditions. A scorecard's lines count as clauses, and so does its start."""
    if lines := [line for points in points_in(rules.clauses) for line in points.lines]:
        count = sum(len(line.conditions) for line in lines)
        return {"clauses": len(lines) + 1, "conditions": count, "length": count / len(lines)}
    return {
        "clauses": rules.n_clauses,
        "conditions": rules.n_conditions,
        "length": rules.mean_length,
    }


def _predictions(model: Classifier, X: Any, n_rows: int) -> np.ndarray:
    if isinstance(model, RuleSet) and model.n_clauses == 1:  # it reads nothing, so takes any input
        return np.full(n_rows, model.clauses[0].label)
    return model.predict(X)
