"""Each stage's predictions on some rows, from which every table of fidelity is made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from neurologic._utils.intervals import fraction_of
from neurologic.logic import RuleSet
from neurologic.rules.measures import balanced_agreement, majority

MAJORITY, NETWORK = "majority baseline", "network"


@dataclass
class Assessment:
    stages: dict[str, RuleSet]
    predicted: dict[str, np.ndarray]
    expected: np.ndarray
    truth: np.ndarray | None
    measure: str  # "accuracy" where no network predicts

    @classmethod
    def of(
        cls,
        stages: Mapping[str, tuple[RuleSet, Any]],  # each by name, with the input that it takes
        expected: np.ndarray,
        truth: np.ndarray | None,
        measure: str = "fidelity",
    ) -> "Assessment":
        predicted = {name: _predictions(*stage, len(expected)) for name, stage in stages.items()}
        rules = {name: stage[0] for name, stage in stages.items()}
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
        records = {}
        for name, rules in (self.stages | {MAJORITY: constant}).items():
            records[name] = self._scores(predicted[name], indices)
            records[name] |= {"clauses": rules.n_clauses, "conditions": rules.n_conditions}
            records[name]["length"] = rules.mean_length
        if self.truth is not None:
            records[NETWORK] = self._scores(expected, indices) | {"fidelity_low": 1.0}
        return pd.DataFrame.from_dict(records, orient="index").rename_axis("stage")

    def brief_table(self) -> pd.DataFrame:
        """Leave out the intervals and the network."""
        table = self.table().drop(index=NETWORK, errors="ignore")
        table = table.filter(regex="(fidelity|accuracy|clauses|conditions|length)$")
        return table.astype({"clauses": int, "conditions": int})

    def _scores(self, predicted: np.ndarray, indices: np.ndarray | slice) -> dict[str, float]:
        expected = self.expected[indices]
        scores = {"rows": len(expected)} | fraction_of(self.measure, predicted == expected)
        scores[f"balanced_{self.measure}"] = balanced_agreement(expected, predicted)
        if self.truth is not None:
            scores |= fraction_of("accuracy", predicted == self.truth[indices])
        return scores


def _predictions(rules: RuleSet, X: Any, n_rows: int) -> np.ndarray:
    """A constant reads nothing, so it takes any input."""
    return np.full(n_rows, rules.clauses[0].label) if rules.n_clauses == 1 else rules.predict(X)
