"""Results kept on disk under a key. A file that is damaged in any way counts as absent."""

import hashlib
import io
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from neurologic._utils.files import replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(description: str, arrays: Iterable[np.ndarray]) -> str:
    key = hashlib.sha256(description.encode())
    for array in arrays:
        key.update(f"{array.shape} {array.dtype}".encode())
        key.update(np.ascontiguousarray(array).data)
    return key.hexdigest()


def fingerprint(module: nn.Module) -> str:
    """Digest a module's structure, and those of its weights that are not offloaded."""
    tensors = (x.detach() for x in chain(module.parameters(), module.buffers()) if not x.is_meta)
    flat = (tensor.cpu().to_dense().contiguous().reshape(-1) for tensor in tensors)
    return digest(repr(module), (tensor.view(torch.uint8).numpy() for tensor in flat))


def save_arrays(folder: Path, key: str, **arrays: Any) -> None:
    np.savez(buffer := io.BytesIO(), **arrays)
    with replacing(folder / key) as file:
        file.write(_checksum(key, buffer.getvalue()) + buffer.getvalue())


def load_arrays(folder: Path, key: str) -> dict[str, np.ndarray] | None:
    try:
        stored = (folder / key).read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return dict(np.load(io.BytesIO(content))) if checksum == _checksum(key, content) else None


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
