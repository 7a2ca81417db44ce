"""The one progress bar, which stays out of sight unless the work turns out to be long."""

from tqdm.auto import tqdm

_QUIET_SECONDS = 3


def progress_bar(description: str, total: int | None, unit: str, show: bool = True) -> tqdm:
    """Return a bar to use as a context manager. ``TQDM_DISABLE=1`` hides every bar."""
    hidden = {} if show else {"disable": True}
    return tqdm(
        desc=description, total=total, unit=unit, delay=_QUIET_SECONDS, leave=False, **hidden
    )
