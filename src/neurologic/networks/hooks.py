"""Reading a borrowed module's layers, and leaving no trace."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from neurologic.networks.layers import INPUT, Layer, weighted_paths

# Hooks and flags belong to the module, so threads that share one take turns.
_turns: "WeakKeyDictionary[nn.Module, threading.RLock]" = WeakKeyDictionary()


class _StopForward(Exception):
    """Raised from a hook to skip the layers after the wanted ones."""


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Run the module for inference, then restore each submodule's own train/eval flag."""
    with _turns.setdefault(module, threading.RLock()), torch.no_grad():
        flags = [(child, child.training) for child in module.modules()]
        try:
            module.eval()
            yield
        finally:
            for child, flag in flags:
                child.training = flag


def first_tensor(value: Any) -> Tensor | None:
    """Find the activations in what a module takes or returns."""
    while isinstance(value, tuple | list | Mapping) and len(value):
        value = next(iter(value.values())) if isinstance(value, Mapping) else value[0]
    return value if isinstance(value, Tensor) else None


def capture(
    module: nn.Module,
    forward: Callable[[], Any],
    layers: Sequence[Layer],
    reduce: Callable[[Tensor, Layer], Tensor],
    stop_early: bool = False,
) -> tuple[list[Tensor], Any]:
    """Call ``forward``; return each layer's reduced activations, and the output if it finished."""
    found: dict[int, Tensor] = {}
    runs = [0] * len(layers)
    order: list[str] = []

    def record(index: int, _: nn.Module, args: Any, kwargs: Any, output: Any = None) -> None:
        layer = layers[index]
        runs[index] += 1
        if runs[index] - 1 == (layer.call or 0):
            values = first_tensor((args or kwargs) if layer.reads_input else output)
            if values is None:
                raise ValueError(f"Layer {layer.name!r} gives no tensor. Choose another layer.")
            found[index] = reduce(values, layer).clone()  # before an in-place ReLU changes it
            if stop_early and len(found) == len(layers):
                raise _StopForward

    with ExitStack() as hooks:
        for index, layer in enumerate(layers):
            child = module.get_submodule(layer.path)
            add = child.register_forward_hook
            if layer.reads_input:
                add = child.register_forward_pre_hook  # type: ignore[assignment]
            hooks.enter_context(add(partial(record, index), with_kwargs=True))
        defined = weighted_paths(module) if any(layer.number for layer in layers) else []
        for path in defined:
            note = partial(lambda path, *_: order.append(path), path)
            hooks.enter_context(module.get_submodule(path).register_forward_pre_hook(note))
        try:
            output = forward()
        except _StopForward:
            return [found[index] for index in range(len(layers))], None

    for index, layer in enumerate(layers):
        _check_runs(layer, runs[index], index in found, order)
        _check_order(layer, defined, list(dict.fromkeys(order)))
    return [found[index] for index in range(len(layers))], output


def _check_runs(layer: Layer, runs: int, seen: bool, order: list[str]) -> None:
    if not seen:
        hint = f", such as {order[-1] + INPUT!r}" if order else ""
        raise ValueError(f"Layer {layer.name!r} never ran. Name a layer that forward calls{hint}.")
    if runs > 1 and layer.call is None:
        raise ValueError(
            f"Layer {layer.name!r} ran {runs} times in one pass, so its activations are ambiguous. "
            f"Name a layer that runs once, or the input of the next one, as in 'head{INPUT}'."
        )


def _check_order(layer: Layer, defined: list[str], ran: list[str]) -> None:
    """Numbers come from the order of definition, which need not be the order of running."""
    if layer.number is None:
        return
    at = layer.number - 1
    pair = slice(at, None) if layer.number == -1 else slice(at, at + 2)
    if ran[pair] != defined[pair]:
        raise ValueError(
            f"layer={layer.number} is ambiguous, since this model defines its layers as {defined} "
            f"but runs {ran}. Pass a name instead, such as layer={ran[-1] + INPUT!r}."
        )
