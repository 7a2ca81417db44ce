"""Checking that a network under autocast still gives its own answers."""

import warnings
from dataclasses import replace

import numpy as np
import torch

from neurologic.data.inputs import Inputs
from neurologic.predicates.decoders import Predictions
from neurologic.predicates.predictor import Predictor

_CHECKED_ROWS = 256
_NOTABLE_SHARE = 0.02


def warn_of_rounding(predictor: Predictor, rows: Inputs, answers: Predictions | None) -> None:
    """Every later figure is measured under autocast too, so none would show the difference."""
    network = predictor.network
    if network is None or network.dtype is None:
        return
    if any(weight.dtype == torch.float64 for weight in network.module.parameters()):
        warnings.warn(
            "dtype has no effect on this model, whose weights are float64. Convert it to float32, "
            "or drop dtype.",
            stacklevel=2,
        )
    elif answers is not None:
        at = np.random.default_rng(0).permutation(len(rows))[:_CHECKED_ROWS]
        at.sort()  # as a container on disk may need
        precise = replace(predictor, network=replace(network, dtype=None)).read(rows.take(at), [])[
            1
        ]
        assert precise is not None
        share = np.mean(precise.predictions != answers.predictions[at])
        if share > _NOTABLE_SHARE:
            warnings.warn(
                f"In {network.dtype} the network changes its answer on {share:.0%} of {len(at)} "
                "rows. The rules and their fidelity describe that rounded network. To explain "
                "the real one, drop dtype.",
                stacklevel=2,
            )
