"""A user's model behind one interface. This base class serves plain torch modules."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from neurologic.logic.inputs import Inputs
from neurologic.networks.devices import device_of, on_device, portable, resolve_device
from neurologic.networks.hooks import borrowed, capture, first_tensor
from neurologic.networks.layers import Layer, find_layer, hidden_layers, is_convolution
from neurologic.networks.pooling import by_position, pool
from neurologic.networks.tensors import arguments, as_tensors, to_numpy

Batches = Iterator[tuple[np.ndarray, Any]]

_TABLE_BATCH = 4096
_OTHER_BATCH = 32
_SHARD_BATCHES = 8


class Reading(NamedTuple):
    """Activations per layer, and the output scores if the model has a head and was run to it."""

    activations: list[np.ndarray]
    scores: np.ndarray | None


@dataclass(eq=False)
class Network:
    """A borrowed module, with the way from raw rows to its input."""

    module: nn.Module
    preprocessors: Sequence[Any] = ()
    class_names: Sequence[Any] | None = None
    pooling: str | None = None
    batch_size: int | None = None
    devices: Sequence[torch.device] = field(default=())  # none: wherever the module is

    def layers(self) -> list[Layer]:
        return hidden_layers(self.module)

    def layer(self, wanted: Any) -> Layer:
        return find_layer(self.module, self.layers(), wanted)

    def for_worker(self, index: int) -> Self:
        """Return this network on the device that falls to one worker."""
        if not self.devices:
            return self
        twin = copy.copy(self)
        twin.module = on_device(self.module, self.devices[index % len(self.devices)])
        return twin

    def plan(self, rows: Inputs) -> list[np.ndarray]:
        """Split rows into shards. It ignores the number of workers, so that results do too."""
        return runs(len(rows), self._batch_rows(rows) * _SHARD_BATCHES)

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        """Measure texts so that those of one length batch well together."""
        return np.array([len(text) for text in texts])

    def batches(self, rows: Inputs) -> Batches:
        """Yield the positions of some rows, and what the module takes for them."""
        floats = (weight.dtype for weight in self.module.parameters() if weight.is_floating_point())
        dtype, device = next(floats, torch.float32), device_of(self.module)
        embeds = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in self.module.modules())
        for at in runs(len(rows), self._batch_rows(rows)):
            yield at, as_tensors(self._preprocess(rows.take(at)), dtype, device, embeds)

    def read(
        self,
        batches: Batches,
        layers: Sequence[Layer],
        neurons: np.ndarray | None = None,
        stop_early: bool = False,
    ) -> Reading:
        """Run the network, to its end or to the last layer. ``neurons`` keeps only those."""
        positions, found, scores = [], [], []
        with borrowed(self.module):
            for at, inputs in batches:
                reduce = partial(self._reduce, inputs, len(at), neurons)
                forward = partial(self._forward, inputs)
                values, output = capture(self.module, forward, layers, reduce, stop_early)
                positions.append(at)
                found.append([to_numpy(tensor) for tensor in values])
                if (logits := self._logits(output)) is not None and len(logits) == len(at):
                    scores.append(to_numpy(logits))
        order = np.concatenate(positions).argsort()
        activations = [np.concatenate(parts)[order] for parts in zip(*found, strict=True)]
        return Reading(activations, np.concatenate(scores)[order] if scores else None)

    def _batch_rows(self, rows: Inputs) -> int:
        return self.batch_size or (_OTHER_BATCH if rows.width is None else _TABLE_BATCH)

    def _preprocess(self, rows: Inputs) -> Any:
        data = rows.data
        for step in self.preprocessors:
            data = step.transform(data) if hasattr(step, "transform") else step(data)
        return data

    def _forward(self, inputs: Any) -> Any:
        try:
            if isinstance(inputs, Mapping):
                return self.module(**inputs)
            return self.module(*arguments(inputs))
        except RuntimeError as error:
            shape = tuple(getattr(first_tensor(inputs), "shape", ()))
            error.add_note(
                f"The network failed on a batch of shape {shape}. X, after any preprocessor, must "
                "hold exactly the inputs that it was trained on."
            )
            raise

    def _logits(self, output: Any) -> Tensor | None:
        named = isinstance(output, Mapping) and "logits" in output
        logits = output["logits"] if named else first_tensor(output)
        if logits is None or logits.ndim > 2:
            return None
        return logits if logits.ndim == 2 else logits.reshape(-1, 1)

    def _reduce(
        self, inputs: Any, n_rows: int, neurons: np.ndarray | None, values: Tensor, layer: Layer
    ) -> Tensor:
        values = self._arrange(values, layer)
        if values.ndim < 2 or len(values) != n_rows:
            raise ValueError(
                f"Layer {layer.name!r} gave shape {tuple(values.shape)} for {n_rows} rows, not one "
                "entry per row. Check that any preprocessor returns one for each row, or choose "
                "another layer."
            )
        if values.ndim == 3:
            values = self._pool(values, inputs)
        return values if neurons is None else values[:, neurons]

    def _arrange(self, values: Tensor, layer: Layer) -> Tensor:
        """Return (rows, neurons) or (rows, positions, neurons)."""
        source = self.module.get_submodule(layer.follows or "")
        if values.ndim == 2 and is_convolution(source):
            # A flattened feature map is pooled like any other, if it comes from this layer alone.
            channels = getattr(source, "out_channels", 1)
            if values.shape[1] % channels == 0 and layer.reads_input and _one_path(self.module):
                values = values.reshape(len(values), channels, -1)
        if values.ndim < 3:
            return values
        attention = getattr(source, "self_attn", source)
        if getattr(attention, "batch_first", True) is False:
            values = values.transpose(0, 1)
        return by_position(values, channels_first=is_convolution(source))

    def _pool(self, values: Tensor, inputs: Any) -> Tensor:
        return pool(values, self.pooling or "mean")

    # -- Pickling

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        home = device_of(self.module)
        devices = self.devices or ([] if home.type == "cpu" else [home])
        return vars(self) | {"module": portable(self.module), "devices": devices}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        try:
            self.devices = [resolve_device(device) for device in self.devices]
        except ValueError:
            warnings.warn(
                f"This network ran on {self.devices[0]}, which is absent, so it will use the CPU.",
                stacklevel=2,
            )
            self.devices = []


def runs(count: int, size: int) -> list[np.ndarray]:
    """Split the positions up to ``count`` into runs of ``size``."""
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


def _one_path(module: nn.Module) -> bool:
    """Tell whether each convolution can feed the next, as opposed to running side by side."""
    convolutions: list[Any] = [child for child in module.modules() if is_convolution(child)]
    return len(convolutions) < 2 or convolutions[-2].out_channels == convolutions[-1].in_channels
