"""From a model's raw output to its predictions, for each kind of target.

``reduce`` runs on each batch, and keeps a few numbers per row. Only all the training rows together
show whether the outputs are logits or probabilities, so ``fit`` decides that afterwards, once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit, logsumexp, softmax
from torch import Tensor

from neurologic.logic.formulas import show_number
from neurologic.logic.rounding import shortest_between
from neurologic.models.network import Network
from neurologic.models.outputs import Fact, OutputSpec, Reduced
from neurologic.models.runtime.tensors import to_numpy
from neurologic.predicates.classes import Classes

# The ways in which outputs become probabilities.
_FORMS = _AS_GIVEN, _SOFTMAX, _SIGMOID = range(3)
_TOLERANCE = 0.01  # half precision rounds this much
USE_ARGMAX = "If the highest output is the class, pass target=lambda output: output."
CHOOSE_LABEL = "Choose a label, as in target=neurologic.targets.Threshold(0.5, output=0)."
BANDS = "target=neurologic.targets.Bands([0.0])"


@dataclass(frozen=True)
class OutputDecoder:
    """The default: predicts the output with the highest score, or thresholds a single output."""

    names: Sequence[Any] | None = None  # of the classes
    output_spec: OutputSpec = field(default=OutputSpec())
    are_logits: bool | None = field(default=None, kw_only=True)  # None before fit

    def reduce(self, network: Network, output: Any, n_rows: int) -> Reduced | None:
        if (scores := network.scores(output, n_rows)) is None:
            return None
        values = to_numpy(scores)
        n_outputs = values.shape[1]
        if not scores.is_floating_point() and n_outputs == 1 and values.max() > 1:
            raise ValueError(
                "This model returns class numbers, not scores. Pass target=lambda output: output."
            )
        if self.output_spec.task == "multilabel" and self.output_spec.is_sure and n_outputs > 1:
            raise _multilabel_error("is multilabel")
        return Reduced(values, _facts_of(values))

    def fit(self, reduced: Reduced, y: np.ndarray | None) -> tuple["OutputDecoder", Classes]:
        """Return the fitted decoder and its classes, given the outputs on all training rows."""
        n_outputs = reduced.values.shape[1]
        task = self.output_spec.task
        are_logits = self._are_logits(reduced)
        if task == "multilabel" and n_outputs > 1:
            raise _multilabel_error("was trained with a multilabel loss")
        are_exclusive = are_logits or Fact.SUM_TO_ONE in reduced.facts
        if task is None and n_outputs > 1 and not are_exclusive:
            raise _multilabel_error("gives multilabel probabilities, which do not sum to 1")
        if task is None and n_outputs == 1 and self.output_spec.gives_logits:
            raise ValueError(
                "This model has one output, and does not say what it is. For a logit, pass "
                f"target=neurologic.targets.Threshold(). For a regressor, pass {BANDS}."
            )
        threshold = 0.5 if self.output_spec.threshold is None else self.output_spec.threshold
        cut = float(logit(threshold)) if are_logits else threshold
        classes = Classes.of_network(reduced.values, self.names, y, cut)
        return replace(self, are_logits=are_logits), classes

    def decide(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        return classes.decide(values)

    def probabilities(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        """Return a column for each class. A bare label has probability 1."""
        values = values.astype(np.float64)
        if values.shape[1] == 1:
            return _two_columns(expit(values) if self.are_logits else values.clip(0, 1))
        return softmax(values, axis=1) if self.are_logits else values.clip(0, 1)

    def margins(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        """Return a score for each class that does not saturate, highest for the predicted one."""
        values = values.astype(np.float64)
        if self.are_logits:
            return np.hstack([0 * values, values - classes.cut]) if values.shape[1] == 1 else values
        if values.shape[1] == 1:
            return _log(_two_columns(values)) - _log(np.array([1 - classes.cut, classes.cut]))
        return _log(values)

    def _are_logits(self, reduced: Reduced) -> bool:
        if self.output_spec.gives_logits is not None:
            return self.output_spec.gives_logits
        are_small_logits = self.output_spec.is_linear and Fact.SUM_TO_ONE not in reduced.facts
        return are_small_logits or Fact.WITHIN_UNIT not in reduced.facts


@dataclass(frozen=True, kw_only=True)
class ProbabilityDecoder(OutputDecoder):
    """Sums the probabilities of each group of outputs. A single group is thresholded."""

    groups: Sequence[Sequence[int]] | None = None  # None: the second class of a binary model
    are_exclusive: bool = True
    outputs: Sequence[Any] | None  # their names
    threshold: float = 0.5
    form: int = _AS_GIVEN

    def reduce(self, network: Network, output: Any, n_rows: int) -> Reduced:
        values = _scores(network, output, n_rows).astype(np.float64)
        forms = np.stack([values, softmax(values, axis=1), expit(values)], axis=1)
        if values.shape[1] == 1:
            forms[:, _SOFTMAX] = forms[:, _SIGMOID]
            if self.are_exclusive:  # the output is that of the second class
                forms = np.concatenate([1 - forms, forms], axis=2)
        if self.groups is None and forms.shape[2] != 2:
            raise ValueError(
                f"Threshold needs two classes, but this model has {forms.shape[2]} outputs. Say "
                "which one with output=, or use Groups."
            )
        if self.outputs is not None and len(self.outputs) != forms.shape[2]:
            raise ValueError(
                f"class_names must name the model's {forms.shape[2]} outputs, in order, got "
                f"{self.outputs!r:.200}."
            )
        groups = self.groups or [[1]]
        _check_position(max(map(max, groups)), forms.shape[2])
        sums = np.stack([forms[:, :, group].sum(2) for group in groups], axis=2)
        margins = self._margins(values, groups)
        return Reduced(np.concatenate([sums, margins], axis=1), _facts_of(values))

    def _margins(self, values: np.ndarray, groups: Sequence[Sequence[int]]) -> np.ndarray:
        """Return, for each form, one output's log odds, or else each group's log probability."""
        if values.shape[1] == 1:
            given = _log(_two_columns(values))
            logits = np.hstack([0 * values, values])
            logs = np.stack([given, *[log_softmax(logits, axis=1)] * 2], axis=1)
            if len(groups) == 1:
                side = groups[0][0] if self.are_exclusive else 1
                return logs[:, :, [side]] - logs[:, :, [1 - side]]
        elif len(groups) == 1:
            chosen = values[:, groups[0]]
            others = logsumexp(np.delete(values, groups[0], axis=1), 1, keepdims=True)
            odds = _log(chosen) - _log(1 - chosen), chosen - others, chosen
            return np.stack(odds, axis=1)
        else:
            logs = np.stack([_log(values), log_softmax(values, axis=1), log_expit(values)], axis=1)
        return np.stack([logsumexp(logs[:, :, group], axis=2) for group in groups], axis=2)

    def fit(self, reduced: Reduced, y: np.ndarray | None) -> tuple[OutputDecoder, Classes]:
        form = _AS_GIVEN
        if self._are_logits(reduced):
            are_exclusive = self.are_exclusive or Fact.ARE_LOG_PROBABILITIES in reduced.facts
            form = _SOFTMAX if are_exclusive else _SIGMOID
        classes = Classes.of_network(reduced.values[:, form], self.names, y, self.threshold)
        return replace(self, form=form), classes

    def decide(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        return classes.decide(values[:, self.form])

    def probabilities(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        sums = values[:, self.form]
        return _two_columns(sums) if sums.shape[1] == 1 else sums

    def margins(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        margins = values[:, len(_FORMS) + self.form]
        if margins.shape[1] > 1:
            return margins
        return np.hstack([0 * margins, margins - _log(self.threshold) + _log(1 - self.threshold)])


@dataclass(frozen=True, kw_only=True)
class BandDecoder(OutputDecoder):
    edges: Sequence[float]
    output: int | None

    def reduce(self, network: Network, output: Any, n_rows: int) -> Reduced:
        values = _scores(network, output, n_rows)
        if self.output is None and values.shape[1] > 1:
            raise ValueError(
                f"This model has {values.shape[1]} outputs. Say which one, as in "
                "Bands(edges, output=0)."
            )
        _check_position(self.output or 0, values.shape[1])
        return Reduced(values[:, [self.output or 0]].astype(np.float64))

    def fit(self, reduced: Reduced, y: np.ndarray | None) -> tuple[OutputDecoder, Classes]:
        if self.names is not None:
            return self, Classes.of_network(self._in_band(reduced.values), self.names, y)
        ends = ["-inf", *map(show_number, self.edges), "inf"]
        names = [f"[{low}, {high})" for low, high in pairwise(ends)]
        names[0] = names[0].replace("[", "(")
        return self, Classes(np.arange(len(names)), tuple(names))

    def decide(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        return classes.decide(self._in_band(values))

    def probabilities(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        return self._in_band(values)

    def margins(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        """Return how far inside each band the value is, which is negative outside it."""
        ends = np.array([-np.inf, *self.edges, np.inf])
        # A value on an edge belongs to the band above, so it is just outside the one below.
        return np.minimum(values - ends[:-1], np.nextafter(ends[1:], -np.inf) - values)

    def _in_band(self, values: np.ndarray) -> np.ndarray:
        in_band = np.digitize(values, self.edges) == np.arange(len(self.edges) + 1)
        return np.where(np.isnan(values), np.nan, in_band).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class TokenDecoder(OutputDecoder):
    ids: Sequence[int]

    def reduce(self, network: Network, output: Any, n_rows: int) -> Reduced:
        logits = network.logits(output)
        if logits is None or logits.ndim not in (2, 3) or logits.shape[-1] <= max(self.ids):
            raise ValueError(
                "Tokens needs a language model, which gives a score for every token. Load it with "
                "AutoModelForCausalLM, or pass its name."
            )
        return Reduced(to_numpy((logits[:, -1] if logits.ndim == 3 else logits)[:, self.ids]))


@dataclass(frozen=True, kw_only=True)
class FunctionDecoder(OutputDecoder):
    function: Callable[[Any], Any] = field(repr=False)
    own_names: Sequence[Any] | None  # the model's, used only if the function predicts as it does

    def reduce(self, network: Network, output: Any, n_rows: int) -> Reduced:
        try:
            result = self.function(output)
        except Exception as error:
            keys = f" with the keys {list(output)}" if isinstance(output, Mapping) else ""
            error.add_note(f"target got the model's raw output, a {type(output).__name__}{keys}.")
            if network.dtype is not None:
                error.add_note(f"It may be in {network.dtype}. Call float() on it first.")
            raise
        if isinstance(result, Mapping) and (scores := network.logits(result)) is not None:
            result = scores  # the model's own output, handed back whole
        if isinstance(result, Tensor):
            result = to_numpy(result) if result.is_floating_point() else result.cpu()
        values = np.asarray(result)
        if n_rows == 1 and values.ndim < 2:  # the model may have squeezed a batch of one row
            values = values.reshape(1, -1) if values.size > 1 else values.reshape(1)
        if values.shape == (n_rows, 1) and values.dtype.kind != "f":  # as keepdim leaves labels
            values = values[:, 0]
        is_numeric = values.dtype.kind in "biuf"
        if values.shape[:1] != (n_rows,) or values.ndim > (2 if is_numeric else 1):
            raise ValueError(
                "target must return a label for each row, or scores of shape (rows, classes). For "
                f"{n_rows} rows it returned {result!r:.80}, of shape {values.shape}."
            )
        if values.ndim == 1:
            return Reduced(_as_labels(values))
        facts = _facts_of(values)
        scores = network.scores(output, n_rows)
        if scores is not None and scores.shape == values.shape:
            agrees = np.array_equal(to_numpy(scores).argmax(1), values.argmax(1))
            facts |= {Fact.MATCH_THE_MODELS_OWN} if agrees else set()
        return Reduced(values.astype(np.float64), facts)

    def fit(self, reduced: Reduced, y: np.ndarray | None) -> tuple[OutputDecoder, Classes]:
        if reduced.values.ndim == 1:
            return self, self._classes_among(reduced.values, y)
        names = self.names
        if names is None and Fact.MATCH_THE_MODELS_OWN in reduced.facts:
            names = self.own_names
        decoder = replace(self, are_logits=self._are_logits(reduced))
        cut = 0.0 if decoder.are_logits else 0.5
        return decoder, Classes.of_network(reduced.values, names, y, cut)

    def decide(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        if values.ndim > 1:
            return classes.decide(values)
        labels = np.array(values.tolist())
        if self.names is None:
            return labels
        return classes.translate(labels if labels.dtype.kind == "U" else labels.astype(int))

    def probabilities(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        if values.ndim > 1:
            return super().probabilities(values, classes)
        return (self.decide(values, classes)[:, None] == classes.labels).astype(float)

    def margins(self, values: np.ndarray, classes: Classes) -> np.ndarray:
        if values.ndim > 1:
            return super().margins(values, classes)
        return self.probabilities(values, classes)

    def _classes_among(self, labels: np.ndarray, y: np.ndarray | None) -> Classes:
        if self.names is not None:
            return Classes.of_network(np.zeros((0, len(self.names))), self.names, y)
        returned = set(labels.tolist())
        given = set() if y is None else set(y.tolist())
        if not (given <= returned or returned <= given):
            raise ValueError(
                f"y holds the labels {sorted(given)!r:.200}, but target returns "
                f"{sorted(returned)!r:.200}. Use the same in both."
            )
        classes = Classes.of_labels(np.array(list(given | returned)), None)
        return replace(classes, has_order=False)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The network's predictions on some rows, as labels, probabilities or margins."""

    decoder: OutputDecoder
    classes: Classes
    values: np.ndarray  # the outputs, as the decoder reduced them

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.decoder.decide(self.values, self.classes)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.decoder.probabilities(self.values, self.classes)

    @cached_property
    def margins(self) -> np.ndarray:
        return self.decoder.margins(self.values, self.classes)

    def take(self, indices: np.ndarray) -> "Predictions":
        return replace(self, values=self.values[indices])


