"""Whether a feature function helps a classifier, by paired cross-validation."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from neurologic._utils.checks import check_count, check_row_order
from neurologic._utils.progress import progress_bar
from neurologic.data.containers import labelled_rows, same
from neurologic.feature_functions.apply import FeatureFunction, by_name
from neurologic.feature_functions.outcomes import Accuracy, Scores, Split, fit_folds
from neurologic.feature_functions.transformer import FeatureFunctionTransformer

_MAX_FUNCTIONS_BY_DEFAULT = 6
_INTERVAL = ["gain", "gain_low", "gain_high"]
_GAIN_COLUMNS = [*_INTERVAL, "n_changed", *(f"changed_{name}" for name in _INTERVAL)]


def feature_function_gain(
    estimator: BaseEstimator,
    functions: Sequence[FeatureFunction],
    X: ArrayLike | pd.DataFrame,
    y: ArrayLike,
    *,
    cv: Any = 5,
    scoring: str | Callable[..., float] | None = None,
    max_size: int | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Measure the accuracy that each function, and each combination of them, gains or loses.

    The classifier is cross-validated on the rewritten rows and on the original ones, with the same
    folds and seed, and the two are compared row by row.

    Parameters
    ----------
    estimator : classifier or Pipeline
        Anything that fits ``X``. It is cloned, and any ``random_state`` left at None becomes 0.
    functions : list of callable
        The candidates. A combination applies its functions in this order.
    X : list, array, Series or DataFrame
        Texts or table rows.
    y : array-like
        Their labels.
    cv : int, splitter or iterable of splits, default=5
        As in ``cross_val_score``. For one fixed split, pass ``[(train_rows, test_rows)]``.
    scoring : str or scorer, optional
        The metric, such as ``"f1_macro"``, averaged over the splits. By default accuracy, which
        is counted over all the tested rows. A figure is NaN where the score is undefined.
    max_size : int, optional
        The most functions in a combination. No limit by default, for up to six candidates.
    n_jobs : int, optional
        Folds to fit in parallel.

    Returns
    -------
    DataFrame
        A row for ``"none"`` and for each combination, such as ``"a_but_b + lower"``. Columns:

        - ``accuracy``: on the tested rows, from 0 to 1. With ``scoring`` it is named ``score``.
        - ``gain``, ``gain_low``, ``gain_high``: the gain over ``"none"``, and its 95% interval.
        - ``n_changed``: the number of tested rows that the combination changed.
        - ``changed_gain``, ``changed_gain_low``, ``changed_gain_high``: the gain on those rows.
        - ``best``: True on one row. Of the combinations whose interval lies above zero, it is the
          smallest that the highest gain does not clearly beat. Without any, it is ``"none"``.
        - ``functions``: the combination, as a list to give to `FeatureFunctionTransformer`.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import CountVectorizer
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from neurologic import a_but_b
    >>> texts = ["good", "bad", "bad but good", "good but bad"] * 25
    >>> labels = ["liked", "disliked"] * 50
    >>> model = make_pipeline(CountVectorizer(), MultinomialNB())
    >>> gains = feature_function_gain(model, [a_but_b], texts, labels)
    >>> gains[["accuracy", "gain", "n_changed", "changed_gain", "best"]]
                 accuracy  gain  n_changed  changed_gain   best
    combination
    none             0.75  0.00          0           NaN  False
    a_but_b          1.00  0.25         50           0.5   True
    """
    candidates = _combinations(by_name(functions), max_size)
    estimator = _seeded_classifier(estimator)
    original = [row for _, row in labelled_rows(X)]
    check_row_order(X.index if isinstance(X, pd.Series | pd.DataFrame) else None, y=y)
    labels = column_or_1d(y, warn=True)
    check_consistent_length(X, labels)
    check_classification_targets(labels)
    splits = _splits(cv, X, labels)
    is_tested = np.isin(np.arange(len(labels)), np.concatenate([test for _, test in splits]))
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise TypeError(f"scoring must be one name, such as 'f1_macro', or a scorer: {scoring!r}.")
    scorer = None if scoring in (None, "accuracy") else check_scoring(estimator, scoring)
    for function in functions:  # a broken one should fail now, not after the others' training
        FeatureFunctionTransformer([function]).transform(X)

    def outcome_on(rows: ArrayLike | pd.DataFrame) -> Accuracy | Scores:
        folds = fit_folds(estimator, rows, labels, splits, n_jobs)
        return Accuracy(folds, labels) if scorer is None else Scores(folds, labels, scorer)

    outcomes, records = {}, {}
    with progress_bar("Cross-validating", len(candidates), "combination") as bar:
        baseline = outcome_on(X)
        for name, combination in candidates.items():
            rewritten = FeatureFunctionTransformer(combination).transform(X)
            rows = (row for _, row in labelled_rows(rewritten))
            changed = ~np.array(list(map(same, original, rows)))
            outcome = outcomes[name] = outcome_on(rewritten) if changed.any() else baseline
            overall = outcome.gain_over(baseline, is_tested) if changed.any() else (0.0, 0.0, 0.0)
            changed &= is_tested
            on_changed = outcome.gain_over(baseline, changed) if changed.any() else (np.nan,) * 3
            records[name] = (outcome.score, *overall, changed.sum(), *on_changed)
            bar.update()
    columns = ["accuracy" if scorer is None else "score", *_GAIN_COLUMNS]
    table = pd.DataFrame.from_dict(records, "index", columns=columns).rename_axis("combination")
    table["functions"] = list(candidates.values())
    table.insert(table.shape[1] - 1, "best", table.index == _best(table, outcomes, is_tested))
    return table


