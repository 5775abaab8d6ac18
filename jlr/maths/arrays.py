"""Array helpers that let one formula serve NumPy and JAX, with accurate sums over rows."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any
"""A NumPy or JAX array. The two have no common type that carries their operators."""

Result = TypeVar("Result")

HIGHEST = jax.lax.Precision.HIGHEST  # without it, NVIDIA GPUs multiply float32 as TF32

BLOCK_ROWS = 512

_SURELY_NOT_JAX = {np.ndarray, np.float64, np.bool_, float, type(None)}  # a small fit asks 50 times
_CACHE_CELLS = 1 << 19
_N_THREADS = min(os.cpu_count() or 1, 8)  # a pass over memory gains nothing from more


def namespace(*values: object) -> ModuleType:
    """Return `jax.numpy` if any value is a JAX array, dense or sparse, or a tracer; else `numpy`."""
    for value in values:
        if type(value) not in _SURELY_NOT_JAX and isinstance(_cells(value), jax.Array):
            return jnp
    return np


def is_traced(*values: object) -> bool:
    return namespace(*values) is jnp and any(isinstance(_cells(value), jax.core.Tracer) for value in values)


def _cells(value: Any) -> object:
    return value.data if hasattr(type(value), "nse") else value


def matmul(a: Array, b: Array) -> Array:
    return a @ b if namespace(a, b) is np else jnp.matmul(a, b, precision=HIGHEST)


def square(matrix: Array) -> Array:
    return matmul(matrix.T, matrix)


def contract(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """Return an einsum over the rows of the data, in full precision and on the fastest kernel."""
    exact = partial(jnp.einsum, subscripts, precision=HIGHEST)
    if jax.__version_info__ < (0, 11):
        return exact(a, b)
    # A CPU is exact either way, but asking for it makes newer JAX pick a kernel several times slower.
    return jax.lax.platform_dependent(
        a, b, cpu=partial(jnp.einsum, subscripts, precision="default"), default=exact
    )


def blocked(row_values: Array) -> Array:
    """Lay the last axis out in blocks, as the solver keeps every array with one value per row.

    XLA's CPU products add terms one after another, which in float32 loses four digits over half a million
    sorted rows. Adding block by block loses none, and lets the blocks run on several cores.
    """
    *lanes, n_rows = row_values.shape
    return row_values.reshape(*lanes, -1, min(n_rows, BLOCK_ROWS))


def row_sum(values: jax.Array) -> jax.Array:
    """Add up values of shape (..., m), such as one per row in blocks."""
    # As a product, not a reduction: XLA's CPU backend vectorises the terms only when they feed a product.
    return contract("...m,m->...", values, jnp.ones(values.shape[-1], values.dtype)).sum()


def map_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> list[Result]:
    """Apply a NumPy function to slices of rows that fit the cache, on all cores, in order."""
    return _in_threads(function, _row_blocks(n_rows, row_cells))


def iterate_row_blocks(function: Callable[[slice], Result], n_rows: int, row_cells: int) -> Iterator[Result]:
    """Like `map_row_blocks`, but with only a few results in memory at a time."""
    blocks, size = _row_blocks(n_rows, row_cells), 4 * _N_THREADS
    for first in range(0, len(blocks), size):
        yield from _in_threads(function, blocks[first : first + size])


def _row_blocks(n_rows: int, row_cells: int) -> list[slice]:
    size = max(1, _CACHE_CELLS // row_cells)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def _in_threads(function: Callable[[slice], Result], blocks: list[slice]) -> list[Result]:
    n_threads = min(_N_THREADS, max(1, len(blocks) // 2))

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


def choose_lanes(flags: Array, theta: Array, otherwise: Array) -> Array:
    """Return theta in the flagged lanes, which are its leading axes."""
    flags = flags.reshape(*flags.shape, *[1] * (theta.ndim - flags.ndim))
    return namespace(flags, theta, otherwise).where(flags, theta, otherwise)
