"""The solver vmapped over folds and sigmas, so that all lanes share each pass over X."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, NoReturn, TypeAlias

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array
from jlr.maths.design import DenseDesign
from jlr.objective.point import Objective
from jlr.solvers.axes import FOLD, SIGMA, Axes
from jlr.solvers.loop import Solution, solve
from jlr.solvers.progress import Stopping
from jlr.solvers.state import Method


class Lanes(NamedTuple):
    """A grid of f folds by s sigmas."""

    weight: Array
    """(f, n), each row summing to 1."""
    penalty_weight: Array
    """(f, d)"""
    sigma: Array
    """(s,)"""
    theta: Array
    """(f, s, d + 1), where each lane starts."""
    max_iter: Array
    """(f, s)"""


_LaneSolver: TypeAlias = Callable[[Lanes], Solution]


def solve_lanes(
    design: DenseDesign, y: Array, offset: Array | None, lanes: Lanes, tol: Array, method: Method
) -> Solution:
    """Return a solution whose leading axes are (f, s)."""
    offset = jnp.zeros_like(y) if offset is None else offset

    n_folds, n_sigmas = lanes.max_iter.shape
    names = tuple(name for name, size in ((FOLD, n_folds), (SIGMA, n_sigmas)) if size > 1)
    method = replace(method, axes=Axes(names))

    def solve_lane(lane: Lanes) -> Solution:
        ridge = jnp.pad(lane.sigma * lane.penalty_weight, (0, 1))
        objective = Objective(design, y, lane.weight, offset, ridge)
        return solve(objective, lane.theta, Stopping(tol, lane.max_iter), method)

    over_sigmas = _over(solve_lane, SIGMA, n_sigmas, Lanes(None, None, 0, 0, 0))
    return _without_derivative(_over(over_sigmas, FOLD, n_folds, Lanes(0, 0, None, 0, 0))(lanes))


def _over(solver: _LaneSolver, name: str, size: int, in_axes: Lanes) -> _LaneSolver:
    """Vmap a solver. A lone lane skips vmap, and so traces and runs faster."""
    if size > 1:
        return jax.vmap(solver, in_axes=(in_axes,), axis_name=name)

    def solve_alone(lanes: Lanes) -> Solution:
        lane = Lanes(
            *(field if axis is None else field[0] for field, axis in zip(lanes, in_axes, strict=True))
        )
        return jax.tree.map(lambda leaf: leaf[None], solver(lane))

    return solve_alone


@jax.custom_jvp
def _without_derivative(solution: Solution) -> Solution:
    return solution


@_without_derivative.defjvp
def _refuse_derivative(primals: object, tangents: object) -> NoReturn:
    # Forward mode would run, and return the derivative of the iterations in place of the optimum's.
    raise NotImplementedError(
        "jlr cannot differentiate through a fit. Wrap its inputs in jax.lax.stop_gradient."
    )
