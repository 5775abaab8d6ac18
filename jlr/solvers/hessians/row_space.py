"""The Hessian of wide data, factored through an n x n matrix by Woodbury's identity."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import matmul
from jlr.maths.design import Design
from jlr.objective.point import Objective
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.models import Round


class RowFactor(NamedTuple):
    """P = R + X' C X, with the inverse R^-1 - R^-1 X' C^1/2 (I + C^1/2 X R^-1 X' C^1/2)^-1 C^1/2 X R^-1."""

    inner: Factor
    root_curvature: jax.Array
    scale: jax.Array
    """R^-1/2"""

    @classmethod
    def of(cls, objective: Objective, curvature: jax.Array, round_: Round) -> "RowFactor":
        row_weight = objective.weight * curvature
        # The identity subtracts, so R must be large enough to leave digits for the difference.
        least = jnp.sqrt(jnp.finfo(curvature.dtype).eps) * objective.design.gram_diagonal(row_weight)
        ridge = jnp.maximum(objective.ridge, least)
        scale, root = jnp.where(ridge > 0, jax.lax.rsqrt(ridge), 0), jnp.sqrt(row_weight)
        rows = objective.design.take(None) * root.reshape(-1, 1) * scale
        inner = matmul(rows, rows.T) + jnp.eye(len(rows), dtype=rows.dtype)
        return cls(Factor.of(inner, round_._replace(sharp=jnp.array(True))), root, scale)

    def solve(self, vector: jax.Array, design: Design) -> jax.Array:
        root, inverse = self.root_curvature, self.scale * self.scale
        by_row = self.inner.solve((root * design.apply(inverse * vector)).ravel())
        return inverse * (vector - design.apply_transpose(root * by_row.reshape(root.shape)))

    def flattest_direction(self, ridge: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(self.scale), jnp.array(False)
