"""Running the network on edited rows, some of which it or its preprocessor may reject."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from neurologic.data.inputs import Inputs
from neurologic.models.runtime.errors import RejectedRowsError, on_edited_rows
from neurologic.predicates.predicate_set import PredicateSet

Run = Callable[[Inputs], np.ndarray]  # each row's outputs, with NaN where it has none


def outputs_of(predicate_set: PredicateSet, X: Any) -> np.ndarray:
    """Return the layer's activations beside the network's outputs."""
    with torch.random.fork_rng(devices=[]):  # a network that samples draws alike in each call
        activations, predictions = predicate_set.read(predicate_set.prepare(X))
    if isinstance(activations, torch.Tensor):
        activations = activations.detach().cpu().float().numpy()
    parts = [np.where(np.isinf(activations), np.nan, activations)]
    if predictions is not None:
        parts.append(np.where(np.isinf(predictions.margins), 0, predictions.margins))
    return np.hstack(parts)


def accepted(rows: Inputs, run: Run, max_calls: int) -> np.ndarray:
    """Mark the rows that get outputs. Those that ``max_calls`` does not reach are left unmarked.

    An error does not say which row caused it, so a batch that fails is halved, first half first.
    """
    is_accepted = np.zeros(len(rows), dtype=bool)
    batches = [np.arange(len(rows))]
    for _ in range(max_calls):
        if not batches:
            break
        batch = batches.pop()
        try:
            with on_edited_rows():
                is_accepted[batch] = ~np.isnan(run(rows.take(batch))).any(1)
        except RejectedRowsError:
            if len(batch) > 1:
                batches += reversed(np.array_split(batch, 2))
    return is_accepted
