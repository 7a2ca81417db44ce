"""Finding the steps of whatever the user passes as a fitted pipeline."""

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from neurologic.predicates.step import Step


def steps_of(estimator: BaseEstimator) -> list[BaseEstimator]:
    """List the steps in order, looking through searches, FrozenEstimator and nested pipelines."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, FrozenEstimator):
        return steps_of(estimator.estimator)
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
    return [inner for step in steps for inner in steps_of(step)]


def fitted_steps(pipeline: BaseEstimator) -> list[Step]:
    """List this library's own steps, and check that each is fitted."""
    steps = [step for step in steps_of(pipeline) if isinstance(step, Step)]
    for step in steps:
        check_is_fitted(step)
    return steps
