"""evaluate_repair: a model before and after an erasure, and what went wrong with it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from numpy.typing import ArrayLike
from scipy.stats import binom
from sklearn.base import BaseEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import scale

from neurologic._display.formats import percent
from neurologic._display.notebook import View
from neurologic._display.rendering import render
from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_row_order
from neurologic.audit.context import AuditContext
from neurologic.models.adapters.loading import wrap
from neurologic.models.interventions.erasure import erasures_of
from neurologic.models.layers import NEURONS
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.repair.erasing import predictor_of

_DECODABLE = 0.75  # AUC
_LEAST_ROWS = 10  # with the concept, and without it, for a probe
_FOLDS = 5
_SIGNIFICANCE = 0.025


@one_call()
def evaluate_repair(
    pipeline: BaseEstimator,
    erased: Any,
    X: object,
    y: ArrayLike,
    *,
    has_concept: ArrayLike | None = None,
) -> pd.DataFrame:
    """Compare a model with the copy that ``erase`` made of it.

    Parameters
    ----------
    pipeline : Pipeline or PredicateExtractor
        The one that ``erase`` was given.
    erased : model
        What ``erase`` returned. It may have been trained further.
    X, y : rows and their true classes
        Held-out rows. Include some on which the shortcut misleads.
    has_concept : array of bool, optional
        Which rows have the concept, if you know. By default, those on which an erased concept's
        purest predicate holds, or on which one is above zero if none has a predicate.

    Returns
    -------
    DataFrame
        A row for all the rows, for those with and without the concept, and for each class. It has
        the number of ``rows``, the accuracy ``before`` and ``after``, and the fraction of
        predictions that ``changed``. It prints with its ``attrs``:

        - ``"decodable"``: the cross-validated AUC with which a linear probe on the erased layer
          tells rows with the concept from others of their class. NaN if there are too few.
        - ``"warnings"``: sentences that say if that is high, or if a class lost more accuracy than
          chance explains.
    """
    context = AuditContext.of(pipeline, X, "evaluate_repair")
    context.require_network()
    predicate_set = context.predicate_set
    rows = context.prepared
    features = _erased_features(erased, predicate_set)
    classes = predicate_set.classes
    truth = classes.translate(context.labels_at(y, np.arange(len(rows))))
    check_row_order(context.rows.index, has_concept=has_concept)
    has = None if has_concept is None else np.asarray(has_concept)
    if has is not None and (has.dtype != bool or has.shape != truth.shape):
        raise ValueError(f"has_concept must hold True or False for each of the {len(rows)} rows.")

    assert predicate_set.layer is not None
    neurons = replace(predicate_set.layer, dictionary=NEURONS)
    original = predicate_set.predictor
    (values,), before = original.read(rows, [predicate_set.layer], np.array(features))
    (activations,), after = predictor_of(erased, original).read(rows, [neurons])
    assert before is not None
    assert after is not None
    has = _reaches_a_threshold(values, features, predicate_set) if has is None else has

    outcomes = pd.DataFrame({"before": before.predictions == truth})
    outcomes["after"] = after.predictions == truth
    outcomes["changed"] = before.predictions != after.predictions
    labels = classes.labels[np.isin(classes.labels, truth)].tolist()
    by_class = {f"class {classes.name_of(x)}": truth == x for x in labels}
    by_concept = {"with the concept": has, "without the concept": ~has}
    subsets = {"all": np.ones_like(has), **by_concept, **by_class}
    table = Repair([outcomes[mask].mean() for mask in subsets.values()], list(subsets))
    table.insert(0, "rows", [mask.sum() for mask in subsets.values()])

    warnings = [
        f"Accuracy on {name} fell from {percent(table.before[name])} to "
        f"{percent(table.after[name])}."
        for name, mask in by_class.items()
        if _was_harmed(outcomes[mask])
    ]
    decodable = _probe_auc(activations, has, truth)
    if np.isnan(decodable):
        warnings.append("Too few rows of a class differ in the concept to test whether it is gone.")
    elif decodable >= _DECODABLE:
        warnings.append(
            f"The concept can still be decoded from layer {neurons.name!r} (AUC {decodable:.2f}), "
            "so later layers may use it, and further training can learn it again."
        )
    table.attrs = {"decodable": decodable, "warnings": warnings}
    return table


class Repair(View):
    """The result of ``evaluate_repair``."""

    def __repr__(self) -> str:
        table = self.to_string(float_format=percent, na_rep="")
        return "\n".join([table, *self.attrs.get("warnings", ())])

    def _html(self, shown: pd.DataFrame) -> Markup:
        return render("repair", shown.itertuples(), self.attrs.get("warnings", ()))


def _erased_features(erased: Any, predicate_set: PredicateSet) -> list[int]:
    inherited = erasures_of(predicate_set.network().module)
    added = erasures_of(wrap(erased).module)[len(inherited) :]
    if not added or added[0].layer != predicate_set.layer:
        raise ValueError(
            "evaluate_repair takes a pipeline, and then the model that erase made from it, without "
            "at least one concept."
        )
    return added[0].features


def _reaches_a_threshold(
    values: np.ndarray, features: list[int], predicate_set: PredicateSet
) -> np.ndarray:
    purest = predicate_set.predicates.sort_values("purity").groupby("neuron")["threshold"].last()
    thresholds = purest.reindex(features).to_numpy()
    return np.any(values > 0 if np.isnan(thresholds).all() else values >= thresholds, axis=1)


def _was_harmed(outcomes: pd.DataFrame) -> bool:
    """McNemar's exact test, on the rows that only one of the models gets right."""
    differing = outcomes[outcomes["before"] != outcomes["after"]]
    return binom.cdf(differing["after"].sum(), len(differing), 0.5) < _SIGNIFICANCE


def _probe_auc(activations: np.ndarray, has: np.ndarray, truth: np.ndarray) -> float:
    """Compare rows only within a class, since the class alone gives a shortcut away."""
    groups = [truth == label for label in np.unique(truth) if len(set(has[truth == label])) == 2]
    rarer = [min(has[group].sum(), (~has[group]).sum()) for group in groups]
    if sum(rarer) < _LEAST_ROWS:
        return np.nan
    # With the classes as inputs of their own, the probe gains nothing by decoding them.
    inputs = np.hstack([scale(activations.astype(np.float64)), 100 * np.transpose(groups)])
    is_kept = np.any(groups, axis=0)
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    scores = np.zeros(len(has))
    scores[is_kept] = cross_val_predict(
        RidgeClassifier(10), inputs[is_kept], has[is_kept], cv=folds, method="decision_function"
    )
    return float(np.average([roc_auc_score(has[x], scores[x]) for x in groups], weights=rarer))
