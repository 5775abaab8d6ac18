"""A cheap start for many small problems: bare Newton steps in float32.

On them a line search and a certificate cost more than the step. Nothing here is trusted: the loop judges
the result, and usually needs one iteration.
"""

import jax
import jax.numpy as jnp

from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.cholesky import Factor
from jlr.solvers.gram import Gram
from jlr.solvers.models import Round


def warm_up(
    objective: Objective, theta: jax.Array, steps_per_hessian: tuple[int, ...], axes: Axes
) -> jax.Array:
    """Return where the steps lead, or theta if they do not settle."""
    rough: Objective = jax.tree.map(_narrowed, objective)
    zero = jnp.zeros((), jnp.float32)
    round_ = Round(jnp.int32(0), zero, jnp.array(True), jnp.array(False), zero, axes, 0.0)

    def at(theta: jax.Array) -> Point:
        return Point(theta, rough.design.apply(theta) + rough.offset, zero)

    def use_hessian(
        carry: tuple[Point, jax.Array], n_steps: jax.Array
    ) -> tuple[tuple[Point, jax.Array], jax.Array]:
        factor = Factor.of(Gram().whole(rough, carry[0], None, round_).matrix(), round_)

        def step(_: jax.Array, carry: tuple[Point, jax.Array]) -> tuple[Point, jax.Array]:
            gradient = rough.gradient(carry[0]).ravel()
            newton = factor.solve(gradient)
            return at(carry[0].theta - rough.balance(newton.reshape(theta.shape))), (gradient * newton).sum()

        carry = jax.lax.fori_loop(0, n_steps, step, carry)
        return carry, carry[1]

    (point, _), decrements = jax.lax.scan(
        use_hessian, (at(_narrowed(theta)), zero), jnp.array(steps_per_hessian)
    )
    return jnp.where(decrements[-1] < 0.01, point.theta.astype(theta.dtype), theta)


def _narrowed(array: jax.Array) -> jax.Array:
    return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
