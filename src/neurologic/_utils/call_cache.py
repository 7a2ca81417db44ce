"""A cache that lasts for one public call. Between calls, the user may change the model."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_cache: ContextVar[dict[Hashable, Any] | None] = ContextVar("call_cache", default=None)


@contextmanager
def one_call() -> Iterator[None]:
    """Decorate a function that runs the network several times, so that it is uploaded once."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def once_per_call(owner: object, key: Hashable, make: Callable[[], Result]) -> Result:
    """Return what ``make`` gave earlier in this call for the same object and key."""
    if (cache := _cache.get()) is None:
        return make()
    if (id(owner), key) not in cache:
        cache[id(owner), key] = owner, make()  # holding the owner keeps its id from being reused
    return cache[id(owner), key][1]
