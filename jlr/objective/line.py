"""The objective along a line. One pass over X sets it up, and each trial step then costs O(n)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.penalty import steps_to_edge
from jlr.objective.point import Objective, Point


class Line(NamedTuple):
    """The function step -> F(origin + step * direction)."""

    objective: Objective
    origin: Point
    direction: jax.Array
    logit_direction: jax.Array
    initial_slope: jax.Array
    """Kinks enter with their mean slope up to step 1, as the test of a proximal step wants."""
    tilt: jax.Array | float = 0.0
    """For rows that are a sample: by how much the slope of all rows exceeds theirs."""

    @classmethod
    def through(
        cls, objective: Objective, origin: Point, gradient: jax.Array, direction: jax.Array
    ) -> "Line":
        slope = (gradient * direction).sum()
        if objective.kinks is not None:
            slope += objective.kinks.seen_from(origin.theta).rise(direction)
        return cls(objective, origin, direction, objective.design.apply(direction), slope)

    def theta(self, step: jax.Array) -> jax.Array:
        theta, kinks = self.origin.theta + step * self.direction, self.objective.kinks
        return theta if kinks is None else kinks.clip(theta)  # against rounding

    def logits(self, step: jax.Array) -> jax.Array:
        return self.origin.logits + step * self.logit_direction

    def value(self, step: jax.Array) -> jax.Array:
        return self.objective.value(self.theta(step), self.logits(step)) + self.tilt * step

    def slope(self, step: jax.Array) -> jax.Array:
        objective, theta = self.objective, self.theta(step)
        residual = objective.residual(self.logits(step), self.origin.negligible)
        _, penalty_slope = jax.jvp(objective.ridge_penalty, (theta,), (self.direction,))
        if objective.kinks is not None:
            penalty_slope += (objective.kinks.slopes(theta, -self.direction) * self.direction).sum()
        return objective.mean(residual * self.logit_direction) + penalty_slope + self.tilt

    def first_kink(self) -> jax.Array:
        """Return the least step at which a coefficient reaches zero or a bound."""
        if self.objective.kinks is None:
            return jnp.full_like(self.initial_slope, jnp.inf)
        piece = self.objective.kinks.piece(self.origin.theta, self.direction)
        return steps_to_edge(piece, self.origin.theta, self.direction).min()

    def newton_step(self) -> jax.Array:
        """Return the minimiser of the quadratic model at the origin, or 1 where the line is straight."""
        objective = self.objective
        bend = objective.mean(
            objective.residual_change(self.origin, self.logit_direction) * self.logit_direction
        )
        step = -self.initial_slope / (bend + 2 * objective.ridge_penalty(self.direction))
        return jnp.where(jnp.isfinite(step) & (step > 0), step, 1)

    def rise(self) -> Callable[[jax.Array], jax.Array]:
        """Return step -> F(step) - F(0).

        Subtracting row by row, before the sum, resolves changes far below the rounding error of F.
        """
        objective = self.objective
        baseline = objective.row_loss(self.origin.logits)
        _, penalty_slope = jax.jvp(objective.ridge_penalty, (self.origin.theta,), (self.direction,))
        penalty_bend = objective.ridge_penalty(self.direction)

        def rise_at(step: jax.Array) -> jax.Array:
            rise = objective.mean(objective.row_loss(self.logits(step)) - baseline)
            if objective.kinks is not None:
                rise += objective.kinks.seen_from(self.origin.theta).rise(step * self.direction)
            return rise + step * (penalty_slope + step * penalty_bend)

        return rise_at
