"""Running a network on images that each have a given region occluded."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from neurologic.data.inputs import Inputs
from neurologic.models.interventions.fills import fill_values
from neurologic.models.interventions.occlusion import Pixels
from neurologic.models.network import Batches, Network, Reducer
from neurologic.models.outputs import Reduced, joined
from neurologic.models.runtime.workers import map_shards

Region = Callable[[tuple[int, ...]], np.ndarray]  # from an image's height and width to a mask
Occluded = tuple[Reduced | None, np.ndarray]  # the outputs, and the fraction of each image hidden


def moved(region: Region, shift: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Shift a region by fractions of the height and width, wrapping around the edges."""
    return np.roll(region(sides), (shift * sides).astype(int), (0, 1))


def run_occluded(
    network: Network, rows: Inputs, regions: Sequence[Region], reducer: Reducer, n_jobs: int | None
) -> Occluded:
    """Blur one region of each image."""
    plan = network.plan(rows)
    shards = ((rows.take(indices), [regions[row] for row in indices]) for indices in plan)
    results = map_shards(network, partial(_run_shard, reducer), shards, len(plan), n_jobs)
    outputs, areas = zip(*results, strict=True)
    return joined(outputs, plan), np.concatenate(areas)


def _run_shard(reducer: Reducer, network: Network, shard: tuple[Inputs, list[Region]]) -> Occluded:
    rows, regions = shard
    areas = np.zeros(len(rows))

    def batches() -> Batches:
        for indices, batch in network.batches(rows):
            pixels = Pixels.of(batch, network)
            assert pixels is not None
            images = pixels.read(batch)
            masks = np.array([regions[row](tuple(images.shape[2:])) for row in indices])
            areas[indices] = masks.mean((1, 2))
            is_hidden = torch.from_numpy(masks).to(images.device)[:, None]
            occluded = torch.where(is_hidden, fill_values("blur", batch, pixels), images)
            yield indices, pixels.write(batch, occluded)

    return network.read(batches(), [], None, reducer).outputs, areas
