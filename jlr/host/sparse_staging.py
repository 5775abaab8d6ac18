"""Staging a sparse X: by rows and by columns, with its counts of cells rounded up to buckets."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlr.host.padding import padded
from jlr.maths.matrix import entries, is_jax_sparse, minus_shift
from jlr.maths.sparse import SparseCells, Strips, cut_into_strips

MAX_CELLS = 1 << 30  # so that positions fit in 32 bits, padding included
_WIDEST_STRIP = 16


def sparse_cells(X: Any, shift: np.ndarray, n_rows: int, dtype: np.dtype, device: Any) -> SparseCells:
    """Return X - shift, padded to `n_rows` rows."""
    if is_jax_sparse(X):
        values, rows, columns = entries(X)
        values = values.astype(dtype)
        return SparseCells(
            _of_traced(values, rows, columns, n_rows), _of_traced(values, columns, rows, X.shape[1])
        )
    from scipy.sparse import csr_array  # loaded already by whoever passes a sparse matrix

    if X.nnz > MAX_CELLS:
        raise ValueError(f"X has {X.nnz:,} stored cells, and jlr takes at most {MAX_CELLS:,}.")
    X = minus_shift(X, shift)
    values, columns, starts = _padded_parts(X, n_rows, dtype)
    by_rows = _cut(values, columns, starts, device)  # JAX goes on with this while SciPy transposes
    transposed = csr_array((values[: X.nnz], columns[: X.nnz], starts), shape=(n_rows, X.shape[1])).tocsc()
    return SparseCells(by_rows, _cut(*_padded_parts(transposed, X.shape[1], dtype), device))


def _padded_parts(X: Any, n_lines: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_cells, index = _bucket(X.nnz), np.dtype(np.int32)
    starts = np.pad(X.indptr.astype(index), (0, n_lines + 1 - len(X.indptr)), "edge")
    return padded(X.data[: X.nnz], n_cells, dtype), padded(X.indices[: X.nnz], n_cells, index), starts


def _cut(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, device: Any) -> Strips:
    lengths, width = np.diff(starts), _WIDEST_STRIP
    while width > 1 and (-(-lengths // width)).sum() * width > 1.6 * starts[-1]:
        width //= 4
    n_strips = _bucket(int((-(-lengths // width)).sum()))
    return cut_into_strips(*jax.device_put((values, columns, starts), device), width, n_strips)


def _of_traced(values: jax.Array, rows: jax.Array, columns: jax.Array, n_rows: int) -> Strips:
    """Strips of one cell, since their number must be known without a look at the pattern."""
    order = jnp.argsort(rows)
    starts = jnp.searchsorted(rows[order], jnp.arange(n_rows + 1, dtype=rows.dtype))
    return cut_into_strips(values[order], columns[order], starts, 1, len(values))


def _bucket(count: int) -> int:
    """Round a count up, so that nearby counts share a compiled program."""
    power_of_two = max(1024, 1 << (count - 1).bit_length())
    step = power_of_two if power_of_two <= 1 << 16 else power_of_two // 8
    return max(1, -(-count // step)) * step
