"""Passes over NumPy arrays, in blocks of rows that fit the cache, on all cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")

_CACHE_CELLS = 1 << 19
_N_THREADS = min(os.cpu_count() or 1, 8)  # a pass over memory gains nothing from more


def map_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    """Apply a NumPy function to slices of rows that fit the cache, on all cores, in order."""
    return _in_threads(function, _row_blocks(n_rows, row_cells))


def iterate_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> Iterator[Result]:
    """Like `map_row_blocks`, but with only a few results in memory at a time."""
    blocks, size = _row_blocks(n_rows, row_cells), 4 * _N_THREADS
    for first in range(0, len(blocks), size):
        yield from _in_threads(function, blocks[first : first + size])


def uses_threads(n_rows: int, row_cells: int) -> bool:
    return _n_threads(len(_row_blocks(n_rows, row_cells))) > 1


def _n_threads(n_blocks: int) -> int:
    return min(_N_THREADS, max(1, n_blocks // 2))


def _row_blocks(n_rows: int, row_cells: int) -> list[slice]:
    size = max(1, _CACHE_CELLS // row_cells)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def _in_threads(function: Callable[[slice], Result], blocks: list[slice]) -> list[Result]:
    n_threads = _n_threads(len(blocks))

    def run_share(thread: int) -> list[Result]:
        share = blocks[thread * len(blocks) // n_threads : (thread + 1) * len(blocks) // n_threads]
        with np.errstate(all="ignore"):  # bad cells surface as NaN or inf, and are then named
            return [function(rows) for rows in share]

    others = [_helpers(os.getpid()).submit(run_share, thread) for thread in range(1, n_threads)]
    return [result for share in (run_share(0), *(other.result() for other in others)) for result in share]


@cache
def _helpers(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool: a forked child inherits its parent's pool, but not the threads."""
    return ThreadPoolExecutor(_N_THREADS - 1, thread_name_prefix="jlr")
