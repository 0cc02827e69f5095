"""Quicker imports. Every DVC stage starts new processes, so they are most of its overhead."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """Hide all that exists by the end of the block from the garbage collector.

    It would walk the objects of torch or MLflow again and again, for a third of the import's time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
