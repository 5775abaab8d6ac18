"""NumPy's work on all cores: blocks of rows that fit the cache, with BLAS kept to one thread meanwhile."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

ELEMENTWISE_CELLS = 1 << 18  # of each temporary in a chain of element-wise steps
_CACHE_CELLS = 1 << 19  # of X
_THREADED_TASK_CELLS = 1 << 13
_MOST_THREADS = 8  # a pass over memory gains nothing from more

_of_thread = threading.local()


def map_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    """Apply a NumPy function to slices of rows that fit the cache, on all cores, in order."""
    blocks = _row_blocks(n_rows, _CACHE_CELLS // row_cells)
    return _in_threads(function, blocks, len(blocks) // 2)


def iterate_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> Iterator[Result]:
    """Like `map_row_blocks`, but with only a few results in memory at a time."""
    blocks, size = _row_blocks(n_rows, _CACHE_CELLS // row_cells), 4 * _borrowed.count
    for first in range(0, len(blocks), size):
        yield from _in_threads(function, blocks[first : first + size], (len(blocks) - first) // 2)


def map_shares(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    """Give each core one slice of the rows, if there is enough work, for a function with no temporaries."""
    n_shares = min(_borrowed.count, max(1, n_rows * row_cells // _CACHE_CELLS))
    return _in_threads(function, _row_blocks(n_rows, -(-n_rows // n_shares)), n_shares)


def map_elementwise(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    n_blocks = -(-n_rows // max(512, ELEMENTWISE_CELLS // row_cells))
    blocks = _row_blocks(n_rows, -(-n_rows // n_blocks))
    return _in_threads(function, blocks, len(blocks))


def map_tasks(function: Callable[[Task], Result], tasks: Sequence[Task], task_cells: int) -> list[Result]:
    return _in_threads(function, tasks, len(tasks) if task_cells >= _THREADED_TASK_CELLS else 1)


def uses_threads(n_rows: int, row_cells: int) -> bool:
    return _borrowed.count > 1 and n_rows * row_cells > 3 * _CACHE_CELLS


def _row_blocks(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + max(1, size), n_rows)) for start in range(0, n_rows, max(1, size))]


def _in_threads(function: Callable[[Task], Result], tasks: Sequence[Task], most_threads: int) -> list[Result]:
    """A task that splits its own work runs that itself, or the pool's threads would wait for each other."""
    n_threads = 1 if getattr(_of_thread, "is_busy", False) else min(_borrowed.count, max(1, most_threads))
    results: list[Any] = [None] * len(tasks)
    pending = iter(enumerate(tasks))

    def work() -> None:
        was_busy = getattr(_of_thread, "is_busy", False)
        _of_thread.is_busy = was_busy or n_threads > 1
        try:
            with np.errstate(all="ignore"):  # bad cells surface as NaN or inf, and are then named
                for position, task in pending:
                    results[position] = function(task)
        finally:
            _of_thread.is_busy = was_busy

    others = [submitted(_pool(os.getpid()), work) for _ in range(1, n_threads)]
    work()
    for other in others:
        other.result()
    return results


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool: a forked child inherits its parent's pool, but not the threads."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, thread_name_prefix="jlr")


@cache
def _blas_libraries(has_scipy: bool) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, which JAX factors with. It is found only once it is loaded."""
    return ThreadpoolController().select(user_api="blas")


class _BorrowedThreads:
    """jlr uses as many threads as it takes from BLAS. So a user's limit, or joblib's, holds for both."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = self.cores = min(
            len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, _MOST_THREADS
        )


_borrowed = _BorrowedThreads()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """After each threaded call, OpenBLAS's workers spin for tens of milliseconds on cores that jlr needs.

    threadpoolctl lets only the thread that set the process-wide limit lift it, so overlapping fits leave
    it alone.
    """
    if not _borrowed.lock.acquire(blocking=False):
        yield
        return
    try:
        blas = _blas_libraries("scipy.linalg" in sys.modules)
        _borrowed.count = min([_borrowed.cores, *(library.num_threads for library in blas.lib_controllers)])
        with blas.limit(limits=1):
            yield
    finally:
        _borrowed.count = _borrowed.cores
        _borrowed.lock.release()


def submitted(pool: ThreadPoolExecutor, call: Callable[[], Result]) -> Future[Result]:
    """Start a call in the pool. Once the main thread has ended, Python starts no more, so it runs here."""
    try:
        return pool.submit(call)
    except RuntimeError:
        future: Future[Result] = Future()
        future.set_result(call())
        return future
