"""What the loop asks of a model P of the Hessian, and what it tells one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.stopping import default_tol

_JITTER_EPS = 16  # just above the rounding error of a unit-diagonal Gram matrix
_CALM_JITTER = 1e-11  # rounding in the gradient, over the jitter, is how far duplicate columns drift apart
_LEAST_SLOPE = 1e-13  # in units of a column's spread; smaller ones count as rounding error


class Round(NamedTuple):
    """What a preconditioner needs to know of the loop."""

    number: jax.Array
    n_blocked: jax.Array
    running: jax.Array
    sharp: jax.Array
    goal: jax.Array
    axes: Axes
    data_eps: float
    provisional: bool = False

    @classmethod
    def first(cls, goal: jax.Array, axes: Axes, data_eps: float = 0.0) -> "Round":
        """Return the round of a model that is built outside the loop."""
        return cls(
            jnp.int32(0), jnp.zeros_like(goal), jnp.array(True), jnp.array(False), goal, axes, data_eps
        )

    @property
    def jitter(self) -> jax.Array:
        """The share of its diagonal to add to a Hessian, so that collinear columns do no harm."""
        least = _JITTER_EPS * float(jnp.finfo(self.goal.dtype).eps)
        # In float32 data collinear columns differ by rounding, which float64 must not fit as a feature.
        calm = max(least, _CALM_JITTER, self.data_eps / 10)
        return jnp.where(self.sharp, least, calm).astype(self.goal.dtype)

    @property
    def resolution(self) -> float:
        """The share of their spread by which columns must differ, not to count as exactly collinear."""
        return max(15 * float(jnp.finfo(self.goal.dtype).eps), 3 * self.data_eps, 1e-12)

    @property
    def rounding_curvature(self) -> jax.Array:
        """The share of the diagonal at which only a gradient of rounding error gains less than the goal."""
        dtype = self.goal.dtype
        # A provisional fit stands in for one in float64, so its own rounding error is no excuse.
        eps = 0.0 if self.provisional else max(float(jnp.finfo(dtype).eps), self.data_eps)
        rounding = max(4 * eps, _LEAST_SLOPE) ** 2
        return rounding / jnp.where(self.goal > 1e4 * rounding, self.goal, default_tol(dtype))


class RowModel(NamedTuple):
    """What P assumes of each row. Lanes that share a Gram matrix share the arrays, but not the scalars."""

    curvature: jax.Array
    multiplier: jax.Array | float = 1.0
    """The lane's own factor on the curvature."""
    copies: jax.Array | float = 1.0
    """How many times the row is counted, if P comes from a sample."""
    size: jax.Array | float = 1.0
    size_to_leverage: jax.Array | float = math.inf
    """Times a row's size and weighted curvature, a bound on its share of P's diagonal."""
    remeasure: Callable[[Point], jax.Array] | None = None
    """Gives `curvature` at another point, where P is too rough for its step to give a dual point."""
    relies_on_ridge: jax.Array | bool = False
    """Whether, in all lanes, the gap of such a rough model assumes no curvature but the intercepts'."""


class HessianModel(Protocol):
    @property
    def rows(self) -> RowModel: ...

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the step to the model's minimum, and an estimate of what is left to gain."""

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        """Return a flattest direction, and whether the jitter hides it."""


class Preconditioner(Protocol):
    """A static rule for making models."""

    def prepare(self, objective: Objective, axes: Axes) -> Any:
        """Return what every `build` for this X can reuse."""

    def build(self, objective: Objective, point: Point, prepared: Any, round_: Round) -> HessianModel: ...


def where_curved(curved: jax.Array, direction: jax.Array, point: Point, gradient: jax.Array) -> jax.Array:
    """Give coordinates without curvature the step that would bring a straight objective to zero."""
    return jnp.where(curved, direction, jnp.where(gradient == 0, 0, -point.value / gradient))
