"""Which columns, words or predicates come back when the rules are fitted on other rows?"""

import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import check_count, check_row_order, make_rng
from neurologic._utils.progress import progress_bar
from neurologic._utils.weights import check_weights
from neurologic.audit.context import AuditContext, some_of
from neurologic.data.inputs import Inputs
from neurologic.grounding.regions.grounder import CausalRegionGrounder
from neurologic.predicates.decoders import Predictions
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.rules.base import RuleClassifier


@one_call()
def stability(
    pipeline: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    n_fits: int = 10,
    max_rows: int = 50_000,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> pd.DataFrame:
    """Fit the predicates and the rules again on random halves of the rows, and see what recurs.

    The network runs once over ``X``. A grounder still asks it about the rows or texts that it
    makes up, so each refit costs about what its ``fit`` does. Earlier steps are not refitted.

    Parameters
    ----------
    pipeline : Pipeline
        Fitted, and starting with or holding the ``PredicateExtractor``. It is not changed.
    X : rows
        Usually the training rows. Each refit takes half of each class, and a seed of its own.
    y : array, optional
        Labels to learn, if the pipeline was fitted on labels.
    sample_weight : array, optional
        A weight for each row, for the steps that were fitted with weights, or for all if none was.
        By default each row has the weight that it had in the fit, so X must hold training rows.
    n_fits : int, default=10
    max_rows : int, default=50000
        The size of the sample that the halves are drawn from.
    n_jobs : int, optional
        joblib workers, which share the refits.
    random_state : int or RandomState, optional

    Returns
    -------
    DataFrame
        A row per ``column``, ``word`` or ``predicate``, whichever the last step's rules name, with
        the ``share`` of the refits that use it, most first, and whether it is ``in_rules`` as they
        are fitted now. Words and predicates that no rules use are left out.
    """
    check_count("n_fits", n_fits, 2)
    check_count("max_rows", max_rows, 4)
    context = AuditContext.of(pipeline, X, "stability")
    last, rng = context.last, make_rng(random_state)
    _check_can_refit(context, y)
    indices = some_of(len(context.rows), max_rows, rng)
    y = None if y is None else context.checked(y)[indices]
    # Regions change no rule, so there is no need to find them again.
    refitted = [step for step in context.steps if not isinstance(step, CausalRegionGrounder)]
    weights = _weights_by_step(context, refitted, sample_weight)
    predicate_set = context.predicate_set
    rows = context.take(indices).prepared
    activations, outputs = predicate_set.read(rows)
    if y is None and outputs is None:
        raise ValueError("No network predicts here, so stability needs y, as fit did.")
    target = outputs.predictions if outputs and y is None else predicate_set.classes.translate(y)
    if len(np.unique(target)) < 2:
        raise ValueError("These rows are all of one class. Pass rows of at least two.")

    def refit(seed: int) -> Any:
        half = _stratified_half(strata, np.random.default_rng(seed))
        of_half = None if outputs is None else replace(outputs, values=outputs.values[half])
        data = rows.take(half), activations[half], of_half, target[half]
        steps = [clone(step) for step in refitted]
        options = {step: {"sample_weight": weights[step][indices[half]]} for step in weights}
        return delayed(_used_after_refit)(steps, options, predicate_set, *data, y is not None, seed)

    # Each half needs its share of the rows that have any weight.
    keys = [target, *(of_rows[indices] > 0 for of_rows in weights.values())]
    strata = pd.Series(target).groupby(keys).ngroup().to_numpy()
    seeds = rng.integers(2**31, size=n_fits).tolist()
    counts: Counter[str] = Counter()
    with progress_bar("Refitting", n_fits, "fit") as bar:
        for used in Parallel(n_jobs, return_as="generator")(map(refit, seeds)):
            counts.update(used)
            bar.update()

    fitted = last.used_units()
    others = last.rules_.columns if last.unit == "column" else ()
    names = pd.Index(list(dict.fromkeys([*fitted, *counts, *others])), name=last.unit)
    fractions = [counts[name] / n_fits for name in names]
    result = pd.DataFrame({"share": fractions, "in_rules": names.isin(fitted)}, names)
    return result.sort_values("share", ascending=False, kind="stable")


def _check_can_refit(context: AuditContext, y: Any) -> None:
    if context.extractor is None:
        raise TypeError(
            "stability refits every step, so it takes the whole pipeline, with its "
            "PredicateExtractor. For one step alone, use evaluate."
        )
    from_labels = [summary.from_labels for summary in context.fit_summaries if summary]
    if y is None and any(from_labels):
        raise ValueError("This pipeline was fitted on labels, so stability needs them too, as y.")
    if y is not None and from_labels and not any(from_labels):
        raise ValueError(
            "This pipeline learned the network's answers, so call stability without y."
        )


def _weights_by_step(
    context: AuditContext, steps: list[Any], sample_weight: Any
) -> dict[int, np.ndarray]:
    """Return each row's weight, under the position of each step that takes weights."""
    learners = {i: step for i, step in enumerate(steps) if isinstance(step, RuleClassifier)}
    summaries = {i: step.fit_summary() for i, step in learners.items()}
    weighted = {i: summary for i, summary in summaries.items() if summary and summary.is_weighted}
    if sample_weight is not None:
        check_row_order(context.rows.index, sample_weight=sample_weight)
        return dict.fromkeys(weighted or learners, check_weights(sample_weight, len(context.rows)))
    by_step = {}
    for i, summary in weighted.items():
        weights = summary.weights_of(context.prepared)
        if weights is None:
            raise ValueError(
                f"The {type(steps[i]).__name__} was fitted with sample_weight, and the weights of "
                "these rows are not known from that fit. Pass them, as in "
                "stability(pipe, X, sample_weight=weights)."
            )
        by_step[i] = weights
    return by_step


def _stratified_half(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Halves vary as much as bootstrap samples do, and repeat no row, which would leak."""
    members = (np.flatnonzero(strata == stratum) for stratum in np.unique(strata))
    return np.sort(np.hstack([rng.permutation(rows)[: (len(rows) + 1) // 2] for rows in members]))


def _used_after_refit(
    steps: list[Any],
    options: dict[int, dict[str, np.ndarray]],
    fitted: PredicateSet,
    rows: Inputs,
    activations: Any,
    outputs: Predictions | None,
    target: np.ndarray,
    from_labels: bool,
    seed: int,
) -> list[str]:
    extractor, *middle, last = steps
    for step in (*middle, last):
        if "random_state" in step.get_params():
            step.set_params(random_state=seed)
    predicate_set = PredicateSet.fit(
        fitted.predictor, fitted.layer, activations, target, extractor.top_k, None
    )
    table, y = predicate_set.tabulate(rows, activations, outputs), target if from_labels else None
    with warnings.catch_warnings(action="ignore"):  # the fit itself has given them
        for position, step in enumerate(middle, 1):
            table = step.fit_transform(table, y, **options.get(position, {}))
        return last.fit(table, y, **options.get(len(steps) - 1, {})).used_units()
