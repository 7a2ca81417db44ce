"""Trying something that may fail, without hiding a lack of memory."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from neurologic.models.runtime.sizes import is_out_of_memory


@contextmanager
def suppress_unless_out_of_memory(*types: type[Exception]) -> Iterator[None]:
    """Work like ``contextlib.suppress``, but raise what a smaller batch could cure."""
    try:
        yield
    except types as error:
        if is_out_of_memory(error):
            raise


class RejectedRowsError(Exception):
    """The user's code failed on edited rows. Its own error is the cause."""


@contextmanager
def on_edited_rows() -> Iterator[None]:
    """Tell a failure of the user's code from one of ours, and keep it quiet about odd rows."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise RejectedRowsError(f"{error!r:.300}") from error
