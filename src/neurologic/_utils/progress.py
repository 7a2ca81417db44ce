"""The one progress bar, which stays out of sight unless the work turns out to be long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm.auto import tqdm

_QUIET_SECONDS = 3
_POLL_SECONDS = 0.2


def progress_bar(description: str, total: int | None, unit: str, show: bool = True) -> tqdm:
    """Return a bar to use as a context manager. ``TQDM_DISABLE=1`` hides every bar."""
    hidden = {} if show else {"disable": True}
    return tqdm(
        desc=description, total=total, unit=unit, delay=_QUIET_SECONDS, leave=False, **hidden
    )


@contextmanager
def ticks_from_workers(bar: tqdm | None) -> Iterator[Callable[[], None]]:
    """Give a function that moves the bar on from any process that sees this machine's files.

    joblib reports only whole tasks, and a share is one task so that its model travels once.
    """
    with TemporaryDirectory() as folder:
        tally, is_over = Path(folder, "ticks"), threading.Event()
        tally.touch()
        watcher = threading.Thread(target=_watch, args=(tally, bar, is_over), daemon=True)
        watcher.start()
        try:
            yield partial(_tick, tally)
        finally:
            is_over.set()
            watcher.join()


def _tick(tally: Path) -> None:
    with suppress(OSError), tally.open("ab") as file:  # another machine has no such folder
        file.write(b".")


def _watch(tally: Path, bar: tqdm | None, is_over: threading.Event) -> None:
    shown = 0
    while bar is not None and not is_over.wait(_POLL_SECONDS):
        done = tally.stat().st_size
        bar.update(done - shown)
        shown = done
