"""A classifier's last linear layer: reading what it receives, and changing its weights."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_softmax, softmax
from sklearn.neural_network import MLPClassifier
from torch import nn

from neurologic.data.inputs import Inputs
from neurologic.models.adapters.erased import nested_estimators
from neurologic.models.adapters.loading import wrap
from neurologic.models.layers import Layer
from neurologic.models.network import Network, reduce_to_scores
from neurologic.models.outputs import OutputSpec
from neurologic.models.runtime.tensors import to_numpy
from neurologic.models.runtime.workers import read_rows
from neurologic.models.tracing.trace import Trace

_ROUNDING = 0.02  # of the largest output, which allows for half precision
_NO_HEAD = (
    "This model's class scores do not come from one plain nn.Linear, so its last layer cannot be "
    "refitted. Leave out X and y, and train the erased model further yourself."
)


class Head(NamedTuple):
    """Its logits are ``inputs @ weight.T + bias``."""

    path: str
    weight: np.ndarray
    bias: np.ndarray  # zeros if the layer has none
    has_bias: bool


def read_head(network: Network, rows: Inputs, n_jobs: int | None) -> tuple[Head, np.ndarray]:
    """Return the last linear layer to run, and its input on each row."""
    network = replace(network, pooling=None, output_spec=OutputSpec())
    trace = Trace(network.for_worker(0), rows)
    steps = [step for step in trace.steps if isinstance(trace.module_of(step), nn.Linear)]
    if not steps or trace.runs_of(steps[-1]) > 1:
        raise TypeError(_NO_HEAD)
    linear: Any = trace.module_of(steps[-1])
    weight = to_numpy(linear.weight.detach())
    has_bias = linear.bias is not None
    bias = to_numpy(linear.bias.detach()) if has_bias else np.zeros(len(weight), weight.dtype)
    head = Head(steps[-1].path, weight, bias, has_bias)

    # A decoder's head scores every token, and its last one counts.
    layer = Layer(head.path, reads_input=True, pooling="last")
    (inputs,), outputs = read_rows(network, rows, [layer], None, reduce_to_scores, n_jobs)
    logits = inputs @ weight.T + bias
    is_stored = isinstance(linear.weight, nn.Parameter)  # pruning, for one, computes it
    if not is_stored or outputs is None or not _follow_from(logits, outputs.values):
        raise TypeError(_NO_HEAD)
    return head, inputs


def _follow_from(logits: np.ndarray, scores: np.ndarray) -> bool:
    forms = logits, softmax(logits, axis=1), log_softmax(logits, axis=1), expit(logits)
    tolerance = _ROUNDING * np.abs(scores).max()
    return logits.shape == scores.shape and any(abs(x - scores).max() <= tolerance for x in forms)


@torch.no_grad()
def write_head(model: Any, head: Head) -> None:
    """Give an erased copy new weights, in place."""
    *_, mlp = nested_estimators(model)
    if isinstance(mlp, MLPClassifier):
        weights = np.vstack([head.weight.T, head.bias])
        weights = np.diff(weights) if mlp.n_outputs_ == 1 else weights  # it keeps one logit of two
        mlp.coefs_[-1][:] = weights[:-1]
        mlp.intercepts_[-1][:] = weights[-1]
        return
    linear: Any = wrap(model).module.get_submodule(head.path)
    linear.weight.copy_(torch.from_numpy(head.weight))
    if head.has_bias:
        linear.bias.copy_(torch.from_numpy(head.bias))
