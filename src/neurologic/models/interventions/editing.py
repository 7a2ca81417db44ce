"""Editing a layer's features during a forward pass. Every such intervention is built on this."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from neurologic.data.inputs import Inputs
from neurologic.models.dictionaries import Dictionary
from neurologic.models.layers import Layer
from neurologic.models.layouts import Arranged, Values, padded, unpadded
from neurologic.models.network import Batch, Network, Reducer
from neurologic.models.outputs import Reduced, joined
from neurologic.models.runtime.hooks import Hooks, on_run
from neurologic.models.runtime.tensors import cloned
from neurologic.models.runtime.workers import map_shards

# From a batch's activations, and its rows of the settings, to new activations. Never in place.
Edit = Callable[[Arranged, Dictionary, Tensor], Tensor]


def run_edited(
    network: Network,
    rows: Inputs,
    layer: Layer,
    edit: Edit,
    settings: np.ndarray,
    reducer: Reducer,
    n_jobs: int | None,
) -> Reduced | None:
    """Return the outputs when a layer is edited. ``settings`` has an entry for each row."""
    if layer.layout.rows is None:
        raise ValueError(
            f"All rows share the activations of layer {layer.name!r}, so they cannot be edited for "
            "one row. Choose a later layer."
        )
    plan = network.plan(rows)
    shards = ((rows.take(indices), settings[indices]) for indices in plan)
    job = partial(_run_shard, layer, edit, reducer)
    outputs = list(map_shards(network, job, shards, len(plan), n_jobs))
    return joined(outputs, plan)


def _run_shard(
    layer: Layer, edit: Edit, reducer: Reducer, network: Network, shard: tuple[Inputs, np.ndarray]
) -> Reduced | None:
    rows, settings = shard

    def hooks_for(indices: np.ndarray, batch: Batch) -> Hooks:
        hook = partial(edited, network, batch, layer, edit, torch.from_numpy(settings[indices]))
        return [(layer, on_run(_run_to_edit(network, batch, layer), hook))]

    return network.read(network.batches(rows), [], None, reducer, hooks_for).outputs


def _run_to_edit(network: Network, batch: Batch, layer: Layer) -> int:
    """Return which run of its submodule a layer is. Finding the last one takes a forward pass."""
    if layer.call != -1:
        return layer.call or 0
    runs: list[None] = []
    network.forward(cloned(batch), [(layer, lambda _: runs.append(None))])
    return len(runs) - 1


def edited(
    network: Network, batch: Batch, layer: Layer, edit: Edit, settings: Tensor, values: Values
) -> Values:
    """Return a layer's tensor after an edit, laid out as it was."""
    tensor, lengths = padded(values)
    arranged = network.arranged(batch, len(settings), layer, tensor, lengths)
    parts = arranged.split(layer.dictionary.size or 1)
    pairs = zip(parts, settings.split(len(parts[0].values)), strict=True)
    new = torch.cat([edit(part, layer.dictionary, own) for part, own in pairs]).to(tensor.dtype)
    changed = new != arranged.values

    # Arranging may copy, so the way back is to arrange each value's flat index too.
    indices = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    indices = network.arranged(batch, len(settings), layer, indices, lengths).values
    result = tensor.flatten().clone()
    result[indices[changed]] = new[changed]
    return unpadded(result.view(tensor.shape), values)
