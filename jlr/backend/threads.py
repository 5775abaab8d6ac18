"""NumPy's work on all cores: blocks of rows that fit the cache, with BLAS kept to one thread meanwhile."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
_N_THREADS = min(os.cpu_count() or 1, 8)  # a pass over memory gains nothing from more

_of_thread = threading.local()
_is_blas_limited = threading.Lock()


def map_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    """Apply a NumPy function to slices of rows that fit the cache, on all cores, in order."""
    blocks = _row_blocks(n_rows, _CACHE_CELLS // row_cells)
    return _in_threads(function, blocks, len(blocks) // 2)


def iterate_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> Iterator[Result]:
    """Like `map_row_blocks`, but with only a few results in memory at a time."""
    blocks, size = _row_blocks(n_rows, _CACHE_CELLS // row_cells), 4 * _N_THREADS
    for first in range(0, len(blocks), size):
        yield from _in_threads(function, blocks[first : first + size], (len(blocks) - first) // 2)


def map_shares(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    """Give each core one slice of the rows, if there is enough work, for a function with no temporaries."""
    n_shares = min(_N_THREADS, max(1, n_rows * row_cells // _CACHE_CELLS))
    return _in_threads(function, _row_blocks(n_rows, -(-n_rows // n_shares)), n_shares)


def map_elementwise(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    n_blocks = -(-n_rows // max(512, ELEMENTWISE_CELLS // row_cells))
    blocks = _row_blocks(n_rows, -(-n_rows // n_blocks))
    return _in_threads(function, blocks, len(blocks))


def map_tasks(function: Callable[[Task], Result], tasks: Sequence[Task], task_cells: int) -> list[Result]:
    return _in_threads(function, tasks, len(tasks) if task_cells >= _THREADED_TASK_CELLS else 1)


def uses_threads(n_rows: int, row_cells: int) -> bool:
    return _N_THREADS > 1 and n_rows * row_cells > 3 * _CACHE_CELLS


def _row_blocks(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + max(1, size), n_rows)) for start in range(0, n_rows, max(1, size))]


def _in_threads(function: Callable[[Task], Result], tasks: Sequence[Task], most_threads: int) -> list[Result]:
    """A task that splits its own work runs that itself, or the pool's threads would wait for each other."""
    n_threads = 1 if getattr(_of_thread, "is_busy", False) else min(_N_THREADS, max(1, most_threads))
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

    others = [_pool(os.getpid()).submit(work) for _ in range(1, n_threads)]
    work()
    for other in others:
        other.result()
    return results


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool: a forked child inherits its parent's pool, but not the threads."""
    return ThreadPoolExecutor(_N_THREADS - 1, thread_name_prefix="jlr")


@cache
def _blas_libraries(has_scipy: bool) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, which JAX factors with. It is found only once it is loaded."""
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """After each threaded call, OpenBLAS's workers spin for tens of milliseconds on cores that jlr needs.

    Only the thread that set the process-wide limit can lift it, so overlapping fits leave it alone.
    """
    if not _is_blas_limited.acquire(blocking=False):
        yield
        return
    try:
        with _blas_libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
            yield
    finally:
        _is_blas_limited.release()
