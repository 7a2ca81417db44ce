"""The features that are read from a layer. Neurons are the identity dictionary."""

from typing import Protocol

from torch import Tensor


class Dictionary(Protocol):
    """Maps each position by itself, on the last axis, whatever the tensor's device and dtype."""

    def encode(self, activations: Tensor, /) -> Tensor:
        """Turn (..., neurons) into codes of shape (..., features)."""

    def decode(self, codes: Tensor, /) -> Tensor:
        """Reconstruct (..., neurons) from codes, perhaps imperfectly."""


class Neurons:
    """The identity dictionary: each neuron is a feature."""

    def encode(self, activations: Tensor) -> Tensor:
        return activations

    def decode(self, codes: Tensor) -> Tensor:
        return codes