def _combinations(
    functions: dict[str, FeatureFunction], max_size: int | None
) -> dict[str, list[FeatureFunction]]:
    """Return the combinations by name, the empty one first."""
    if not functions:
        raise ValueError("functions is empty. Give one or more candidates, such as [a_but_b].")
    if max_size is None and len(functions) > _MAX_FUNCTIONS_BY_DEFAULT:
        raise ValueError(
            f"{len(functions)} functions make {2 ** len(functions) - 1} combinations to "
            f"cross-validate. Set max_size: 1 tries each alone, and {len(functions)} tries all."
        )
    largest = len(functions) if max_size is None else max_size
    check_count("max_size", largest)
    return {
        " + ".join(names) or "none": [functions[name] for name in names]
        for size in range(largest + 1)
        for names in combinations(functions, size)
    }


def _seeded_classifier(estimator: BaseEstimator) -> BaseEstimator:
    """Return a clone whose fits differ only by their data."""
    estimator = clone(estimator)
    if not is_classifier(estimator):
        raise TypeError(f"estimator must be a classifier; got {type(estimator).__name__}.")
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unseeded, 0))


def _splits(cv: Any, X: ArrayLike | pd.DataFrame, y: np.ndarray) -> list[Split]:
    is_one_split = isinstance(cv, tuple) and len(cv) == 2 and np.isscalar(next(iter(cv[0]), 0))
    folds = check_cv([cv] if is_one_split else cv, y, classifier=True).split(X, y)
    positions = np.arange(len(y))  # indexing it turns masks and ranges into positions
    splits = [(positions[np.asarray(train)], positions[np.asarray(test)]) for train, test in folds]
    if not splits or any(np.isin(test, train).any() for train, test in splits):
        raise ValueError("cv must give one or more splits that test on no row they train on.")
    return splits


def _best(
    table: pd.DataFrame, outcomes: dict[str, Accuracy | Scores], is_tested: np.ndarray
) -> str:
    helpful = table[table.gain_low > 0]
    if helpful.empty:
        return "none"
    top = outcomes[helpful.gain.idxmax()]
    # Prefer few functions, so that a useless one is not included for a chance gain.
    close = [name for name in helpful.index if not top.gain_over(outcomes[name], is_tested)[1] > 0]
    return min(close, key=lambda name: (len(table.functions[name]), -table.gain[name]))
