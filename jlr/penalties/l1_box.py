"""The part of the objective that is not smooth, as the proximal step sees it: the L1 term and bounds."""

from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array


class Bounds(NamedTuple):
    lower: Array
    upper: Array

    def with_free_intercept(self, dtype: np.dtype) -> "Bounds":
        """Return the bounds of theta, given those of the coefficients."""
        return Bounds(
            xp.append(self.lower.astype(dtype), -np.inf), xp.append(self.upper.astype(dtype), np.inf)
        )


class L1Box(NamedTuple):
    """The function sum_j l1_j |x_j - zero_j| on the box [lower, upper].

    It is linear between its kinks, which are those zeros and the box's ends.
    """

    l1: Array
    lower: Array
    upper: Array
    zero: Array | float = 0.0

    @classmethod
    def none(cls, theta: Array) -> "L1Box":
        infinity = xp.full_like(theta, np.inf)
        return cls(xp.zeros(theta.shape[-1], theta.dtype, like=theta), -infinity, infinity)

    def seen_from(self, origin: Array) -> "L1Box":
        """Return the same function of a step from the origin, in which small steps keep their digits."""
        return L1Box(self.l1, self.lower - origin, self.upper - origin, self.zero - origin)

    @property
    def is_smooth(self) -> Array:
        return (self.l1 == 0) & xp.isinf(self.lower) & xp.isinf(self.upper)

    def value(self, x: Array) -> Array:
        return (self.l1 * abs(x - self.zero)).sum()

    def rise(self, step: Array) -> Array:
        """Return value(step) - value(0), to the precision of the step."""
        outwards = xp.where(self.zero > 0, -step, step)
        return (self.l1 * xp.maximum(outwards, -outwards - 2 * abs(self.zero))).sum()

    def clip(self, x: Array) -> Array:
        return xp.clip(x, self.lower, self.upper)

    def slopes(self, x: Array, heading: Array | float) -> Array:
        """Return each term's derivative, on the side of x that its heading points to."""
        return self.l1 * _sign(self._is_above(x, heading), x)

    def steepest(self, x: Array, gradient: Array, change: Array) -> Array:
        """Return the least subgradient, given a smooth part's gradient + change. It is 0 at an optimum.

        The change is added last: the other two nearly cancel, and do so exactly.
        """
        upwards = gradient + self.l1 * _sign(x >= self.zero, x) + change + _unless(x < self.upper, x)
        downwards = gradient + self.l1 * _sign(x > self.zero, x) + change - _unless(x > self.lower, x)
        return xp.minimum(upwards, 0) + xp.maximum(downwards, 0)

    def piece(self, x: Array, heading: Array) -> Bounds:
        """Return the box on which the function stays linear, for a move from x with the given heading."""
        above, bends = self._is_above(x, heading), self.l1 > 0
        return Bounds(
            xp.maximum(self.lower, self.zero - _unless(bends & above, x)),
            xp.minimum(self.upper, self.zero + _unless(bends & ~above, x)),
        )

    def holds(self, x: Array) -> Array:
        """Tell which coordinates sit on a kink."""
        return (x <= self.lower) | (x >= self.upper) | ((x == self.zero) & (self.l1 > 0))

    def _is_above(self, x: Array, heading: Array | float) -> Array:
        return (x > self.zero) | ((x == self.zero) & (heading > 0))


def _sign(is_positive: Array, like: Array) -> Array:
    return xp.where(is_positive, like.dtype.type(1), like.dtype.type(-1))


def _unless(condition: Array, like: Array) -> Array:
    """Return 0, or infinity where the condition fails. XLA vectorises a choice only between constants."""
    return xp.where(condition, like.dtype.type(0), like.dtype.type(np.inf))


def steps_to_edge(box: Bounds, x: Array, direction: Array) -> Array:
    """Return, for each coordinate, the multiple of the direction that takes x to the edge of the box."""
    return xp.where(
        direction == 0, np.inf, xp.maximum((box.lower - x) / direction, (box.upper - x) / direction)
    )
