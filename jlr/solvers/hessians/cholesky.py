"""The Hessian model that is one factored matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.linalg import cholesky, cholesky_solve, prepare_solves, qr_triangle
from jlr.designs.design import Sizes
from jlr.solvers.hessians.gram import FromGram
from jlr.solvers.hessians.models import HessianContext, RowModel, where_curved
from jlr.solvers.point import Objective, Point


class Factor(NamedTuple):
    """P = diag(1 / scale) L L' diag(1 / scale), without the coordinates whose scale is 0."""

    lower: Array
    scale: Array
    jitter: Array
    prepared: Array | None
    """See `prepare_solves`."""

    @classmethod
    def of(
        cls, hessian: Array, context: HessianContext, kept: Array | bool = True, is_reused: bool = True
    ) -> "Factor":
        """Factor at unit diagonal, with the least jitter that makes collinear columns factor."""
        diagonal = xp.diagonal(hessian)
        scale = xp.where(kept & (diagonal != 0), xp.rsqrt(diagonal), 0)
        scaled, identity = hessian * scale * scale[:, None], xp.eye(len(scale), dtype=bool, like=scale)

        def failed(attempt: tuple[Array, Array]) -> Array:
            lower, jitter = attempt
            return context.running & xp.isnan(lower[-1, -1]) & (jitter < 1)

        def retry(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
            jitter = xp.where(failed(attempt), 8 * attempt[1], attempt[1])
            jittered = xp.where(identity, 1 + jitter, scaled)
            return cholesky(jittered), jitter

        untried = xp.full_like(hessian, np.nan), context.jitter / 8
        lower, jitter = xp.while_loop(lambda attempt: context.axes.any(failed(attempt)), retry, untried)
        return cls(lower, scale, jitter, prepare_solves(lower, is_reused))

    @classmethod
    def of_root(cls, root: Array, kept: Array) -> "Factor":
        """Factor root' root without forming it, which keeps twice the digits. It must have full rank."""
        size = xp.norm(root, axis=0)
        scale = xp.where(kept & (size > 0), 1 / size, 0)
        lower = qr_triangle(xp.concatenate([root * scale, xp.diag((scale == 0).astype(scale.dtype))])).T
        return cls(lower, scale, xp.zeros_like(size[0]), prepare_solves(lower))

    @property
    def size(self) -> Array:
        """The square root of P's diagonal, and 0 for the coordinates that are left out."""
        return xp.where(self.scale > 0, 1 / self.scale, 0)

    def root(self) -> Array:
        """Return R, such that P = R'R."""
        return self.lower.T * self.size

    def solve(self, vector: Array) -> Array:
        return self.scale * cholesky_solve(self.lower, self.prepared, self.scale * vector)

    def last_row_and_diagonal(self) -> tuple[Array, Array]:
        size = self.size
        return xp.matmul(self.lower, self.lower[-1]) * size * size[-1], size * size

    def flattest_direction(self, ridge: Array) -> tuple[Array, Array]:
        """Return a flattest direction, by inverse iteration, and whether the jitter hides it."""
        direction = xp.where(
            self.scale > 0, xp.cos(xp.arange(len(self.scale), dtype=self.scale.dtype) ** 2), 0
        )
        for _ in range(3):
            direction = cholesky_solve(self.lower, self.prepared, direction / xp.norm(direction))
        growth = xp.norm(direction)
        direction = self.scale * direction / growth
        # Collinear indicators under a weak penalty are flat, but that penalty is known, and in plain sight.
        held_by_penalty = (ridge * direction * direction).sum() > self.jitter / 2
        return direction, (self.jitter * growth > 0.3) & ~held_by_penalty


class CholeskyModel(NamedTuple):
    objective: Objective
    factor: Factor
    rows: RowModel

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        flat = gradient.ravel()
        direction = where_curved(self.factor.scale > 0, -self.factor.solve(flat), point, flat)
        return self.objective.centre_classes(direction.reshape(gradient.shape)), -(flat * direction).sum() / 2

    def flattest_direction(self) -> tuple[Array, Array]:
        logit_shape = self.objective.loss.logit_shape
        direction, hidden = self.factor.flattest_direction(
            xp.tile(self.objective.ridge, self.objective.loss.n_logits)
        )
        return direction.reshape(*logit_shape, -1), hidden


@dataclass(frozen=True)
class Cholesky(FromGram):
    def build(
        self, objective: Objective, point: Point, sizes: Sizes | None, context: HessianContext
    ) -> CholeskyModel:
        hessian = self.gram.whole(objective, point, sizes, context)
        factor = Factor.of(hessian.matrix(), context)
        rows = hessian.rows._replace(
            precondition=lambda vector: factor.solve(vector.ravel()).reshape(vector.shape)
        )
        return CholeskyModel(objective, factor, rows)
