"""Separation that the solver cannot see by itself."""

import numpy as np

from jlr.host.running.margins import FAR_MARGIN
from jlr.host.running.separation import is_quasi_separated
from jlr.host.running.settings import Settings
from jlr.maths.arrays import Array
from jlr.maths.design import unpack
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status


def may_be_separated(solution: Solution) -> np.ndarray:
    return (solution.largest_margin > FAR_MARGIN) & (solution.status != Status.SEPARATED.value)


def mark_separation(
    solution: Solution, data: Rows, weight: Array, sigmas: Array, penalty_factor: Array, settings: Settings
) -> Solution:
    """Check the lanes (f, s) that have far-out rows. `weight` is (f, n)."""
    has_far_rows, options = may_be_separated(solution), settings.options
    if not has_far_rows.any():
        return solution
    free_lanes, free_columns = np.asarray(sigmas == 0), np.asarray(penalty_factor == 0)
    lacks_class = np.asarray(data.family.shares(data.y, weight) == 0).any(axis=1, keepdims=True)
    separated = has_far_rows & lacks_class & options.fit_intercept  # its intercept has no optimum
    for fold, lane in np.argwhere(has_far_rows & ~separated & (free_lanes | free_columns.any())):
        params, rows = unpack(solution.theta[fold, lane]), data._replace(weight=weight[fold])
        free = np.flatnonzero(free_lanes[lane] | free_columns)
        bounds = None if options.bounds is None else settings.bounds
        separated[fold, lane] = is_quasi_separated(params, rows, free, options.fit_intercept, bounds)
    status = np.where(separated, np.int32(Status.SEPARATED), solution.status)
    return solution._replace(gap=np.where(separated, np.inf, solution.gap), status=status)
