"""Compiling the kernels once, into numba's cache on disk."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


class _Notice(event.Listener):
    """Explains the wait. Loading from the cache is no compilation, and stays silent."""

    text: str | None = "neurologic is compiling its search. That takes a few seconds, once."

    def on_start(self, _: event.Event) -> None:
        if self.text:
            print(self.text, file=sys.stderr)
        self.text = None

    def on_end(self, _: event.Event) -> None:
        """Say nothing more."""


_NOTICE = _Notice()


def compiled(signature: str) -> Callable[[Function], Function]:
    """Compile a function now, for these types only, so that no later call has to wait."""

    def decorate(function: Function) -> Function:
        with event.install_listener("numba:compile", _NOTICE):
            jit = numba.njit(signature, cache=_can_cache(function), nogil=True)
            return cast(Function, jit(function))

    return decorate


def _can_cache(function: Callable[..., Any]) -> bool:
    """numba tries beside the source and then the user's cache. Both may be read-only."""
    try:
        numba.njit(cache=True)(function)
    except RuntimeError:
        if _NOTICE.text:
            _NOTICE.text += " To keep the result, set NUMBA_CACHE_DIR to a writable folder."
        return False
    return True
