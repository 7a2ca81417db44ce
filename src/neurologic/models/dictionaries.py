"""The features that are read from a layer. Neurons are the identity dictionary."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from neurologic.models.runtime.devices import copy_on, device_of, portable

_ENCODING_STEPS = 30
_ADAPTER = """Pass a small adapter instead, such as this one for overcomplete:

class Codes(torch.nn.Module):
    def __init__(self, sae):
        super().__init__()
        self.sae = sae

    def encode(self, activations):
        return self.sae.encode(activations)[1]

    def decode(self, codes):
        return self.sae.decode(codes)"""


class Dictionary(Protocol):
    """Maps each position by itself, on the last axis, whatever the tensor's device and dtype."""

    @property
    def size(self) -> int | None:
        """The number of features, or None if they are the neurons."""

    def encode(self, activations: Tensor, /) -> Tensor:
        """Turn (..., neurons) into codes of shape (..., features). A code of 0 means absent."""

    def edited(self, activations: Tensor, codes: Tensor, new: Tensor, /) -> Tensor:
        """Return ``activations + decode(new) - decode(codes)``, which keeps what codes miss."""


class Neurons:
    """The identity dictionary: each neuron is a feature."""

    size = None

    def encode(self, activations: Tensor) -> Tensor:
        return activations

    def edited(self, activations: Tensor, codes: Tensor, new: Tensor) -> Tensor:
        return new


@dataclass(frozen=True, eq=False)
class Directions:
    """Directions in a layer, such as probes. A code is the dot product with ``h - origin``."""

    directions: Tensor  # (features, neurons)
    origin: Tensor

    @property
    def size(self) -> int:
        return len(self.directions)

    def encode(self, activations: Tensor) -> Tensor:
        values = _widened(activations)
        with torch.autocast(values.device.type, enabled=False):
            return (values - self.origin.to(values)) @ self.directions.to(values).T

    def edited(self, activations: Tensor, codes: Tensor, new: Tensor) -> Tensor:
        """Make the smallest change that gives the edited features their new codes.

        The directions may be correlated, so it depends on which of them are edited together.
        """
        wanted = (new - codes).reshape(-1, self.size)
        is_edited = (wanted != 0).cpu().numpy()
        change = wanted.new_zeros(len(wanted), activations.shape[-1])
        subsets, owners = np.unique(is_edited, axis=0, return_inverse=True)
        for index, subset in enumerate(subsets):
            inverse = np.zeros(self.directions.shape, dtype=np.float32)
            inverse[subset] = np.linalg.pinv(self.directions.numpy()[subset], rtol=1e-4).T
            positions = torch.from_numpy(np.flatnonzero(owners == index)).to(wanted.device)
            moves = wanted[positions] @ torch.from_numpy(inverse).to(wanted)
            change[positions] = moves.to(change)  # autocast may have narrowed them
        return (activations + change.view(activations.shape)).to(activations.dtype)


@dataclass(frozen=True, eq=False)
class SparseDictionary(Directions):
    """Learned unit directions. A position is ``origin`` plus a few of them, weighted by codes."""

    penalty: float
    step: float  # of gradient descent on the codes
    max_norm: float = torch.inf  # a larger position is an attention sink, and has no concepts

    def encode(self, activations: Tensor) -> Tensor:
        overlaps = super().encode(activations)
        directions = self.directions.to(overlaps)
        with torch.autocast(overlaps.device.type, enabled=False):
            codes = sparse_codes(overlaps, directions, self.penalty, self.step, _ENCODING_STEPS)
        is_sink = _widened(activations).norm(dim=-1, keepdim=True) > self.max_norm
        return codes.masked_fill(is_sink, 0)

    def edited(self, activations: Tensor, codes: Tensor, new: Tensor) -> Tensor:
        return (activations + (new - codes) @ self.directions.to(codes)).to(activations.dtype)


def sparse_codes(
    overlaps: Tensor,
    directions: Tensor,
    penalty: float,
    step: float,
    n_steps: int,
    start: Tensor | None = None,
) -> Tensor:
    """Solve the non-negative lasso by FISTA, given each position's dot product with each direction.

    The number of steps is fixed, so that a position's codes do not depend on its batch.
    """
    identity = torch.eye(len(directions), dtype=overlaps.dtype, device=overlaps.device)
    decay = identity - step * directions @ directions.T
    drive = step * (overlaps - penalty).reshape(-1, len(directions))
    codes = ahead = drive.relu() if start is None else start
    for count in range(n_steps):
        previous, codes = codes, torch.addmm(drive, ahead, decay).relu_()
        ahead = previous.lerp(codes, 1 + count / (count + 3))
    return codes.view(overlaps.shape)


class Autoencoder:
    """The user's sparse autoencoder. It runs on its own device, and in its own dtype."""

    def __init__(self, autoencoder: Any, sample: Tensor) -> None:
        if isinstance(autoencoder, nn.Module):  # this copy shares the weights, but not the mode
            autoencoder = copy_on(autoencoder, device_of(autoencoder)).eval().requires_grad_(False)
        self.autoencoder = autoencoder
        self.size = self._checked_size(sample)

    def encode(self, activations: Tensor) -> Tensor:
        return self._apply(self.autoencoder.encode, activations)

    def edited(self, activations: Tensor, codes: Tensor, new: Tensor) -> Tensor:
        before, after = (self._apply(self.autoencoder.decode, part) for part in (codes, new))
        return (activations + (after - before)).to(activations.dtype)

    def _apply(self, method: Any, values: Tensor) -> Tensor:
        result = method(self._as_input(values.reshape(-1, values.shape[-1])))
        return _widened(result.to_dense()).to(values.device).view(*values.shape[:-1], -1)

    def _as_input(self, values: Tensor) -> Tensor:
        if not isinstance(self.autoencoder, nn.Module):
            return values
        tensors = chain(self.autoencoder.parameters(), self.autoencoder.buffers())
        like = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
        return values.to("cpu", torch.float32) if like is None else values.to(like)

    def _checked_size(self, sample: Tensor) -> int:
        width = sample.shape[1]
        try:
            codes = self.autoencoder.encode(self._as_input(sample))
        except RuntimeError as error:
            raise ValueError(
                f"The autoencoder cannot encode this layer, which has {width} neurons: {error} "
                "Pass as layer the one that it was trained on."
            ) from error
        if not isinstance(codes, Tensor) or codes.ndim != 2 or len(codes) != len(sample):
            got = f"shape {list(codes.shape)}" if torch.is_tensor(codes) else type(codes).__name__
            raise TypeError(
                "The autoencoder's encode must return one tensor of codes, of shape (positions, "
                f"features), but it returned a {got}. {_ADAPTER}"
            )
        decoded = self.autoencoder.decode(codes)
        if getattr(decoded, "shape", None) != sample.shape:
            raise ValueError(
                f"The autoencoder's decode must return a tensor of shape (positions, {width}), as "
                f"this layer has, but it returned {getattr(decoded, 'shape', type(decoded))}."
            )
        return codes.shape[1]

    def __getstate__(self) -> dict[str, Any]:
        is_module = isinstance(self.autoencoder, nn.Module)
        return vars(self) | ({"autoencoder": portable(self.autoencoder)} if is_module else {})


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
