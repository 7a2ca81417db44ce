"""Progress bars, which appear only once the work has taken a few seconds."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from tqdm.auto import tqdm
from tqdm.std import tqdm as text_tqdm

_QUIET_SECONDS = 3
_POLL_SECONDS = 0.2
_REDRAW_SECONDS = 1
_STAGES_FORMAT = "{desc} |{bar:12}| {elapsed}{postfix}"

_stages_bar: ContextVar[tqdm | None] = ContextVar("stages_bar", default=None)


def progress_bar(description: str, total: int | None, unit: str, show: bool = True) -> tqdm:
    """Return a bar to use as a context manager. ``TQDM_DISABLE=1`` hides every bar."""
    if (outer := _stages_bar.get()) is not None:
        return _Postfix(outer, description, total)
    new_bar = tqdm if show else partial(tqdm, disable=True)
    return new_bar(desc=description, total=total, unit=unit, delay=_QUIET_SECONDS, leave=False)


@contextmanager
def stages(count: int) -> Iterator[Callable[[str], None]]:
    """Show one bar, in place of all that open meanwhile. Yield a function that starts a stage."""
    options = {"delay": _QUIET_SECONDS, "miniters": 0, "mininterval": _REDRAW_SECONDS}
    with tqdm(total=count, leave=False, bar_format=_STAGES_FORMAT, **options) as bar:
        started: list[str] = []

        def start(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.set_postfix_str("", refresh=False)
            bar.update(1 if started else 0)
            started.append(stage)

        token = _stages_bar.set(bar)
        try:
            yield start
        finally:
            _stages_bar.reset(token)


class _Postfix(text_tqdm):
    """A bar that shows only its count, at the end of another bar."""

    def __init__(self, outer: tqdm, description: str, total: int | None) -> None:
        self.outer = outer
        super().__init__(desc=description.lower(), total=total, file=StringIO(), leave=False)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        count = f"{self.n}/{self.total}" if self.total else self.n
        self.outer.set_postfix_str("" if msg == "" else f"{self.desc} {count}", refresh=False)
        self.outer.update(0)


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
