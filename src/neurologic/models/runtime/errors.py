"""Trying something that may fail, without hiding a lack of memory."""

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
