"""The solver vmapped over folds and sigmas, so that all lanes share each pass over X."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, TypeAlias

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array
from jlr.maths.design import Design
from jlr.maths.family import Family
from jlr.maths.penalty import Bounds, Kinks
from jlr.objective.point import Objective
from jlr.solvers.axes import FOLD, SIGMA, Axes
from jlr.solvers.loop import Solution, solve
from jlr.solvers.progress import Stopping
from jlr.solvers.state import Method


class Staged(NamedTuple):
    """What all lanes have in common, with the rows padded and in blocks."""

    family: Family
    design: Design
    y: Array
    offset: Array | None
    bounds: Bounds | None
    """Shaped like theta; None for a smooth objective, one without L1 terms too."""


class Lanes(NamedTuple):
    """A grid of f folds by s sigmas."""

    weight: Array
    """(f, n), each row summing to 1."""
    penalty: Any
    """An `ElasticNet` of shape (f, d), for a sigma of 1."""
    sigma: Array
    """(s,)"""
    theta: Array
    """(f, s, ..., d + 1), where each lane starts."""
    max_iter: Array
    """(f, s)"""


_LaneSolver: TypeAlias = Callable[[Lanes], Solution]


def solve_lanes(staged: Staged, lanes: Lanes, tol: Array, method: Method) -> Solution:
    """Return a solution whose leading axes are (f, s)."""
    family, design, y, offset, bounds = staged
    offset = jnp.zeros((*family.class_shape, *y.shape), y.dtype) if offset is None else offset

    n_folds, n_sigmas = lanes.max_iter.shape
    names = tuple(name for name, size in ((FOLD, n_folds), (SIGMA, n_sigmas)) if size > 1)
    method = replace(method, axes=Axes(names))

    def solve_lane(lane: Lanes) -> Solution:
        l1, ridge = (jnp.pad(lane.sigma * weight, (0, 1)) for weight in lane.penalty)
        kinks = None if bounds is None else Kinks(l1, *bounds)
        objective = Objective(family, design, y, lane.weight, offset, ridge, kinks)
        return solve(objective, lane.theta, Stopping(tol, lane.max_iter), method)

    over_sigmas = _over(solve_lane, SIGMA, n_sigmas, Lanes(None, None, 0, 0, 0))
    return _without_derivative(_over(over_sigmas, FOLD, n_folds, Lanes(0, 0, None, 0, 0))(lanes))


def _over(solver: _LaneSolver, name: str, size: int, in_axes: Any) -> _LaneSolver:
    """Vmap a solver. A lone lane skips vmap, and so traces and runs faster."""
    if size > 1:
        return jax.vmap(solver, in_axes=(in_axes,), axis_name=name)

    def solve_alone(lanes: Lanes) -> Solution:
        lane = Lanes(
            *(field if axis is None else _first(field) for field, axis in zip(lanes, in_axes, strict=True))
        )
        return jax.tree.map(lambda leaf: leaf[None], solver(lane))

    return solve_alone


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], tree)


@jax.custom_jvp
def _without_derivative(solution: Solution) -> Solution:
    return solution


@_without_derivative.defjvp
def _refuse_derivative(primals: object, tangents: object) -> NoReturn:
    # Forward mode would run, and return the derivative of the iterations in place of the optimum's.
    raise NotImplementedError(
        "jlr cannot differentiate through a fit. Wrap its inputs in jax.lax.stop_gradient."
    )
