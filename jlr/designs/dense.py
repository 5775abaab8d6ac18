"""The cells of a dense X in the compiled program."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.backend import xp
from jlr.backend.linalg import gram_of
from jlr.backend.xla import contract, row_sum
from jlr.designs.design import BLOCK_ROWS, WIDEST_OUTER_PRODUCT, prefers_outer_products, upper_triangle

_WIDEST_FUSED = 12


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
            return total + xp.matmul(values, cells * cells), None

        blocks = row_values.reshape(-1, size), self.X.reshape(-1, size, self.X.shape[1])
        return jax.lax.scan(add_block, jnp.zeros_like(self.X[0]), blocks)[0]

    def take(self, rows: jax.Array | None) -> jax.Array:
        return self.X if rows is None else self.X.at[rows].get(mode="promise_in_bounds")

    def count_cells(self, test: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return test(self.X).sum(axis=0, dtype=self.X.dtype)

    def column_mean_squares(self) -> jax.Array:
        return (self.X * self.X).mean(axis=0)

    def row_squares(self, column_scale: jax.Array) -> jax.Array:
        # Nothing may follow the sum, not even a reshape: XLA would then store the squares.
        blocks = self.X.reshape(-1, min(len(self.X), BLOCK_ROWS), len(column_scale))
        return jnp.square(blocks * column_scale).sum(axis=-1)


class SmallCells(NamedTuple):
    """One of a stack of small matrices, stored by columns. XLA's batched products are far faster so."""

    columns: jax.Array

    def times_columns(self, coef: jax.Array) -> jax.Array:
        return contract("d,dn->n", coef, self.columns)

    def times_rows(self, row_values: jax.Array) -> jax.Array:
        return contract("n,dn->d", row_values.ravel(), self.columns)

    def squares_times_rows(self, row_values: jax.Array) -> jax.Array:
        return SmallCells(self.columns * self.columns).times_rows(row_values)

    def take(self, rows: jax.Array | None) -> jax.Array:
        return DenseCells(self.columns.T).take(rows)

    def count_cells(self, test: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return test(self.columns).sum(axis=1, dtype=self.columns.dtype)

    def gram(self, weight: jax.Array, ones: jax.Array) -> jax.Array:
        """The last column is added afterwards, which saves a copy of the others."""
        edge = jnp.append(self.times_rows(weight), row_sum(weight)) * ones
        scaled = self.columns * weight
        if len(scaled) <= _WIDEST_FUSED:  # XLA fuses this sum, where a product would store `scaled`
            core = (scaled * self.columns[:, None]).sum(axis=-1)
        else:
            core = contract("in,jn->ij", scaled, self.columns)
        return jnp.vstack([jnp.column_stack([core, edge[:-1]]), edge])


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
    return jax.vmap(lambda values, X: xp.matmul(values.ravel(), X), in_axes)(row_values, X), True


@jax.custom_batching.custom_vmap
def weighted_gram(weight: jax.Array, X: jax.Array) -> jax.Array:
    """Return X' diag(weight) X."""
    return plain_gram(weight, X)


@jax.custom_batching.custom_vmap
def repeated_gram(weight: jax.Array, X: jax.Array) -> jax.Array:
    """Like `weighted_gram`, but faster on an X that a loop meets again: XLA transposes it only once."""
    if X.shape[1] > WIDEST_OUTER_PRODUCT:
        return plain_gram(weight, X)
    return xp.matmul(_stored_transpose(X) * weight, X)


def plain_gram(weight: jax.Array, X: jax.Array) -> jax.Array:
    return gram_of(X * jnp.sqrt(weight)[:, None])


@weighted_gram.def_vmap
@repeated_gram.def_vmap
def _grams(size: int, batched: list[bool], weight: jax.Array, X: jax.Array) -> tuple[jax.Array, bool]:
    """Many lanes on few shared columns make one product with the rows' outer products, and copy no rows."""
    width = X.shape[-1]
    if batched[1] or not prefers_outer_products(size, width):
        return jax.vmap(plain_gram, tuple(0 if flag else None for flag in batched))(weight, X), True
    (first, second, position), columns = upper_triangle(width), _stored_transpose(X)
    return xp.matmul(weight, (columns[first] * columns[second]).T)[:, position], True


def _stored_transpose(X: jax.Array) -> jax.Array:
    """As a product, since XLA would redo a plain X.T inside each step that uses it."""
    return contract("ij,nj->in", jnp.eye(X.shape[1], dtype=X.dtype), X)
