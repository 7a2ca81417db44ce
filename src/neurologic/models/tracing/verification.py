"""Comparing our forward pass with the model's own predict method, on a few rows."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax
from torch import nn

from neurologic.data.inputs import Inputs
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.adapters.images import open_image
from neurologic.models.adapters.pipelines import as_pipeline_input, is_hub_pipeline
from neurologic.models.adapters.sentences import SentenceNetwork
from neurologic.models.network import Network, reduce_to_scores
from neurologic.models.outputs import Reduced
from neurologic.models.runtime.borrowing import borrowing
from neurologic.models.runtime.devices import copy_on, device_of, is_spread
from neurologic.models.runtime.errors import suppress_unless_out_of_memory
from neurologic.models.runtime.sizes import halving
from neurologic.models.runtime.tensors import arguments, tensors_in, to_numpy
from neurologic.models.runtime.workers import read_rows

Classify = Callable[[Inputs], pd.DataFrame | None]  # our margins, with a column for each class

_TABLE_ROWS = 256
_OTHER_ROWS = 8
_ROUNDING = 0.02  # of the largest value, which allows for half precision
_NEAR_TIE = 0.01  # between two logits


def check_own_predictions(
    model: Any, network: Network, rows: Inputs, target: object, classify: Classify
) -> None:
    """Refuse a model whose own method gives other results than its module does here."""
    if callable(target) and not isinstance(network, SentenceNetwork):
        return  # the function says what to explain
    if is_spread(network.module):
        return  # such a module cannot be copied
    count = _TABLE_ROWS if rows.width and not rows.holds_pairs else _OTHER_ROWS
    check = partial(_check, model, network, classify if target is None else None)
    halving(lambda divisor: check(rows.spread(max(count // divisor, 1))))


def _check(model: Any, network: Network, classify: Classify | None, rows: Inputs) -> None:
    verdicts = []
    for method, call in _own_calls(model, network, rows, classify is not None):  # noqa: B007
        theirs = _attempt(network, call)
        if theirs is not None and theirs.shape[:1] == (len(rows),):
            verdicts.append(_matches(theirs, network, rows, classify(rows) if classify else None))
    if False in verdicts and True not in verdicts:
        raise ValueError(
            f"{type(model).__name__}.{method} gives other results than its network does on the "
            "same rows, so it has an extra step that the rules would miss. Pass the bare "
            "torch module, with any step before it as preprocessor=, and any step after it as "
            "target=. To explain the network without that step, pass target=lambda output: output."
        )


def _own_calls(
    model: Any, network: Network, rows: Inputs, wants_classes: bool
) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield the name of the model's own method, with each way that a user might call it."""
    # The method may move the module, or change its mode or its tokenizer, so it runs on a copy.
    copied: Callable[[], Any] = partial(copy_on, network.module, device_of(network.module))
    if isinstance(network, SentenceNetwork):
        name = "predict" if network.has_head else "encode"
        yield name, lambda: getattr(copied(), name)(network.texts(rows), show_progress_bar=False)
    elif is_hub_pipeline(model):
        if network.class_names and wants_classes:
            yield "__call__", partial(_call_pipeline, model, network, rows)
    elif isinstance(model, nn.Module):
        if wants_classes and callable(getattr(network.module, "predict", None)):
            yield "predict", lambda: copied().predict(rows.copy())
            batches = replace(network, batch_size=len(rows)).batches(rows)
            yield "predict", lambda: copied().predict(*arguments(next(batches)[1]))
    elif hasattr(model, "predict"):
        wants_scores = not wants_classes and hasattr(model, "predict_proba")
        method = "predict_proba" if wants_scores else "predict"
        step = (lambda data: data) if network.preprocessor is None else network.preprocessor
        prepare = replace(network, preprocessors=[step]).preprocess
        yield method, lambda: getattr(model, method)(prepare(rows))


def _call_pipeline(pipeline: Any, network: Network, rows: Inputs) -> list[str]:
    pipeline_copy = copy.copy(pipeline)
    if isinstance(network, TokenNetwork):
        pipeline_copy.tokenizer = network.tokenizer
        inputs = [as_pipeline_input(text) for text in network.texts(rows)]
    else:
        inputs = [open_image(image, "RGB") for image in rows.copy()]
    results = pipeline_copy(inputs, batch_size=1)
    ranked = ([result] if isinstance(result, dict) else result for result in results)
    return [max(result, key=lambda entry: entry["score"])["label"] for result in ranked]


def _attempt(network: Network, call: Callable[[], object]) -> np.ndarray | None:
    """Return a call's result, or None if it fails, since the method may take other input."""
    with suppress_unless_out_of_memory(Exception):
        # A DataLoader inside it would draw from the user's seed.
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            result = borrowing(network.module, call)
        return tensors_in(result)[0] if torch.is_tensor(result) else np.asarray(result)
    return None


def _matches(
    theirs: np.ndarray, network: Network, rows: Inputs, margins: pd.DataFrame | None
) -> bool | None:
    """Compare labels or numbers. Return None if the results are of no kind that we know."""
    theirs = theirs.reshape(len(theirs), -1)
    is_regression = network.output_spec.task == "regression"
    if theirs.dtype.kind != "f" or not (is_regression or (theirs % 1).any()):  # these are labels
        if margins is None or theirs.shape[1] > 1:
            return None
        return _same_labels(theirs[:, 0].tolist(), margins, network.class_names)
    is_embedding = isinstance(network, SentenceNetwork) and not network.has_head
    reducer = _reduce_to_embedding if is_embedding else reduce_to_scores
    if (outputs := read_rows(network, rows, [], None, reducer).outputs) is None:
        return None
    ours = outputs.values
    if ours.shape[1] == 1 and theirs.shape[1] == 2:  # a binary model's two probabilities
        theirs = theirs[:, 1:]
    forms = [ours, softmax(ours, axis=1), expit(ours), np.exp(ours.clip(max=0))]
    if ours.shape[1] == 2 and theirs.shape[1] == 1:  # one class's score, or the margin
        forms = [form[:, [column]] for form in forms for column in (0, 1)] + [np.diff(ours)]
    elif ours.shape != theirs.shape:
        return False if is_embedding else None
    if margins is not None and theirs.shape[1] > 1 and not is_embedding:
        return _same_labels(theirs.argmax(1).tolist(), margins, network.class_names)
    return any(np.abs(form - theirs).max() <= _ROUNDING * np.abs(theirs).max() for form in forms)


def _same_labels(
    labels: list[object], margins: pd.DataFrame, model_names: Sequence[object] | None
) -> bool | None:
    """The labels may be the classes' names, the user's or the model's, or their positions."""
    is_best = margins.to_numpy() >= margins.to_numpy().max(1, keepdims=True) - _NEAR_TIE
    verdicts = []
    for classes in (list(margins), list(model_names or ()), list(range(margins.shape[1]))):
        if set(labels) <= set(classes) and len(classes) == margins.shape[1]:
            is_named = np.array(labels, dtype=object)[:, None] == np.array(classes, dtype=object)
            verdicts.append(bool((is_best & is_named).any(1).all()))
    if not verdicts and not set(labels).isdisjoint(margins):
        return False  # it predicts a label that is not a class, such as "unsure"
    return any(verdicts) if verdicts else None


def _reduce_to_embedding(network: Network, output: Any, n_rows: int) -> Reduced:
    return Reduced(to_numpy(output["sentence_embedding"]))
