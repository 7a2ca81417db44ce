"""Running a network over shards of rows, in this process or on joblib's workers."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import joblib
import numpy as np
from sklearn.utils.parallel import Parallel, delayed  # these pass on scikit-learn's config
from tqdm.auto import tqdm

from neurologic._utils.progress import progress_bar, ticks_from_workers
from neurologic.data.inputs import Inputs
from neurologic.models.adapters.datasets import LazyRows
from neurologic.models.layers import Layer
from neurologic.models.network import Network, Reading, Reducer
from neurologic.models.outputs import joined
from neurologic.models.runtime.sizes import halving, is_out_of_memory

Job = Callable[[Network, Any], Any]  # runs the network on one shard
_MAX_CHECKED_ROWS = 2048


def read_rows(
    network: Network,
    rows: Inputs,
    layers: Sequence[Layer],
    neurons: np.ndarray | None = None,
    reducer: Reducer | None = None,
    n_jobs: int | None = None,
) -> Reading:
    """Return the layers' activations and the reduced outputs for every row, in the rows' order."""
    plan = network.plan(rows)
    job = partial(_read, layers=layers, neurons=neurons, reducer=reducer)
    merged: list[np.ndarray] = []
    outputs = []
    with progress_bar("Running the network", len(plan), "shard") as bar:
        try:
            results = map_shards(network, job, map(rows.take, plan), len(plan), n_jobs, bar)
            for indices, (parts, reduced) in zip(plan, results, strict=True):
                merged = merged or [np.empty((len(rows), x.shape[1]), x.dtype) for x in parts]
                for whole, part in zip(merged, parts, strict=True):
                    whole[indices] = part
                outputs.append(reduced)
        except Exception as error:
            # The error does not say which row failed, so read the unfinished rows one by one.
            reads_files = network.takes_images or isinstance(rows, LazyRows)
            if reads_files and not is_out_of_memory(error):
                for row in islice(chain.from_iterable(plan[len(outputs) :]), _MAX_CHECKED_ROWS):
                    _check_readable(network, rows, row)
            raise
    return Reading(merged, joined(outputs, plan))


def _check_readable(network: Network, rows: Inputs, row: int) -> None:
    try:
        next(network.batches(rows.take(np.array([row]))))
    except Exception as error:
        if not network.takes_images:  # a data set's own error keeps its type
            error.add_note(f"This came from reading row {row}.")
            raise
        raise ValueError(f"Row {row} is no image that can be read. {error}") from error


def _read(network: Network, rows: Inputs, **options: Any) -> Reading:
    return network.read(network.batches(rows), **options)


def map_shards(
    network: Network,
    job: Job,
    shards: Iterable[Any],
    n_shards: int,
    n_jobs: int | None,
    bar: tqdm | None = None,
) -> Iterator[Any]:
    """Yield the job's result for each shard, in order."""
    if n_jobs is None and len(network.devices) > 1:
        n_jobs = len(network.devices)
    n_workers = min(joblib.effective_n_jobs(n_jobs), n_shards)
    run = partial(_run_shards, network, job)
    if n_workers <= 1:
        return run(shards, 0, (lambda: None) if bar is None else bar.update)
    shards = list(shards)
    with ticks_from_workers(bar) as tick:
        # Each worker gets one task, so the model is sent to it once. A partial hides the model from
        # joblib, which would store a large argument on one Dask worker and lose it if that dies.
        tasks = (partial(run, shards[index::n_workers], index, tick) for index in range(n_workers))
        results = Parallel(n_workers, batch_size=1)(map(delayed(_collect), tasks))
    return (results[index % n_workers][index // n_workers] for index in range(n_shards))


def _run_shards(
    network: Network, job: Job, shards: Iterable[Any], worker: int, on_shard: Callable[[], object]
) -> Iterator[Any]:
    network = copy.copy(network.for_worker(worker))

    def run(shard: object, divisor: int) -> object:
        network.batch_divisor = divisor
        return job(network, shard)

    for shard in shards:
        result = halving(partial(run, shard), network.batch_divisor)
        on_shard()
        yield result


def _collect(task: Callable[[], Iterator[Any]]) -> list[Any]:
    return list(task())
