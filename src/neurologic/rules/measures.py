"""How well rules agree with a network, and how large they are."""

from typing import Any

import numpy as np
import pandas as pd

from neurologic.logic import Clause, RuleSet


def balanced_agreement(expected: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean, over the expected classes, of the fraction of rows that agree."""
    return float(pd.Series(expected == predicted).groupby(expected).mean().mean())


def balancing_weights(codes: np.ndarray, balance: float, counts: np.ndarray) -> np.ndarray:
    """Weigh rows so that agreement is (1 - balance) * plain + balance * balanced, and sums to 1.

    ``counts`` says how many rows each one stands for.
    """
    sizes = np.bincount(codes, counts)
    balanced = balance / (np.count_nonzero(sizes) * sizes[codes])
    return counts * ((1 - balance) / sizes.sum() + balanced)


def smallest_good_size(scores: np.ndarray, n_rows: int) -> int:
    """Return the first position whose held-out score is within a standard error of the best."""
    best = min(float(scores.max()), 1.0)
    tolerance = max(np.sqrt(best * (1 - best) / n_rows), 0.005)
    return int(np.argmax(scores >= best - tolerance))


def measures(
    rules: RuleSet, X: Any, expected: np.ndarray, truth: np.ndarray | None, name: str = "fidelity"
) -> dict[str, float]:
    return agreement(predicted_by(rules, X, len(expected)), expected, truth, name) | size_of(rules)


def predicted_by(rules: RuleSet, X: Any, n_rows: int) -> np.ndarray:
    """A constant reads nothing, so it takes any input."""
    return np.full(n_rows, rules.clauses[0].label) if rules.n_clauses == 1 else rules.predict(X)


def agreement(
    predicted: np.ndarray, expected: np.ndarray, truth: np.ndarray | None, name: str
) -> dict[str, float]:
    accuracy = {} if truth is None else {"accuracy": float(np.mean(predicted == truth))}
    return {
        name: float(np.mean(predicted == expected)),
        f"balanced_{name}": balanced_agreement(expected, predicted),
        **accuracy,
    }


def size_of(rules: RuleSet) -> dict[str, float]:
    return {
        "clauses": rules.n_clauses,
        "conditions": rules.n_conditions,
        "length": rules.mean_length,
    }


def majority(expected: np.ndarray) -> RuleSet:
    return RuleSet((Clause((), pd.Series(expected).mode()[0]),))
