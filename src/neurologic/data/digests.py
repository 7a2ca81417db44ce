"""A hash of each row, which is the same whatever container or dtype the row comes in.

pandas' row hashes depend on the dtype, and would not match the digests in stored pickles.
"""

import hashlib
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_CHUNK_VALUES = 2**18
# Beyond these, digests would cost a fit noticeable time, or a pickle noticeable space.
MAX_ROWS = 1_000_000
_MAX_VALUES = 2**28


class Digests(NamedTuple):
    """Only digests of one ``kind`` can be compared: an image's path is unlike its pixels."""

    kind: str
    values: np.ndarray


def of_array(data: Any) -> Digests | None:
    """Digest a dense array or a tensor, of any number of axes."""
    width = int(np.prod(data.shape[1:]))
    if not width or len(data) * width > _MAX_VALUES:
        return None
    step = max(_CHUNK_VALUES // width, 1)
    factors = _factors(width)
    chunks = (data[start : start + step] for start in range(0, len(data), step))
    parts = [_bits(chunk).reshape(-1, width) @ factors for chunk in chunks]
    return Digests(f"{width} cells", np.concatenate(parts))


def of_sparse(matrix: Any) -> Digests:
    bits = type(matrix)((_bits(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    return Digests(f"{matrix.shape[1]} cells", bits @ _factors(matrix.shape[1]))


def of_table(table: pd.DataFrame) -> Digests | None:
    if table.size > _MAX_VALUES:
        return None
    if all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in set(table.dtypes)):
        return of_array(table.to_numpy())
    values = np.zeros(len(table), np.uint64)
    for factor, (_, column) in zip(_factors(table.shape[1]), table.items(), strict=True):
        values += factor * _cells(column)
    return Digests(f"{table.shape[1]} cells", values)


def of_items(items: Sequence[Any]) -> Digests | None:
    """Digest texts, paths, or things that hold numbers, such as images."""
    if all(isinstance(item, str | PathLike) for item in items):
        return Digests("texts", _hashed(str(item).encode(errors="replace") for item in items))
    try:
        return Digests("items", _hashed(_floats(item).tobytes() for item in items))
    except (TypeError, ValueError):
        return None


def _factors(count: int) -> np.ndarray:
    # Not from a random generator, whose stream numpy is free to change.
    return _hashed(str(index).encode() for index in range(count)) | np.uint64(1)


def _hashed(pieces: Iterable[bytes]) -> np.ndarray:
    digests = (hashlib.blake2b(piece, digest_size=8).digest() for piece in pieces)
    return np.frombuffer(b"".join(digests), "<u8")


def _floats(values: Any) -> np.ndarray:
    """Round to float32, as most networks do, and give zero and NaN one bit pattern each."""
    values = values.detach().float().cpu() if hasattr(values, "detach") else values
    with np.errstate(over="ignore"):
        floats = np.asarray(values).astype(np.float32) + np.float32(0)
    return np.where(np.isnan(floats), np.float32(np.nan), floats)


def _bits(values: Any) -> np.ndarray:
    return _floats(values).view(np.uint32).astype(np.uint64)


def _cells(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return _bits(column.to_numpy(np.float64, na_value=np.nan))
    if column.dtype == object:  # pandas' own strings cannot hold a lone surrogate
        cells = [x.encode(errors="replace").decode() if isinstance(x, str) else x for x in column]
        column = pd.Series(cells, dtype=object)
    codes, written = pd.factorize(column.astype(str))
    # A file that is read again may give a number as text, or the reverse.
    numbers = pd.to_numeric(written, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    texts = _hashed(text.encode(errors="replace") for text in written)
    known = np.append(np.where(np.isnan(numbers), texts, _bits(numbers)), _bits([np.nan]))
    return known[np.where(column.isna(), -1, codes)]
