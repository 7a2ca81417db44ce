"""A table's columns as the table grounders see them: kinds, ranks, and the ones worth searching."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from neurologic.logic.rows import Rows, holds_numbers

_SCREENING_ROWS = 5000
_MAX_PAIRED = 1500


class Kinds(NamedTuple):
    numeric: list[str]
    categorical: list[str]


def kinds_of(frame: pd.DataFrame) -> Kinds:
    """Sort columns into numbers and categories. Dates and the like are neither."""
    kinds = Kinds([], [])
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "iuf" or holds_numbers(frame[name]):
            kinds.numeric.append(name)
        elif dtype.kind not in "mMc":
            kinds.categorical.append(name)
    return kinds


def usable_columns(frame: pd.DataFrame) -> pd.DataFrame:
    usable = {name for names in kinds_of(frame) for name in names}
    if not usable:
        raise ValueError("Rules need columns of numbers or categories. Convert dates to numbers.")
    if skipped := [name for name in frame.columns if name not in usable]:
        warnings.warn(
            f"The columns {skipped} hold neither numbers nor categories, so no rule will use them. "
            "Convert them to numbers to include them.",
            stacklevel=3,
        )
        return frame.drop(columns=skipped)
    return frame


def standardised(values: np.ndarray) -> np.ndarray:
    """Give each row of ``values`` mean 0 and variance 1, with 0 where it is undefined."""
    known = np.isfinite(values)
    count = np.maximum(known.sum(1, keepdims=True), 1)
    centred = np.where(known, values, 0)
    centred = np.where(known, centred - centred.sum(1, keepdims=True) / count, 0)
    return centred / np.maximum(np.sqrt((centred**2).sum(1, keepdims=True) / count), 1e-300)


def by_relevance(rows: Rows, names: list[str], codes: np.ndarray, count: int) -> list[str]:
    """Pick ``count`` numeric columns: those that tell alone, beside others, or only in pairs."""
    if len(names) <= count:
        return names
    at = slice(None, None, max(len(codes) // _SCREENING_ROWS, 1))
    values = np.array([rows.numbers(name)[at] for name in names])
    ranks = rankdata(np.nan_to_num(values, nan=-np.inf), axis=1)  # so that missing can tell too
    x = standardised(ranks).astype(np.float32)
    y = standardised((codes[at] == np.unique(codes[at])[:, None]).astype(float)).astype(np.float32)
    bent = standardised(x**2)
    alone = ((x @ y.T) ** 2).sum(1) + ((bent @ y.T) ** 2).sum(1)
    by_itself = np.argsort(-alone, kind="stable")

    beside, left, residual = [], y.copy(), x.copy()
    for _ in range(count // 2):
        norms = (residual**2).sum(1)
        beside.append(
            best := int((((residual @ left.T) ** 2).sum(1) / (norms + 1e-3 * x.shape[1])).argmax())
        )
        unit = residual[best] / np.sqrt(norms[best] + 1e-12)
        residual -= np.outer(residual @ unit, unit)
        left -= np.outer(left @ unit, unit)

    paired = by_itself[:_MAX_PAIRED]
    strength = sum(((x[paired] * target) @ x[paired].T) ** 2 for target in left[:3])
    in_pairs = paired[np.argsort(-np.max(strength, axis=1), kind="stable")[: max(count // 8, 2)]]
    order = dict.fromkeys([*in_pairs.tolist(), *beside, *by_itself.tolist()])
    return [names[index] for index in list(order)[:count]]
