"""erase: a new model without some concepts."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call
from neurologic.audit.context import AuditContext
from neurologic.models.adapters.erased import erased_copy
from neurologic.models.adapters.loading import wrap
from neurologic.models.heads import read_head, write_head
from neurologic.models.interventions.erasure import Erasure
from neurologic.predicates.concepts.lookup import Concepts, positions_of
from neurologic.predicates.concepts.showing import read_cluster_codes
from neurologic.predicates.decoders import OutputDecoder, ProbabilityDecoder
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.predictor import Predictor
from neurologic.predicates.step import Step
from neurologic.repair.refitting import presence, refitted
from neurologic.rules.pipelines import fitted_steps

_MEASURED_ROWS = 32
_OF_PEAK = 0.25  # low, since even a mark's faint edge hides some of what lies under it


@one_call()
def erase(
    pipeline: BaseEstimator, concepts: Concepts, *, X: object = None, y: ArrayLike | None = None
) -> Any:
    """Return a copy of the model without some concepts, or neurons.

    The copy sets their codes to zero at every token or pixel of the extractor's layer, and keeps
    the rest of each activation. The original is left as it was.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted.
    concepts : int, str or list of them
        Positions in ``activations``, or names from ``concepts_`` or ``predicates_``. To remove all
        the parts of a mark, pass a ``cluster`` from ``concepts_``. An empty list gives a plain
        copy.
    X, y : rows and their true classes, optional
        Refit the copy's last layer on these, in a way that does not learn the concepts again. They
        may be the training rows, shortcut and all. It takes two passes of the network.

    Returns
    -------
    model
        Of the kind that the extractor was given, and called in the same way. Save it with
        ``pickle`` or ``torch.save``.

    Examples
    --------
    >>> import torch
    >>> from neurologic import PredicateExtractor, erase
    >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Identity())
    >>> X = torch.tensor([[3.0, 2.0], [1.0, 2.0]])
    >>> erase(PredicateExtractor(model, layer="0").fit(X), [0])(X)
    tensor([[0., 2.],
            [0., 2.]])
    """
    if (X is None) != (y is None):
        raise ValueError("To refit the last layer, pass both X and y. Otherwise pass neither.")
    steps = fitted_steps(pipeline)
    predicate_set = steps[0].fitted_predicates() if steps else None
    if predicate_set is None or predicate_set.layer is None:
        raise TypeError(
            "erase takes a fitted PredicateExtractor that has a model, or a pipeline with one. It "
            f"got a {type(pipeline).__name__}. From explain's result, pass result.pipeline."
        )
    erasure = Erasure(predicate_set.layer, positions_of(concepts, predicate_set))
    erased = erased_copy(_model_of(steps[0], predicate_set), erasure)
    if y is not None:
        _refit(erased, erasure, AuditContext.of(pipeline, X, "erase"), y)
    return erased


def _refit(erased: Any, erasure: Erasure, context: AuditContext, y: ArrayLike) -> None:
    predictor = context.predicate_set.predictor
    rows = context.prepared
    decoder = predictor.decoder
    labels = predictor.classes.labels
    is_threshold = isinstance(decoder, ProbabilityDecoder) and decoder.groups is None
    if type(decoder) is not OutputDecoder and not is_threshold:
        raise ValueError(
            "The last layer can be refitted only if its outputs are the classes, and this "
            "extractor's target defines others. Leave out X and y."
        )
    truth = predictor.classes.translate(context.labels_at(y, np.arange(len(rows))))
    if missing := np.setdiff1d(labels, truth).tolist():
        raise ValueError(
            f"y has no rows of {missing!r:.200}, so the refitted model would never predict them. "
            "Pass rows of every class."
        )
    network = predictor_of(erased, predictor).current_network()
    head, inputs = read_head(network, rows, predictor.n_jobs)
    has = _holders(context, erasure)
    extent = _extent(context, erasure, np.flatnonzero(has.any(1)))
    write_head(erased, refitted(head, inputs, pd.Index(labels).get_indexer(truth), has, extent))


def _holders(context: AuditContext, erasure: Erasure) -> np.ndarray:
    """Mark the rows that had each erased neuron, or each cluster of erased concepts."""
    rows, features = context.prepared, np.array(erasure.features)
    if not len(features):
        return np.zeros((len(rows), 0), dtype=bool)
    (values,), _ = context.predicate_set.predictor.read(rows, [erasure.layer], features)
    concepts = context.predicate_set.concepts
    clusters = features if concepts is None else concepts["cluster"].to_numpy()[features]
    return presence(values.clip(0) @ pd.get_dummies(clusters).to_numpy())


def _extent(context: AuditContext, erasure: Erasure, holders: np.ndarray) -> float:
    """Return the typical fraction of a holder's tokens or pixels that the features cover."""
    if not len(holders := holders[:: len(holders) // _MEASURED_ROWS + 1]):
        return 0
    features = np.tile(erasure.features, (len(holders), 1))
    all_codes = read_cluster_codes(context.predicate_set, context.prepared, holders, features)
    maps = [codes.max(1)[~np.isnan(codes[:, 0])] for codes in all_codes]
    extents = [np.mean(x > _OF_PEAK * x.max()) if len(x) > 1 else 0 for x in maps]
    return float(np.median(extents))


def predictor_of(erased: Any, original: Predictor) -> Predictor:
    """Set an erased copy up to run on the same rows as its original."""
    network = original.network
    assert network is not None
    if network.estimator is not None:
        return replace(original, network=replace(network, estimator=erased))
    return replace(original, network=replace(network, module=wrap(erased).module))


def _model_of(step: Step, predicate_set: PredicateSet) -> Any:
    """Return the user's own object, with any wrappers, if it is still the one that was fitted."""
    network = predicate_set.predictor.network
    assert network is not None
    if network.estimator is not None:
        return network.estimator
    model = getattr(step, "model", None)
    is_loaded = model is not None and not isinstance(model, str | os.PathLike)
    return model if is_loaded and wrap(model).module is network.module else network.module
