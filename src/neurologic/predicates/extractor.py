"""PredicateExtractor: the first step, from a network's neurons to a truth table."""

import inspect
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from neurologic._display.rendering import render
from neurologic._utils.checks import Seed, check_count
from neurologic._utils.estimator import all_or_nothing
from neurologic.logic.bands import shown_labels
from neurologic.models.adapters.loading import portable_model
from neurologic.models.runtime.devices import Device
from neurologic.models.tracing.locating import Names
from neurologic.predicates.concepts.naming import named_predicates
from neurologic.predicates.concepts.selection import used_concepts
from neurologic.predicates.concepts.sources import given_names
from neurologic.predicates.fit_summary import FitSummary
from neurologic.predicates.forward_pass import ForwardPass, forward_pass
from neurologic.predicates.predicate_set import PredicateSet
from neurologic.predicates.step import Step
from neurologic.predicates.truth_table import TruthTable
from neurologic.targets import Target

_BORROWED = ("model", "target", "tokenizer", "preprocessor", "concepts")
_PREDICATES_SHOWN = 30


class PredicateExtractor(TransformerMixin, Step):
    """Turn a layer's purest neurons, or concepts, into predicates ``value >= threshold``.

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
    layer : int or str, optional
        1 is the first hidden layer (after its activation) or block to run, and -1 the last. Or a
        dotted name. ``list_layers`` shows the choices. By default the last, but with ``concepts``
        a transformer is read at two thirds of its depth, and a CNN before its global pooling.
    concepts : int, matrix, dict or autoencoder, optional
        Use directions in the layer instead of single neurons. A number learns so many. A matrix of
        shape (concepts, neurons), or a dict of named vectors, gives your own. An object with
        ``encode`` and ``decode`` gives the features of a trained sparse autoencoder. A concept
        whose removal changes nothing gets no predicate.
    top_k : int or None, default=15
        Neurons or concepts per class. None keeps all. A concept gets up to three thresholds.
    pooling : {"first", "last", "mean", "max"}, optional
        How to reduce tokens or pixels to one value per row. By default, a Hugging Face model's
        neurons are pooled as its head pools them, and any other's by the mean. Concepts are pooled
        by the maximum over tokens, and by the mean over pixels unless the network takes
        their maximum.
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
        it, and may flip a predicate for rows near its threshold. The weights stay as they are.
        ``fit`` warns if it changes over 2% of the network's predictions on a sample.
    n_jobs : int, optional
        joblib workers that share the rows, here and when masking words.
    random_state : int or RandomState, optional
        Seeds the learning of concepts.

    Attributes
    ----------
    predicates_ : DataFrame
        ``name``, ``class``, ``neuron``, ``threshold``, ``purity`` and ``support``, purest first
        within each class. With concepts, ``concept`` replaces ``neuron``, ``meaning`` is what rules
        print, and ``name_precision`` is how often the concept's name is true where it holds.
    concepts_ : DataFrame or None
        A row per concept, in the order of ``activations``: its ``name``, and its ``mean`` and
        ``max`` on the training rows. Its ``cluster`` is a tuple of the concepts that fire in the
        same rows, itself included.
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

    _predicate_set: PredicateSet

    def __init__(
        self,
        model: Any = None,
        *,
        target: Target | None = None,
        layer: int | str | None = None,
        concepts: Any = None,
        top_k: int | None = 15,
        pooling: str | None = None,
        tokenizer: Any = None,
        preprocessor: Any = None,
        class_names: Sequence[Any] | Mapping[int, Any] | None = None,
        batch_size: int | None = None,
        device: Device | Sequence[Device] | None = None,
        dtype: str | torch.dtype | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.target = target
        self.layer = layer
        self.concepts = concepts
        self.top_k = top_k
        self.pooling = pooling
        self.tokenizer = tokenizer
        self.preprocessor = preprocessor
        self.class_names = class_names
        self.batch_size = batch_size
        self.device = device
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Find the predicates for ``y``, or without it for the network's predictions."""
        self.fit_transform(X, y)
        return self

    @all_or_nothing
    def fit_transform(self, X: Any, y: ArrayLike | None = None) -> TruthTable:
        """Fit, and return the truth table, from the same pass of the network."""
        check_count("top_k", self.top_k, optional=True)
        if self.model is None and y is None:
            raise ValueError(
                "With model=None, PredicateExtractor requires y to be passed, but the target y is "
                "None. Pass the network's predictions, or the true labels."
            )
        run = run_model(self, X, y, [self.layer])
        predicate_set, table = fit_predicates(self, run)
        self.set_predicates(predicate_set)
        self._fit_summary = FitSummary.on(run.rows, y)
        predictor = run.predictor
        self.layer_ = None if run.layers[0] is None else run.layers[0].name
        self.__dict__.pop("n_features_in_", None)
        self.__dict__.pop("feature_names_in_", None)
        if predictor.n_features is not None:
            self.n_features_in_ = predictor.n_features
        columns = predictor.columns
        if columns is not None and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = columns.to_numpy(dtype=object)
        return table

    def set_predicates(self, predicate_set: PredicateSet) -> None:
        self._predicate_set = predicate_set
        predicates = predicate_set.predicates.copy()
        predicates["class"] = shown_labels(predicates["class"], predicate_set.classes.printed)
        self.concepts_ = None
        if predicate_set.concepts is not None:
            self.concepts_ = predicate_set.concepts.copy()
            predicates = predicates.rename(columns={"neuron": "concept"})
            meanings = [getattr(test, "name", "") for test in predicate_set.conditions.values()]
            predicates.insert(3, "meaning", meanings)
        self.predicates_ = predicates

    def transform(self, X: Any) -> TruthTable:
        """Return a boolean DataFrame with a column for each predicate."""
        check_is_fitted(self)
        return self._predicate_set.transform(X)

    def activations(self, X: Any) -> np.ndarray:
        """Return pooled activations, with a row per input and a column per neuron or concept."""
        check_is_fitted(self)
        return self._predicate_set.observe(X)[0]

    def network_predictions(self, X: Any) -> np.ndarray:
        """Return the network's predictions, as ``target`` defines them."""
        check_is_fitted(self)
        return self._predicate_set.query(X).predictions

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the predicates."""
        check_is_fitted(self)
        return np.array(list(self._predicate_set.conditions), dtype=object)

    def _fitted_html(self) -> str:
        purest = self.predicates_.groupby("class", sort=False).head(3).head(_PREDICATES_SHOWN)
        table = render("table", purest.itertuples(index=False), purest.columns)
        return table + render("notes", [f"The purest of {len(self.predicates_)} predicates."])

    def __sklearn_clone__(self) -> Self:
        # The default would deep-copy a torch module, and unfit a scikit-learn one.
        shell = copy(self)
        shell.__dict__.update(dict.fromkeys(_BORROWED))
        duplicate = BaseEstimator.__sklearn_clone__(shell)
        vars(duplicate).update({name: getattr(self, name) for name in _BORROWED})
        return duplicate

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.model is None
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {name: portable_model(state[name]) for name in ("model", "concepts")}

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate


def run_model(
    extractor: PredicateExtractor, X: Any, y: ArrayLike | None, layers: Names | None
) -> ForwardPass:
    """Run an extractor's model as its parameters say. ``layers=None`` reads every layer."""
    names = inspect.signature(PredicateExtractor).parameters.keys() - {"layer", "top_k"}
    parameters = {name: getattr(extractor, name) for name in names}
    return forward_pass(X=X, y=y, layers=layers, **parameters)


def fit_predicates(
    extractor: PredicateExtractor, run: ForwardPass, index: int = 0
) -> tuple[PredicateSet, TruthTable]:
    """Fit predicates on ``run.layers[index]``, and return them with the rows' truth table.

    ``fit``, ``sweep_layers`` and ``stability`` all call this, so a new parameter reaches them all.
    """
    activations = run.activations[index]
    if extractor.concepts is None:
        predicate_set = PredicateSet.fit(
            run.predictor, run.layers[index], activations, run.labels, extractor.top_k, run.device
        )
    else:
        chosen = used_concepts(run, index, extractor.top_k)
        predicate_set = named_predicates(run, index, chosen, given_names(extractor.concepts))
    return predicate_set, predicate_set.tabulate(run.rows, activations, run.predictions)
