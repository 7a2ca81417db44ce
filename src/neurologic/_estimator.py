"""What every estimator promises: old pickles open, and a fit happens whole or not at all."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

from neurologic._call_cache import one_call

Method = TypeVar("Method", bound=Callable[..., Any])


class Estimator(BaseEstimator):
    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a pickle of an earlier release the defaults of the parameters added since."""
        defaults: dict[str, Any] = {}
        for cls in reversed(type(self).__mro__):  # a user's subclass may not list them all
            if issubclass(cls, Estimator):
                parameters = inspect.signature(cls).parameters.values()
                defaults |= {p.name: p.default for p in parameters if p.default is not p.empty}
        super().__setstate__(defaults | state)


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
