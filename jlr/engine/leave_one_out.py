"""Leave-one-out for the lanes of a path, and choosing sigma by it."""

from typing import Any

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_traced, take_lanes, tree_map
from jlr.backend.threads import map_tasks
from jlr.designs.matrix import is_jax_sparse
from jlr.engine import thresholds
from jlr.engine.cross_validation import FoldFits, conclude
from jlr.engine.problem import Problem
from jlr.engine.starts import interpolate
from jlr.model.hessian import leave_one_out_moves
from jlr.model.objective import Params, Rows, unpack
from jlr.model.results import CrossValidation
from jlr.model.scores import Scorer
from jlr.penalties.l1_box import Bounds
from jlr.runtime.placement import on_host


def moves_in_lanes(
    models: Params, sigmas: Array, data: Rows, penalty: Any, bounds: Bounds | None, fit_intercept: Array
) -> tuple[Array, Array]:
    """Return `leave_one_out_moves` for lanes (s,). `penalty` is for a sigma of 1."""

    def of_lane(lane: tuple[Params, Array]) -> tuple[Array, Array]:
        params, own = lane[0], penalty.times(lane[1])
        is_free = (params.coef != 0) | (getattr(own, "l1", 0) == 0)
        if bounds is not None:
            is_free = is_free & (bounds.lower < params.coef) & (params.coef < bounds.upper)
        return leave_one_out_moves(params, data, own, xp.append(is_free, xp.asarray(fit_intercept)))

    if is_traced(models, sigmas, data, penalty, bounds):
        return xp.map_first_axis(of_lane, tree_map(lambda leaf: xp.asarray(leaf), (models, sigmas)))
    lanes = [take_lanes((models, sigmas), lane) for lane in range(len(sigmas))]
    moves, gains = zip(*map_tasks(of_lane, lanes, data.X.size), strict=True)
    return np.stack(moves), np.stack(gains)


def in_float64(tree: Any) -> Any:
    """Return concrete arrays as NumPy's float64, in which the Hessian keeps its digits."""

    def convert(leaf: Any) -> Any:
        is_kept = is_jax_sparse(leaf) or hasattr(leaf, "tocsr") or np.asarray(leaf).dtype.kind != "f"
        return leaf if is_kept else on_host(leaf).astype(float, copy=False)

    return tree if is_traced(tree) else tree_map(convert, tree)


def conclude_by_leave_one_out(problem: Problem, sigmas: Array, scorer: Scorer | None) -> CrossValidation:
    """Without a scorer, each row is a fold, scored by its loss. A scorer takes all rows as one fold."""
    options, whole = problem.options, problem.solve(sigmas)
    penalty = options.penalty or take_lanes(problem.all_rows.penalty, 0)
    models, grid, data, bounds = in_float64(
        (unpack(whole.theta), sigmas, problem.data, problem.executor.bounds)
    )
    exact = _exact_lanes(problem, grid)
    moves, _ = moves_in_lanes(
        *take_lanes((models, grid), exact), data, penalty, bounds, options.fit_intercept
    )
    if len(exact) < len(grid):
        moves = interpolate(grid[exact], moves[None], grid)[0]
    logits = data.logits(models, slice(None)) + moves
    if scorer is None:
        scores = -(data.loss.value(logits, data.y) * (data.weight * len(data.weight))).T
    else:
        scores = scorer(data.loss.targets(data.y), data.loss.probability(logits), data.weight)[None]
    return conclude(
        problem, sigmas, FoldFits(whole, take_lanes(whole, np.zeros((0, len(sigmas)), int)), scores)
    )


def _exact_lanes(problem: Problem, sigmas: Array) -> np.ndarray:
    """Under a smooth penalty the moves are smooth in log sigma, so a costly, fine grid needs only some."""
    shape, lanes = problem.executor.shape, np.arange(len(sigmas))
    is_costly = len(sigmas) * shape.n_rows * shape.n_parameters**2 > thresholds.EXACT_LEAVE_ONE_OUT
    if problem.placement.traced or problem.options.is_nonsmooth or not is_costly or sigmas.min() == 0:
        return lanes
    steps = np.floor(np.log(sigmas / sigmas.min()) / thresholds.LEAVE_ONE_OUT_STEP)
    return np.union1d(np.unique(steps, return_index=True)[1], [sigmas.argmin(), sigmas.argmax()])
