"""Finding how to call a module, and recording a pass that can be replayed or perturbed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from neurologic.data.inputs import Inputs
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.layers import Layer
from neurologic.models.layouts import Values, is_ragged, padded
from neurologic.models.network import Network
from neurologic.models.runtime.borrowing import borrowing
from neurologic.models.runtime.devices import device_of
from neurologic.models.runtime.errors import suppress_unless_out_of_memory
from neurologic.models.runtime.hooks import OUTPUT, Hooks, StopForward, on_run
from neurologic.models.runtime.tensors import Calling, cloned, named_parts

StepHook = tuple[Layer, Callable[[Any], Tensor | None]]

_TRIED_ROWS = 32


class Step(NamedTuple):
    """What one submodule took or returned."""

    shape: tuple[int, ...] | None
    is_ragged: bool = False


class Trace:
    """A network with a batch that holds one row several times.

    ``steps`` records every submodule's input and output, for each of its runs, in order.
    """

    def __init__(self, network: Network, rows: Inputs) -> None:
        self.network = network
        self.module = network.module
        size = min(network.batch_rows(rows), len(rows))
        # Some models take only their usual size of batch, and some fail on a short row alone.
        attempts = [(0, min(size, 2)), (0, size)]
        attempts += [(row, min(size, 2)) for row in range(1, min(len(rows), _TRIED_ROWS))]
        for row, n_rows in attempts:
            with suppress_unless_out_of_memory(Exception):
                if self._trace(rows, row, n_rows) or n_rows == size or row > 0:
                    return
        self._trace(rows, *attempts[0])  # to raise its error

    def runs_of(self, layer: Layer) -> int:
        return self._runs[layer.path, layer.reads_input]

    def step_of(self, layer: Layer) -> Layer:
        """Return the key of ``steps`` at which a layer is read."""
        return replace(layer, call=(layer.call or 0) % self.runs_of(layer))

    def shape_of(self, layer: Layer) -> tuple[int, ...]:
        return self.steps[self.step_of(layer)].shape or ()

    def module_of(self, layer: Layer) -> nn.Module:
        return self.module.get_submodule(layer.path)

    def values(self, layer: Layer, *edits: StepHook) -> Tensor:
        """Return a layer's tensor, after any edits to earlier layers."""
        captured = []

        def keep(values: Any) -> None:
            captured.append(padded(values)[0].to(torch.float32, copy=True).nan_to_num())
            raise StopForward

        self.output(*edits, (layer, keep))
        return captured[0]

    def output(self, *hooks: StepHook) -> Any:
        """Run the batch, with each hook on the one run of its submodule that its layer names."""
        return self.run((layer, on_run(self.step_of(layer).call, hook)) for layer, hook in hooks)

    def run(self, hooks: Hooks) -> Any:
        """Run the batch, with each hook on every run of its submodule."""
        return borrowing(self.module, partial(self.network.forward, cloned(self.batch), hooks))

    def _trace(self, rows: Inputs, row: int, n_rows: int) -> bool:
        """Run once, noting every step. Return False if the output has another number of rows."""
        self.n_rows = n_rows
        self.packs = False
        self.batch = borrowing(self.module, partial(self.network.sample, rows, row, n_rows))
        self.steps: dict[Layer, Step] = {}
        self._runs: Counter[tuple[str, bool]] = Counter()
        layers = [
            Layer(path, reads_input)
            for path, child in self.module.named_modules(remove_duplicate=False)
            if path and not isinstance(child, torch.jit.ScriptModule)  # which takes no hooks
            for reads_input in (True, False)
        ]
        self.run((layer, partial(self._note, layer)) for layer in [*layers, OUTPUT])
        output = self.steps.pop(replace(OUTPUT, call=0), Step(None)).shape
        return not output or output[0] == n_rows

    def _note(self, layer: Layer, values: Values | None) -> None:
        step = Step(None)
        if values is not None:
            step = Step(tuple(padded(values)[0].shape), is_ragged(values))
        self.steps[replace(layer, call=self.runs_of(layer))] = step
        self._runs[layer.path, layer.reads_input] += 1
        self.packs |= isinstance(values, PackedSequence)
        if layer == OUTPUT:  # before the user's own hooks take this for a real batch
            raise StopForward


def find_calling(network: Network, rows: Inputs) -> Calling:
    """Return the first calling convention that works. If none does, tracing will raise."""

    def stop(_: object) -> None:
        raise StopForward  # before the user's own hooks take this for a real batch

    def run(trial: Network) -> None:
        trial.forward(next(trial.batches(sample))[1], [(OUTPUT, stop)])

    sample = rows.head(2)
    candidates = []
    with suppress_unless_out_of_memory(Exception):
        candidates = borrowing(network.module, partial(_candidates, network, sample))
    for calling in candidates:
        with suppress_unless_out_of_memory(Exception):
            if len(candidates) > 1:
                borrowing(network.module, partial(run, replace(network, calling=calling)))
            return calling
    return Calling()


def _candidates(network: Network, rows: Inputs) -> list[Calling]:
    """Return the ways in which a module may take its input, where its signature does not say."""
    if isinstance(network, TokenNetwork):
        return [Calling()] if network.takes_keywords else [Calling(), Calling(as_dict=True)]
    data = network.preprocess(rows)
    # A module that gets bytes or integers may convert them itself, and perhaps scale them.
    keeps_dtype = [True, False] if isinstance(data, Tensor) and _holds_integers(data) else [False]
    lengths = []
    if device_of(network.module).type != "cpu":
        parts = named_parts(data).items()
        lengths = [key for key, part in parts if np.ndim(part) == 1 and _holds_integers(part)]
    on_host = dict.fromkeys([(), *((key,) for key in lengths), tuple(lengths)])
    return [Calling(keeps, keys) for keeps in keeps_dtype for keys in on_host]


def _holds_integers(part: Tensor | np.ndarray | list) -> bool:
    if isinstance(part, Tensor):
        return not part.is_floating_point()
    return np.asarray(part).dtype.kind in "iu"
