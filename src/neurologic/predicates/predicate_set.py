"""A fitted set of predicates on one layer, which can be evaluated on new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch

from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import Inputs
from neurologic.logic import Fires
from neurologic.logic.rounding import shortest_between
from neurologic.logic.rows import Scalar
from neurologic.models.interventions.masking import Masking
from neurologic.models.interventions.patching import run_patched
from neurologic.models.interventions.word_masking import TextQueries, WordMasking, word_masking_for
from neurologic.models.layers import Layer
from neurologic.models.network import Network
from neurologic.predicates.classes import Classes
from neurologic.predicates.decoders import Predictions
from neurologic.predicates.predictor import Predictor
from neurologic.predicates.purity.activations import Matrix
from neurologic.predicates.purity.search import purest_varying
from neurologic.predicates.truth_table import Provenance, TruthTable

Kind = TypeVar("Kind", bound=Masking)

_CHUNK_VALUES = 2**21


class Response(NamedTuple):
    """The truth table, activations and predictions from one pass over some rows."""

    table: TruthTable
    activations: Matrix
    columns: np.ndarray  # where each predicate's neuron is among the activations
    outputs: Predictions | None


@dataclass(frozen=True, eq=False)
class PredicateSet:
    """Predicates on one layer. It is immutable, so refitting an extractor does not affect it."""

    predictor: Predictor
    layer: Layer | None
    predicates: pd.DataFrame
    conditions: dict[str, Fires]
    concepts: pd.DataFrame | None = None  # if it has any, a "neuron" is a concept's position

    @classmethod
    def fit(
        cls,
        predictor: Predictor,
        layer: Layer | None,
        activations: Matrix,
        target: np.ndarray,
        top_k: int | None,
        device: torch.device | None,
    ) -> "PredicateSet":
        predicates = purest_predicates(activations, target, top_k, device)
        pairs = zip(predicates["neuron"].tolist(), predicates["class"].tolist(), strict=True)
        names = [f"n{neuron}_{predictor.classes.name_of(label)}" for neuron, label in pairs]
        predicates.insert(0, "name", names)
        shown = short_thresholds(activations, predicates)
        conditions = map(Fires, names, predicates["neuron"].tolist(), shown)
        return cls(predictor, layer, predicates, dict(zip(names, conditions, strict=True)))

    @property
    def classes(self) -> Classes:
        return self.predictor.classes

    @property
    def input_kind(self) -> InputKind:
        return self.predictor.input_kind

    @property
    def reads_text(self) -> bool:
        """Whether it was fitted on single texts."""
        return self.input_kind is InputKind.TEXTS

    @property
    def has_network(self) -> bool:
        return self.predictor.network is not None

    @property
    def neurons(self) -> np.ndarray:
        return self.predicates["neuron"].to_numpy(copy=True)

    @property
    def thresholds(self) -> np.ndarray:
        return self.predicates["threshold"].to_numpy()

    def equals(self, other: "PredicateSet") -> bool:
        # Renaming a concept changes only how often its name is true.
        ours, theirs = (x.predicates.filter(regex="^(?!name_precision)") for x in (self, other))
        return self is other or ours.equals(theirs)

    def names_by_class(self) -> dict[Scalar, list[str]]:
        """Return each class's predicates, purest first."""
        names: dict[Scalar, list[str]] = {}
        for label, name in zip(self.predicates["class"].tolist(), self.conditions, strict=True):
            names.setdefault(label, []).append(name)
        return names

    def prepare(self, X: Any) -> Inputs:
        return self.predictor.prepare(X)

    def observe(self, X: Any) -> tuple[Any, np.ndarray | None]:
        """Return all of the layer's activations, and the network's predictions if it makes any."""
        activations, predicted = self.read(self.prepare(X))
        return activations, None if predicted is None else predicted.predictions

    def read(self, rows: Inputs) -> tuple[Any, Predictions | None]:
        (activations,), predicted = self.predictor.read(rows, [self.layer])
        return activations, predicted

    def query(self, X: Any) -> Predictions:
        return self.predictor.query(X)

    def decode(self, outputs: np.ndarray) -> Predictions:
        return self.predictor.decode(outputs)

    def word_masking(
        self, like: Inputs, cache: Path | None = None, keep_outputs: bool = False
    ) -> WordMasking:
        """Return a masking that evaluates these predicates on texts with some words masked.

        The network takes the texts in the container of ``like``. It stops at the layer unless
        ``keep_outputs``, which keeps its outputs too.
        """
        self._check_has_words()
        kind = word_masking_for(self.network())
        return self.masking(kind, cache, keep_outputs, like=like.take(np.arange(1)))

    def text_queries(self, like: Inputs, cache: Path | None, keep_outputs: bool) -> TextQueries:
        """Return a masking that reads all of the layer's neurons on synthetic texts."""
        self._check_has_words()
        whole = {"neurons": None, "thresholds": None, "like": like.take(np.arange(1))}
        return self.masking(TextQueries, cache, keep_outputs, **whole)

    def masking(
        self, kind: type[Kind], cache: Path | None, keep_outputs: bool, **extra: Any
    ) -> Kind:
        """Build a masking of class ``kind`` for these predicates, with ``extra`` arguments."""
        settings: dict[str, Any] = {"neurons": self.neurons, "thresholds": self.thresholds}
        settings["layer"] = self.layer
        settings["decoder"] = self.predictor.decoder if keep_outputs else None
        return kind(self.network(), n_jobs=self.predictor.n_jobs, cache=cache, **(settings | extra))

    def network(self) -> Network:
        return self.predictor.current_network()

    def _check_has_words(self) -> None:
        if not self.has_network:
            raise ValueError("To test words, the PredicateExtractor needs a model.")
        if self.input_kind is InputKind.IMAGES:
            raise ValueError(
                "These rows are the paths of images, which have no words to mask. Use "
                "CausalRegionGrounder."
            )

    def query_patched(self, rows: Inputs, new: np.ndarray) -> Predictions:
        """Predict under activation patching: ``new`` replaces the layer's, except where NaN."""
        predictor = self.predictor
        assert self.layer is not None
        outputs = run_patched(
            self.network(), rows, self.layer, new, predictor.decoder.reduce, predictor.n_jobs
        )
        assert outputs is not None
        return self.decode(outputs.values)

    def transform(self, X: Any) -> TruthTable:
        return self.respond(X).table

    def respond(self, X: Any) -> Response:
        rows = self.prepare(X)
        # Many classes share the neurons, so each is read only once.
        distinct, columns = np.unique(self.neurons, return_inverse=True)
        (values,), predicted = self.predictor.read(rows, [self.layer], distinct)
        columns = columns if self.has_network else self.neurons
        return Response(self.tabulate(rows, values, predicted, columns), values, columns, predicted)

    def tabulate(
        self,
        rows: Inputs,
        values: Matrix,
        predicted: Predictions | None,
        columns: np.ndarray | None = None,
    ) -> TruthTable:
        """Build the truth table from a layer's activations, or from some ``columns`` of them."""
        truth = np.empty((len(values), len(self.predicates)), dtype=bool, order="F")
        for span, chunk in _chunks(values, self.neurons if columns is None else columns):
            np.greater_equal(chunk, self.thresholds[:, None], out=truth[span].T)
        frame = pd.DataFrame(truth, index=rows.index, columns=list(self.conditions), copy=False)
        provenance = Provenance(self, rows, None if predicted is None else predicted.predictions)
        # Word grounders take any two columns of strings, even if the model has no tokenizer.
        if predicted is not None and (self.reads_text or rows.holds_pairs):
            provenance = replace(provenance, probabilities=predicted.probabilities)
        return TruthTable.with_provenance(frame, provenance)


