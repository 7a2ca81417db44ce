"""From a class's concepts to named predicates, with a threshold at which each name is true."""

import numpy as np
import pandas as pd

from neurologic.data.input_kind import InputKind
from neurologic.logic import Concept, Fires
from neurologic.predicates.concepts.clusters import clusters_of
from neurologic.predicates.concepts.names import TRUE_ENOUGH, Name, predicate_names
from neurologic.predicates.concepts.selection import without_rounding_noise
from neurologic.predicates.concepts.table_names import table_names
from neurologic.predicates.concepts.word_names import word_names
from neurologic.predicates.forward_pass import ForwardPass
from neurologic.predicates.predicate_set import PredicateSet, short_thresholds

_LEAST_SUPPORT = 10  # rows, for a further threshold
_ALIKE = 0.7  # two thresholds whose numbers of rows have a higher ratio say the same
_MAX_NAMED = 256  # in a larger dictionary, only concepts with predicates get names and clusters


def named_predicates(
    run: ForwardPass, index: int, chosen: pd.DataFrame, given: list[str] | None
) -> PredicateSet:
    """Name the ``chosen`` concepts, unless their names are ``given``, and add higher thresholds."""
    activations = np.asarray(run.activations[index])
    size = activations.shape[1]
    wanted = list(range(size)) if size <= _MAX_NAMED else sorted(set(chosen["neuron"]))
    names = {} if given else _names(run, index, wanted)
    concepts = _concept_table(activations, names, given)
    concepts["cluster"] = clusters_of(activations, wanted)

    records = []
    for label, concept, purest in chosen[["class", "neuron", "threshold"]].to_numpy(object):
        values, in_class, name = activations[:, concept], run.labels == label, names.get(concept)
        stem = f"c{concept}_{run.predictor.classes.name_of(label)}"
        for level, threshold in enumerate(_thresholds(values, in_class, purest, name), 1):
            holds = values >= threshold
            record = {"name": stem if level == 1 else f"{stem}:{level}", "class": label}
            record |= {"neuron": concept, "threshold": threshold}
            record["purity"] = 1 + holds[in_class].mean() - holds[~in_class].mean()
            record["support"] = holds.sum()
            record["name_precision"] = np.nan if name is None else name.holds[holds].mean()
            records.append(record)
    predicates = pd.DataFrame(records)

    shown = short_thresholds(activations, predicates)
    printed = predicate_names(predicates, concepts["name"].to_dict())
    conditions: dict[str, Fires] = {}
    for row, threshold, text in zip(predicates.itertuples(), shown, printed, strict=True):
        precision = None if np.isnan(row.name_precision) else round(row.name_precision, 3)
        conditions[row.name] = Concept(row.name, row.neuron, threshold, text, precision)
    return PredicateSet(run.predictor, run.layers[index], predicates, conditions, concepts)


def _names(run: ForwardPass, index: int, concepts: list[int]) -> dict[int, Name]:
    predictor, layer, activations = run.predictor, run.layers[index], run.activations[index]
    assert layer is not None
    network = predictor.current_network()
    if predictor.input_kind in (InputKind.TEXTS, InputKind.TEXT_PAIRS):
        return word_names(network, layer, run.rows, np.asarray(activations), concepts)
    if predictor.input_kind is InputKind.TABLE and network.reads_columns(run.rows):
        return table_names(predictor, layer, run.rows, np.asarray(activations), concepts)
    return {}


def _concept_table(
    activations: np.ndarray, names: dict[int, Name], given: list[str] | None
) -> pd.DataFrame:
    index = pd.RangeIndex(activations.shape[1], name="concept")
    found = [names[i].text if i in names else f"concept {i}" for i in index]
    texts = pd.Series(given or found, index)
    texts = texts.mask(texts.duplicated(keep=False), texts + " #" + index.astype(str))
    return pd.DataFrame({"name": texts, "mean": activations.mean(0), "max": activations.max(0)})


def _thresholds(
    values: np.ndarray, in_class: np.ndarray, purest: float, name: Name | None
) -> list[float]:
    """Return the purest threshold, and higher ones that make the class surer or the name true."""
    order = np.argsort(-values, kind="stable")[: np.count_nonzero(values >= purest)]
    ordered = without_rounding_noise(values[order]).astype(np.float64)
    # A cut keeps so many of the highest rows.
    cuts = np.flatnonzero(ordered[:-1] > ordered[1:]) + 1
    hits = in_class[order].cumsum()[cuts - 1]
    is_allowed = (cuts >= _LEAST_SUPPORT) & (hits > in_class.mean() * cuts)
    cuts, hits = cuts[is_allowed], hits[is_allowed]
    chosen = []
    if name is not None and name.holds[order].mean() < TRUE_ENOUGH:
        chosen += cuts[name.holds[order].cumsum()[cuts - 1] >= TRUE_ENOUGH * cuts][-1:].tolist()

    # How far the rows above a cut exceed the class's rate among all holders, in standard errors.
    rate = in_class[order].mean()
    excess = (hits - rate * cuts) / np.sqrt(cuts * (1 - cuts / len(order)))
    for cut in (len(order), *chosen):
        excess[np.minimum(cuts / cut, cut / cuts) > _ALIKE] = 0
    if excess.max(initial=0) > 3 * np.sqrt(rate * (1 - rate)):
        chosen.append(cuts[excess.argmax()])
    return [purest, *sorted(ordered[cut - 1 : cut + 1].mean() for cut in chosen)]
