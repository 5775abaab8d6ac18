"""Keeping BLAS to one thread while a large fit runs.

After each threaded call, OpenBLAS's workers spin for tens of milliseconds, on the cores that XLA needs. That
cost a third of a path's time. jlr threads its own passes over X, so little is lost.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_is_limited = threading.Lock()


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (JAX factors with SciPy's BLAS, which must be loaded to be found)

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Only the thread that set the process-wide limit can lift it, so overlapping fits leave it alone."""
    if not _is_limited.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _is_limited.release()
