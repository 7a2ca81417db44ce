"""Checking that a row's results do not depend on the other rows of its batch."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurologic._utils.warn import warn
from neurologic.data.inputs import Inputs, Texts
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.adapters.items import names_lengths
from neurologic.models.layers import Layer, Padding
from neurologic.models.network import Network, Reducer, reduce_to_scores
from neurologic.models.outputs import Reduced, joined
from neurologic.models.runtime.errors import suppress_unless_out_of_memory
from neurologic.models.runtime.tensors import named_parts, tensors_in
from neurologic.models.tracing.trace import Trace

Results = dict[int | str, np.ndarray]  # activations by position, and outputs by name

_COMPARED_ROWS = 8
_MEASURED_TEXTS = 1000
# Fractions of the largest value.
_ROUNDING = 1e-3
_QUANTISATION = 0.1  # dynamic quantisation scales by the batch, so this much is tolerated


def find_padding(trace: Trace) -> Padding | None:
    """Return the input that shows a plain module's padding: a mask, lengths, or padded ids."""
    parts = {
        key: part
        for key, part in named_parts(trace.batch).items()
        # The traced batch repeats one row, which tells (rows, positions) from its transpose.
        if isinstance(part, Tensor) and part.shape[:1] == (trace.n_rows,)
        if (part == part[:1]).all()
    }
    arguments = dict(enumerate(inspect.signature(trace.module.forward).parameters))
    for key, part in parts.items():
        name = str(key if isinstance(trace.batch, Mapping) else arguments.get(key))
        if part.ndim == 2 and (name == "attention_mask" or name.endswith("padding_mask")):
            return Padding(key, 0 if name == "attention_mask" else 1)
        if part.ndim == 1 and not part.is_floating_point() and names_lengths(name):
            return Padding(key, None)
    for step in trace.steps:
        module = trace.module_of(step)
        if step.reads_input and isinstance(module, nn.Embedding) and module.padding_idx is not None:
            ids = trace.values(step).flatten().sort().values
            for key, part in parts.items():
                if torch.equal(ids, part.flatten().to(ids).sort().values):
                    return Padding(key, module.padding_idx)
    return None


def needs_single_rows(
    trace: Trace, rows: Inputs, layers: list[Layer], reducer: Reducer, divisor: int
) -> bool:
    """Tell whether padding or packing makes a row's results depend on its batch.

    Any other dependence on the batch raises an error, since single rows may be invalid too.
    """
    network = trace.network
    sample = rows.spread(_COMPARED_ROWS)
    if isinstance(sample, Texts) and not network.takes_images:
        # Training texts may all have one length, which later texts will not.
        sample = Texts([*sample.data, " ".join(sample.data[:2])])
    batch_size = min(network.batch_rows(rows), len(sample))
    together = replace(network, batch_size=batch_size, batch_divisor=divisor)
    alone = replace(network, batch_size=1)
    gap = 0.0
    with suppress_unless_out_of_memory(Exception):  # some models take only their usual batch size
        expected = _results(alone, sample, layers, reducer)
        gap = _largest_gap(_results(together, sample, layers, reducer), expected)
    if gap <= _tolerance(network):
        return False
    if _largest_gap(_results(alone, sample, layers, reducer), expected) > _tolerance(network):
        return False  # the model is random, whatever the batch
    if trace.packs or _pads(together, alone, sample):
        warn(
            "This model's results for a row depend on how its batch is padded or sorted, so it is "
            "run on one row at a time, which is slower. Pass batch_size=1 to silence this."
        )
        return True
    if gap > _QUANTISATION:
        raise ValueError(
            "A row's results depend on the other rows of its batch, as when a preprocessor or a "
            "layer normalises by the batch's own statistics. Use fixed statistics, such as a "
            "fitted StandardScaler's. Or pass batch_size=1, to run each row alone."
        )
    return False


def ignores_padding(
    network: TokenNetwork, rows: Inputs, layers: list[Layer], reducer: Reducer, divisor: int
) -> bool:
    """Tell whether long and short texts give the same results together as they do apart."""
    lengths = network.lengths(rows.head(_MEASURED_TEXTS))
    sample = rows.take(np.unique(lengths.argsort()[[0, len(lengths) // 2, -1]]))
    padded = replace(network, may_pad=True, batch_size=len(sample), batch_divisor=divisor)
    unpadded = replace(padded, may_pad=False)
    if len(list(padded.batches(sample))) == len(list(unpadded.batches(sample))):
        return False  # nothing was padded, as when all are cut to one length
    expected = _results(unpadded, sample, layers, reducer)
    outputs = (values for name, values in expected.items() if isinstance(name, str))
    if any(values.dtype.kind != "f" or (values % 1 == 0).all() for values in outputs):
        return False  # labels and one-hot scores could agree by chance
    with suppress_unless_out_of_memory(IndexError, RuntimeError, ValueError):
        gap = _largest_gap(_results(padded, sample, layers, reducer), expected)
        return gap <= _tolerance(network)
    return False


def _results(network: Network, rows: Inputs, layers: list[Layer], reducer: Reducer) -> Results:
    """Return each layer's activations, any raw scores, and what the target makes of them."""
    scores = []

    def reduce_both(network: Network, output: Any, n_rows: int) -> Reduced | None:
        scores.append(reduce_to_scores(network, output, n_rows))
        return reducer(network, output, n_rows)

    batches = list(network.batches(rows))
    activations, outputs = network.read(iter(batches), layers, None, reduce_both)
    raw = joined(scores, [indices for indices, _ in batches])
    results: Results = dict(enumerate(activations))
    for name, reduced in [("scores", raw), ("target", outputs)]:
        if reduced is not None:
            results[name] = reduced.values
    return results


def _largest_gap(results: Results, expected: Results) -> float:
    gaps = [0.0]
    for name in results.keys() & expected.keys():  # a loss looks like scores only for one row
        values, wanted = results[name], expected[name]
        if values.shape != wanted.shape:
            return np.inf
        if wanted.dtype.kind == "f":
            known = np.isfinite(values) & np.isfinite(wanted)
            scale = np.abs(np.append(values[known], wanted[known])).max(initial=0) or 1
            gaps.append(np.abs(values[known] - wanted[known]).max(initial=0) / scale)
            gaps.append(float((np.isfinite(values) != np.isfinite(wanted)).any()))
    return max(gaps)


def _tolerance(network: Network) -> float:
    types = {weight.dtype for weight in network.module.parameters() if weight.is_floating_point()}
    return max([_ROUNDING, *(4 * torch.finfo(dtype).eps for dtype in types)])


def _pads(together: Network, alone: Network, rows: Inputs) -> bool:
    """Tell whether some row's input has another size in a batch than alone."""
    sizes = {
        tuple(array.size / len(indices) for array in tensors_in(batch))
        for network in (together, alone)
        for indices, batch in network.batches(rows)
    }
    return len(sizes) > 1
