"""The design matrix [X, 1] as an operator: all that solvers know of how X is stored."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array, matmul, namespace, row_sum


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
        return jnp.einsum("d,nd->n", theta[:-1], self.X, precision="highest") + self.ones * theta[-1]

    def apply_transpose(self, row_values: jax.Array) -> jax.Array:
        """Return [X, 1]' row_values."""
        total = row_sum(row_values, jnp.ones_like(row_values))
        return jnp.append(row_sum(row_values, self.X), self.ones * total)

    def take(self, rows: jax.Array) -> "DenseDesign":
        return self._replace(X=self.X.at[rows].get(mode="promise_in_bounds"))

    def gram(self, row_weight: jax.Array) -> jax.Array:
        """Return [X, 1]' diag(row_weight) [X, 1]."""
        scaled = jnp.pad(self.X, ((0, 0), (0, 1)), constant_values=self.ones) * jnp.sqrt(row_weight)[:, None]
        return matmul(scaled.T, scaled)

    def gram_diagonal(self, row_weight: jax.Array) -> jax.Array:
        squares = (self.X * row_weight[:, None] * self.X).sum(axis=0)
        return jnp.append(squares, self.ones * row_weight.sum())

    def row_sizes(self) -> jax.Array:
        """Return each row's mean square, with the columns scaled to a mean square of 1."""
        column_size = (self.X * self.X).mean(axis=0)
        scale = jnp.where(column_size > 0, 1 / column_size, 0)
        return (self.X * self.X * scale).mean(axis=1)

    def unshifted_gradient(self, gradient: jax.Array) -> jax.Array:
        """Return a gradient in the coordinates of the caller's columns."""
        return gradient.at[:-1].add(self.shift * gradient[-1])
