"""Finding how a module takes its input, where its signature does not say, by calling it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from torch import Tensor

from neurologic.data.inputs import Inputs
from neurologic.models.adapters.huggingface import TokenNetwork
from neurologic.models.network import Network
from neurologic.models.runtime.borrowing import borrowing
from neurologic.models.runtime.devices import device_of
from neurologic.models.runtime.errors import suppress_unless_out_of_memory
from neurologic.models.runtime.hooks import OUTPUT, StopForward, run_with_hooks
from neurologic.models.runtime.tensors import Calling, named_parts

_TRIED_ROWS = 2


def find_calling(network: Network, rows: Inputs) -> Calling:
    """Return the first calling convention that works. If none does, a later pass will raise."""
    sample = rows.take(np.arange(min(len(rows), _TRIED_ROWS)))
    candidates = []
    with suppress_unless_out_of_memory(Exception):
        candidates = borrowing(network.module, lambda: list(_candidates(network, sample)))
    if len(candidates) == 1:
        return candidates[0]
    for calling in candidates:
        with suppress_unless_out_of_memory(Exception):
            borrowing(network.module, partial(_run, replace(network, calling=calling), sample))
            return calling
    return Calling()


def _candidates(network: Network, rows: Inputs) -> Iterator[Calling]:
    if isinstance(network, TokenNetwork):
        yield Calling()
        if not network.takes_keywords:
            yield Calling(as_dict=True)
        return
    data = network.preprocess(rows)
    # A module that gets bytes or integers may convert them itself, and perhaps scale them.
    is_integer = isinstance(data, Tensor) and not data.is_floating_point()
    lengths = []
    if device_of(network.module).type != "cpu":
        parts = named_parts(data).items()
        lengths = [key for key, part in parts if np.ndim(part) == 1 and _holds_integers(part)]
    on_host = dict.fromkeys([(), *((key,) for key in lengths), tuple(lengths)])
    for keeps_dtype, keys in product([True, False] if is_integer else [False], on_host):
        yield Calling(keeps_dtype=keeps_dtype, on_host=keys)


def _holds_integers(part: Tensor | np.ndarray | list) -> bool:
    if isinstance(part, Tensor):
        return not part.is_floating_point()
    return np.asarray(part).dtype.kind in "iu"


def _run(network: Network, rows: Inputs) -> None:
    def stop(_: object) -> None:
        raise StopForward  # before the user's own hooks take this for a real batch

    forward = partial(network.forward, next(network.batches(rows))[1])
    run_with_hooks(network.module, forward, [(OUTPUT, stop)])
