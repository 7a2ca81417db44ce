"""Choosing each class's concepts: the purest ones that the network really uses."""

import numpy as np
import pandas as pd

from neurologic.data.input_kind import InputKind
from neurologic.models.interventions.patching import run_ablated
from neurologic.predicates.forward_pass import ForwardPass
from neurologic.predicates.predicate_set import purest_predicates

_ROUNDS = 3  # of testing, each on the purest candidates that are left
_MAX_ROUNDS = 20  # if none has passed, as when a wide autoencoder has many bystanders
_LEAST_PURITY = 1.01
_LEAST_EFFECT = 0.01  # as a fraction of the typical lead of a row's class
_LEVELS = 2**16
_MAX_COPIED = 2**26
_TESTED_ROWS = 8  # for each candidate
_TESTED_CHEAP_ROWS = 64  # of a table, or where the target gives only labels


def used_concepts(run: ForwardPass, index: int, top_k: int | None) -> pd.DataFrame:
    """Return up to ``top_k`` concepts a class, as ``purest_predicates`` does neurons."""
    n_candidates = top_k and _MAX_ROUNDS * top_k
    activations = without_rounding_noise(np.asarray(run.activations[index]))
    candidates = purest_predicates(activations, run.labels, n_candidates, run.device)
    candidates = candidates[candidates["purity"] >= _LEAST_PURITY]
    # Without predictions there is nothing that a removal could change.
    is_tested = pd.Series(run.predictions is None, candidates.index)
    for count in range(_MAX_ROUNDS):
        if count >= _ROUNDS and is_tested[candidates.index].any():
            break
        chosen = candidates.groupby("class").head(top_k or len(candidates))
        if len(untested := chosen[~is_tested[chosen.index]]):
            is_tested[untested.index] = True
            is_unused = _effects(run, index, untested) <= _LEAST_EFFECT
            candidates = candidates.drop(untested.index[is_unused])
    chosen = candidates[is_tested[candidates.index]].groupby("class").head(top_k or len(candidates))
    if chosen.empty:
        raise ValueError(
            "No concept both goes with a class and changes the network's output when removed. "
            "Choose a layer that the rest of the network reads, other concepts, or concepts=None."
        )
    return chosen.reset_index(drop=True)


def without_rounding_noise(codes: np.ndarray) -> np.ndarray:
    """Make codes equal that differ only by rounding, which can follow the class and win a cut."""
    if codes.size > _MAX_COPIED:  # a wide autoencoder, whose absent features are exactly 0
        return codes
    step = np.maximum(np.abs(codes).max(0) / _LEVELS, np.finfo(codes.dtype).tiny)
    return np.rint(codes / step) * step


def _effects(run: ForwardPass, index: int, candidates: pd.DataFrame) -> np.ndarray:
    """Remove each concept from a few rows of its class, and measure how far that class falls."""
    predictor, before, layer = run.predictor, run.predictions, run.layers[index]
    assert before is not None
    assert layer is not None
    is_cheap = predictor.input_kind is InputKind.TABLE or before.values.ndim == 1
    count = _TESTED_CHEAP_ROWS if is_cheap else _TESTED_ROWS
    holders = []
    for label, concept, threshold in candidates[["class", "neuron", "threshold"]].to_numpy(object):
        values = run.activations[index][:, concept]
        rows = np.flatnonzero((values >= threshold) & (run.labels == label))
        by_value = rows[np.argsort(-values[rows], kind="stable")]
        ranks = np.linspace(0, 1, count) ** 3 * (len(rows) - 1)  # mostly where it is strong
        holders.append(by_value[np.unique(ranks.astype(int))])
    owners = np.repeat(np.arange(len(holders)), list(map(len, holders)))
    rows = np.concatenate(holders)
    order = rows.argsort(kind="stable")  # some containers can only be read in order
    rows, owners = rows[order], owners[order]

    concepts = candidates["neuron"].to_numpy()[owners]
    network, reduce = predictor.current_network(), predictor.decoder.reduce
    outputs = run_ablated(network, run.rows.take(rows), layer, concepts, reduce, predictor.n_jobs)
    assert outputs is not None
    columns = pd.Index(predictor.classes.labels).get_indexer(run.labels)
    leads = _leads(before.margins, columns)
    falls = leads[rows] - _leads(predictor.decode(outputs.values).margins, columns[rows])
    return np.bincount(owners, falls.clip(0)) / np.bincount(owners) / np.median(np.abs(leads))


def _leads(margins: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return how far each row's class is ahead of the best other class."""
    is_own = np.arange(margins.shape[1]) == columns[:, None]
    return margins[is_own] - np.where(is_own, -np.inf, margins).max(1)
