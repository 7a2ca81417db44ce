"""PredicateExtractor: the first step, from a network's neurons to a truth table."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from neurologic._utils.checks import check_count, check_row_order
from neurologic._utils.estimator import Estimator, all_or_nothing
from neurologic.data.input_kind import InputKind
from neurologic.data.inputs import Frame, Inputs
from neurologic.logic.bands import shown_labels
from neurologic.logic.display import NotebookDisplay, frame_html
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.adapters.loading import portable_model, refreshed
from neurologic.models.adapters.opening import open_network
from neurologic.models.network import Network
from neurologic.models.runtime.devices import autocast_type, resolve_device
from neurologic.models.runtime.workers import read_rows
from neurologic.models.tracing.locating import first_trace, locate_layers
from neurologic.models.tracing.scores import checked_outputs
from neurologic.models.tracing.verification import check_own_predictions
from neurologic.predicates.binding import decoder_for
from neurologic.predicates.classes import Classes, check_labels
from neurologic.predicates.decoders import OutputDecoder, Predictions
from neurologic.predicates.fit_summary import FitSummary
from neurologic.predicates.precision import warn_of_rounding
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.predictor import Predictor, check_rows, ready_activations
from neurologic.predicates.truth_table import TruthTable
from neurologic.targets import Tokens

_BORROWED = ("model", "target", "tokenizer", "preprocessor")
_PREDICATES_SHOWN = 30


class ForwardPass(NamedTuple):
    """One pass of the network over the training rows."""

    predictor: Predictor
    rows: Inputs
    layers: list[Any]
    activations: list[Any]
    answers: Predictions | None
    target: np.ndarray
    device: Any


class PredicateExtractor(NotebookDisplay, TransformerMixin, Estimator):
    """Turn a layer's purest neurons into predicates of the form ``neuron >= threshold``.

    Without ``y`` it learns the network's own predictions. The network is only borrowed: it is
    left as it was found, and ``clone`` shares it. Refit after training it further.

    Parameters
    ----------
    model : object, optional
        A torch module; a Hugging Face or sentence-transformers model, pipeline, name or folder; a
        fitted ``MLPClassifier``, ``MLPRegressor``, skorch net or ``SentenceCNN``; or a fitted
        ``Pipeline``, threshold, calibration or target transformer around one of those. With None,
        ``X`` is already activations, and ``y`` is required.
    target : object or callable, optional
        What to explain: a ``Threshold``, ``Bands``, ``Groups`` or ``Tokens`` from
        ``neurologic.targets``, or a function from a batch's raw output to labels or to scores of
        shape (rows, classes). By default, the output with the highest score.
    layer : int or str, default=-1
        1 is the first hidden layer (after its activation) or block to run, and -1 the last. Or a
        dotted name. ``list_layers`` shows the choices.
    top_k : int or None, default=15
        Predicates per class. None keeps every neuron that varies.
    pooling : {"first", "last", "mean", "max"}, optional
        How to reduce tokens or pixels to one value per neuron. By default, where a Hugging Face
        model's head is found to read, and by the mean in any other model.
    tokenizer : Hugging Face tokenizer or str, optional
        By default the one saved with the model.
    preprocessor : fitted transformer or callable, optional
        From a batch of raw rows to the network's input: an array or tensor, or a tuple or dict of
        them as arguments to ``forward``. Grounders see the raw rows.
    class_names : list or dict, optional
        In the order of the network's outputs. By default ``id2label``, ``classes_``, or 0, 1, 2...
    batch_size : int, optional
        Rows per forward pass. By default it suits the input.
    device : str, torch.device or list of them, optional
        Where to run. By default a model stays where it is, and one loaded by name uses CUDA if
        there is one. On any other device a copy runs. A list spreads the work over several.
    dtype : {"bfloat16", "float16"} or torch.dtype, optional
        Run under autocast, here and in every later step. It is faster on hardware that supports
        it, and turns a predicate on a few rows near its threshold. The weights stay as they are.
        ``fit`` warns if it changes over 2% of the network's answers on a sample.
    n_jobs : int, optional
        joblib workers that share the rows, here and when masking words.

    Attributes
    ----------
    predicates_ : DataFrame
        ``name``, ``class``, ``neuron``, ``threshold``, ``purity`` and ``support``, purest first
        within each class.
    layer_ : str or None
        The name of the layer that was read.

    Examples
    --------
    >>> from neurologic import PredicateExtractor
    >>> activations = [[0.0, 5.0], [1.0, 3.0], [2.0, 1.0]]
    >>> PredicateExtractor(top_k=1).fit(activations, ["cat", "cat", "dog"]).predicates_
         name class  neuron  threshold  purity  support
    0  n1_cat   cat       1        2.0     2.0        2
    1  n0_dog   dog       0        1.5     2.0        1
    """

    _fit_summary: FitSummary | None = None

    def __init__(
        self,
        model: Any = None,
        *,
        target: Any = None,
        layer: int | str = -1,
        top_k: int | None = 15,
        pooling: str | None = None,
        tokenizer: Any = None,
        preprocessor: Any = None,
        class_names: Sequence[Any] | Mapping[int, Any] | None = None,
        batch_size: int | None = None,
        device: Any = None,
        dtype: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.target = target
        self.layer = layer
        self.top_k = top_k
        self.pooling = pooling
        self.tokenizer = tokenizer
        self.preprocessor = preprocessor
        self.class_names = class_names
        self.batch_size = batch_size
        self.device = device
        self.dtype = dtype
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the predicates for ``y``, or without it for the network's predictions."""
        self.fit_transform(X, y)
        return self

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None) -> TruthTable:
        """Fit, and return the truth table, from one pass of the network."""
        check_count("top_k", self.top_k, optional=True)
        found = forward_pass(self, X, y, [self.layer])
        predictor, (layer,), (values,) = found.predictor, found.layers, found.activations
        self._predicate_set = PredicateSet.fit(
            predictor, layer, values, found.target, self.top_k, found.device
        )
        self.predicates_ = self._predicate_set.predicates.copy()
        self.predicates_["class"] = shown_labels(
            self.predicates_["class"], predictor.classes.printed
        )
        self._fit_summary = FitSummary.on(found.rows, y)
        self.layer_ = None if layer is None else layer.name
        self.__dict__.pop("n_features_in_", None)
        self.__dict__.pop("feature_names_in_", None)
        if predictor.n_features is not None:
            self.n_features_in_ = predictor.n_features
        if predictor.columns is not None and all(
            isinstance(name, str) for name in predictor.columns
        ):
            self.feature_names_in_ = predictor.columns.to_numpy(dtype=object)
        return self._predicate_set.tabulate(found.rows, values, found.answers)

    def transform(self, X: Any) -> TruthTable:
        """Return a boolean DataFrame with a column for each predicate."""
        check_is_fitted(self)
        return self._predicate_set.transform(X)

    def activations(self, X: Any) -> np.ndarray:
        """Return the layer's pooled activations, with a row per input and a column per neuron."""
        check_is_fitted(self)
        return self._predicate_set.observe(X)[0]

    def network_predictions(self, X: Any) -> np.ndarray:
        """Return the network's answers, as ``target`` defines them."""
        check_is_fitted(self)
        return self._predicate_set.predict(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the predicates."""
        check_is_fitted(self)
        return np.array(list(self._predicate_set.conditions), dtype=object)

    def _fitted_html(self) -> str:
        purest = self.predicates_.groupby("class", sort=False).head(3).head(_PREDICATES_SHOWN)
        note = f'<p class="quiet">The purest of {len(self.predicates_)} predicates.</p>'
        return frame_html(purest) + note

    def __sklearn_clone__(self) -> Self:
        # The default would deep-copy a torch module, and unfit a scikit-learn one.
        shell = object.__new__(type(self))
        shell.__dict__.update(vars(self) | dict.fromkeys(_BORROWED))
        twin = BaseEstimator.__sklearn_clone__(shell)
        vars(twin).update({name: getattr(self, name) for name in _BORROWED})
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.model is None
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"model": portable_model(self.model)}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin


def forward_pass(
    extractor: PredicateExtractor, X: Any, y: Any, wanted: Sequence[Any] | None
) -> ForwardPass:
    """Check the input, and run the network once over it. ``wanted=None`` reads every layer."""
    if extractor.model is None and y is None:
        raise ValueError(
            "With model=None, PredicateExtractor requires y to be passed, but the target y is "
            "None. Pass the network's predictions, or the true labels."
        )
    devices = extractor.device if isinstance(extractor.device, list | tuple) else [extractor.device]
    device, dtype = resolve_device(next(iter(devices), None)), autocast_type(extractor.dtype)
    rows = check_rows(X, has_model=extractor.model is not None)
    check_row_order(rows.index, y=y)
    y = None if y is None else check_labels(y, len(rows))
    names: Any = extractor.class_names
    if isinstance(names, Mapping) and set(names) == set(range(len(names))):  # as id2label is
        names = [names[index] for index in range(len(names))]
    layers: list[Any]
    if extractor.model is None:
        if extractor.target is not None:
            raise ValueError("target reads a model's output, so it needs a model. Pass y instead.")
        network, decoder = None, OutputDecoder(names)
        layers, activations, outputs = [None], [ready_activations(rows)], None
    else:
        network = _open(extractor, rows)
        decoder = decoder_for(extractor.target, network, names)
        if y is not None and decoder.names is not None and not callable(extractor.target):
            Classes.of_labels(y, decoder.names)  # refuses wrong labels before a long pass
        trace = first_trace(network, rows)
        if not (callable(extractor.target) or isinstance(extractor.target, Tokens)):
            decoder = replace(decoder, output_spec=checked_outputs(trace))
        layers = locate_layers(network, trace, rows, wanted, decoder.reduce)
        network.dtype = dtype  # after the trials, which need precision
        reading = read_rows(
            refreshed(network), rows, layers, None, decoder.reduce, extractor.n_jobs
        )
        activations, outputs = reading

    if outputs is not None:
        decoder, classes = decoder.settle(outputs, y)
        answers = Predictions(decoder, classes, outputs.values)
        target = classes.translate(answers.predictions if y is None else y)
    elif y is not None:
        classes, answers = Classes.of_labels(y, decoder.names), None
        target = classes.translate(y)
    else:
        raise ValueError(
            "This model gives no class scores of shape (rows, classes), so there are no "
            "predictions to explain. Pass y, a model with a classification head, or a target, such "
            "as neurologic.targets.Tokens for a language model."
        )
    _check_variety(target, classes, "y holds" if y is not None else "the network predicts")
    columns = rows.labels if isinstance(rows, Frame) else None
    takes_images = network is not None and network.takes_images
    has_tokenizer = isinstance(network, TokenNetwork)
    kind = InputKind.of(rows, takes_images=takes_images, has_tokenizer=has_tokenizer)
    width = None if kind is InputKind.TEXT_PAIRS else rows.width
    predictor = Predictor(network, extractor.n_jobs, columns, width, classes, kind, decoder)
    _verify(extractor, predictor, rows)
    warn_of_rounding(predictor, rows, answers)
    return ForwardPass(predictor, rows, layers, activations, answers, target, device)


def _open(extractor: PredicateExtractor, rows: Inputs) -> Network:
    names = ("tokenizer", "preprocessor", "pooling", "batch_size", "device")
    options = {name: getattr(extractor, name) for name in names}
    needs_head = extractor.target is not None
    network = open_network(extractor.model, rows, needs_head=needs_head, **options)
    if isinstance(extractor.target, Tokens) and isinstance(network, TokenNetwork):
        network.predict_next_token()
    return network


def _verify(extractor: PredicateExtractor, predictor: Predictor, rows: Inputs) -> None:
    if predictor.network is None:
        return
    network = replace(refreshed(predictor.network).for_worker(0), dtype=None)

    def classify(some: Inputs) -> pd.DataFrame | None:
        outputs = read_rows(network, some, [], None, predictor.decoder.reduce).outputs
        if outputs is None:
            return None
        margins = predictor.decoder.margins(outputs.values, predictor.classes)
        return pd.DataFrame(margins, columns=predictor.classes.names)

    check_own_predictions(extractor.model, network, rows, extractor.target, classify)


def _check_variety(target: Any, classes: Classes, context: str) -> None:
    present = np.isin(classes.labels, pd.unique(target))
    names = np.array(classes.names, dtype=object)
    if present.sum() < 2:
        raise ValueError(
            f"On these rows {context} only one class, {names[present][0]!r}, so there is nothing "
            "to tell apart. Pass rows of at least two classes, scaled as the model expects. If it "
            "is no classifier, or needs another threshold, pass a target."
        )
    if not present.all():
        warnings.warn(
            f"On these rows {context} none of the classes {list(names[~present])!r:.200}, so they "
            "get no predicates and no rules. Add rows of those classes.",
            stacklevel=2,
        )
