"""Giving some of a layer's neurons other values, and running the rest of the network."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurologic.data.inputs import Inputs
from neurologic.models.layers import Layer
from neurologic.models.layouts import Values, padded, pool, pooled_positions, unpadded
from neurologic.models.network import Network, Reducer
from neurologic.models.outputs import Reduced, joined
from neurologic.models.runtime.borrowing import borrowing
from neurologic.models.runtime.hooks import on_run, run_with_hooks
from neurologic.models.runtime.workers import map_shards


def run_patched(
    network: Network,
    rows: Inputs,
    layer: Layer,
    new: np.ndarray,
    reducer: Reducer,
    n_jobs: int | None,
) -> Reduced | None:
    """Return the outputs when the pooled activations are ``new``. NaN leaves one as it is."""
    if layer.layout.rows is None:
        raise ValueError(
            f"All rows share the activations of layer {layer.name!r}, so there is nothing to swap. "
            "Choose a later layer."
        )
    plan = network.plan(rows)
    shards = ((rows.take(at), new[at]) for at in plan)
    outputs = map_shards(network, partial(_run_shard, layer, reducer), shards, len(plan), n_jobs)
    return joined(list(outputs), np.concatenate(plan).argsort())


def _run_shard(
    layer: Layer, reducer: Reducer, network: Network, shard: tuple[Inputs, np.ndarray]
) -> Reduced | None:
    rows, new = shard
    positions, outputs = [], []

    def run_all() -> None:
        for at, batch in network.batches(rows):
            swap = partial(_patched, network, batch, layer, torch.from_numpy(new[at]))
            hook = on_run(network.run_of(layer, batch), swap)
            output = run_with_hooks(
                network.module, partial(network.forward, batch), [(layer, hook)]
            )
            positions.append(at)
            outputs.append(reducer(network, output, len(at)))

    borrowing(network.module, run_all)
    return joined(outputs, np.concatenate(positions).argsort())


def _patched(network: Network, batch: Any, layer: Layer, new: Tensor, values: Values) -> Values:
    """Move all the pooled positions alike, so that a map keeps its pattern."""
    tensor, lengths = padded(values)
    arranged, how, counted = network.arranged(batch, len(new), layer, tensor, lengths)
    own = pool(arranged, how, counted)
    new = new.to(own.device, own.dtype)
    moved = (arranged - own[:, None] + new[:, None]).to(tensor.dtype)
    chosen = pooled_positions(arranged, how, counted)[:, :, None] & ~new.isnan()[:, None]

    # Arranging may copy, so the way back is to arrange each value's address too.
    addresses = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    addresses = network.arranged(batch, len(new), layer, addresses, lengths).values
    edited = tensor.flatten().clone()
    edited[addresses[chosen]] = moved[chosen]
    return unpadded(edited.view(tensor.shape), values)
