"""name_concepts: the user's own names, in every step of a fitted pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import pandas as pd
from sklearn.base import BaseEstimator

from neurologic.logic import Clause, Fires
from neurologic.logic.naming import with_names
from neurologic.predicates.concepts.lookup import positions_of
from neurologic.predicates.concepts.names import predicate_names
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.rules.pipelines import fitted_steps

Fitted = TypeVar("Fitted", bound=BaseEstimator)


def name_concepts(pipeline: Fitted, names: Mapping[int | str, str]) -> Fitted:
    """Replace the names of some concepts, in place and without a refit.

    ``concepts_``, ``predicates_``, the rules, their files, the audits and the report then use
    them. Your name is not measured, so it has no ``name_precision``. The truth table's columns
    stay as they are. A new fit forgets the names, since its concepts may differ.

    Parameters
    ----------
    pipeline : Pipeline or one of its steps
        Fitted with ``concepts``.
    names : dict
        From a concept's position, or its present name, to a new name: ``{12: "swearing"}``.

    Returns
    -------
    The same pipeline.
    """
    steps = fitted_steps(pipeline)
    fitted = steps[0].fitted_predicates() if steps else None
    if fitted is None or fitted.concepts is None:
        raise TypeError(
            "name_concepts takes a pipeline that was fitted with concepts, as with "
            "PredicateExtractor(model, concepts=64), such as explain's result.pipeline for texts "
            "or images. To name neurons, use rules_.named({...})."
        )
    of_steps = [step.fitted_predicates() for step in steps]
    if not all(other and fitted.equals(other) for other in of_steps):
        raise ValueError("These steps were fitted on different predicates. Fit the pipeline again.")
    renamed = _renamed(fitted, _all_names(fitted, names))
    for step in steps:
        step.set_predicates(renamed)
    return pipeline


def _all_names(fitted: PredicateSet, names: Mapping[int | str, str]) -> pd.Series:
    """Return each concept's name after the change, by position."""
    if not isinstance(names, Mapping):
        raise TypeError(f"names must be a dict such as {{12: 'swearing'}}, got {names!r:.60}.")
    assert fitted.concepts is not None
    texts = fitted.concepts["name"].copy()
    for concept, name in names.items():
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"A name must be a non-empty string, got {name!r:.80}.")
        texts[positions_of([concept], fitted)] = name
    if len(repeated := texts[texts.duplicated(keep=False)]):
        raise ValueError(f"Concepts would share a name: {repeated.to_dict()}. Give each its own.")
    return texts


def _renamed(fitted: PredicateSet, texts: pd.Series) -> PredicateSet:
    assert fitted.concepts is not None
    is_changed = (texts != fitted.concepts["name"]).to_numpy()[fitted.neurons]
    precisions = fitted.predicates["name_precision"].mask(is_changed)
    predicates = fitted.predicates.assign(name_precision=precisions)
    names = predicate_names(predicates, texts.to_dict())
    printed = dict(zip(fitted.conditions, names, strict=True))
    (clause,) = with_names([Clause(tuple(fitted.conditions.values()), True)], printed)
    conditions = {part.column: part for part in clause.conditions if isinstance(part, Fires)}
    concepts = fitted.concepts.assign(name=texts)
    return replace(fitted, predicates=predicates, conditions=conditions, concepts=concepts)
