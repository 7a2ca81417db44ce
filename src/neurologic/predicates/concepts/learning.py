"""Learning a sparse dictionary from a sample of a layer's positions."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from neurologic.models.dictionaries import sparse_codes

_PENALTY = 0.1  # on the sum of the codes, as a fraction of the median norm
_K_MEANS_ROUNDS = 10
_MAX_ROUNDS = 100
_STEPS_PER_ROUND = 10
_CONVERGED = 2e-4  # the fraction of the loss that a round must still remove
_DEBIASING_ROUNDS = 3
_MAX_STARTS = 4
_START_BUDGET = 2**25  # in positions times concepts times neurons, over all starts


def learn_directions(
    sample: Tensor, count: int, rng: np.random.Generator
) -> tuple[Tensor, float, float]:
    """Return unit directions for centred positions, with the penalty and step of their codes."""
    norms = sample.norm(dim=1)
    sample = sample[norms > 1e-6 * norms.max()]
    scale = float(sample.norm(dim=1).cpu().median())
    sample = sample / scale
    # A small problem has local minima that merge two causes, and can afford several starts.
    n_starts = np.clip(_START_BUDGET // (sample.numel() * count), 1, _MAX_STARTS)
    fits = [_alternate(sample, _k_means(sample, count, rng)) for _ in range(n_starts)]
    _, directions = min(fits, key=lambda fit: fit[0])
    directions = _debiased(sample, directions)
    return directions.cpu(), _PENALTY * scale, _step_for(directions)


def _k_means(sample: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Cluster the positions by angle, from a k-means++ start."""
    units = normalize(sample)
    distances = torch.ones_like(units[:, 0])
    seeds = []
    for _ in range(count):
        chances = distances.cpu().double().numpy().clip(1e-9) ** 2
        seeds.append(units[rng.choice(len(units), p=chances / chances.sum())])
        distances = distances.minimum(1 - units @ seeds[-1])
    centres = torch.stack(seeds)
    for _ in range(_K_MEANS_ROUNDS):
        similarities = units @ centres.T
        members = (similarities == similarities.amax(1, keepdim=True)).to(units.dtype)
        centres = normalize(members.T @ units + 1e-6 * centres)
    return centres


def _alternate(sample: Tensor, directions: Tensor) -> tuple[float, Tensor]:
    """Update the codes and the directions in turn. Return the loss, and the directions."""
    energy = float(sample.square().sum())
    codes, loss = None, np.inf
    for _ in range(_MAX_ROUNDS):
        overlaps = sample @ directions.T
        step = _step_for(directions)
        codes = sparse_codes(overlaps, directions, _PENALTY, step, _STEPS_PER_ROUND, codes)
        products, targets = codes.T @ codes, codes.T @ sample
        explained = (codes * (overlaps - _PENALTY)).sum()
        previous = loss
        loss = energy / 2 - float(explained - (products * (directions @ directions.T)).sum() / 2)
        if previous - loss < _CONVERGED * loss:
            break
        _update(directions, products, targets)
    return loss, directions


def _debiased(sample: Tensor, directions: Tensor) -> Tensor:
    """Refit on codes that the penalty selects, but does not shrink.

    Shrunken codes leave part of each concept unexplained, and a direction tilts towards those that
    it often comes with. Removing a concept that the network ignores would then have an effect.
    """
    for _ in range(_DEBIASING_ROUNDS):
        overlaps = sample @ directions.T
        step = _step_for(directions)
        codes = sparse_codes(overlaps, directions, _PENALTY, step, 3 * _STEPS_PER_ROUND)
        selected = overlaps.masked_fill(codes == 0, -torch.inf)
        codes = sparse_codes(selected, directions, 0, step, _STEPS_PER_ROUND, codes)
        _update(directions, codes.T @ codes, codes.T @ sample)
    return directions


def _update(directions: Tensor, products: Tensor, targets: Tensor) -> None:
    """Fit each direction by least squares, in place, with the codes and the others fixed."""
    for index in range(len(directions)):
        residual = targets[index] - products[index] @ directions
        weight = products[index, index] + 1e-6  # an unused direction stays as it is
        directions[index] = normalize(residual + weight * directions[index], dim=0)


def _step_for(directions: Tensor) -> float:
    return 1 / float(torch.linalg.eigvalsh((directions @ directions.T).cpu())[-1])