def purest_predicates(
    activations: Matrix, target: np.ndarray, top_k: int | None, device: torch.device | None
) -> pd.DataFrame:
    """Return ``class``, ``neuron``, ``threshold``, ``purity`` and ``support``, purest first."""
    labels, codes = np.unique(target, return_inverse=True)
    purest = purest_varying(activations, codes, top_k, device)
    purest = purest._replace(threshold=purest.threshold.double())
    predicates = pd.DataFrame({key: x.flatten().numpy() for key, x in purest._asdict().items()})
    predicates.insert(0, "class", np.repeat(labels, purest.neuron.shape[1]))
    return predicates


def _chunks(values: Matrix, neurons: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield chunks of rows, transposed to (neurons, rows) as a truth table is stored."""
    step = max(_CHUNK_VALUES // max(values.shape[1], len(neurons)), 1)
    for start in range(0, len(values), step):
        chunk = values[start : start + step]
        if isinstance(chunk, torch.Tensor):
            chunk = chunk.detach().cpu().double().numpy()
        if not (finite := np.isfinite(chunk).all(1)).all():
            raise ValueError(
                f"Activations hold NaN or infinity at row {start + finite.argmin()}. Check the "
                "input for missing values, and the network for overflow."
            )
        yield slice(start, start + step), chunk.T[neurons]


def short_thresholds(activations: Matrix, predicates: pd.DataFrame) -> list[float]:
    """Round each threshold for printing, by at most half its distance to any activation."""
    exact = predicates["threshold"].to_numpy()
    tolerance = np.full(len(exact), np.inf)
    for _, chunk in _chunks(activations, predicates["neuron"].to_numpy()):
        tolerance = np.minimum(tolerance, np.abs(chunk - exact[:, None]).min(1) / 2)
    return list(map(shortest_between, exact - tolerance, exact + tolerance))
