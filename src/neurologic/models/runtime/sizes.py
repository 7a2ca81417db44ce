"""How much work to give a device at once. A GPU idles on the batches that suit a CPU."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch

Result = TypeVar("Result")
_LARGEST_DIVISOR = 2**14  # which leaves one row in any batch


class Sizes(NamedTuple):
    batch_tokens: int
    batch_rows: int  # of rows whose size is unknown
    batch_values: int  # of images, and other rows whose size is known
    max_batch_rows: int  # however small those are, since a network's maps are far larger
    shard_texts: int
    shard_cases: int  # of a masking
    held_bytes: int  # of outputs, which wait on the device so that no batch waits for a copy
    rounding: float  # how far two runs may differ, as a fraction of the largest value
    pads: bool  # whether to fill a batch with texts of unequal length, if the model allows


CPU = Sizes(2048, 32, 2**23, 32, 256, 512, 0, 1e-5, pads=False)
GPU = Sizes(16_384, 128, 2**24, 1024, 16_384, 16_384, 2**28, 5e-3, pads=True)  # TF32 keeps 10 bits


def sizes_for(device: torch.device) -> Sizes:
    return CPU if device.type == "cpu" else GPU


def is_out_of_memory(error: BaseException) -> bool:
    # MPS raises a plain RuntimeError.
    says_so = isinstance(error, RuntimeError) and "out of memory" in str(error)
    return says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)


def halving(work: Callable[[int], Result], divisor: int = 1) -> Result:
    """Call ``work`` with a number to divide its batch size by, doubled until the batches fit."""
    while True:
        try:
            return work(divisor)
        except RuntimeError as error:
            if not is_out_of_memory(error) or divisor >= _LARGEST_DIVISOR:
                raise
        divisor *= 2  # out here, where the error no longer holds the failed batch's tensors


def text_batches(
    lengths: np.ndarray, kinds: np.ndarray, most_tokens: int, most_rows: int | None
) -> Iterator[np.ndarray]:
    """Yield the positions of texts that run together: of one kind, and as alike as can be."""
    for kind in dict.fromkeys(kinds.tolist()):
        left = np.flatnonzero(kinds == kind)
        left = left[np.argsort(-lengths[left], kind="stable")]
        while len(left):
            count = most_rows or max(most_tokens // lengths[left[0]], 1)
            yield left[:count]
            left = left[count:]
