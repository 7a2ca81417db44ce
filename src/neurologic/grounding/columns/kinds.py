"""Which columns hold numbers, which categories, and which nothing that a rule can use."""

import warnings
from typing import NamedTuple

import pandas as pd

from neurologic.logic.rows import Rows, holds_numbers


class Kinds(NamedTuple):
    numeric: list[str]
    categorical: list[str]


def kinds_of(rows: Rows) -> Kinds:
    """Sort usable columns into numbers and categories."""
    kinds = Kinds([], [])
    for name in rows.columns:
        (kinds.numeric if holds_numbers(rows.column(name)) else kinds.categorical).append(name)
    return kinds


def usable_columns(frame: pd.DataFrame) -> pd.DataFrame:
    skipped = [name for name, dtype in frame.dtypes.items() if dtype.kind in "mMc"]
    if len(skipped) == frame.shape[1]:
        raise ValueError("Rules need columns of numbers or categories. Convert dates to numbers.")
    if skipped:
        warnings.warn(
            f"The columns {skipped} hold neither numbers nor categories, so no rule will use them. "
            "Convert them to numbers to include them.",
            stacklevel=3,
        )
    return frame.drop(columns=skipped)
