"""The design matrix [X, 1] as an operator: all that solvers know of how X is stored."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array, contract, matmul, namespace, row_sum

BLOCK_ROWS = 512


class Params(NamedTuple):
    """The parameters of a model, in the units of the caller's columns.

    Attributes
    ----------
    coef : array of shape (d,)
    intercept : scalar
    """

    coef: Array
    intercept: Array


def pack(params: Params) -> Array:
    """Return theta, the flat form that solvers work on: the coefficients, then the intercept."""
    xp = namespace(*params)
    return xp.concatenate([params.coef, xp.asarray(params.intercept)[..., None]], axis=-1)


def unpack(theta: Array) -> Params:
    return Params(theta[..., :-1], theta[..., -1])


def linear_logits(params: Params, X: Array) -> Array:
    """Return X coef + intercept. Leading axes of the parameters come first, the rows last."""
    return matmul(params.coef, X.T) + params.intercept[..., None]


def blocked(row_values: Array) -> Array:
    """Lay the last axis out in blocks, as the solver keeps every array with one value per row.

    XLA's CPU products add terms one after another, which in float32 loses four digits over half a million
    sorted rows. Adding block by block loses none, and lets the blocks run on several cores.
    """
    *lanes, n_rows = row_values.shape
    return row_values.reshape(*lanes, -1, min(n_rows, BLOCK_ROWS))


class Sizes(NamedTuple):
    columns: jax.Array
    """Each column's mean square."""
    rows: jax.Array
    """Each row's mean square, with the columns scaled to a mean square of 1."""


class DenseDesign(NamedTuple):
    """A dense matrix with an implicit last column for the intercept.

    Attributes
    ----------
    X : array of shape (n, d)
        The caller's columns minus `shift`.
    shift : array of shape (d,)
    ones : scalar
        The value of the last column: 1, or 0 for a model without an intercept.
    """

    X: jax.Array
    shift: jax.Array
    ones: jax.Array

    def apply(self, theta: jax.Array) -> jax.Array:
        """Return [X, 1] theta."""
        return blocked(contract("d,nd->n", theta[:-1], self.X)) + self.ones * theta[-1]

    def apply_transpose(self, row_values: jax.Array) -> jax.Array:
        """Return [X, 1]' row_values."""
        return jnp.append(_transposed_product(row_values, self.X), self.ones * row_sum(row_values))

    def gram(self, row_weight: jax.Array, rows: jax.Array | None = None) -> jax.Array:
        """Return [X, 1]' diag(row_weight) [X, 1], over all rows or those with the given flat numbers."""
        X = self.X if rows is None else self.X.at[rows].get(mode="promise_in_bounds")
        scaled = jnp.pad(X, ((0, 0), (0, 1)), constant_values=self.ones) * jnp.sqrt(row_weight).reshape(-1, 1)
        return matmul(scaled.T, scaled)

    def gram_diagonal(self, row_weight: jax.Array) -> jax.Array:
        squares = (self.X * row_weight.reshape(-1, 1) * self.X).sum(axis=0)
        return jnp.append(squares, self.ones * row_sum(row_weight))

    def sizes(self) -> Sizes:
        columns = (self.X * self.X).mean(axis=0)
        scale = jnp.where(columns > 0, jax.lax.rsqrt(columns * len(columns)), 0)
        # Nothing may follow the sum, not even a reshape: XLA would then store the squares.
        blocks = self.X.reshape(-1, min(len(self.X), BLOCK_ROWS), len(columns))
        return Sizes(columns, jnp.square(blocks * scale).sum(axis=-1))

    def unshifted_gradient(self, gradient: jax.Array) -> jax.Array:
        """Return a gradient in the coordinates of the caller's columns."""
        return gradient.at[:-1].add(self.shift * gradient[-1])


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
