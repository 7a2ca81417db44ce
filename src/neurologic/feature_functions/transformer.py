"""Feature functions as a step of a scikit-learn pipeline."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from neurologic._utils.estimator import Estimator, all_or_nothing
from neurologic.data.containers import labelled_rows, like, same
from neurologic.feature_functions.apply import FeatureFunction, by_name, versions


# scikit-learn's output wrapping is off: it would turn texts into a one-column table, of which a
# vectorizer then reads only the heading.
class FeatureFunctionTransformer(
    OneToOneFeatureMixin,
    TransformerMixin,
    Estimator,
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """Rewrite each text or table row with plain functions.

    The output comes in the same kind of container as the input, which is never changed. Nothing
    is learned, and the functions never see labels.

    Parameters
    ----------
    functions : list of callable
        Applied in order. Each takes one row and returns its replacement: a str for a str, a
        Series or dict with the same columns for a DataFrame's row, and an array of the same shape
        for an array's row. A function gets a copy, which it may edit. A row of a polars DataFrame
        comes as a pandas Series too.

    Examples
    --------
    >>> from neurologic import a_but_b
    >>> transformer = FeatureFunctionTransformer([a_but_b, str.lower])
    >>> transformer.fit_transform(["Long but FUN", "dull"])
    ['fun', 'dull']
    >>> transformer.changes(["Long but FUN", "dull"])
       row function        before after
    0    0  a_but_b  Long but FUN   FUN
    1    0    lower           FUN   fun
    """

    def __init__(self, functions: Sequence[FeatureFunction]) -> None:
        self.functions = functions

    @all_or_nothing
    def fit(self, X: ArrayLike | pd.DataFrame, y: ArrayLike | None = None) -> Self:
        """Check the functions, and note the columns of a table. ``y`` is ignored."""
        by_name(self.functions)
        for learned in ["n_features_in_", "feature_names_in_"]:
            self.__dict__.pop(learned, None)
        if _is_table(X):
            validate_data(self, X, skip_check_array=True)
        return self

    def transform(self, X: ArrayLike | pd.DataFrame) -> Any:
        """Return the rewritten rows."""
        functions = by_name(self.functions)
        if hasattr(self, "n_features_in_") and _is_table(X):
            validate_data(self, X, reset=False, skip_check_array=True)
        return like(X, [versions(functions, row, label)[-1] for label, row in labelled_rows(X)])

    def fit_transform(self, X: ArrayLike | pd.DataFrame, y: ArrayLike | None = None) -> Any:
        """Return the rewritten rows. ``y`` is ignored."""
        # The inherited method takes a tuple of rows for several separate outputs.
        return self.fit(X).transform(X)

    def changes(self, X: ArrayLike | pd.DataFrame) -> pd.DataFrame:
        """Show which function changed which row.

        Returns
        -------
        DataFrame
            One line per change: ``row`` (the index label, or else the position), ``function``,
            ``before`` and ``after``. For a DataFrame the last two are dicts of the changed cells.
        """
        functions = by_name(self.functions)
        records = []
        for label, row in labelled_rows(X):
            steps = pairwise(versions(functions, row, label))
            for name, (before, after) in zip(functions, steps, strict=True):
                if same(before, after):
                    continue
                if isinstance(before, pd.Series):
                    changed = ~np.array(list(map(same, before, after)))
                    before, after = before[changed].to_dict(), after[changed].to_dict()
                records.append((label, name, before, after))
        return pd.DataFrame(records, columns=["row", "function", "before", "after"])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the input's column names. Texts count as one column."""
        if hasattr(self, "n_features_in_"):
            return super().get_feature_names_out(input_features)
        return np.array(["x0"] if input_features is None else input_features, dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's output setting. The output keeps the input's container regardless."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.no_validation = True
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.one_d_array = True
        return tags


def _is_table(X: object) -> bool:
    return len(getattr(X, "shape", ())) == 2
