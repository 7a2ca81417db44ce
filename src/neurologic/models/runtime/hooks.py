"""Reading, editing or stopping one forward pass at some layers."""

import copy
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import count
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from neurologic.models.layers import Layer
from neurologic.models.layouts import Values
from neurologic.models.runtime.borrowing import Undo, undoing

# A hook receives a layer's activations each time that it runs, and may return replacements.
Hook = Callable[[Values | None], Values | None]
Hooks = Iterable[tuple[Layer, Hook]]

OUTPUT = Layer("")  # the output of the whole module


class StopForward(Exception):
    """Raised from a hook to skip the rest of the pass."""


def run_with_hooks(module: nn.Module, forward: Callable[[], object], hooks: Hooks) -> Any:
    """Call ``forward`` with these hooks. Return its result, or None if a hook stopped it."""

    def hooked(undo: Undo) -> Any:
        for layer, hook in hooks:
            child = module.get_submodule(layer.path)
            call = partial(_call, threading.get_ident(), layer.reads_input, hook)
            add = child.register_forward_hook
            if layer.reads_input:
                add = child.register_forward_pre_hook  # type: ignore[assignment]
            # One expression, so that Ctrl-C cannot add a hook without recording its removal.
            undo.append(add(call, with_kwargs=True, prepend=layer == OUTPUT).remove)
        try:
            return forward()
        except StopForward:
            return None

    return undoing(hooked)


def on_run(run: int | None, hook: Callable[[Any], Values | None]) -> Hook:
    """Limit a hook to one run of its submodule."""
    runs = count()
    return lambda values: hook(values) if next(runs) == run else None


def _call(thread: int, reads_input: bool, hook: Hook, _: nn.Module, *passed: Any) -> Any:
    if threading.get_ident() != thread:  # torch calls a hook in every thread that runs the module
        return None
    return apply_hook(reads_input, hook, *passed)


def apply_hook(reads_input: bool, hook: Hook, *passed: Any) -> Any:
    """Call a hook on what torch passes, and return the result in the form that torch expects."""
    if reads_input:
        args, kwargs = passed
        if (edited := hook(first_values(args or kwargs))) is None:
            return None
        return (_with_first(args, edited), kwargs) if args else (args, _with_first(kwargs, edited))
    edited = hook(first_values(passed[-1]))
    return None if edited is None else _with_first(passed[-1], edited)


def first_values(value: object) -> Values | None:
    """Find the activations in what a module takes or returns."""
    if isinstance(value, Tensor | PackedSequence):
        return value
    if isinstance(value, Mapping):
        value = list(value.values())
    return first_values(value[0]) if isinstance(value, tuple | list) and value else None


def _with_first(value: Any, new: Values) -> Any:
    """Return an input or output with new activations. Never edit in place: they may be weights."""
    if isinstance(value, Tensor | PackedSequence):
        return new
    if isinstance(value, tuple):
        items = _with_first(value[0], new), *value[1:]
        return type(value)(*items) if hasattr(value, "_fields") else items
    key = next(iter(value)) if isinstance(value, Mapping) else 0
    edited = copy.copy(value)
    edited[key] = _with_first(value[key], new)
    return edited
