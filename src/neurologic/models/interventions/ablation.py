"""Removing features from a layer or inserting them, and a control of the same size for each."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurologic.models.dictionaries import Dictionary
from neurologic.models.interventions.editing import Edit
from neurologic.models.layouts import Arranged

_TURNS = 64


def remove(activations: Arranged, dictionary: Dictionary, features: Tensor) -> Tensor:
    """Set the codes of each row's features to 0 at every position, as ``erase`` does."""
    codes = dictionary.encode(activations.values)
    indices = features.long().to(codes.device)[:, None].expand(-1, codes.shape[1], -1)
    return dictionary.edited(activations.values, codes, codes.scatter(2, indices, 0))


def insertions(features: np.ndarray, profiles: list[np.ndarray]) -> np.ndarray:
    """Return the settings of ``insert``: each row's features, and below them a donor's codes."""
    profiles = [profile[~np.isnan(profile[:, 0])] for profile in profiles]
    shape = len(features), 1 + max(map(len, profiles)), features.shape[1]
    settings = np.full(shape, np.nan, dtype=np.float32)
    settings[:, 0] = features
    for row, profile in zip(settings, profiles, strict=True):
        row[1 : 1 + len(profile)] = profile
    return settings


def insert(activations: Arranged, dictionary: Dictionary, settings: Tensor) -> Tensor:
    """Give each row another's codes of some features, position by position."""
    codes = dictionary.encode(activations.values)
    is_pooled = activations.pooled_positions()
    counts = is_pooled.sum(1).tolist()
    # Resampling by the maximum keeps the peak, where the two rows differ in length.
    profiles = [
        functional.adaptive_max_pool1d(profile[~profile[:, 0].isnan()].T, count).T
        for profile, count in zip(settings[:, 1:], counts, strict=True)
    ]
    rows, positions = is_pooled.nonzero().split(1, dim=1)
    features = settings[:, 0].long().to(codes.device)[rows[:, 0]]
    new = codes.index_put((rows, positions, features), torch.cat(profiles).to(codes))
    return dictionary.edited(activations.values, codes, new)


def control_for(
    edit: Edit, settings: np.ndarray, rng: np.random.Generator
) -> tuple[Edit, np.ndarray]:
    """Return an edit that makes the same change in a random direction, and its settings."""
    # Each row's turn goes in front of its settings, whatever their shape.
    turns = np.zeros_like(settings[:, :1])
    turns.T[:] = rng.integers(_TURNS, size=len(settings))
    return partial(_turned, edit, int(rng.integers(2**32))), np.hstack([turns, settings])


def _turned(
    edit: Edit, seed: int, activations: Arranged, dictionary: Dictionary, settings: Tensor
) -> Tensor:
    """A signed permutation of the neurons keeps the length of the change at each position."""
    values = activations.values
    change = edit(activations, dictionary, settings[:, 1:]) - values
    draws = np.random.default_rng(seed).normal(size=(_TURNS, 1, values.shape[2]))
    turns = settings.flatten(1)[:, 0].long().numpy()
    order = torch.from_numpy(np.abs(draws).argsort()[turns]).to(values.device)
    signs = torch.from_numpy(np.sign(draws)[turns]).to(values.dtype).to(values.device)
    return values + signs * change.gather(2, order.expand_as(change))
