"""From the user's input to activations and predictions, the same way in fit and afterwards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils.validation import check_array

from neurologic.logic.rows import as_frame, as_texts, column_names, is_text, require_columns
from neurologic.networks.inputs import count_rows
from neurologic.networks.network import Network
from neurologic.networks.shards import read_rows
from neurologic.predicates.classes import Classes


def check_rows(X: Any, ready: bool) -> Any:
    """Return the rows in a container that can be indexed. ``ready`` rows are activations."""
    if sparse.issparse(X):
        X = X.tocsr()
    elif not (hasattr(X, "__len__") or hasattr(X, "__array__")) or isinstance(X, Mapping):
        raise TypeError(
            f"X must be an array, a tensor, a DataFrame or a list, got a {type(X).__name__}. Pass "
            "texts as they are, not tokenised."
        )
    if isinstance(X, torch.utils.data.DataLoader | torch.utils.data.Dataset):
        raise TypeError(f"X is a {type(X).__name__}. Stack its inputs into one tensor first.")
    if hasattr(X, "columns"):  # a copy, lazy in pandas 3, so that later edits cannot reach it
        X = X.copy(deep=False) if isinstance(X, pd.DataFrame) else as_frame(X)
    elif hasattr(X, "__iter__") and not sparse.issparse(X) and is_text(X):
        if ready:
            raise ValueError("With model=None, X must be activations. To read text, pass a model.")
        X = as_texts(X)
    elif isinstance(X, list | tuple | pd.Series):
        X = list(X)
        X = as_frame(X).to_numpy() if X and isinstance(X[0], list | tuple) else X
    if ready and not isinstance(X, torch.Tensor):
        checked = check_array(X, ensure_all_finite=False, input_name="X")  # does not copy a memmap
        return X if isinstance(X, pd.DataFrame) else checked
    if count_rows(X) == 0:
        raise ValueError("X has no rows. Pass at least one.")
    return X


@dataclass(eq=False)
class Reader:
    """A network (None for ready activations), and what fit learned of its input and classes."""

    network: Network | None
    n_jobs: int | None
    columns: pd.Index | None
    n_features: int | None
    classes: Classes
    reads_text: bool

    def prepare(self, X: Any) -> Any:
        """Check new rows against those of fit, and put their columns in the same order."""
        if self.columns is not None and (names := column_names(X)) is not None:
            wanted = list(map(str, self.columns))
            require_columns(wanted, names)
            X = as_frame(X)[wanted].set_axis(self.columns, axis=1)
        rows = check_rows(X, ready=self.network is None)
        if self.reads_text:
            return as_texts(rows)
        if self.n_features is not None:
            shape: Sequence[int] = getattr(rows, "shape", ())
            if len(shape) != 2 or shape[1] != self.n_features:
                raise ValueError(
                    f"X has {shape[1] if len(shape) > 1 else 'no'} features, but "
                    f"PredicateExtractor is expecting {self.n_features} features as input. Reshape "
                    "your data to a table with the columns used in fit."
                )
            if self.columns is not None and not isinstance(rows, pd.DataFrame):
                rows = as_frame(rows).set_axis(self.columns, axis=1)
        return rows

    def read(
        self, rows: Any, layers: Sequence[Any], neurons: np.ndarray | None = None
    ) -> tuple[list[Any], np.ndarray | None]:
        """Return each layer's activations, and the network's predictions if it makes any."""
        if self.network is None:
            return [ready_activations(rows)], None
        activations, scores = read_rows(self.network, rows, layers, neurons, self.n_jobs)
        return activations, None if scores is None else self.classes.decide(scores)


def ready_activations(rows: Any) -> Any:
    return check_array(rows, ensure_all_finite=False) if isinstance(rows, pd.DataFrame) else rows
