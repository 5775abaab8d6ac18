"""Bounds on what is left to gain that need no Hessian matrix, and so hold however the columns are related.

The difference of two nearly equal columns has hardly any curvature, so a tiny gradient can hide a large gain.
Only the penalty limits that gain: a ridge by its own curvature, and an L1 term by how far it lets the
coefficients travel. Both bounds are duality gaps; see docs/method.md. A column with neither must bring its
gradient down to rounding error.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.penalty import Kinks
from jlr.objective.point import Objective, Point
from jlr.solvers.hessians.centring import Centring
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.class_groups import class_confusion
from jlr.solvers.hessians.models import Round, where_curved
from jlr.solvers.stopping import SAFETY_FACTOR


class RidgeBound(NamedTuple):
    """F - F* <= sum_j g_j^2 / (2 ridge_j), for the gradient g at the best intercepts."""

    centring: Centring
    least_curvature: jax.Array
    intercepts: Factor | None
    """Their Hessian, where there is one for each class."""

    @classmethod
    def of(cls, objective: Objective, point: Point, centring: Centring, round_: Round) -> "RidgeBound":
        ridge, diagonal = objective.ridge, centring.diagonal
        least = jnp.where(ridge > 0, ridge, round_.rounding_curvature * diagonal)
        least = least.at[..., -1].set(diagonal[..., -1])
        if not objective.family.class_shape:
            return cls(centring, least, None)
        confusion = objective.design.ones * class_confusion(objective, point)
        return cls(centring, least, Factor.of(jnp.diag(confusion.sum(axis=1)) - confusion, round_))

    def decrease(self, point: Point, gradient: jax.Array) -> jax.Array:
        centred, least = self.centring.centred_gradient(gradient), self.least_curvature
        boldest = where_curved(least > 0, -centred / least, point, centred)
        if self.intercepts is not None:
            together = -self.intercepts.solve(gradient[:, -1])
            boldest = boldest.at[:, -1].set(jnp.where(self.intercepts.scale > 0, together, boldest[:, -1]))
        return -(centred * boldest).sum() / 2


class SubgradientBound(NamedTuple):
    """What a quadratic model with kinks has left to gain, given its least subgradient s. Vectors are flat.

    Each coordinate counts in the way that asks less of it: by s^2 / (2 curvature), or by v = |s| / l1.
    Dividing the residuals by 1 + max v makes them a dual point, whose gap is s . theta + v L1 + v^2 F.
    """

    per_square: jax.Array
    per_size: jax.Array
    theta: jax.Array
    """Of the coordinates that count by v."""
    l1_term: jax.Array
    value: jax.Array

    @classmethod
    def of(
        cls, kinks: Kinks, least_curvature: jax.Array, value: jax.Array, goal: jax.Array
    ) -> "SubgradientBound":
        l1_term = kinks.value(jnp.zeros_like(least_curvature))
        allowed_by_l1 = kinks.l1 * jnp.minimum(goal * value / l1_term, jnp.sqrt(goal))
        allowed_by_curvature = jnp.sqrt(least_curvature * (goal * value / len(least_curvature)))
        by_l1 = allowed_by_l1 > 10 * allowed_by_curvature  # a maximum falls more slowly than a sum
        per_square = jnp.where(by_l1 | (least_curvature == 0), 0, 0.5 / least_curvature)
        return cls(per_square, jnp.where(by_l1, 1 / kinks.l1, 0), -kinks.zero * by_l1, l1_term, value)

    def remainder(self, subgradient: jax.Array) -> jax.Array:
        v = (jnp.abs(subgradient) * self.per_size).max()
        summed = (subgradient * (self.per_square * subgradient + self.theta / SAFETY_FACTOR)).sum()
        return summed + v * (self.l1_term + v * self.value) / SAFETY_FACTOR


def rounding_hides_gain(objective: Objective, point: Point, diagonal: jax.Array, round_: Round) -> jax.Array:
    """Tell whether some column's penalty is too weak to outweigh the rounding error of its gradient.

    A difference from another column may then be both lost in this precision and worth fitting.
    """
    noise = point.eps**2 * diagonal
    is_held = 16 * objective.ridge * round_.goal >= noise
    if objective.kinks is not None:
        is_held |= objective.kinks.l1**2 >= noise * point.value
    return ~is_held[..., :-1].all()
