"""Warnings that point at the user's own line, however deep in the library they arise."""

import inspect
import warnings

_INTERMEDIARIES = ("neurologic", "sklearn", "joblib", "contextlib", "functools")


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _INTERMEDIARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
