"""Keeping BLAS to one thread while a large fit runs.

After each threaded call, OpenBLAS's workers spin for tens of milliseconds, on the cores that XLA needs. That
cost a third of a path's time. jlr threads its own passes over X, so little is lost.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_n_users = 0


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (JAX factors with SciPy's BLAS, which must be loaded to be found)

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, so of concurrent fits the first sets it and the last lifts it."""
    global _n_users
    with _lock:
        if _n_users == 0:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _n_users += 1
    try:
        yield
    finally:
        with _lock:
            _n_users -= 1
            if _n_users == 0:
                _limit.close()
