"""The design in the compiled program, over dense or sparse cells."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlr.backend.arrays import Array
from jlr.backend.axes import Axes, RowShards
from jlr.backend.xla import row_sum
from jlr.designs.accelerator import DeviceCells
from jlr.designs.dense import DenseCells, SmallCells, plain_gram, repeated_gram, weighted_gram
from jlr.designs.design import BATCH_ROWS, BatchTerm, Sizes, unit_scale
from jlr.designs.sparse import SparseCells
from jlr.designs.staging import blocked

_MOST_DEVICE_BATCHES = 128  # each costs an accelerator a few kernel launches


class CompiledDesign(NamedTuple):
    """See `Design`. On a CPU its rows are padded, and lie in blocks of `BLOCK_ROWS`.

    XLA's CPU products add terms one after another, which in float32 loses four digits over half a million
    sorted rows. Adding block by block loses none, and lets the blocks run on several cores. An accelerator
    adds in a tree, so `DeviceCells` have one block of all rows.
    """

    cells: DenseCells | SmallCells | SparseCells | DeviceCells
    shift: jax.Array
    ones: jax.Array
    shards: RowShards

    @property
    def _is_on_device(self) -> bool:
        return isinstance(self.cells, DeviceCells)

    def matvec(self, theta: jax.Array, transposable: bool = False) -> jax.Array:
        """Autodiff cannot transpose a product that has a rule of its own for vmap."""
        if theta.ndim > 1:
            return jax.vmap(partial(self.matvec, transposable=transposable))(theta)
        if isinstance(self.cells, DeviceCells) and not transposable:
            return self.cells.times_columns(theta[:-1], self.ones * theta[-1])[None]
        is_plain = transposable and isinstance(self.cells, SparseCells | DeviceCells)
        product = (self.cells.plainly_times_columns if is_plain else self.cells.times_columns)(theta[:-1])  # type: ignore[union-attr]
        return (product[None] if self._is_on_device else blocked(product)) + self.ones * theta[-1]

    def rmatvec(self, row_values: jax.Array) -> jax.Array:
        return self._transposed(self.cells.times_rows, row_values)

    def gram_diagonal(self, row_weight: jax.Array) -> jax.Array:
        return self._transposed(self.cells.squares_times_rows, row_weight)

    def _transposed(self, product: Callable[[jax.Array], jax.Array], row_values: jax.Array) -> jax.Array:
        if row_values.ndim > 2:
            return jax.vmap(partial(self._transposed, product))(row_values)
        return self.shards.sum(jnp.append(product(row_values), self.ones * row_sum(row_values)))

    def take_rows(self, rows: jax.Array | None) -> jax.Array:
        return jnp.pad(self.cells.take(rows), ((0, 0), (0, 1)), constant_values=self.ones)

    def take_columns(self, positions: jax.Array) -> jax.Array:
        units = jax.nn.one_hot(positions, len(self.shift), dtype=self.shift.dtype)
        return jax.vmap(self.cells.times_columns)(units)

    def with_matrix(self, X: jax.Array) -> "CompiledDesign":
        return self._replace(cells=DeviceCells(X, None, X.dtype) if self._is_on_device else DenseCells(X))

    def gram(self, weight: jax.Array, rows: jax.Array | None) -> jax.Array:
        if self._is_on_device:
            return plain_gram(weight, self.take_rows(rows))
        if rows is not None:
            return weighted_gram(weight, self.take_rows(rows))
        if isinstance(self.cells, SmallCells):
            return self.cells.gram(weight, self.ones)
        return repeated_gram(weight, self.take_rows(None))

    def sum_batches(
        self, term: BatchTerm, weight: jax.Array, copies: jax.Array | None, axes: Axes
    ) -> jax.Array:
        size = max(BATCH_ROWS, self._is_on_device * -(-weight.size // (_MOST_DEVICE_BATCHES * 256)) * 256)
        if copies is not None:
            return _sum_sample(term, weight, copies, axes, size)
        return _sum_all(term, weight, size) if weight.size > 4 * BATCH_ROWS else term(None, weight.ravel())

    def count_cells(self, test: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return self.shards.sum(self.cells.count_cells(test))

    def sizes(self) -> Sizes:
        assert not isinstance(self.cells, SmallCells)  # their rows are never sampled
        columns = self.shards.mean(self.cells.column_mean_squares())
        return Sizes(columns, self.cells.row_squares(unit_scale(columns)))


def _sum_sample(term: BatchTerm, weight: Array, copies: Array, axes: Axes, size: int) -> Array:
    """Compiled shapes are fixed, so the drawn rows are listed first, and then taken a batch at a time."""
    n = weight.size
    row_weight = (weight * copies).ravel()
    chosen = copies.ravel() > 0
    rank = jnp.cumsum(chosen, dtype=np.int32)
    # The chosen rows' numbers, then n for "none". One more slot takes the rows that were not chosen.
    spare = n + size
    sample = jnp.full(spare + 1, n, np.int32)
    sample = sample.at[jnp.where(chosen, rank - 1, spare)].set(
        jnp.arange(n, dtype=np.int32), mode="promise_in_bounds"
    )

    def of_batch(batch: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(sample, batch * size, size)
        real_rows = jnp.minimum(rows, n - 1)
        return term(real_rows, jnp.where(rows < n, row_weight[real_rows], 0))

    n_batches, first = -(-axes.largest(rank[-1]) // size), np.int32(0)
    empty = jnp.zeros_like(jax.eval_shape(of_batch, first))
    return jax.lax.fori_loop(first, n_batches, lambda batch, total: total + of_batch(batch), empty)


def _sum_all(term: BatchTerm, weight: Array, size: int) -> Array:
    """Like `_sum_sample` with every row once. The batches are then the same in all lanes."""
    n = weight.size
    batches = jnp.pad(weight.ravel(), (0, -n % size)).reshape(-1, size)
    rows = jnp.minimum(jnp.arange(batches.size, dtype=np.int32), n - 1).reshape(batches.shape)
    empty = jnp.zeros_like(jax.eval_shape(term, rows[0], batches[0]))
    return jax.lax.scan(lambda total, batch: (total + term(*batch), None), empty, (rows, batches))[0]
