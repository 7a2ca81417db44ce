"""What every estimator promises: old pickles open, and a fit happens whole or not at all."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

from neurologic._utils.call_cache import one_call

Method = TypeVar("Method", bound=Callable[..., Any])

_STATE_VERSION = 3  # raise it when an estimator gains a parameter, or its state changes


class Estimator(BaseEstimator):
    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_state_version": _STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__dict__.pop("_state_version", None) != _STATE_VERSION:
            import_module("neurologic._migrations.estimators").upgrade(self)


def all_or_nothing(fit: Method) -> Method:
    """Make a fit that fails or is interrupted leave the estimator as it was."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            with one_call():
                return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)
