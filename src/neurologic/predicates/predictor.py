"""From the user's input to a model's predictions, the same way in fit and afterwards."""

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
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.adapters.loading import refreshed
from neurologic.models.network import Network
from neurologic.models.outputs import Reduced
from neurologic.models.runtime.workers import read_rows
from neurologic.predicates.classes import Classes
from neurologic.predicates.decoders import OutputDecoder, Predictions

NO_PREDICTIONS = (
    "This model gives no class scores of shape (rows, classes), so there are no predictions to "
    "explain. Use a model with a classification head. For a language model, pass a target, such as "
    "target=neurologic.targets.Tokens([' yes', ' no']). To learn rules for your own labels from "
    "its layer, pass y to the fit of a pipeline that starts with PredicateExtractor(model)."
)


@dataclass(eq=False)
class Predictor:
    """A network, its target and its classes. It needs no layer. ``forward_pass`` builds one."""

    network: Network | None  # None if the rows are precomputed activations
    n_jobs: int | None
    columns: pd.Index | None
    n_features: int | None
    classes: Classes
    input_kind: InputKind
    decoder: OutputDecoder

    @classmethod
    def fit(
        cls,
        network: Network | None,
        decoder: OutputDecoder,
        rows: Inputs,
        outputs: Reduced | None,
        y: np.ndarray | None,
        n_jobs: int | None,
    ) -> tuple["Predictor", Predictions | None]:
        """Learn the classes and the form of the input. Also decode the training ``outputs``."""
        if outputs is not None:
            decoder, classes = decoder.fit(outputs, y)
        elif y is not None:
            classes = Classes.of_labels(y, decoder.names)
        else:
            raise ValueError(NO_PREDICTIONS)
        kind = input_kind_of(network, rows)
        columns = rows.labels if isinstance(rows, Frame) else None
        n_features = None if kind is InputKind.TEXT_PAIRS else rows.width
        predictor = cls(network, n_jobs, columns, n_features, classes, kind, decoder)
        return predictor, None if outputs is None else predictor.decode(outputs.values)

    def current_network(self) -> Network:
        """Return the network, with any training that the user's model has had since fit."""
        assert self.network is not None
        return refreshed(self.network)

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

    def query(self, X: Any) -> Predictions:
        """Run the network on new rows."""
        _, predictions = self.read(self.prepare(X))
        if predictions is None:
            raise ValueError("No network predicts here. Pass a model with a classification head.")
        return predictions

    def read(
        self, rows: Inputs, layers: Sequence[Any] = (), neurons: np.ndarray | None = None
    ) -> tuple[list[Any], Predictions | None]:
        """Return each layer's activations on prepared rows, and the predictions if any."""
        if self.network is None:
            return [precomputed_activations(rows)], None
        activations, outputs = read_rows(
            self.current_network(), rows, layers, neurons, self.decoder.reduce, self.n_jobs
        )
        return activations, None if outputs is None else self.decode(outputs.values)

    def decode(self, outputs: np.ndarray) -> Predictions:
        """Interpret outputs that ``decoder.reduce`` kept, such as those of an intervention."""
        return Predictions(self.decoder, self.classes, outputs)


def input_kind_of(network: Network | None, rows: Inputs) -> InputKind:
    takes_images = network is not None and network.takes_images
    has_tokenizer = isinstance(network, TokenNetwork)
    return InputKind.of(rows, takes_images=takes_images, has_tokenizer=has_tokenizer)


def check_rows(X: Any, has_model: bool) -> Inputs:
    """Return the rows, checked as a model's input or, without a model, as activations."""
    rows = as_rows(X)
    if isinstance(rows, LazyRows) and not has_model:
        raise TypeError("With model=None, X must be an array of activations, not a data set.")
    if isinstance(rows, Frame):
        column_names(rows.labels)  # refuses repeated names
    if isinstance(rows, Texts):
        if not has_model:
            raise ValueError("With model=None, X must be activations. To read text, pass a model.")
        return Texts(as_texts(rows), rows.index)
    if not has_model:
        checked = precomputed_activations(rows)
        return rows if isinstance(rows, Frame) else as_inputs(checked)
    if len(rows) == 0:
        raise ValueError("X has no rows. Pass at least one.")
    return rows


def precomputed_activations(rows: Inputs) -> np.ndarray | torch.Tensor:
    if isinstance(rows.data, torch.Tensor):
        return rows.data
    return check_array(rows.data, ensure_all_finite=False, input_name="X")  # copies no memmap
