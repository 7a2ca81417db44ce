"""Which columns, words or predicates come back when the rules are fitted on other rows?"""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.parallel import Parallel, delayed

from neurologic._utils.call_cache import one_call
from neurologic._utils.checks import Seed, check_count, check_row_order, make_rng
from neurologic._utils.progress import progress_bar
from neurologic._utils.weights import check_weights
from neurologic.audit.context import AuditContext, some_of
from neurologic.grounding.regions.grounder import CausalRegionGrounder
from neurologic.predicates.extractor import fit_predicates
from neurologic.predicates.forward_pass import ForwardPass
from neurologic.rules.base import RuleClassifier


@one_call()
def stability(
    pipeline: BaseEstimator,
    X: object,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    n_fits: int = 10,
    max_rows: int = 50_000,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Fit the predicates and the rules again on random halves of the rows, and see what recurs.

    The network runs once over ``X``. A grounder still queries it on synthetic rows or texts,
    so each refit costs about what its ``fit`` does. Earlier steps are not refitted.

    Nor are concepts learned again, so that they keep their names. Each refit chooses afresh which
    of them get predicates, and at what thresholds.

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
        A row per ``column``, ``word``, ``predicate`` or ``concept`` (by name), whichever the last
        step's rules name, with the ``share`` of the refits that use it, most first, and whether it
        is ``in_rules`` as they are fitted now. Only columns are listed if no rules use them.
    """
    check_count("n_fits", n_fits, 2)
    check_count("max_rows", max_rows, 4)
    context = AuditContext.of(pipeline, X, "stability")
    last = context.last
    if context.extractor is None:
        raise TypeError(
            "stability refits every step, so it takes the whole pipeline, with its "
            "PredicateExtractor. For one step alone, use evaluate."
        )
    from_labels = [summary.from_labels for summary in context.fit_summaries if summary]
    if y is None and any(from_labels):
        raise ValueError("This pipeline was fitted on labels, so stability needs them too, as y.")
    if y is not None and from_labels and not any(from_labels):
        raise ValueError("This pipeline was fitted without labels, so call stability without y.")

    rng = make_rng(random_state)
    indices = some_of(len(context.rows), max_rows, rng)
    labels = context.labels_at(y, indices)
    # Regions change no rule, so there is no need to find them again.
    steps = [step for step in context.steps if not isinstance(step, CausalRegionGrounder)]
    weights = {i: w[indices] for i, w in _weights_by_step(context, steps, sample_weight).items()}

    fitted = context.predicate_set
    rows = context.take(indices).prepared
    activations, outputs = fitted.read(rows)
    if y is None and outputs is None:
        raise ValueError("No network predicts here, so stability needs y, as fit did.")
    target = outputs.predictions if outputs and y is None else fitted.classes.translate(labels)
    if len(np.unique(target)) < 2:
        raise ValueError("These rows are all of one class. Pass rows of at least two.")
    run = ForwardPass(fitted.predictor, rows, [fitted.layer], [activations], outputs, target)

    # Each half needs its part of the rows that have any weight.
    keys = [target, *(of_rows > 0 for of_rows in weights.values())]
    strata = pd.Series(target).groupby(keys).ngroup().to_numpy()

    def refit(seed: int) -> object:
        half = _stratified_half(strata, np.random.default_rng(seed))
        options = {i: {"sample_weight": of_rows[half]} for i, of_rows in weights.items()}
        return delayed(_refit)(clone(steps), options, run.take(half), y is not None, seed)

    seeds = rng.integers(2**31, size=n_fits).tolist()
    counts: Counter[str | int] = Counter()
    with progress_bar("Refitting", n_fits, "fit") as bar:
        for used in Parallel(n_jobs, return_as="generator")(map(refit, seeds)):
            counts.update(used)
            bar.update()

    in_rules = _used_by(last)
    others = last.rules_.columns if last.unit == "column" else ()
    names = pd.Index(list(dict.fromkeys([*in_rules, *counts, *others])), name=last.unit)
    fractions = [counts[name] / n_fits for name in names]
    result = pd.DataFrame({"share": fractions, "in_rules": names.isin(in_rules)}, names)
    if last.unit == "predicate" and fitted.concepts is not None:
        result.index = pd.Index(fitted.concepts["name"][names], name="concept")
    return result.sort_values("share", ascending=False, kind="stable")


def _weights_by_step(
    context: AuditContext, steps: list[BaseEstimator], sample_weight: ArrayLike | None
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


def _refit(
    steps: list[BaseEstimator], options: dict[int, dict], run: ForwardPass, has_y: bool, seed: int
) -> Sequence[str | int]:
    """Fit the steps, each with the ``options`` for its position. Return what the last one uses."""
    extractor, *middle, last = steps
    for step in (*middle, last):
        if "random_state" in step.get_params():
            step.set_params(random_state=seed)
    _, table = fit_predicates(extractor, run)
    y = run.labels if has_y else None
    with warnings.catch_warnings(action="ignore"):  # the fit itself has given them
        for position, step in enumerate(middle, 1):
            table = step.fit_transform(table, y, **options.get(position, {}))
        return _used_by(last.fit(table, y, **options.get(len(steps) - 1, {})))


def _used_by(step: RuleClassifier) -> Sequence[str | int]:
    """A concept counts by its position, since its thresholds and its name vary between fits."""
    fitted = step.fitted_predicates()
    if step.unit != "predicate" or fitted.concepts is None:
        return step.used_units()
    return list(dict.fromkeys(fitted.conditions[name].neuron for name in step.used_units()))
