"""The design matrix [X, 1] as an operator: all that solvers know of how X is stored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array, blocked, namespace, row_sum
from jlr.maths.dense import DenseCells, SmallCells, repeated_gram, weighted_gram
from jlr.maths.matrix import times_columns
from jlr.maths.parts import Parts
from jlr.maths.sparse import SparseCells


class Params(NamedTuple):
    """The parameters of a model, in the units of the caller's columns.

    Attributes
    ----------
    coef : array of shape (d,), or (k, d) for k > 2 classes
    intercept : scalar, or array of shape (k,)
    """

    coef: Array
    intercept: Array


class StackedParams(Params):
    """Two-class models along leading axes. As plain `Params`, their shapes would be those of one softmax."""

    __slots__ = ()


def pack(params: Params) -> Array:
    """Return theta, the form that solvers work on: each class's coefficients, then its intercept."""
    xp = namespace(*params)
    return xp.concatenate([params.coef, xp.asarray(params.intercept)[..., None]], axis=-1)


def unpack(theta: Array) -> Params:
    return Params(theta[..., :-1], theta[..., -1])


def linear_logits(params: Params, X: Any) -> Array:
    """Return X coef + intercept. Leading axes of the parameters come first, the rows last."""
    return times_columns(params.coef, X) + params.intercept[..., None]


class Sizes(NamedTuple):
    columns: jax.Array
    """Each column's mean square."""
    rows: jax.Array
    """Each row's mean square, with the columns scaled to a mean square of 1."""


class Design(NamedTuple):
    """A matrix with an implicit last column for the intercept. Its products keep a leading class axis.

    Attributes
    ----------
    cells : the caller's columns minus `shift`
    shift : array of shape (d,)
    ones : scalar
        The value of the last column: 1, or 0 for a model without an intercept.
    parts : Parts
        Where devices split the rows, `cells` are this device's, and sums over rows are over all of them.
    """

    cells: DenseCells | SmallCells | SparseCells
    shift: jax.Array
    ones: jax.Array
    parts: Parts

    def total(self, row_values: jax.Array) -> jax.Array:
        return self.parts.sum(row_sum(row_values))

    def apply(self, theta: jax.Array) -> jax.Array:
        """Return [X, 1] theta."""
        if theta.ndim > 1:
            return jax.vmap(self.apply)(theta)
        return blocked(self.cells.times_columns(theta[:-1])) + self.ones * theta[-1]

    def apply_plainly(self, theta: jax.Array) -> jax.Array:
        """Like `apply`, but without rules of its own for vmap, which autodiff cannot transpose."""
        if theta.ndim > 1:
            return jax.vmap(self.apply_plainly)(theta)
        return blocked(self.cells.plainly_times_columns(theta[:-1])) + self.ones * theta[-1]

    def apply_transpose(self, row_values: jax.Array) -> jax.Array:
        """Return [X, 1]' row_values."""
        if row_values.ndim > 2:
            return jax.vmap(self.apply_transpose)(row_values)
        return self.parts.sum(jnp.append(self.cells.times_rows(row_values), self.ones * row_sum(row_values)))

    def gram_diagonal(self, row_weight: jax.Array) -> jax.Array:
        if row_weight.ndim > 2:
            return jax.vmap(self.gram_diagonal)(row_weight)
        return self.parts.sum(
            jnp.append(self.cells.squares_times_rows(row_weight), self.ones * row_sum(row_weight))
        )

    def count_cells(self, test: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """Return how many cells of each of X's columns pass a test, which zeros must fail."""
        return self.parts.sum(self.cells.count_cells(test))

    def take(self, rows: jax.Array | None) -> jax.Array:
        """Return the rows of [X, 1] with the given flat numbers, or all of them, as a dense matrix."""
        return jnp.pad(self.cells.take(rows), ((0, 0), (0, 1)), constant_values=self.ones)

    def gram(self, weight: jax.Array, rows: jax.Array | None) -> jax.Array:
        """Return [X, 1]' diag(weight) [X, 1], over the rows that `take` would give, on this device."""
        if rows is not None:
            return weighted_gram(weight, self.take(rows))
        if isinstance(self.cells, SmallCells):
            return self.cells.gram(weight, self.ones)
        return repeated_gram(weight, self.take(None))

    def sizes(self) -> Sizes:
        assert not isinstance(self.cells, SmallCells)  # their rows are never sampled
        columns = self.parts.mean(self.cells.column_mean_squares())
        scale = jnp.where(columns > 0, jax.lax.rsqrt(columns * len(columns)), 0)
        return Sizes(columns, self.cells.row_squares(scale))

    def unshifted_gradient(self, gradient: jax.Array) -> jax.Array:
        """Return a gradient in the coordinates of the caller's columns."""
        return gradient.at[..., :-1].add(self.shift * gradient[..., -1:])


def with_centred_intercepts(params: Params, class_shape: tuple[int, ...]) -> Params:
    """Softmax ignores a shift common to all classes, so jlr makes their intercepts sum to zero."""
    if not class_shape:
        return params
    return params._replace(intercept=params.intercept - params.intercept.mean(axis=-1, keepdims=True))