def bands_for(outputs: np.ndarray) -> str:
    """Write a target that splits a regressor's first output about in half."""
    edge = shortest_between(*np.nanquantile(outputs[:, 0], [0.45, 0.55]))
    which = ", output=0" if outputs.shape[1] > 1 else ""
    return f"target=neurologic.targets.Bands([{edge}]{which})"


def _multilabel_error(reason: str) -> ValueError:
    return ValueError(
        f"This model {reason}, but rules predict one class per row. {CHOOSE_LABEL} {USE_ARGMAX}"
    )


def _log(probabilities: np.ndarray | float) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))


def _two_columns(second: np.ndarray) -> np.ndarray:
    return np.hstack([1 - second, second])


def _check_position(position: int, n_outputs: int) -> None:
    if position >= n_outputs:
        raise ValueError(f"This model has no output {position}. Choose from 0 to {n_outputs - 1}.")


def _scores(network: Network, output: Any, n_rows: int) -> np.ndarray:
    if (scores := network.scores(output, n_rows)) is None:
        raise ValueError(
            "This model gives no scores of shape (rows, outputs). Pass one with a head, or as "
            "target a function that finds the scores in what it returns."
        )
    return to_numpy(scores)


def _facts_of(values: np.ndarray) -> frozenset[Fact]:
    values = values.astype(np.float64)
    held = {
        Fact.WITHIN_UNIT: (values >= 0) & (values <= 1),
        Fact.SUM_TO_ONE: np.abs(values.sum(1) - 1) < _TOLERANCE,
        Fact.ARE_LOG_PROBABILITIES: np.abs(logsumexp(values, axis=1)) < _TOLERANCE,
    }
    return frozenset(fact for fact, holds in held.items() if holds.all())


def _as_labels(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        if not (values % 1 == 0).all():
            raise ValueError(
                "target returned a fractional number for a row, so it gave no labels. Compare it "
                "with a threshold, or return scores of shape (rows, classes)."
            )
        values = values.astype(int)
    return values.astype(object)  # or the first batch would set the length of every string
