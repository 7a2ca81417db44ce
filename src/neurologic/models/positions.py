"""Reading a layer at each token or pixel, before pooling."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from neurologic.data.inputs import Inputs
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.dictionaries import Dictionary
from neurologic.models.layers import NEURONS, Layer
from neurologic.models.layouts import Arranged, padded
from neurologic.models.network import Batch, Network, Reducer
from neurologic.models.outputs import Reduced, joined
from neurologic.models.runtime.hooks import Hooks, on_run
from neurologic.models.runtime.tensors import to_numpy
from neurologic.models.runtime.workers import map_shards
from neurologic.text.words import Word, find_words

# From a batch's activations, and its rows of the settings, to what is kept of each row.
Keep = Callable[[Arranged, np.ndarray], list[np.ndarray]]
Kept = tuple[list[np.ndarray], Reduced | None]  # with the outputs, if there is a reducer


def read_positions(
    network: Network, rows: Inputs, layer: Layer, features: np.ndarray, n_jobs: int | None
) -> list[np.ndarray]:
    """Return for each row the codes of its ``features``, as (positions, features).

    They are NaN at positions that are not pooled, such as padding and special tokens.
    """
    return _map_rows(network, rows, layer, partial(_codes, layer.dictionary), features, n_jobs)[0]


def sample_positions(
    network: Network,
    rows: Inputs,
    layer: Layer,
    count: int,
    seeds: np.ndarray,
    n_jobs: int | None,
    reducer: Reducer | None = None,
) -> Kept:
    """Return each row's activations at up to ``count`` random pooled positions, in their order."""
    return _map_rows(network, rows, layer, partial(_sample, count), seeds, n_jobs, reducer)


def word_values(
    network: Network, text: str, values: np.ndarray
) -> list[tuple[Word, np.ndarray]] | None:
    """Give each word the highest values among its tokens. None if positions are not its tokens."""
    if not isinstance(network, TokenNetwork) or network.preprocessors:
        return None
    if not getattr(network.tokenizer, "is_fast", False):
        return None
    ((_, offsets),) = network.encode_with_offsets([text])
    if len(values) < len(offsets) or not np.isnan(values[len(offsets) :]).all():
        return None
    values = values[: len(offsets)]
    is_pooled = ~np.isnan(values).any(1)
    words = []
    for word in find_words(text):
        tokens = is_pooled & (offsets[:, 0] < word.end) & (offsets[:, 1] > word.start)
        if tokens.any():
            words.append((word, values[tokens].max(0)))
    return words


def _codes(dictionary: Dictionary, arranged: Arranged, features: np.ndarray) -> list[np.ndarray]:
    kept: list[np.ndarray] = []
    for part in arranged.split(dictionary.size or 1):
        codes = dictionary.encode(part.values)
        wanted = torch.as_tensor(features[len(kept) : len(kept) + len(codes)], device=codes.device)
        codes = codes.gather(2, wanted.long()[:, None].expand(-1, codes.shape[1], -1))
        kept.extend(to_numpy(codes.masked_fill(~part.pooled_positions()[:, :, None], torch.nan)))
    return kept


def _sample(count: int, arranged: Arranged, seeds: np.ndarray) -> list[np.ndarray]:
    values = to_numpy(arranged.values)
    kept = []
    for row, is_pooled in enumerate(arranged.pooled_positions().cpu().numpy()):
        positions = np.flatnonzero(is_pooled)
        if len(positions) > count:
            positions = np.sort(np.random.default_rng(seeds[row]).permutation(positions)[:count])
        kept.append(values[row, positions])
    return kept


def _map_rows(
    network: Network,
    rows: Inputs,
    layer: Layer,
    keep: Keep,
    settings: np.ndarray,
    n_jobs: int | None,
    reducer: Reducer | None = None,
) -> Kept:
    plan = network.plan(rows)
    shards = ((rows.take(indices), settings[indices]) for indices in plan)
    job = partial(_run_shard, layer, keep, reducer)
    parts, outputs = zip(*map_shards(network, job, shards, len(plan), n_jobs), strict=True)
    kept = [row for part in parts for row in part]
    return [kept[index] for index in np.concatenate(plan).argsort()], joined(outputs, plan)


def _run_shard(
    layer: Layer,
    keep: Keep,
    reducer: Reducer | None,
    network: Network,
    shard: tuple[Inputs, np.ndarray],
) -> Kept:
    rows, settings = shard
    kept: dict[int, np.ndarray] = {}

    def hooks_for(indices: np.ndarray, batch: Batch) -> Hooks:
        def record(values: Any) -> None:
            arranged = network.arranged(batch, len(indices), layer, *padded(values))
            kept.update(zip(indices.tolist(), keep(arranged, settings[indices]), strict=True))

        # Of several runs, the last overwrites the others.
        return [(layer, record if layer.call == -1 else on_run(layer.call or 0, record))]

    layers = [replace(layer, dictionary=NEURONS)]  # without a reducer, the pass stops there
    reading = network.read(network.batches(rows), layers, None, reducer, hooks_for)
    return [kept[row] for row in range(len(rows))], reading.outputs
