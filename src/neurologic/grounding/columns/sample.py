"""The training rows that the search sees."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from neurologic.grounding.columns.kinds import usable_columns
from neurologic.grounding.columns.screening import telling_columns
from neurologic.logic.rows import Rows

MAX_CELLS = 30_000_000
_MAX_ROWS = 50_000
_MIN_ROWS = 2000
_SPARSE_COLUMNS = 256  # only these are made dense


class Sample(NamedTuple):
    at: np.ndarray  # positions among the training rows
    rows: Rows
    frame: pd.DataFrame  # only the columns that rules may use
    target: np.ndarray
    counts: np.ndarray  # how many training rows each one stands for


def sample_rows(rows: Rows, target: np.ndarray, rng: np.random.Generator) -> Sample:
    """Take all the rows, or as many as the search can afford, sparing rare classes."""
    names = rows.columns
    if len(names) > _SPARSE_COLUMNS and (matrix := rows.inputs.sparse) is not None:
        names = tuple(names[j] for j in telling_columns(matrix, target, _SPARSE_COLUMNS))
    most = int(np.clip(MAX_CELLS // len(names), _MIN_ROWS, _MAX_ROWS))
    at, counts = np.arange(len(target)), np.ones(len(target))
    if len(target) > most:
        codes = pd.factorize(target)[0]
        sizes = np.bincount(codes)
        least_per_class = most / (10 * len(sizes) * sizes)
        chance = np.clip(least_per_class, most / len(target), 1)[codes]
        at = np.flatnonzero(rng.random(len(target)) < chance)
        rows, counts = rows.take(at), 1 / chance[at]
    frame = usable_columns(rows.frame(names)).reset_index(drop=True)
    return Sample(at, rows, frame, target[at], counts)
