"""Running the user's module for inference, and then restoring its state, even after Ctrl-C."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import nn

Result = TypeVar("Result")
Undo = list[Callable[[], object]]

# Train and eval modes are stored on the module, so threads that share a module take turns.
_locks: "WeakKeyDictionary[nn.Module, threading.RLock]" = WeakKeyDictionary()
# The stance of torch.compile is global, so the last borrower to finish restores it.
_stance_lock = threading.RLock()
_borrowers: set[object] = set()
_stances: list[Any] = []


def unwrapped(module: nn.Module) -> nn.Module:
    """Look through torch's wrappers, which hide the model's class and signature."""
    is_parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    if is_parallel or type(module).__name__ == "OptimizedModule":
        return unwrapped(next(module.children()))
    return module


def undoing(work: Callable[[Undo], Result]) -> Result:
    """Call ``work`` with a list to which it appends undo steps, and then run those in reverse.

    Ctrl-C can land inside a ``with`` block's own exit and cut it short. Here the unwinding starts
    again, so each step must be safe to repeat.
    """
    undo: Undo = []
    try:
        try:
            return work(undo)
        finally:
            _unwind(undo)
    finally:
        _unwind(undo)


def _unwind(undo: Undo) -> None:
    while undo:
        undo[-1]()
        undo.pop()


def borrowing(module: nn.Module, work: Callable[[], Result]) -> Result:
    """Call ``work`` with the module in eval mode, uncompiled, and without gradients."""

    def prepared(undo: Undo) -> Result:
        undo.append(partial(torch.set_grad_enabled, torch.is_grad_enabled()))
        torch.set_grad_enabled(False)
        _switch_to_eval(module, undo)
        _switch_to_eager(undo)
        return work()

    with _locks.setdefault(module, threading.RLock()):
        return undoing(prepared)


def _switch_to_eval(module: nn.Module, undo: Undo) -> None:
    flags = [(child, child.training) for child in module.modules()]
    if not any(flag for _, flag in flags):
        return
    # A LoRA adapter merges its weights on eval() and unmerges them on train(), which rounds them.
    for child in module.modules():
        is_one_layer = not any(list(part.children()) for part in child.children())
        if is_one_layer and type(child).train is not nn.Module.train:
            for weight in child.parameters():
                undo.append(partial(_restore_weight, weight, weight.detach().clone()))
    for weight in module.parameters():  # an override of train() may freeze or unfreeze weights
        undo.append(partial(_restore_requires_grad, weight, weight.requires_grad))
    undo.append(partial(_restore_modes, flags))
    module.eval()


def _restore_weight(weight: nn.Parameter, saved: torch.Tensor) -> None:
    with torch.inference_mode(weight.is_inference()):
        weight.data.copy_(saved)


def _restore_requires_grad(weight: nn.Parameter, flag: bool) -> None:
    # A weight that was made under inference_mode can be changed only there.
    if weight.requires_grad != flag:
        with torch.inference_mode(weight.is_inference()):
            weight.requires_grad = flag


def _restore_modes(flags: list[tuple[nn.Module, bool]]) -> None:
    for child, flag in flags:  # parents come first, since train() also sets their children
        if child.training != flag:
            child.train(flag)
            child.training = flag


def _switch_to_eager(undo: Undo) -> None:
    """Compiled code skips hooks that were added after it was compiled."""
    if "torch._dynamo" not in sys.modules:  # then nothing is compiled, and loading it is slow
        return
    borrower = object()
    undo.append(partial(_restore_stance, borrower))
    with _stance_lock:
        _borrowers.add(borrower)
        if not _stances:
            _stances.append(torch.compiler.set_stance("force_eager"))


def _restore_stance(borrower: object) -> None:
    with _stance_lock:
        _borrowers.discard(borrower)
        if _stances and not _borrowers:
            _stances[0].__exit__(None, None, None)
            _stances.clear()
