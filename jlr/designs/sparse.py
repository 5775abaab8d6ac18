"""The cells of a sparse X in the compiled program, cut into strips of equal width.

A product is then a few gathers over long arrays, which XLA vectorises and spreads over the cores, and one
short scatter. That beats `jax.experimental.sparse`. X is kept by rows and by columns,
because scattering every cell would cost several times as much as gathering it.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jlr.backend.arrays import tree_map
from jlr.designs.design import BLOCK_ROWS
from jlr.designs.matrix import entries, is_jax_sparse, minus_shift
from jlr.designs.staging import padded

MAX_CELLS = 1 << 30  # so that positions fit in 32 bits, padding included
_WIDEST_STRIP = 16

_Compressed: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]


class Strips(NamedTuple):
    """A matrix whose rows are cut into s strips of w stored cells each, and padded with zeros."""

    values: jax.Array
    """(s, w)"""
    columns: jax.Array
    """(s, w)"""
    row: jax.Array
    """(s,), ascending."""
    first: jax.Array
    """(rows + 1,): where each row's strips begin."""

    def times(self, vector: jax.Array, power: int = 1) -> jax.Array:
        """Return the matrix, with each cell raised to the power, times the vector."""
        return _batchable_product(power)(self, vector)


@partial(jax.jit, static_argnames=("width", "n_strips"))
def cut_into_strips(
    values: jax.Array, columns: jax.Array, starts: jax.Array, width: int, n_strips: int
) -> Strips:
    """Convert the three arrays of the compressed-row format. `n_strips` must be enough, and may be more."""
    first = jnp.pad(jnp.cumsum(-(-jnp.diff(starts) // width), dtype=starts.dtype), (1, 0))
    row = jnp.cumsum(
        jnp.zeros(n_strips, starts.dtype).at[first[1:-1]].add(1, mode="drop"), dtype=starts.dtype
    )
    start = starts[row] + (jnp.arange(n_strips, dtype=starts.dtype) - first[row]) * width
    wanted = start[:, None] + jnp.arange(width, dtype=starts.dtype)
    position = jnp.minimum(wanted, len(values) - 1)
    values = jnp.where(wanted < starts[row + 1, None], _gather(values, position), 0)
    return Strips(values, _gather(columns, position), row, first)


class SparseCells(NamedTuple):
    by_rows: Strips
    by_columns: Strips

    def times_columns(self, coef: jax.Array) -> jax.Array:
        return self.by_rows.times(coef)

    def plainly_times_columns(self, coef: jax.Array) -> jax.Array:
        return _product(1, self.by_rows, coef)

    def times_rows(self, row_values: jax.Array) -> jax.Array:
        return self.by_columns.times(row_values.ravel())

    def squares_times_rows(self, row_values: jax.Array) -> jax.Array:
        return self.by_columns.times(row_values.ravel(), power=2)

    def take(self, rows: jax.Array | None) -> jax.Array:
        strips = self.by_rows
        rows = jnp.arange(self._n_rows) if rows is None else rows
        first, end = strips.first[rows], strips.first[rows + 1]

        def add_strips(number: jax.Array, block: jax.Array) -> jax.Array:
            strip = jnp.minimum(first + number, len(strips.row) - 1)
            values = jnp.where((first + number < end)[:, None], strips.values[strip], 0)
            cells = jnp.arange(len(rows))[:, None], strips.columns[strip]
            return block.at[cells].add(values, mode="promise_in_bounds")

        empty = jnp.zeros((len(rows), len(self.by_columns.first) - 1), strips.values.dtype)
        return jax.lax.fori_loop(jnp.zeros((), first.dtype), (end - first).max(), add_strips, empty)

    def count_cells(self, test: Callable[[jax.Array], jax.Array]) -> jax.Array:
        values, _, column, first = self.by_columns
        return jax.ops.segment_sum(test(values).sum(axis=1, dtype=values.dtype), column, len(first) - 1)

    def column_mean_squares(self) -> jax.Array:
        return self.squares_times_rows(jnp.full(self._n_rows, 1 / self._n_rows, self.by_rows.values.dtype))

    def row_squares(self, column_scale: jax.Array) -> jax.Array:
        return self.by_rows.times(column_scale * column_scale, power=2).reshape(
            -1, min(self._n_rows, BLOCK_ROWS)
        )

    @property
    def _n_rows(self) -> int:
        return len(self.by_rows.first) - 1


def _gather(values: jax.Array, positions: jax.Array) -> jax.Array:
    return values.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _product(power: int, strips: Strips, vectors: jax.Array) -> jax.Array:
    """Multiply by one vector, or by the columns of a matrix."""
    lanes, width = vectors.shape[1:], strips.values.shape[1]
    zeros = partial(jnp.zeros, (len(strips.first) - 1, *lanes), vectors.dtype)

    def multiply() -> jax.Array:
        # Written out, since XLA vectorises a sum of arrays but not a reduction.
        terms = sum(
            strips.values[:, j].reshape(-1, *[1] * len(lanes)) ** power
            * _gather(vectors, strips.columns[:, j])
            for j in range(width)
        )
        return zeros().at[strips.row].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)

    # The branch makes XLA store the vectors first. Otherwise each gather would redo their transposition.
    return jax.lax.cond(strips.first[-1] > 0, multiply, zeros)


@cache
def _batchable_product(power: int) -> Callable[[Strips, jax.Array], jax.Array]:
    product = jax.custom_batching.custom_vmap(partial(_product, power))

    @product.def_vmap
    def products(size: int, batched: list, strips: Strips, vectors: jax.Array) -> tuple[jax.Array, bool]:
        """Put the lanes last, so that one gather fetches a column's values for all of them."""
        if any(batched[0]):
            in_axes = tree_map(lambda flag: 0 if flag else None, tuple(batched))
            return jax.vmap(partial(_product, power), in_axes)(strips, vectors), True
        side_by_side = jnp.moveaxis(vectors, 0, 1)
        result = product(strips, side_by_side.reshape(len(side_by_side), -1))
        return jnp.moveaxis(result.reshape(-1, *side_by_side.shape[1:]), 1, 0), True

    return product


def sparse_cells(X: Any, shift: np.ndarray, n_rows: int, dtype: np.dtype, device: Any) -> SparseCells:
    """Return X - shift, padded to `n_rows` rows."""
    if is_jax_sparse(X):
        values, rows, columns = entries(X)
        values = (values - shift[columns] * (values != 0)).astype(dtype)  # zeros may be padding
        return SparseCells(
            _of_traced(values, rows, columns, n_rows), _of_traced(values, columns, rows, X.shape[1])
        )
    return cut_alike([minus_shift(X, shift)], n_rows, dtype, [device])[0]


def cut_alike(parts: list[Any], n_rows: int, dtype: np.dtype, devices: Any) -> list[SparseCells]:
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
