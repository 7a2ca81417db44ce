"""erase: a new model without some concepts."""

import os
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from neurologic.models.adapters.erased import erased_copy
from neurologic.models.adapters.loading import wrap
from neurologic.models.interventions.erasure import Erasure
from neurologic.predicates.concepts.lookup import Concepts, positions_of
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.step import Step
from neurologic.rules.pipelines import steps_of


def erase(pipeline: BaseEstimator, concepts: Concepts) -> Any:
    """Return a copy of the model without some concepts, or neurons.

    The copy sets their codes to zero at every token or pixel of the extractor's layer, and keeps
    the rest of each activation. The original is left as it was.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        Fitted.
    concepts : int, str or list of them
        Positions in ``activations``, or names from ``concepts_`` or ``predicates_``. A name stands
        for every concept that has it. An empty list gives a plain copy.

    Returns
    -------
    model
        Of the kind that the extractor was given, and called in the same way. Save it with
        ``pickle`` or ``torch.save``.
    """
    steps = [step for step in steps_of(pipeline) if isinstance(step, Step)]
    for step in steps:
        check_is_fitted(step)
    predicate_set = steps[0].fitted_predicates() if steps else None
    if predicate_set is None or predicate_set.layer is None:
        raise TypeError(
            "erase takes a fitted PredicateExtractor that has a model, or a pipeline with one. It "
            f"got {pipeline!r:.60}."
        )
    erasure = Erasure(predicate_set.layer, positions_of(concepts, predicate_set))
    return erased_copy(_model_of(steps[0], predicate_set), erasure)


def _model_of(step: Step, predicate_set: PredicateSet) -> Any:
    """Return the user's own object, with any wrappers, if it is still the one that was fitted."""
    network = predicate_set.predictor.network
    assert network is not None
    if network.estimator is not None:
        return network.estimator
    model = getattr(step, "model", None)
    is_loaded = model is not None and not isinstance(model, str | os.PathLike)
    return model if is_loaded and wrap(model).module is network.module else network.module
