"""Progress bars, which appear only once the work has taken a few seconds."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from tqdm.auto import tqdm

_QUIET_SECONDS = 3
_POLL_SECONDS = 0.2


def progress_bar(description: str, total: int | None, unit: str, show: bool = True) -> tqdm:
    """Return a bar to use as a context manager. ``TQDM_DISABLE=1`` hides every bar."""
    new_bar = tqdm if show else partial(tqdm, disable=True)
    return new_bar(desc=description, total=total, unit=unit, delay=_QUIET_SECONDS, leave=False)


@contextmanager
def ticks_from_workers(bar: tqdm | None) -> Iterator[Callable[[], None]]:
    """Yield a function that advances the bar, and that any local worker process can call.

    joblib reports only finished tasks, and each worker gets a single task. So workers append a
    byte to a temporary file for each shard, and a thread polls the file's size.
    """
    with TemporaryDirectory() as folder, ThreadPoolExecutor(1) as watcher:
        tally = Path(folder, "ticks")
        tally.touch()
        is_over = Event()
        watcher.submit(_watch, tally, bar, is_over)
        try:
            yield partial(_tick, tally)
        finally:
            is_over.set()


def _tick(tally: Path) -> None:
    with suppress(OSError), tally.open("ab") as file:  # a remote worker cannot see the file
        file.write(b".")


def _watch(tally: Path, bar: tqdm | None, is_over: Event) -> None:
    while bar is not None and not is_over.wait(_POLL_SECONDS):
        bar.update(tally.stat().st_size - bar.n)
