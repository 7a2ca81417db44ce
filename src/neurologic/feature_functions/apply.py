"""Running feature functions on one row, with errors that name the function and the row."""

import reprlib
from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

FeatureFunction = Callable[[Any], Any]


def by_name(functions: object, parameter: str = "functions") -> dict[str, FeatureFunction]:
    """Check a list of functions, and give each a different name. Repeated names get their index."""
    if not isinstance(functions, list | tuple) or not all(map(callable, functions)):
        raise TypeError(
            f"{parameter} must be a list of callables, such as [a_but_b]; got {functions!r}."
        )
    unwrapped = [getattr(function, "func", function) for function in functions]  # partial
    names = [getattr(function, "__name__", type(function).__name__) for function in unwrapped]
    names = [name if names.count(name) == 1 else f"{name}[{i}]" for i, name in enumerate(names)]
    return dict(zip(names, functions, strict=True))


def versions(functions: dict[str, FeatureFunction], row: Any, label: Hashable) -> list[Any]:
    """Return ``row``, then its value after each function. ``label`` identifies it in an error."""
    history = [row]
    for name, function in functions.items():
        try:
            # A copy, because editing a row in place is the natural way to write a function.
            row = _usable(function(_copy(row)), like=row)
        except Exception as error:
            shown = reprlib.repr(row.to_dict() if isinstance(row, pd.Series) else row)
            raise ValueError(
                f"Feature function {name} failed on row {label!r} ({shown}). "
                f"{type(error).__name__}: {error}"
            ) from error
        history.append(row)
    return history


def _copy(row: Any) -> Any:
    if isinstance(row, pd.Series):  # its own deep copy shares the lists and dicts in its cells
        return pd.Series(deepcopy(row.to_numpy()), row.index, dtype=object, name=row.name)
    return deepcopy(row)


def _usable(result: Any, like: Any) -> Any:
    """Return a function's result in the form of its input, or raise if it has another form."""
    if result is None and like is not None:
        raise TypeError("it returned None. Return the row, also when there is nothing to change.")
    if isinstance(like, str) and not isinstance(result, str):
        raise TypeError(f"it must return a str for a str, and returned {reprlib.repr(result)}.")
    if isinstance(like, np.ndarray):
        result = np.asarray(result, dtype=object if like.dtype == object else None)
        if result.shape != like.shape:
            raise ValueError(f"it must keep the shape {like.shape}, and returned {result.shape}.")
    if not isinstance(like, pd.Series):
        return result
    if not isinstance(result, pd.Series | Mapping):
        raise TypeError(f"it must return a Series or a dict, and returned {reprlib.repr(result)}.")
    result = pd.Series(result, dtype=object, name=like.name)
    if result.index.equals(like.index):
        return result
    if differing := set(result.index) ^ set(like.index):
        raise ValueError(
            f"it must keep the same columns, and added or dropped {sorted(differing, key=str)}. "
            "To change the columns, use scikit-learn's FunctionTransformer."
        )
    return result[like.index]
