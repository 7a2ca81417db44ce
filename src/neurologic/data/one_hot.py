"""Finding the columns of a table that together encode one category, as get_dummies makes them.

No row has two such columns set. Rare flags can be like that by chance, so it also takes a common
prefix, or adjacent columns that would often be set together if they were independent.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype
from scipy import sparse

from neurologic.data.inputs import Inputs

_NUMBERS = ("boolean", "floating", "integer", "mixed-integer-float")  # as objects
_SCREENING_ROWS = 200
_MAX_CELLS, _MIN_SAMPLE = 20_000_000, 1000
_FEW_ROWS = 10  # in fewer rows, columns can look one-hot by chance
_EVIDENCE = 5  # expected overlaps; seeing none then has probability exp(-5)
_SEPARATOR = re.compile(r"[\W_]")
_FLAG_PREFIX = re.compile(r"(^|[\W_])(is|has|had|was|can|flag)[\W_]+$", re.IGNORECASE)


@dataclass(frozen=True)
class OneHot:
    columns: tuple[str, ...]
    off: tuple[float, ...]  # 0 and 1, unless the columns were scaled
    on: tuple[float, ...]
    levels: tuple[str | None, ...]  # the columns that were set, commonest first. None: no column.

    def with_every_level(self) -> "OneHot":
        """Add the columns that were never set, as happens in a small sample."""
        return replace(self, levels=tuple(dict.fromkeys([*self.levels, *self.columns])))

    def renamed(self, names: Mapping[str, str]) -> "OneHot":
        levels = tuple(None if level is None else names[level] for level in self.levels)
        return replace(self, columns=tuple(names[name] for name in self.columns), levels=levels)


def one_hot_groups(rows: Inputs) -> tuple[OneHot, ...]:
    """Return a table's groups, with columns named as rules name them."""
    matrix = rows.sparse
    flags = _dense_flags(rows) if matrix is None else _sparse_flags(matrix, rows.labels)
    if flags is None or len(flags.names) < 2:
        return ()
    families = [(family, True) for family in flags.families()]
    candidates = families + [(run, False) for run in flags.runs()]
    candidates.sort(key=lambda candidate: -flags.evidence(*candidate))
    groups = []
    is_free = np.ones(len(flags.names), dtype=bool)
    for members, share_prefix in candidates:
        members = members[is_free[members]]
        if flags.evidence(members, share_prefix) >= flags.enough:
            groups.append(flags.group(members))
            is_free[members] = False
    return tuple(groups)


class _Flags:
    """The columns that hold no more than two values. The higher one counts as set."""

    def __init__(self, names: list[str], is_set: ArrayLike, off: np.ndarray, on: np.ndarray):
        self.names = names
        self.is_set = sparse.csc_array(is_set)
        self.off, self.on = off, on
        self.n_rows = self.is_set.shape[0]
        self.counts = np.diff(self.is_set.indptr).astype(float)
        self.enough = _EVIDENCE + np.log(len(names) or 1)  # corrects for multiple comparisons

    def families(self) -> Iterator[np.ndarray]:
        """Yield the columns that share a prefix, if no row has two of them set."""
        by_prefix = defaultdict(list)
        for position, name in enumerate(self.names):
            for separator in _SEPARATOR.finditer(name):
                prefix, rest = name[: separator.end()], name[separator.end() :]
                by_prefix[prefix, "any"].append(position)
                if separator[0] not in rest:  # as home_own is, and home_type_flat is not
                    by_prefix[prefix, "direct"].append(position)
        for (prefix, _), members in by_prefix.items():
            if len(members) > 1 and not _FLAG_PREFIX.search(prefix):
                set_rows = self.is_set[:, members].indices
                if len(np.unique(set_rows)) == len(set_rows):
                    yield np.array(members)

    def runs(self) -> Iterator[np.ndarray]:
        """Yield each longest run of adjacent columns of which no row has two set."""
        used = np.flatnonzero(self.counts)
        by_row = self.is_set[:, used].tocsr().sorted_indices()
        row_of = np.repeat(np.arange(self.n_rows), np.diff(by_row.indptr))
        follows = np.flatnonzero(row_of[1:] == row_of[:-1])
        starts = np.zeros(len(used), dtype=by_row.indices.dtype)
        np.maximum.at(starts, by_row.indices[follows + 1], by_row.indices[follows] + 1)
        starts = np.maximum.accumulate(starts)  # of the longest run that ends at each column
        for end, (start, next_start) in enumerate(pairwise([*starts.tolist(), len(used)]), 1):
            if start != next_start and end - start > 1:
                yield used[start:end]

    def evidence(self, members: np.ndarray, share_prefix: bool) -> float:
        """Say how unlikely it is that some columns exclude each other by chance."""
        counts = self.counts[members]
        if len(members) < 2 or not counts.any():
            return 0
        expected_overlaps = (counts.sum() ** 2 - counts @ counts) / (2 * self.n_rows)
        covers_all = counts.sum() == self.n_rows >= _FEW_ROWS
        return expected_overlaps + self.enough * (share_prefix + 2 * covers_all)

    def group(self, members: np.ndarray) -> OneHot:
        columns = tuple(self.names[member] for member in members)
        counts = np.append(self.counts[members], self.n_rows - self.counts[members].sum())
        levels = (*columns, None)
        occurring = tuple(levels[i] for i in np.argsort(-counts, kind="stable") if counts[i])
        off, on = self.off[members].tolist(), self.on[members].tolist()
        return OneHot(columns, tuple(off), tuple(on), occurring)


def _dense_flags(rows: Inputs) -> _Flags | None:
    few = rows.spread(_SCREENING_ROWS).table
    positions, values = _two_valued(few)
    if len(positions) < 2 or (rows.labels is None and (values == values[0]).all()):
        return None
    sample = rows.spread(max(_MAX_CELLS // few.shape[1], _MIN_SAMPLE))
    kept, values = _two_valued(sample.select(positions.tolist()))
    low, high = values.min(0), values.max(0)
    is_binary = np.isin(low, [0, 1]) & np.isin(high, [0, 1])
    off, on = np.where(is_binary, 0, low), np.where(is_binary, 1, high)
    is_flag = is_binary | ((low < high) & (len(values) >= _FEW_ROWS))
    names = _names(rows.labels, positions[kept][is_flag])
    return _Flags(names, (values == on)[:, is_flag], off[is_flag], on[is_flag])


def _sparse_flags(matrix: sparse.sparray, labels: pd.Index | None) -> _Flags:
    matrix = sparse.csc_array(matrix)
    is_one = matrix == 1
    positions = np.flatnonzero(is_one.sum(0) == (matrix != 0).sum(0))
    off = np.zeros(len(positions))
    return _Flags(_names(labels, positions), is_one[:, positions], off, on=off + 1)


def _names(labels: pd.Index | None, positions: np.ndarray) -> list[str]:
    return [f"x{i}" if labels is None else str(labels[i]) for i in positions]


def _fits_floats(column: pd.Series) -> bool:
    is_numbers = infer_dtype(column, skipna=False) in _NUMBERS
    return is_numbers and bool((column.abs() <= float(np.finfo(float).max)).all())


def _two_valued(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and values of the columns with one or two numbers, and none missing."""
    is_numeric = [
        dtype.kind in "biuf" or _fits_floats(table.iloc[:, position])
        for position, dtype in enumerate(table.dtypes)
    ]
    numeric = np.flatnonzero(is_numeric)
    values = table.iloc[:, numeric].to_numpy(float, na_value=np.nan)
    kept = ((values == values.min(0)) | (values == values.max(0))).all(0)
    return numeric[kept], values[:, kept]
