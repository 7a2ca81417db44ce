"""Upgrades of the state that versions 0.1 and 0.2 pickled, for the classes that have moved."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from neurologic._migrations.layers import upgraded_layer
from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import as_inputs
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.network import Network
from neurologic.models.outputs import OutputSpec
from neurologic.predicates.classes import Classes
from neurologic.predicates.decoders import OutputDecoder
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.predictor import Predictor
from neurologic.predicates.truth_table import Provenance, TruthTable
from neurologic.text.words import Terms

State = dict[str, Any]

_RENAMED_ATTRIBUTES = {
    "_probe": "_predicate_set",
    "_training": "_fit_summary",
    "answer": "decoder",
    "declared": "output_spec",
    "probe": "predicate_set",
    "reader": "predictor",
    "source": "provenance",
    "takes_pictures": "takes_images",
}
_RENAMED_TASKS = {"classes": "multiclass", "labels": "multilabel", "numbers": "regression"}


class GuessingDecoder(OutputDecoder):
    """Version 0.1 did not keep whether a model gives logits or probabilities."""

    def probabilities(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        return self._guess(values, classes).probabilities(values, classes)

    def margins(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        return self._guess(values, classes).margins(values, classes)

    def _guess(self, values: np.ndarray, classes: Classes) -> OutputDecoder:
        if values.shape[1] == 1:
            return OutputDecoder(are_logits=classes.cut == 0)
        are_probabilities = (values >= 0).all() and np.allclose(values.sum(1), 1, atol=0.01)
        return OutputDecoder(are_logits=not are_probabilities)


def with_present_names(state: State) -> State:
    return {_RENAMED_ATTRIBUTES.get(name, name): value for name, value in state.items()}


def _upgrade_output_spec(state: State) -> State:
    return state | {"task": _RENAMED_TASKS.get(state["task"])}


def _upgrade_predicate_set(state: State) -> State:
    network = state["predictor"].network
    layer = state["layer"]
    if network is None or layer is None:
        return state
    return state | {"layer": upgraded_layer(network, layer)}


def _upgrade_predictor(state: State) -> State:
    network = state["network"]
    if state.pop("reads_text"):
        kind = InputKind.TEXTS
    elif network is not None and network.takes_images:
        kind = InputKind.IMAGES
    elif state["n_features"] is not None:
        kind = InputKind.TABLE
    elif isinstance(network, TokenNetwork) and network.reads_pairs:
        kind = InputKind.TEXT_PAIRS
    else:
        kind = InputKind.OTHER
    return {"decoder": GuessingDecoder(), "input_kind": kind} | state


def _upgrade_provenance(state: State) -> State:
    return state | {"rows": as_inputs(state["rows"])}  # version 0.1 kept them bare


def _upgrade_terms(state: State) -> State:
    """Tokenise the terms again, since texts are now tokenised differently."""
    return vars(Terms([term for group in state["_by_first_token"].values() for term, _ in group]))


_UPGRADES: dict[type, Callable[[State], State]] = {
    Network: dict,  # for which the new names are enough
    OutputDecoder: dict,
    OutputSpec: _upgrade_output_spec,
    PredicateSet: _upgrade_predicate_set,
    Predictor: _upgrade_predictor,
    Provenance: _upgrade_provenance,
    Terms: _upgrade_terms,
    TruthTable: lambda state: state | {"_metadata": TruthTable._metadata},
}


@cache
def upgrading(original: Any) -> Any:
    """Return what an unpickler should build: a class that upgrades its state, if that is needed."""
    bases = getattr(original, "__mro__", ())
    if (upgrade := next((_UPGRADES[cls] for cls in bases if cls in _UPGRADES), None)) is None:
        return original

    def restore(instance: Any, state: State) -> None:
        object.__setattr__(instance, "__class__", original)  # the class may be frozen
        getattr(instance, "__setstate__", vars(instance).update)(upgrade(with_present_names(state)))

    return type(original.__name__, (original,), {"__setstate__": restore})
