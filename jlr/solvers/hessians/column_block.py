"""A few columns that may be nearly collinear, with their Hessian kept as a square root.

Forming X'X squares the condition number: it loses the difference between two columns that agree to eight
digits. Two rounds of Cholesky QR keep it: the first makes the columns roughly
orthonormal, and the second factors their Hessian.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, solve_triangular

from jlr.maths.arrays import matmul, square
from jlr.maths.dense import DenseCells
from jlr.maths.design import Design
from jlr.maths.penalty import Kinks
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.hessians.cholesky import Factor, lapack
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import Round

_AS_GOOD_AS_FREE = 1e-7  # a penalty's curvature, over its column's mean square


class ColumnBlock(NamedTuple):
    """The block's columns and the intercept's are `basis` times `triangle`."""

    positions: jax.Array
    basis: Design
    """Roughly orthonormal."""
    triangle: jax.Array

    @classmethod
    def of_weakest(cls, objective: Objective, size: int, axes: Axes) -> "ColumnBlock":
        design, n_columns = objective.design, len(objective.ridge) - 1
        positions = jax.lax.top_k(_priority(objective, axes), size)[1]
        units = jax.nn.one_hot(positions, n_columns, dtype=objective.ridge.dtype)
        columns = jax.vmap(design.cells.times_columns)(units)

        round_ = Round.first(jnp.zeros((), columns.dtype), Axes())._replace(sharp=jnp.array(True))
        factor = Factor.of(design.parts.sum(square(columns.T)), round_)
        basis = solve_triangular(factor.lower, factor.scale[:, None] * columns, lower=True).T
        triangle = block_diag(factor.root(), jnp.ones((), columns.dtype))
        return cls(jnp.append(positions, n_columns), design._replace(cells=DenseCells(basis)), triangle)

    def take(self, values: jax.Array) -> jax.Array:
        return values[..., self.positions]

    def put(self, values: jax.Array, others: jax.Array) -> jax.Array:
        return others.at[..., self.positions].set(values.reshape(*others.shape[:-1], -1))

    def apply(self, theta: jax.Array) -> jax.Array:
        return self.basis.apply(matmul(theta, self.triangle.T))

    def apply_transpose(self, row_values: jax.Array) -> jax.Array:
        return matmul(self.basis.apply_transpose(row_values), self.triangle)

    def own_objective(self, objective: Objective, point: Point) -> Objective:
        """Return an objective with the block's penalty. Its design is the basis."""
        l1, lower, upper, _ = objective.kinks or Kinks.none(point.theta)
        kinks = Kinks(self.take(l1), self.take(lower), self.take(upper))
        return objective._replace(design=self.basis, ridge=self.take(objective.ridge), kinks=kinks)

    def hessian_root(self, own: Objective, point: Point, round_: Round) -> jax.Array:
        """Return R, such that R'R is the Hessian in the block's flattened parameters."""
        assert own.kinks is not None
        n_logits = point.theta.size // point.theta.shape[-1]
        of_basis = Gram().whole(own, point, None, round_).gram
        root = Factor.of(of_basis, round_._replace(sharp=jnp.array(True))).root()
        root = matmul(root.reshape(-1, len(self.triangle)), self.triangle).reshape(root.shape)
        ridge, is_free = (jnp.tile(part, n_logits) for part in (own.ridge, own.ridge + own.kinks.l1 == 0))
        return jnp.vstack([root, jnp.diag(jnp.sqrt(ridge)), _against_drift(root * is_free, round_)])


def _priority(objective: Objective, axes: Axes) -> jax.Array:
    """Rank the columns by how little their penalty holds them, and those that it hardly holds by their fill.

    Measurements can be nearly collinear, as a start and an end time are. Indicators, which are mostly empty,
    are collinear exactly or else far from it. Of equally full columns, the larger comes first.
    """
    design, every_row = objective.design, jnp.ones_like(objective.weight)
    strength = objective.ridge + (0 if objective.kinks is None else objective.kinks.l1**2)
    squares = design.gram_diagonal(every_row)[:-1] / design.total(every_row)
    weakness = jnp.minimum(_AS_GOOD_AS_FREE * squares / axes.smallest(strength[:-1]), 1)
    n_filled = design.count_cells(lambda cells: cells != 0)
    return jnp.where(squares > 0, jnp.log(weakness * n_filled) + jnp.log(squares) / 100, -jnp.inf)


def _against_drift(root: jax.Array, round_: Round) -> jax.Array:
    """Return rows that give exactly collinear columns the usual jitter, lest rounding drive them apart."""
    size = jnp.linalg.norm(root, axis=0)
    _, singular, directions = lapack(
        partial(jnp.linalg.svd, full_matrices=False, compute_uv=True, hermitian=False),
        root * jnp.where(size > 0, 1 / size, 0),
    )
    return (jnp.sqrt(round_.jitter) * (singular < round_.resolution))[:, None] * directions * size
