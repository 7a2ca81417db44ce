"""Conjunctions inside which errors are unusually common, by the binomial likelihood ratio.

For a given odds ratio, each row adds a known amount to the log likelihood by being covered. So
``Cuts`` proposes a condition for each of a few odds ratios, and the exact ratio chooses among them.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import rel_entr

from neurologic.logic import Clause, Condition, Formula
from neurologic.logic.rows import Rows
from neurologic.search.cuts import Choice, Cuts, size_of

Conditions = tuple[Condition, ...]

_MAX_SLICES = 3
_MAX_LENGTH = 4
_RANDOM_STARTS = 4
_LOG_ODDS_RATIOS = (0.5, 1, 2, 3, 5)
_PENALTY = 3.0  # for each condition, in nats
_DISCOUNT = 0.96  # of the evidence, for each condition: with many rows, trifles pass the penalty


def find_slices(
    rows: Rows,
    formulas: Sequence[Formula],
    categorical: Sequence[str],
    wrong: np.ndarray,
    rng: np.random.Generator,
) -> list[Conditions]:
    """Seek each slice among the rows that the others leave, and return the strongest first."""
    cuts = Cuts(rows, formulas, categorical, _PENALTY, rng)
    is_free = np.ones(len(rows), dtype=bool)
    slices: list[Conditions] = []
    while len(slices) < _MAX_SLICES and (best := _best_slice(cuts, wrong, is_free)):
        slices.append(best)
        is_free &= ~Clause(best, True).holds(rows)
    held = {conditions: Clause(conditions, True).holds(rows) for conditions in slices}
    return sorted(slices, key=lambda key: -_log_ratio(wrong[held[key]], wrong[~held[key]]))


def _best_slice(cuts: Cuts, wrong: np.ndarray, is_free: np.ndarray) -> Conditions:
    """Add, replace or drop one condition at a time, with the others fixed."""
    if not wrong[is_free].any():
        return ()
    rate = wrong[is_free].mean()

    def inside(conditions: Conditions) -> np.ndarray:
        return is_free & Clause(conditions, True).holds(cuts.rows)

    @cache
    def score(conditions: Conditions) -> float:
        held = inside(conditions)
        size = sum(map(size_of, conditions))
        return _log_ratio(wrong[held], wrong[is_free & ~held]) * _DISCOUNT**size - _PENALTY * size

    @cache
    def proposals(others: Conditions) -> list[Condition]:
        indices = np.flatnonzero(inside(others))
        if not wrong[indices].any():
            return []
        atoms = []
        for log_odds in _LOG_ODDS_RATIOS:
            gain = log_odds * wrong[indices] - np.log1p(rate * np.expm1(log_odds))
            cuts.improve(choice := Choice(indices, gain, gain.sum(), _PENALTY), try_sums=False)
            atoms.append(choice.atom)
        return [atom.condition for atom in atoms if atom is not None]

    @cache
    def improved(start: Conditions) -> Conditions:
        best = start
        for position in (*range(1, _MAX_LENGTH), 0):
            if position <= len(best):
                before, after = best[:position], best[position + 1 :]
                replaced = [(*before, condition, *after) for condition in proposals(before + after)]
                best = max([best, before + after, *replaced], key=score)
        return improved(best) if score(best) > score(start) else best

    # No one condition of a small slice need stand out, so some starts are random.
    seeds = cuts.rng.choice(np.flatnonzero(wrong & is_free), _RANDOM_STARTS)
    starts = [*proposals(()), *(atom.condition for row in seeds for atom in cuts.around(row))]
    return max([(), *(improved((start,)) for start in starts)], key=score)


def _log_ratio(inside: np.ndarray, outside: np.ndarray) -> float:
    """Compare two rates of errors with one. A slice with the lower rate earns nothing."""
    if not (len(inside) and len(outside)) or inside.mean() <= outside.mean():
        return 0.0
    counts = np.array([np.bincount(part, minlength=2) for part in (inside, outside)])
    return float(rel_entr(counts, np.outer(counts.sum(1), counts.sum(0)) / counts.sum()).sum())
