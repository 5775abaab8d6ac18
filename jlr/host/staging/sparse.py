"""Staging a sparse X: by rows and by columns, with its counts of cells rounded up to buckets."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jlr.host.staging.padding import padded
from jlr.host.staging.sharding import joined, shares
from jlr.maths.matrix import entries, is_jax_sparse, minus_shift
from jlr.maths.sparse import SparseCells, Strips, cut_into_strips

MAX_CELLS = 1 << 30  # so that positions fit in 32 bits, padding included
_WIDEST_STRIP = 16

_Compressed: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]


def sparse_cells(X: Any, shift: np.ndarray, n_rows: int, dtype: np.dtype, device: Any) -> SparseCells:
    """Return X - shift, padded to `n_rows` rows."""
    if is_jax_sparse(X):
        values, rows, columns = entries(X)
        values = (values - shift[columns] * (values != 0)).astype(dtype)  # zeros may be padding
        return SparseCells(
            _of_traced(values, rows, columns, n_rows), _of_traced(values, columns, rows, X.shape[1])
        )
    return _cut_alike([minus_shift(X, shift)], n_rows, dtype, [device])[0]


def spread_cells(X: Any, shift: np.ndarray, n_rows: int, dtype: np.dtype, mesh: Any) -> SparseCells:
    """Like `sparse_cells`, for each device's share of the rows."""
    if is_jax_sparse(X):
        raise ValueError("A traced sparse X cannot be split over devices. Pass one device.")
    return joined(_cut_alike(shares(minus_shift(X, shift), mesh), n_rows, dtype, mesh.devices), mesh)


def _cut_alike(parts: list[Any], n_rows: int, dtype: np.dtype, devices: Any) -> list[SparseCells]:
    """Cut CSR arrays into strips of the same shapes."""
    from scipy.sparse import csr_array  # loaded already by whoever passes a sparse matrix

    n_cells, n_columns = max(X.nnz for X in parts), parts[0].shape[1]
    if n_cells > MAX_CELLS:
        raise ValueError(f"X has {n_cells:,} stored cells, and jlr takes at most {MAX_CELLS:,} a device.")
    rows = [_padded_parts(X, n_cells, n_rows, dtype) for X in parts]
    by_rows = _cut(rows, devices)  # JAX goes on with this while SciPy transposes
    transposed = [
        csr_array((values[: X.nnz], columns[: X.nnz], starts), shape=(n_rows, n_columns)).tocsc()
        for X, (values, columns, starts) in zip(parts, rows, strict=True)
    ]
    by_columns = _cut([_padded_parts(X, n_cells, n_columns, dtype) for X in transposed], devices)
    return list(map(SparseCells, by_rows, by_columns))


def _padded_parts(X: Any, n_cells: int, n_lines: int, dtype: np.dtype) -> _Compressed:
    n_cells, index = _bucket(n_cells), np.dtype(np.int32)
    starts = np.pad(X.indptr.astype(index), (0, n_lines + 1 - len(X.indptr)), "edge")
    return padded(X.data[: X.nnz], n_cells, dtype), padded(X.indices[: X.nnz], n_cells, index), starts


def _cut(parts: list[_Compressed], devices: Any) -> list[Strips]:
    lengths, width = np.diff([starts for _, _, starts in parts]), _WIDEST_STRIP
    while width > 1 and (-(-lengths // width)).sum() * width > 1.6 * lengths.sum():
        width //= 4
    n_strips = _bucket(width * int((-(-lengths // width)).sum(axis=1).max())) // width
    with jax.core.eval_context():
        return [
            cut_into_strips(*jax.device_put(part, device), width, n_strips)
            for part, device in zip(parts, devices, strict=True)
        ]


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
