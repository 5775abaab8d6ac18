"""The solver vmapped over folds and sigmas, so that all lanes share each pass over X."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array
from jlr.maths.design import DenseDesign
from jlr.objective.point import Objective
from jlr.solvers.axes import FOLD, SIGMA
from jlr.solvers.loop import Method, Solution, solve
from jlr.solvers.progress import Stopping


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


def solve_lanes(
    design: DenseDesign, y: Array, offset: Array | None, lanes: Lanes, tol: Array, method: Method
) -> Solution:
    """Return a solution whose leading axes are (f, s)."""
    offset = jnp.zeros_like(y) if offset is None else offset

    def solve_lane(lane: Lanes) -> Solution:
        ridge = jnp.pad(lane.sigma * lane.penalty_weight, (0, 1))
        objective = Objective(design, y, lane.weight, offset, ridge)
        return solve(objective, lane.theta, Stopping(tol, lane.max_iter), method)

    over_sigmas = jax.vmap(solve_lane, in_axes=(Lanes(None, None, 0, 0, 0),), axis_name=SIGMA)
    return jax.vmap(over_sigmas, in_axes=(Lanes(0, 0, None, 0, 0),), axis_name=FOLD)(lanes)
