"""How much work to give a device at once. A GPU idles on the batches that suit a CPU."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch

Result = TypeVar("Result")
_LARGEST_DIVISOR = 2**14  # enough to reduce any batch to one row


class Sizes(NamedTuple):
    batch_tokens: int
    batch_rows: int  # for rows whose size is unknown
    batch_values: int  # input values in a batch of images, or of other rows of known size
    max_batch_rows: int  # a cap for small images, whose feature maps are far larger than they are
    shard_texts: int
    shard_cases: int  # masked or occluded inputs in a shard
    held_bytes: int  # outputs kept on the device, so that no batch waits for a copy to the host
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
    """Call ``work`` with a divisor for its batch size, and double that on each out-of-memory."""
    while True:
        try:
            return work(divisor)
        except RuntimeError as error:
            if not is_out_of_memory(error) or divisor >= _LARGEST_DIVISOR:
                raise
        divisor *= 2  # retry outside the except block, which keeps the failed batch alive


def text_batches(
    lengths: np.ndarray, kinds: np.ndarray, max_tokens: int, max_rows: int | None
) -> Iterator[np.ndarray]:
    """Yield batches of text indices. Texts in a batch have one kind, and similar lengths."""
    for kind in dict.fromkeys(kinds.tolist()):
        remaining = np.flatnonzero(kinds == kind)
        remaining = remaining[np.argsort(-lengths[remaining], kind="stable")]
        while len(remaining):
            count = max_rows or max(max_tokens // lengths[remaining[0]], 1)
            yield remaining[:count]
            remaining = remaining[count:]
