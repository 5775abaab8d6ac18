"""The solver vmapped over folds and sigmas, so that all lanes share each pass over X."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax
from jlr.backend.axes import Axes
from jlr.backend.lanes import FOLD, SIGMA
from jlr.designs.design import Design
from jlr.losses.loss import Loss
from jlr.penalties.l1_box import Bounds, L1Box
from jlr.solvers.hessians.row_space import InRowSpan
from jlr.solvers.loop import Solution, solve
from jlr.solvers.point import Objective
from jlr.solvers.state import Method
from jlr.solvers.stopping import Stopping


class Staged(NamedTuple):
    """The data, laid out as the design has its rows. X, y and the offset may each have an axis of folds."""

    loss: Loss
    design: Design
    y: Array
    offset: Array | None
    bounds: Bounds | None
    """Shaped like theta; None for a smooth objective, one without L1 terms too."""

    def fold_axes(self) -> Any:
        """Return the `in_axes` of a vmap over the folds."""

        def axis(array: Array | None, own_axes: int) -> Any:
            return 0 if array is not None and array.ndim > own_axes else None

        of_x, of_offset = axis(self.design.shift, 1), axis(self.offset, 2 + len(self.loss.logit_shape))
        design = self.design._replace(cells=of_x, shift=of_x, ones=None)  # type: ignore[attr-defined]
        return Staged(None, design, axis(self.y, 2 + len(self.loss.target_shape)), of_offset, None)  # type: ignore[arg-type]


class Lanes(NamedTuple):
    """A grid of f folds, or separate problems, by s sigmas."""

    weight: Array
    """(f, n), each row summing to 1."""
    penalty: Any
    """An `ElasticNet` of shape (f, d), for a sigma of 1."""
    sigma: Array
    """(s,)"""
    start: Any
    """What the task starts from, with the leading axes (f, s). For `minimise` that is theta."""
    max_iter: Array
    """(f, s)"""
    stop_flag: Array | None = None
    """See `Stopping`."""
    custom_penalty: Any = None
    """A user's own. It takes the place, and the strength, of the ridge."""


LaneTask: TypeAlias = Callable[[Objective, Lanes, Array, Method], Any]
"""What is done in one lane, given its objective, its entries of the lanes, the tolerance and the method."""


def minimise(objective: Objective, lane: Lanes, tol: Array, method: Method) -> Solution:
    solution = solve(
        *xp.stop_gradient((objective, lane.start, Stopping(tol, lane.max_iter, lane.stop_flag))), method
    )
    if not is_jax(solution.theta):
        return solution
    from jlr.solvers.implicit import with_derivative  # it imports JAX

    return with_derivative(objective, solution, isinstance(method.preconditioner, InRowSpan))


def in_lanes(task: LaneTask, staged: Staged, lanes: Lanes, tol: Array, method: Method) -> Any:
    """Return the task's results, with the leading axes (f, s)."""
    n_folds, n_sigmas = lanes.max_iter.shape
    names = tuple(name for name, size in ((FOLD, n_folds), (SIGMA, n_sigmas)) if size > 1)
    method = replace(method, axes=Axes(names))
    if staged.loss.is_custom:
        staged = staged._replace(y=staged.loss.filled(staged.y, (lanes.weight > 0).any(axis=0)))

    def in_lane(staged: Staged, lane: Lanes) -> Any:
        loss, design, y, offset, bounds = staged
        l1, ridge = (xp.append(weight, 0) for weight in lane.penalty.times(lane.sigma))
        l1_box = None if bounds is None else L1Box(l1, *bounds)
        objective = Objective(loss, design, y, lane.weight, offset, ridge, l1_box)
        if lane.custom_penalty is not None:
            own = lane.custom_penalty.times(ridge[0])
            objective = objective._replace(ridge=xp.zeros_like(ridge), custom_penalty=own)
        return task(objective, lane, tol, method)

    over_sigmas = xp.vmap(in_lane, (None, Lanes(None, None, 0, 0, 0)), SIGMA, n_sigmas)
    return xp.vmap(over_sigmas, (staged.fold_axes(), Lanes(0, 0, None, 0, 0)), FOLD, n_folds)(staged, lanes)
