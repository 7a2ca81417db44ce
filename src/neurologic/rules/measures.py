"""How well rules agree with a network, and how large they are."""

import numpy as np
import pandas as pd

from neurologic.logic import Clause, RuleSet
from neurologic.logic.abstention import agreement

FEWEST_TO_HOLD_OUT = 50  # rows


def balanced_agreement(expected: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean, over the expected classes, of the fraction of answers that agree."""
    return float(pd.Series(agreement(expected, predicted)).groupby(expected).mean().mean())


def balancing_weights(codes: np.ndarray, balance: float, counts: np.ndarray) -> np.ndarray:
    """Weigh rows so that agreement is (1 - balance) * plain + balance * balanced, and sums to 1.

    ``counts`` says how many rows each one stands for.
    """
    sizes = np.bincount(codes, counts)
    balanced = balance / (np.count_nonzero(sizes) * sizes[codes])
    return counts * ((1 - balance) / sizes.sum() + balanced)


def held_out_rows(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a fifth of each class's rows, and return their positions."""
    shuffled = rng.permutation(len(codes))
    return shuffled[codes[shuffled].argsort(kind="stable")][2::5]


def smallest_good_size(scores: np.ndarray, n_rows: int) -> int:
    """Return the first position whose held-out score is within a standard error of the best."""
    best = min(float(scores.max()), 1.0)
    tolerance = max(np.sqrt(best * (1 - best) / n_rows), 0.005)
    return int(np.argmax(scores >= best - tolerance))


def majority(expected: np.ndarray) -> RuleSet:
    return RuleSet((Clause((), pd.Series(expected).mode()[0]),))
