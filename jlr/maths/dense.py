"""The cells of a dense design."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import BLOCK_ROWS, contract, matmul


class DenseCells(NamedTuple):
    X: jax.Array

    def times_columns(self, coef: jax.Array) -> jax.Array:
        return contract("d,nd->n", coef, self.X)

    def times_rows(self, row_values: jax.Array) -> jax.Array:
        return _transposed_product(row_values, self.X)

    def squares_times_rows(self, row_values: jax.Array) -> jax.Array:
        size = math.gcd(len(self.X), BLOCK_ROWS)  # a block at a time, since a product stores its operand

        def add_block(total: jax.Array, block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            values, cells = block
            return total + matmul(values, cells * cells), None

        blocks = row_values.reshape(-1, size), self.X.reshape(-1, size, self.X.shape[1])
        return jax.lax.scan(add_block, jnp.zeros_like(self.X[0]), blocks)[0]

    def take(self, rows: jax.Array | None) -> jax.Array:
        return self.X if rows is None else self.X.at[rows].get(mode="promise_in_bounds")

    def column_mean_squares(self) -> jax.Array:
        return (self.X * self.X).mean(axis=0)

    def row_squares(self, column_scale: jax.Array) -> jax.Array:
        # Nothing may follow the sum, not even a reshape: XLA would then store the squares.
        blocks = self.X.reshape(-1, min(len(self.X), BLOCK_ROWS), len(column_scale))
        return jnp.square(blocks * column_scale).sum(axis=-1)


@jax.custom_batching.custom_vmap
def _transposed_product(row_values: jax.Array, X: jax.Array) -> jax.Array:
    size = math.gcd(len(X), 4 * BLOCK_ROWS)  # each block's product has a fixed cost
    values, blocks = row_values.reshape(-1, size), X.reshape(-1, size, X.shape[1])
    return contract("bm,bmd->bd", values, blocks).sum(axis=0)


@_transposed_product.def_vmap
def _transposed_products(
    _size: int, batched: list[bool], row_values: jax.Array, X: jax.Array
) -> tuple[jax.Array, bool]:
    """For several lanes XLA calls a matrix kernel, which adds accurately and is faster without blocks."""
    in_axes = tuple(0 if flag else None for flag in batched)
    return jax.vmap(lambda values, X: matmul(values.ravel(), X), in_axes)(row_values, X), True
