"""The one pass of a model over the training rows, which also fits its Predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from neurologic._utils.checks import Seed, check_row_order, make_rng
from neurologic._utils.warn import warn
from neurologic.data.inputs import Inputs
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.adapters.loading import refreshed
from neurologic.models.adapters.opening import open_network
from neurologic.models.layers import Layer
from neurologic.models.network import Network
from neurologic.models.runtime.devices import Device, autocast_type, resolve_device
from neurologic.models.runtime.workers import read_rows
from neurologic.models.tracing.locating import Names, first_trace, locate_layers
from neurologic.models.tracing.scores import checked_outputs
from neurologic.models.tracing.verification import check_own_predictions
from neurologic.predicates.binding import decoder_for
from neurologic.predicates.classes import Classes, check_labels
from neurologic.predicates.concepts.sampling import Sampler
from neurologic.predicates.concepts.sources import check_concepts, with_concepts
from neurologic.predicates.decoders import OutputDecoder, Predictions, bands_for
from neurologic.predicates.predictor import (
    NO_PREDICTIONS,
    Predictor,
    check_rows,
    precomputed_activations,
)
from neurologic.predicates.purity.activations import Matrix
from neurologic.targets import Target, Tokens

_AUTOCAST_CHECKED_ROWS = 256
_AUTOCAST_TOLERANCE = 0.02  # the fraction of predictions that may change


class ForwardPass(NamedTuple):
    """What one pass gave. Without a model, the only layer is None and the rows are activations."""

    predictor: Predictor
    rows: Inputs
    layers: Sequence[Layer | None]
    activations: Sequence[Matrix]  # for each layer
    predictions: Predictions | None
    labels: np.ndarray  # the classes to learn: y, or else the predictions
    device: torch.device | None = None  # where to search for predicates

    def take(self, indices: np.ndarray) -> "ForwardPass":
        """Select rows by position, without running the model again."""
        return self._replace(
            rows=self.rows.take(indices),
            activations=[values[indices] for values in self.activations],
            predictions=self.predictions and self.predictions.take(indices),
            labels=self.labels[indices],
        )


def forward_pass(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    layers: Names | None = (),
    *,
    target: Target | None = None,
    class_names: Any = None,
    device: Device | Sequence[Device] | None = None,
    dtype: str | torch.dtype | None = None,
    n_jobs: int | None = None,
    concepts: Any = None,
    random_state: Seed = None,
    **options: Any,
) -> ForwardPass:
    """Check the input, and run the model over it once. The arguments are PredicateExtractor's.

    ``layers=None`` reads every layer. By default none is located or read, so that
    ``forward_pass(model, X).predictor`` suits any model that predicts.
    """
    devices: Sequence[Any] = device if isinstance(device, list | tuple) else [device]
    search_device = resolve_device(next(iter(devices), None))
    dtype = autocast_type(dtype)
    check_concepts(concepts)
    rows = check_rows(X, has_model=model is not None)
    check_row_order(rows.index, y=y)
    y = None if y is None else check_labels(y, len(rows))
    if isinstance(class_names, Mapping) and set(class_names) == set(range(len(class_names))):
        class_names = [class_names[index] for index in range(len(class_names))]  # as in id2label
    if model is None:
        if target is not None:
            raise ValueError("target reads a model's output, so it needs a model. Pass y instead.")
        if concepts is not None:
            raise ValueError(
                "Concepts are tested by removing them, so they need a model. Pass one."
            )
        activations = [precomputed_activations(rows)]
        predictor, _ = Predictor.fit(None, OutputDecoder(class_names), rows, None, y, n_jobs)
        labels = _labels_to_learn(predictor.classes, None, y)
        return ForwardPass(predictor, rows, [None], activations, None, labels, search_device)

    network = open_network(model, rows, needs_head=target is not None, device=device, **options)
    for_concepts = concepts is not None
    decoder, located = _set_up(network, rows, y, layers, target, class_names, for_concepts)
    network.dtype = dtype  # only now, since tracing needs full precision
    if for_concepts:
        sampler = Sampler(refreshed(network), rows, y, decoder, make_rng(random_state), n_jobs)
        located = [with_concepts(layer, concepts, sampler) for layer in located]
    reading = read_rows(refreshed(network), rows, located, None, decoder.reduce, n_jobs)
    predictor, predictions = Predictor.fit(network, decoder, rows, reading.outputs, y, n_jobs)
    labels = _labels_to_learn(predictor.classes, predictions, y)
    _verify_predictions(model, target, predictor, rows)
    _check_autocast(predictor, rows, predictions)
    return ForwardPass(
        predictor, rows, located, reading.activations, predictions, labels, search_device
    )


def _set_up(
    network: Network,
    rows: Inputs,
    y: np.ndarray | None,
    layers: Names | None,
    target: Target | None,
    class_names: Sequence[Any] | None,
    for_concepts: bool,
) -> tuple[OutputDecoder, list[Layer]]:
    """Trace a few rows, to learn how to call the network and how to read its output and layers."""
    if isinstance(target, Tokens) and isinstance(network, TokenNetwork):
        network.predict_next_token()
    decoder = decoder_for(target, network, class_names)
    if y is not None and decoder.names is not None and not callable(target):
        Classes.of_labels(y, decoder.names)  # refuses wrong labels before a long pass
    trace = first_trace(network, rows)
    if not (callable(target) or isinstance(target, Tokens)):
        decoder = replace(decoder, output_spec=checked_outputs(trace))
    if target is None and y is None and network.scores(trace.run([]), trace.n_rows) is None:
        raise ValueError(NO_PREDICTIONS)
    return decoder, locate_layers(network, trace, rows, layers, decoder.reduce, for_concepts)


def _labels_to_learn(
    classes: Classes, predictions: Predictions | None, y: np.ndarray | None
) -> np.ndarray:
    """Return ``y``, or else the predictions, and check that enough classes occur."""
    labels = classes.translate(predictions.predictions if predictions and y is None else y)
    subject = "the network predicts" if y is None else "y holds"
    present = np.isin(classes.labels, pd.unique(labels))
    names = np.array(classes.names, dtype=object)
    if present.sum() < 2:
        advice = "If the model is not a classifier, or needs another threshold, pass a target."
        if y is None and predictions and predictions.values.shape[1:] == (1,):
            advice = f"If the model is a regressor, pass {bands_for(predictions.values)}."
        raise ValueError(
            f"On these rows {subject} only one class, {names[present][0]!r}. Pass rows of at "
            f"least two classes, scaled as the model expects. {advice}"
        )
    if not present.all():
        warn(
            f"On these rows {subject} none of the classes {list(names[~present])!r:.200}, so they "
            "get no predicates and no rules. Add rows of those classes."
        )
    return labels


def _verify_predictions(
    model: Any, target: Target | None, predictor: Predictor, rows: Inputs
) -> None:
    """Refuse a model whose own ``predict`` disagrees with the predictor in full precision."""
    network = replace(predictor.current_network().for_worker(0), dtype=None)

    def classify(sample: Inputs) -> pd.DataFrame | None:
        outputs = read_rows(network, sample, [], None, predictor.decoder.reduce).outputs
        if outputs is None:
            return None
        margins = predictor.decode(outputs.values).margins
        return pd.DataFrame(margins, columns=predictor.classes.names)

    check_own_predictions(model, network, rows, target, classify)


def _check_autocast(predictor: Predictor, rows: Inputs, predictions: Predictions | None) -> None:
    """Warn if autocast changes predictions. Later scores use it too, so they would not show it."""
    network = predictor.network
    if network is None or network.dtype is None:
        return
    if any(weight.dtype == torch.float64 for weight in network.module.parameters()):
        warn(
            "dtype has no effect on this model, whose weights are float64. Convert it to float32, "
            "or drop dtype."
        )
    elif predictions is not None:
        indices = np.random.default_rng(0).permutation(len(rows))[:_AUTOCAST_CHECKED_ROWS]
        indices.sort()  # as a container on disk may need
        full_precision = replace(predictor, network=replace(network, dtype=None))
        _, expected = full_precision.read(rows.take(indices))
        assert expected is not None
        fraction = np.mean(expected.predictions != predictions.predictions[indices])
        if fraction > _AUTOCAST_TOLERANCE:
            warn(
                f"In {network.dtype} the network's prediction changes on {fraction:.0%} of "
                f"{len(indices)} rows. The rules and their fidelity describe the network in that "
                "precision. To explain it in full precision, drop dtype."
            )
