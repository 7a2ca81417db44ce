"""From the user's input to activations and predictions, the same way in fit and afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_array

from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import Frame, Inputs, Texts, as_inputs, as_texts, column_names
from neurologic.logic.rows import Rows
from neurologic.models.adapters.datasets import LazyRows, as_rows
from neurologic.models.adapters.loading import refreshed
from neurologic.models.network import Network
from neurologic.models.runtime.workers import read_rows
from neurologic.predicates.classes import Classes
from neurologic.predicates.decoders import OutputDecoder, Predictions


def check_rows(X: Any, has_model: bool) -> Inputs:
    """Return the rows, or say why they can be neither a model's input nor ready activations."""
    rows = as_rows(X)
    if isinstance(rows, LazyRows) and not has_model:
        raise TypeError("With model=None, X must be an array of activations, not a data set.")
    if isinstance(rows, Frame):
        column_names(rows.labels)
    if isinstance(rows, Texts):
        if not has_model:
            raise ValueError("With model=None, X must be activations. To read text, pass a model.")
        return Texts(as_texts(rows), rows.index)
    if not has_model:
        checked = ready_activations(rows)
        return rows if isinstance(rows, Frame) else as_inputs(checked)
    if len(rows) == 0:
        raise ValueError("X has no rows. Pass at least one.")
    return rows


def ready_activations(rows: Inputs) -> Any:
    if isinstance(rows.data, torch.Tensor):
        return rows.data
    return check_array(rows.data, ensure_all_finite=False, input_name="X")  # copies no memmap


@dataclass(eq=False)
class Predictor:
    """A network (None for ready activations), and what fit learned of its input and classes."""

    network: Network | None
    n_jobs: int | None
    columns: pd.Index | None
    n_features: int | None
    classes: Classes
    input_kind: InputKind
    decoder: OutputDecoder

    def prepare(self, X: Any) -> Inputs:
        """Check new rows against those of fit, and put their columns in the same order."""
        if self.columns is not None and as_rows(X).labels is not None:
            X = Rows(X).frame(column_names(self.columns)).set_axis(self.columns, axis=1)
        rows = check_rows(X, has_model=self.network is not None)
        if isinstance(rows, LazyRows):
            return rows
        if self.input_kind is InputKind.TEXTS:
            return Texts(as_texts(rows), rows.index)
        if self.n_features is not None and rows.width != self.n_features:
            raise ValueError(
                f"X has {rows.width or 'no'} features, but PredicateExtractor is expecting "
                f"{self.n_features} features as input. Reshape your data to a table with the "
                "columns used in fit."
            )
        if self.columns is not None and not isinstance(rows, Frame):
            return Frame(rows.table.set_axis(self.columns, axis=1))
        return rows

    def read(
        self, rows: Inputs, layers: Sequence[Any], neurons: np.ndarray | None = None
    ) -> tuple[list[Any], Predictions | None]:
        """Return each layer's activations, and the network's answers if it gives any."""
        if self.network is None:
            return [ready_activations(rows)], None
        network, reducer = refreshed(self.network), self.decoder.reduce
        activations, outputs = read_rows(network, rows, layers, neurons, reducer, self.n_jobs)
        if outputs is None:
            return activations, None
        return activations, Predictions(self.decoder, self.classes, outputs.values)
