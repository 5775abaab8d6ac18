"""The Hessian model that is one factored matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jlr.maths.arrays import matmul
from jlr.maths.design import Sizes
from jlr.objective.point import Objective, Point
from jlr.solvers.hessians.gram import FromGram
from jlr.solvers.hessians.models import Round, RowModel, where_curved


class Factor(NamedTuple):
    """P = diag(1 / scale) L L' diag(1 / scale), without the coordinates whose scale is 0."""

    lower: jax.Array
    scale: jax.Array
    jitter: jax.Array

    @classmethod
    def of(cls, hessian: jax.Array, round_: Round, kept: jax.Array | bool = True) -> "Factor":
        """Factor at unit diagonal, with the least jitter that makes collinear columns factor."""
        diagonal = jnp.diagonal(hessian)
        scale = jnp.where(kept & (diagonal != 0), jax.lax.rsqrt(diagonal), 0)
        scaled, identity = hessian * scale * scale[:, None], jnp.eye(len(scale), dtype=bool)

        def failed(attempt: tuple[jax.Array, jax.Array]) -> jax.Array:
            lower, jitter = attempt
            return round_.running & jnp.isnan(lower[-1, -1]) & (jitter < 1)

        def retry(attempt: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            jitter = jnp.where(failed(attempt), 8 * attempt[1], attempt[1])
            jittered = jnp.where(identity, 1 + jitter, scaled)
            return lapack(partial(jax.lax.linalg.cholesky, symmetrize_input=False), jittered.T), jitter

        untried = jnp.full_like(hessian, jnp.nan), round_.jitter / 8
        lower, jitter = jax.lax.while_loop(lambda attempt: round_.axes.any(failed(attempt)), retry, untried)
        return cls(lower, scale, jitter)

    @classmethod
    def of_root(cls, root: jax.Array, kept: jax.Array) -> "Factor":
        """Factor root' root without forming it, which keeps twice the digits. It must have full rank."""
        size = jnp.linalg.norm(root, axis=0)
        scale = jnp.where(kept & (size > 0), 1 / size, 0)
        scaled = jnp.vstack([root * scale, jnp.diag(scale == 0)])
        return cls(lapack(partial(jnp.linalg.qr, mode="r"), scaled).T, scale, jnp.zeros_like(size[0]))

    @property
    def size(self) -> jax.Array:
        """The square root of P's diagonal, and 0 for the coordinates that are left out."""
        return jnp.where(self.scale > 0, 1 / self.scale, 0)

    def root(self) -> jax.Array:
        """Return R, such that P = R'R."""
        return self.lower.T * self.size

    def solve(self, vector: jax.Array) -> jax.Array:
        return self.scale * lapack(_solve, self.lower, self.scale * vector)

    def last_row_and_diagonal(self) -> tuple[jax.Array, jax.Array]:
        size = self.size
        return matmul(self.lower, self.lower[-1]) * size * size[-1], size * size

    def flattest_direction(self, ridge: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return a flattest direction, by inverse iteration, and whether the jitter hides it."""
        direction = jnp.where(
            self.scale > 0, jnp.cos(jnp.arange(len(self.scale), dtype=self.scale.dtype) ** 2), 0
        )
        for _ in range(3):
            direction = lapack(_solve, self.lower, direction / jnp.linalg.norm(direction))
        growth = jnp.linalg.norm(direction)
        direction = self.scale * direction / growth
        # Collinear indicators under a weak penalty are flat, but that penalty is known, and in plain sight.
        held_by_penalty = (ridge * direction * direction).sum() > self.jitter / 2
        return direction, (self.jitter * growth > 0.3) & ~held_by_penalty


def _solve(lower: jax.Array, vector: jax.Array) -> jax.Array:
    return cho_solve((lower, True), vector)


def lapack(function: Callable[..., Any], *arguments: jax.Array) -> Any:
    """On several CPU devices, take the lanes one by one. See `ONE_BATCH_AT_A_TIME` for the reason."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return function(*arguments)
    in_turn = jax.custom_batching.sequential_vmap(function)
    return jax.lax.platform_dependent(*arguments, cpu=in_turn, default=function)


class CholeskyModel(NamedTuple):
    objective: Objective
    factor: Factor
    rows: RowModel

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        flat = gradient.ravel()
        direction = where_curved(self.factor.scale > 0, -self.factor.solve(flat), point, flat)
        return self.objective.balance(direction.reshape(gradient.shape)), -(flat * direction).sum() / 2

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        class_shape = self.objective.family.class_shape
        direction, hidden = self.factor.flattest_direction(jnp.tile(self.objective.ridge, class_shape or 1))
        return direction.reshape(*class_shape, -1), hidden


@dataclass(frozen=True)
class Cholesky(FromGram):
    def build(self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round) -> CholeskyModel:
        hessian = self.gram.whole(objective, point, sizes, round_)
        return CholeskyModel(objective, Factor.of(hessian.matrix(), round_), hessian.rows)
