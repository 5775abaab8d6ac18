"""The solver vmapped over folds and sigmas, so that all lanes share each pass over X."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jlr.fitting.implicit import with_derivative
from jlr.maths.arrays import Array, take_lanes
from jlr.maths.design import Design
from jlr.maths.family import Family
from jlr.maths.penalty import Bounds, Kinks
from jlr.objective.point import Objective
from jlr.solvers.axes import FOLD, SIGMA, Axes
from jlr.solvers.loop import Solution, solve
from jlr.solvers.state import Method
from jlr.solvers.stopping import Stopping


class Staged(NamedTuple):
    """The data, with the rows padded and in blocks. X, y and the offset may each have an axis of folds."""

    family: Family
    design: Design
    y: Array
    offset: Array | None
    bounds: Bounds | None
    """Shaped like theta; None for a smooth objective, one without L1 terms too."""

    def fold_axes(self) -> Any:
        """Return the `in_axes` of a vmap over the folds."""

        def axis(array: Array | None, own_axes: int) -> Any:
            return 0 if array is not None and array.ndim > own_axes else None

        of_x, of_offset = axis(self.design.shift, 1), axis(self.offset, 2 + len(self.family.class_shape))
        design = self.design._replace(cells=of_x, shift=of_x, ones=None)  # type: ignore[arg-type]
        return Staged(self.family, design, axis(self.y, 2), of_offset, None)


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


LaneTask: TypeAlias = Callable[[Objective, Lanes, Array, Method], Any]
"""What is done in one lane, given its objective, its entries of the lanes, the tolerance and the method."""

_LaneSolver: TypeAlias = Callable[[Staged, Lanes], Any]


def minimise(objective: Objective, lane: Lanes, tol: Array, method: Method) -> Solution:
    fixed = jax.lax.stop_gradient((objective, lane.start, Stopping(tol, lane.max_iter, lane.stop_flag)))
    return with_derivative(objective, solve(*fixed, method))


def in_lanes(task: LaneTask, staged: Staged, lanes: Lanes, tol: Array, method: Method) -> Any:
    """Return the task's results, with the leading axes (f, s)."""
    n_folds, n_sigmas = lanes.max_iter.shape
    names = tuple(name for name, size in ((FOLD, n_folds), (SIGMA, n_sigmas)) if size > 1)
    method = replace(method, axes=Axes(names))

    def in_lane(staged: Staged, lane: Lanes) -> Any:
        family, design, y, offset, bounds = staged
        offset = jnp.zeros((*family.class_shape, *y.shape), y.dtype) if offset is None else offset
        l1, ridge = (jnp.pad(lane.sigma * weight, (0, 1)) for weight in lane.penalty)
        kinks = None if bounds is None else Kinks(l1, *bounds)
        return task(Objective(family, design, y, lane.weight, offset, ridge, kinks), lane, tol, method)

    over_sigmas = _over(in_lane, SIGMA, n_sigmas, (None, Lanes(None, None, 0, 0, 0)))
    return _over(over_sigmas, FOLD, n_folds, (staged.fold_axes(), Lanes(0, 0, None, 0, 0)))(staged, lanes)


def on_mesh(
    function: Callable[[Staged, Lanes, Array], Any], mesh: Any, staged: Staged, lanes: Lanes, tol: Array
) -> Any:
    """Run a function on each device's rows. It must return the same on all."""
    everywhere, by_rows = PartitionSpec(), PartitionSpec(mesh.axis_names)

    def by_blocks(values: Array) -> PartitionSpec:
        return PartitionSpec(*[None] * (values.ndim - 2), mesh.axis_names)

    layout: Any = jax.tree.map(lambda _: everywhere, (staged, lanes, tol))
    of_rows = jax.tree.map(by_blocks, {"y": staged.y, "offset": staged.offset})
    of_staged = layout[0]._replace(design=layout[0].design._replace(cells=by_rows), **of_rows)
    in_specs = of_staged, layout[1]._replace(weight=by_blocks(lanes.weight)), everywhere
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=everywhere, check_vma=False)(
        staged, lanes, tol
    )


def _over(solver: _LaneSolver, name: str, size: int, in_axes: Any) -> _LaneSolver:
    """Vmap a solver. A lone lane skips vmap, and so traces and runs faster."""
    if size > 1:
        return jax.vmap(solver, in_axes, axis_name=name)

    def first(axis: int | None, tree: Any) -> Any:
        return tree if axis is None else take_lanes(tree, 0)

    def solve_alone(*arguments: Any) -> Any:
        lane = jax.tree.map(first, in_axes, arguments, is_leaf=lambda axis: axis is None)
        return take_lanes(solver(*lane), None)

    return solve_alone
