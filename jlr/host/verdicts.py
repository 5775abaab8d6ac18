"""Corrections to a status that need more than the solver knows."""

import numpy as np

from jlr.host.columns import Columns
from jlr.host.options import Options
from jlr.host.separation import FAR_MARGIN, is_quasi_separated
from jlr.maths.arrays import Array, namespace
from jlr.maths.design import unpack
from jlr.maths.penalty import Bounds
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.progress import promised_gap
from jlr.solvers.status import Status


def allow_for_rounding(solution: Solution, columns: Columns, dtype: np.dtype, tol: Array | None) -> Solution:
    """Add to the gap what the returned precision costs, where large terms of the logits cancel."""
    xp = namespace(solution.theta)
    with np.errstate(all="ignore"):
        terms = (
            (abs(solution.theta[..., :-1]) @ columns.magnitude).reshape(*solution.gap.shape, -1).max(axis=-1)
        )
        rounding = (float(np.finfo(dtype).eps) * (1 + terms)) ** 2 / 32
    allowed = promised_gap(dtype) if tol is None else xp.where(tol > 0, tol, promised_gap(dtype))
    too_coarse = (solution.status == Status.CONVERGED.value) & (rounding > allowed)
    status = xp.where(too_coarse, np.int32(Status.STALLED), solution.status)
    return solution._replace(gap=xp.maximum(solution.gap, rounding), status=status)


def mark_separation(
    solution: Solution,
    data: Rows,
    weight: Array,
    free_lanes: np.ndarray,
    free_columns: np.ndarray,
    bounds: Bounds | None,
    options: Options,
) -> Solution:
    """Check the lanes with far-out rows. `weight` is (f, n). A free lane or column has no penalty."""
    has_far_rows = (solution.largest_margin > FAR_MARGIN) & (solution.status != Status.SEPARATED.value)
    if not has_far_rows.any():
        return solution
    lacks_class = np.asarray(data.family.shares(data.y, weight) == 0).any(axis=1, keepdims=True)
    separated = has_far_rows & lacks_class & options.fit_intercept  # its intercept has no optimum
    for fold, lane in np.argwhere(has_far_rows & ~separated & (free_lanes | free_columns.any())):
        params, rows = unpack(solution.theta[fold, lane]), data._replace(weight=weight[fold])
        free = np.flatnonzero(free_lanes[lane] | free_columns)
        limits = None if options.bounds is None else bounds
        separated[fold, lane] = is_quasi_separated(params, rows, free, options.fit_intercept, limits)
    status = np.where(separated, np.int32(Status.SEPARATED), solution.status)
    return solution._replace(gap=np.where(separated, np.inf, solution.gap), status=status)
