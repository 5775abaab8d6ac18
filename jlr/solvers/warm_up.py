"""A cheap start for many small problems: bare Newton steps in float32.

On them a line search and a certificate cost more than the step. Nothing here is trusted: the loop judges
the result, and usually needs one iteration.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import Round


class WarmUp(NamedTuple):
    steps_per_hessian: tuple[int, ...]
    is_pooled: bool = False
    """Whether two-class lanes on one X use the mean of their Hessians, which suits resamples."""

    def run(self, objective: Objective, theta: jax.Array, axes: Axes) -> jax.Array:
        """Return where the steps lead, or theta if they do not settle."""
        rough: Objective = jax.tree.map(_narrowed, objective)
        zero = jnp.zeros((), jnp.float32)
        round_ = Round.first(zero, axes)

        def at(theta: jax.Array) -> Point:
            return Point(theta, rough.design.apply(theta) + rough.offset, zero)

        def use_hessian(point: Point, n_steps: jax.Array) -> tuple[Point, jax.Array]:
            factor = Factor.of(self._hessian(rough, point, round_), round_)

            def step(_: jax.Array, carry: tuple[Point, jax.Array]) -> tuple[Point, jax.Array]:
                gradient = rough.gradient(carry[0]).ravel()
                newton = factor.solve(gradient) * (gradient != 0)  # a resample may lack a column altogether
                moved = carry[0].theta - rough.balance(newton.reshape(theta.shape))
                return at(moved), (gradient * newton).sum()

            return jax.lax.fori_loop(0, n_steps, step, (point, zero))

        point, decrements = jax.lax.scan(use_hessian, at(_narrowed(theta)), jnp.array(self.steps_per_hessian))
        return jnp.where(decrements[-1] < 0.01, point.theta.astype(theta.dtype), theta)

    def _hessian(self, objective: Objective, point: Point, round_: Round) -> jax.Array:
        if not self.is_pooled:
            return Gram().whole(objective, point, None, round_).matrix()
        row_weight = jnp.nan_to_num(objective.weight * objective.curvature(point))  # one lane may be invalid
        pooled = objective._replace(weight=round_.axes.mean(row_weight))
        return Gram().of_one_logit(pooled, jnp.ones_like(pooled.weight), None, round_).matrix()


def _narrowed(array: jax.Array) -> jax.Array:
    return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
