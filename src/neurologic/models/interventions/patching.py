"""Activation patching and ablation: giving some of a layer's features other values, or zero."""

import numpy as np
import torch
from torch import Tensor

from neurologic.data.inputs import Inputs
from neurologic.models.dictionaries import Dictionary
from neurologic.models.interventions.ablation import remove
from neurologic.models.interventions.editing import run_edited
from neurologic.models.layers import Layer
from neurologic.models.layouts import Arranged
from neurologic.models.network import Network, Reducer
from neurologic.models.outputs import Reduced


def run_patched(
    network: Network,
    rows: Inputs,
    layer: Layer,
    new: np.ndarray,
    reducer: Reducer,
    n_jobs: int | None,
) -> Reduced | None:
    """Return the outputs when the pooled features are ``new``. NaN leaves a feature as it is."""
    return run_edited(network, rows, layer, _patch, new, reducer, n_jobs)


def run_ablated(
    network: Network,
    rows: Inputs,
    layer: Layer,
    features: np.ndarray,
    reducer: Reducer,
    n_jobs: int | None,
) -> Reduced | None:
    """Return the outputs when one feature of each row is zero at every position."""
    return run_edited(network, rows, layer, remove, features[:, None], reducer, n_jobs)


def _patch(activations: Arranged, dictionary: Dictionary, new: Tensor) -> Tensor:
    encoded = activations.encoded(dictionary)
    codes = encoded.values
    old = encoded.pooled()[:, None]
    new = new.to(old)[:, None]
    if dictionary.size and encoded.pooling == "max":  # a concept is at a few tokens, not at all
        is_peak = (codes == old) & encoded.pooled_positions()[:, :, None]
        patched = torch.where(is_peak & (is_peak.cumsum(1) == 1), new, codes.minimum(new))
    else:  # one shift for all positions, so that a map keeps its pattern
        patched = codes - old + new
    is_patched = encoded.pooled_positions()[:, :, None] & ~new.isnan()
    return dictionary.edited(activations.values, codes, torch.where(is_patched, patched, codes))
