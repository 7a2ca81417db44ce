"""Comparing layers and numbers of predicates from one pass of the network."""

from collections.abc import Sequence
from copy import copy
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import as_list, check_count, check_row_order
from neurologic.logic import RuleSet
from neurologic.models.adapters.datasets import as_rows
from neurologic.predicates.classes import check_labels
from neurologic.predicates.extractor import PredicateExtractor, fit_predicates, run_model
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.rules.assessment import MAJORITY, Assessment
from neurologic.rules.learner import DNFRuleLearner


@one_call()
def sweep_layers(
    extractor: PredicateExtractor,
    X_train: Any,
    X_test: Any,
    *,
    y_train: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    layers: Sequence[int | str] | None = None,
    top_k: int | Sequence[int] | None = None,
    learner: DNFRuleLearner | Sequence[DNFRuleLearner] | None = None,
) -> pd.DataFrame:
    """Learn rules at each layer and ``top_k``, and measure them on held-out rows.

    One pass over the rows serves all layers. Every layer's pooled activations are held in memory.
    With ``concepts=64``, each layer learns its own, from a sample that it reads first.

    Parameters
    ----------
    extractor : PredicateExtractor
        Gives the model and how to run it. It is not changed, and need not be fitted.
    X_train, X_test : rows
        To learn from, and to measure on.
    y_train : array, optional
        Labels to learn in place of the network's predictions.
    y_test : array, optional
        True labels, for the ``accuracy`` column.
    layers : list, optional
        Numbers or names. Every numbered layer by default, but your own concepts need a list.
    top_k : int or list of int, optional
        The extractor's own by default.
    learner : DNFRuleLearner or list of them, optional
        ``DNFRuleLearner(random_state=0)`` by default.

    Returns
    -------
    DataFrame
        A row for each ``layer``, ``top_k`` and learner's ``method``. ``purity`` is the mean over
        the predicates of their purity on the held-out rows, and ``purity_CLASS`` that of each
        class's. Then come ``fidelity``, ``balanced_fidelity``, ``accuracy``, ``clauses``,
        ``conditions``, ``length``, the majority ``baseline``, and ``top_rule_accuracy``: the
        largest fraction of a class's rows that one of its clauses covers, averaged over classes.
    """
    if not isinstance(extractor, PredicateExtractor) or extractor.model is None:
        raise TypeError("Pass a PredicateExtractor that has a model, as PredicateExtractor(model).")
    if layers is None and not isinstance(extractor.concepts, Integral | None):
        raise ValueError(
            "Your directions or autoencoder belong to one layer, so pass it, as in layers=[4]. To "
            "compare layers, learn concepts at each, as with concepts=64."
        )
    sizes = as_list(extractor.top_k if top_k is None else top_k)
    for size in sizes:
        check_count("top_k", size, optional=True)
    learners = as_list(learner or DNFRuleLearner(random_state=0))
    layers = None if layers is None else as_list(layers)
    check_row_order(as_rows(X_test).index, y_test=y_test)
    y_test = None if y_test is None else check_labels(y_test, len(as_rows(X_test)))

    train = run_model(extractor, X_train, y_train, layers)
    test_rows = train.predictor.prepare(X_test)
    test_activations, predictions = train.predictor.read(test_rows, train.layers)
    if predictions is None:
        raise ValueError("This model predicts no classes, so there is no fidelity to compare.")
    expected = predictions.predictions
    truth = None if y_test is None else train.predictor.classes.translate(y_test)
    target = expected if y_train is None or truth is None else truth

    records = []
    for (index, activations), size in product(enumerate(test_activations), sizes):
        predicate_set, table = fit_predicates(copy(extractor).set_params(top_k=size), train, index)
        held_out = predicate_set.tabulate(test_rows, activations, predictions)
        setting = {"layer": index + 1 if layers is None else layers[index], "top_k": size}
        purities = _purities(predicate_set, held_out, target)
        for candidate in learners:
            rules = clone(candidate).fit(table, train.labels).rules_
            by_stage = Assessment.of({"rules": (rules, held_out)}, expected, truth).brief_table()
            scores = by_stage.to_dict("index")["rules"]
            scores["baseline"] = by_stage.loc[MAJORITY, "fidelity"]
            scores["top_rule_accuracy"] = _top_rule_accuracy(rules, held_out, target)
            records.append(setting | {"method": candidate.method} | purities | scores)
    return pd.DataFrame(records)


def _purities(predicate_set: PredicateSet, table: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    by_class = {}
    for label, names in predicate_set.names_by_class().items():
        in_class = y == label
        purity = table.loc[in_class, names].mean() + 1 - table.loc[~in_class, names].mean()
        by_class[f"purity_{predicate_set.classes.name_of(label)}"] = float(purity.mean())
    return {"purity": float(pd.Series(by_class).mean()), **by_class}


def _top_rule_accuracy(rules: RuleSet, table: pd.DataFrame, target: np.ndarray) -> float:
    """In a decision list, a clause covers only the rows that it decides."""
    is_right = pd.Series(rules.predict(table) == target)
    hits = is_right.groupby([target, rules.decide(table)]).sum()  # by class and clause
    return float((hits.groupby(level=0).max() / is_right.groupby(target).size()).mean())
