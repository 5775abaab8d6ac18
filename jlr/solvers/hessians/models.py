"""What the loop asks of a model P of the Hessian, and what it tells one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes
from jlr.solvers.point import Objective, Point
from jlr.solvers.stopping import DEFAULT_TOL

_JITTER_EPS = 16  # just above the rounding error of a unit-diagonal Gram matrix
_CALM_JITTER = 5e-11  # rounding in the Hessian, over the jitter, is how far duplicate columns drift apart
_LEAST_SLOPE = 1e-13  # in units of a column's spread; smaller ones count as rounding error


class HessianContext(NamedTuple):
    """What a Hessian model needs to know of the loop. A round is the iterations that one model serves."""

    n_round: Array
    n_blocked: Array
    running: Array
    minimal_jitter: Array
    goal: Array
    axes: Axes
    data_eps: float
    provisional: bool = False

    @classmethod
    def first(cls, goal: Array, axes: Axes, data_eps: float = 0.0) -> "HessianContext":
        """Return the context of a model that is built outside the loop."""
        return cls(np.int32(0), xp.zeros_like(goal), np.True_, np.False_, goal, axes, data_eps)

    @property
    def jitter(self) -> Array:
        """The share of its diagonal to add to a Hessian, so that collinear columns do no harm."""
        least = _JITTER_EPS * float(np.finfo(self.goal.dtype).eps)
        # In float32 data collinear columns differ by rounding, which float64 must not fit as a feature.
        calm = max(least, _CALM_JITTER, self.data_eps / 10)
        return xp.where(self.minimal_jitter, least, calm).astype(self.goal.dtype)

    @property
    def resolution(self) -> float:
        """The share of their spread by which columns must differ, not to count as exactly collinear."""
        return max(15 * float(np.finfo(self.goal.dtype).eps), 3 * self.data_eps, 1e-12)

    @property
    def rounding_curvature(self) -> Array:
        """The share of the diagonal at which only a gradient of rounding error gains less than the goal."""
        dtype = self.goal.dtype
        # A provisional fit stands in for one in float64, so its own rounding error is no excuse.
        eps = 0.0 if self.provisional else max(float(np.finfo(dtype).eps), self.data_eps)
        rounding = max(4 * eps, _LEAST_SLOPE) ** 2
        return rounding / xp.where(self.goal > 1e4 * rounding, self.goal, DEFAULT_TOL[dtype])


class RowModel(NamedTuple):
    """What P assumes of each row. Lanes that share a Gram matrix share the arrays, but not the scalars."""

    curvature: Array
    multiplier: Array | float = 1.0
    """The lane's own factor on the curvature."""
    copies: Array | float = 1.0
    """How many times the row is counted, if P comes from a sample."""
    size: Array | float = 1.0
    size_to_leverage: Array | float = math.inf
    """Times a row's size and weighted curvature, a bound on its share of P's diagonal."""
    remeasure: Callable[[Point], Array] | None = None
    """Gives `curvature` at another point, where P is too rough for its step to give a dual point."""
    relies_on_ridge: Array | bool = False
    """Whether, in all lanes, the gap of such a rough model assumes no curvature but the intercepts'."""
    diagonal: Array | None = None
    """The Hessian's diagonal when P was built. Given in place of `curvature`, which is far larger."""
    precondition: Callable[[Array], Array] | None = None
    """Solves with P, where that is factored."""


class HessianModel(Protocol):
    @property
    def rows(self) -> RowModel: ...

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        """Return the step to the model's minimum, and an estimate of what is left to gain."""

    def flattest_direction(self) -> tuple[Array, Array]:
        """Return a flattest direction, and whether the jitter hides it."""


class HessianBuilder(Protocol):
    """A static rule for making models."""

    def prepare(self, objective: Objective, axes: Axes) -> Any:
        """Return what every `build` for this X can reuse."""

    def build(
        self, objective: Objective, point: Point, prepared: Any, context: HessianContext
    ) -> HessianModel: ...


def where_curved(curved: Array, direction: Array, point: Point, gradient: Array) -> Array:
    """Give coordinates without curvature the step that would bring a straight objective to zero."""
    return xp.where(curved, direction, xp.where(gradient == 0, 0, -point.plausible_gain / gradient))
