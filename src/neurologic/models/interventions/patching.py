"""Activation patching: giving some of a layer's features other values."""

import numpy as np
import torch
from torch import Tensor

from neurologic.data.inputs import Inputs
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


def _patch(codes: Arranged, new: Tensor) -> Tensor:
    """Shift all the pooled positions by the same amount, so that a map keeps its pattern."""
    old = codes.pooled()[:, None]
    new = new.to(old)[:, None]
    is_patched = codes.pooled_positions()[:, :, None] & ~new.isnan()
    return torch.where(is_patched, codes.values - old + new, codes.values)
