"""The elastic-net penalty, and the kinks that its L1 term and bounds put in the objective."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array, namespace
from jlr.maths.matrix import column_variance


class ElasticNet(NamedTuple):
    """The penalty sum_j l1_j |coef_j| + l2_j coef_j^2 / 2."""

    l1: Array
    l2: Array

    @classmethod
    def of(cls, strength: Array, l1_ratio: Array, variance: Array) -> "ElasticNet":
        """Return the penalty on the coefficients that columns of the given variance would have at 1."""
        return cls(strength * l1_ratio * variance**0.5, strength * (1 - l1_ratio) * variance)

    def terms(self, coef: Array) -> Array:
        # JAX's abs has derivative 1 at 0; sign(c) c has 0.
        return self.l1 * namespace(coef).sign(coef) * coef + ridge_terms(coef, self.l2)


def ridge_terms(coef: Array, strength: Array) -> Array:
    return strength * coef * coef / 2


def standardizing_variance(X: Any, weight: Array) -> Array:
    """Return the variances that `standardize=True` scales the penalty by."""
    return unit_if_constant(column_variance(X, weight))


def unit_if_constant(variance: Array) -> Array:
    return namespace(variance).where(variance == 0, 1, variance)


class Bounds(NamedTuple):
    lower: Array
    upper: Array


class Kinks(NamedTuple):
    """The function sum_j l1_j |x_j - zero_j| on the box [lower, upper]. It is linear between its kinks."""

    l1: jax.Array
    lower: jax.Array
    upper: jax.Array
    zero: jax.Array | float = 0.0

    @classmethod
    def none(cls, theta: jax.Array) -> "Kinks":
        infinity = jnp.full_like(theta, jnp.inf)
        return cls(jnp.zeros(theta.shape[-1], theta.dtype), -infinity, infinity)

    def seen_from(self, origin: jax.Array) -> "Kinks":
        """Return the same function of a step from the origin, in which small steps keep their digits."""
        return Kinks(self.l1, self.lower - origin, self.upper - origin, self.zero - origin)

    @property
    def is_smooth(self) -> jax.Array:
        return (self.l1 == 0) & jnp.isinf(self.lower) & jnp.isinf(self.upper)

    def value(self, x: jax.Array) -> jax.Array:
        return (self.l1 * jnp.abs(x - self.zero)).sum()

    def rise(self, step: jax.Array) -> jax.Array:
        """Return value(step) - value(0), to the precision of the step."""
        outwards = jnp.where(self.zero > 0, -step, step)
        return (self.l1 * jnp.maximum(outwards, -outwards - 2 * jnp.abs(self.zero))).sum()

    def clip(self, x: jax.Array) -> jax.Array:
        return jnp.clip(x, self.lower, self.upper)

    def slopes(self, x: jax.Array, heading: jax.Array | float) -> jax.Array:
        """Return each term's derivative, on the side of x that its heading points to."""
        return self.l1 * _sign(self._is_above(x, heading), x)

    def steepest(self, x: jax.Array, gradient: jax.Array, change: jax.Array) -> jax.Array:
        """Return the least subgradient, given a smooth part's gradient + change. It is 0 at an optimum.

        The change is added last: the other two nearly cancel, and do so exactly.
        """
        upwards = gradient + self.l1 * _sign(x >= self.zero, x) + change + _unless(x < self.upper, x)
        downwards = gradient + self.l1 * _sign(x > self.zero, x) + change - _unless(x > self.lower, x)
        return jnp.minimum(upwards, 0) + jnp.maximum(downwards, 0)

    def piece(self, x: jax.Array, heading: jax.Array) -> Bounds:
        """Return the box on which the function stays linear, for a move from x with the given heading."""
        above, bends = self._is_above(x, heading), self.l1 > 0
        return Bounds(
            jnp.maximum(self.lower, self.zero - _unless(bends & above, x)),
            jnp.minimum(self.upper, self.zero + _unless(bends & ~above, x)),
        )

    def holds(self, x: jax.Array) -> jax.Array:
        """Tell which coordinates sit on a kink."""
        return (x <= self.lower) | (x >= self.upper) | ((x == self.zero) & (self.l1 > 0))

    def _is_above(self, x: jax.Array, heading: jax.Array | float) -> jax.Array:
        return (x > self.zero) | ((x == self.zero) & (heading > 0))


def _sign(is_positive: jax.Array, like: jax.Array) -> jax.Array:
    return jnp.where(is_positive, jnp.ones_like(like), -1)


def _unless(condition: jax.Array, like: jax.Array) -> jax.Array:
    """Return 0, or infinity where the condition fails. XLA vectorises a choice only between constants."""
    return jnp.where(condition, jnp.zeros_like(like), jnp.inf)


def steps_to_edge(box: Bounds, x: jax.Array, direction: jax.Array) -> jax.Array:
    """Return, for each coordinate, the multiple of the direction that takes x to the edge of the box."""
    return jnp.where(
        direction == 0, jnp.inf, jnp.maximum((box.lower - x) / direction, (box.upper - x) / direction)
    )
