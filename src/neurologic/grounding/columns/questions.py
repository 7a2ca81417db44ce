"""What the grounder asks the network about rows that do not occur."""

import warnings

import numpy as np
import pandas as pd

from neurologic.grounding.columns.kinds import kinds_of
from neurologic.grounding.columns.sample import MAX_CELLS, Sample
from neurologic.grounding.columns.screening import SEARCH_COLUMNS, by_relevance
from neurologic.grounding.columns.synthetic import with_new_rows
from neurologic.logic import RuleSet
from neurologic.logic.rows import Rows
from neurologic.predicates.probe import Probe
from neurologic.predicates.table import source_of

_SHUFFLED_ROWS = 200
# Swaps that change the answer tell the columns apart. Swaps are weighed so that those make up this
# share, or the rules would serve impossible rows at the cost of real ones. None counts over double.
_CHANGED_WEIGHT = 0.06


def with_synthetic_rows(
    sample: Sample, probe: Probe, budget: int, rng: np.random.Generator
) -> Sample:
    """Add rows that the network labels. If it cannot, warn and return the sample as it is."""
    rows, codes = Rows(sample.frame), pd.factorize(sample.target)[0]
    numeric, categorical = kinds_of(rows)
    swappable = by_relevance(rows, numeric, codes, SEARCH_COLUMNS) + categorical
    count = min(budget, MAX_CELLS // len(rows.columns))
    frame, anchors, is_swapped = with_new_rows(rows, count, swappable, rng)
    try:
        table = probe.transform(sample.rows.edited(anchors, frame.iloc[len(rows) :]))
    except Exception as error:
        _warn_of_failure(error)
        return sample
    source = source_of(table)
    assert source is not None
    truth = pd.concat([sample.truth, table[sample.truth.columns]], ignore_index=True)
    target = np.append(sample.target, np.asarray(source.predictions))
    changed = np.mean(source.predictions != sample.target[anchors], where=is_swapped)
    shares = np.where(is_swapped, _CHANGED_WEIGHT / max(changed, _CHANGED_WEIGHT / 2), 1)
    weights = np.append(sample.weights, sample.weights[anchors] * shares)
    parts = [frame, truth, target, weights, np.append(sample.origins, anchors)]
    if not (known := np.isin(target, sample.target)).all():  # a class that no real row has
        parts = [part[known] for part in parts]
    frame, truth, target, weights, origins = parts
    return Sample(sample.rows, frame, truth, target, weights, origins, count)


def warn_of_unread_columns(
    rules: RuleSet, rows: Rows, probe: Probe, rng: np.random.Generator
) -> None:
    try:
        unread = _unread_columns(rows, rules.used_columns, probe, rng)
    except Exception as error:
        _warn_of_failure(error)
        return
    if unread:
        warnings.warn(
            f"The rules use the columns {unread}, which the network does not seem to read. They "
            "only stand in for what it does read. Drop them from X, or raise synthetic_rows.",
            stacklevel=4,
        )


def _unread_columns(
    rows: Rows, names: list[str], probe: Probe, rng: np.random.Generator
) -> list[str]:
    """Return the columns that can be shuffled without any effect on the network."""
    rows = rows.take(rng.permutation(len(rows))[:_SHUFFLED_ROWS])
    count, own = len(rows), np.arange(len(rows))
    names = [name for name in names if rows.column(name).nunique(dropna=False) > 1]
    if not names:
        return []
    # One block of the rows as they are, and then one for each column, with that one shifted.
    blocks = np.tile(own, len(names) + 1)
    donors = {name: blocks.copy() for name in names}
    for block, name in enumerate(names, 1):
        donors[name][block * count : (block + 1) * count] = np.roll(own, 1)
    activations, predictions = probe.observe(rows.mixed(blocks, donors))
    results = np.column_stack([activations, pd.factorize(predictions)[0]])
    before, *after = np.split(results, len(names) + 1)
    return [name for name, one in zip(names, after, strict=True) if np.allclose(one, before, 1e-6)]


def _warn_of_failure(error: Exception) -> None:
    warnings.warn(
        "The network or its preprocessor failed on synthetic rows, which mix the values of real "
        f"ones: {error!r:.300}. So the rules may name a column that only goes with the one that "
        "the network reads. Make it accept such rows, or pass synthetic_rows=0 to turn them off.",
        stacklevel=5,
    )
