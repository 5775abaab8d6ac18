"""The objective along a line. One pass over X sets it up, and each trial step then costs O(n)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.objective.point import Objective, Point


class Line(NamedTuple):
    """The function step -> F(origin + step * direction)."""

    objective: Objective
    origin: Point
    direction: jax.Array
    logit_direction: jax.Array
    initial_slope: jax.Array

    @classmethod
    def through(
        cls, objective: Objective, origin: Point, gradient: jax.Array, direction: jax.Array
    ) -> "Line":
        return cls(
            objective, origin, direction, objective.design.apply(direction), (gradient * direction).sum()
        )

    def theta(self, step: jax.Array) -> jax.Array:
        return self.origin.theta + step * self.direction

    def logits(self, step: jax.Array) -> jax.Array:
        return self.origin.logits + step * self.logit_direction

    def value(self, step: jax.Array) -> jax.Array:
        objective = self.objective
        return objective.mean(objective.row_loss(self.logits(step))) + objective.penalty(self.theta(step))

    def slope(self, step: jax.Array) -> jax.Array:
        objective = self.objective
        residual = objective.residual(self.logits(step), self.origin.negligible)
        _, penalty_slope = jax.jvp(objective.penalty, (self.theta(step),), (self.direction,))
        return objective.mean(residual * self.logit_direction) + penalty_slope

    def newton_step(self) -> jax.Array:
        """Return the minimiser of the quadratic model at the origin, or 1 where the line is straight."""
        objective = self.objective
        row_curvature = objective.curvature(self.origin) * self.logit_direction * self.logit_direction
        step = -self.initial_slope / (objective.mean(row_curvature) + 2 * objective.penalty(self.direction))
        return jnp.where(jnp.isfinite(step) & (step > 0), step, 1)

    def rise(self) -> Callable[[jax.Array], jax.Array]:
        """Return step -> F(step) - F(0).

        Subtracting row by row, before the sum, resolves changes far below the rounding error of F.
        """
        objective = self.objective
        baseline = objective.row_loss(self.origin.logits)
        _, penalty_slope = jax.jvp(objective.penalty, (self.origin.theta,), (self.direction,))
        penalty_bend = objective.penalty(self.direction)

        def rise_at(step: jax.Array) -> jax.Array:
            loss_rise = objective.mean(objective.row_loss(self.logits(step)) - baseline)
            return loss_rise + step * (penalty_slope + step * penalty_bend)

        return rise_at
