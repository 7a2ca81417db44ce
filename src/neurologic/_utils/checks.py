"""Checks of parameters, worded one way across the library."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

Seed = int | np.random.RandomState | None


def make_rng(random_state: Seed) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def as_list(value: Any) -> list[Any]:
    """Return a parameter that may be one item or several as a list of plain values."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def suggestion(value: object, options: Collection[object]) -> str:
    close = get_close_matches(str(value), [str(option) for option in options], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_option(name: str, value: object, options: Collection[object]) -> None:
    if not any(type(value) is type(option) and value == option for option in options):
        hint = suggestion(value, options)
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.{hint}")


def check_count(name: str, value: Any, least: int = 1, *, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        or_none = " or None" if optional else ""
        raise ValueError(f"{name} must be an integer of at least {least}{or_none}, got {value!r}.")


def check_number(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low} to {high}, got {value!r}.")


def check_row_order(index: pd.Index | None, **per_row: object) -> None:
    """Refuse a pandas object that has the index of the rows, but in another order."""
    for name, values in per_row.items():
        if index is None or not isinstance(values, pd.Series | pd.DataFrame):
            continue
        if not values.index.equals(index) and set(values.index) == set(index):
            raise ValueError(
                f"{name} has the index of X in another order. Pass {name}.loc[X.index] to match "
                f"rows by index, or {name}.to_numpy() to match them by position."
            )
