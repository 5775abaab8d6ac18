"""Corrections to a status that need more than the solver knows."""

import numpy as np

from jlr.host.separation import FAR_LOGIT, is_quasi_separated
from jlr.host.staging import Columns
from jlr.maths.arrays import Array, namespace
from jlr.maths.design import unpack
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.progress import promised_gap
from jlr.solvers.status import Status


def allow_for_rounding(solution: Solution, columns: Columns, dtype: np.dtype, tol: Array | None) -> Solution:
    """Add to the gap what the returned precision costs, where large terms of the logits cancel."""
    xp = namespace(solution.theta)
    with np.errstate(all="ignore"):
        terms = abs(solution.theta[..., :-1] * columns.magnitude).sum(axis=-1)
        rounding = (float(np.finfo(dtype).eps) * (1 + terms)) ** 2 / 32
    allowed = promised_gap(dtype) if tol is None else xp.where(tol > 0, tol, promised_gap(dtype))
    too_coarse = (solution.status == Status.CONVERGED.value) & (rounding > allowed)
    status = xp.where(too_coarse, np.int32(Status.STALLED), solution.status)
    return solution._replace(gap=xp.maximum(solution.gap, rounding), status=status)


def mark_quasi_separation(
    solution: Solution, data: Rows, weight: Array, free: np.ndarray, columns: Columns, fit_intercept: bool
) -> Solution:
    """Check the lanes with far-out rows. `weight` is (f, n); `free` (s, d) marks unpenalised columns."""
    has_far_rows = (solution.largest_logit > FAR_LOGIT) & (solution.status != Status.SEPARATED.value)
    separated = has_far_rows & free.any(axis=1)
    if not separated.any():
        return solution
    for fold, lane in np.argwhere(separated):
        params, rows = unpack(solution.theta[fold, lane]), data._replace(weight=weight[fold])
        separated[fold, lane] = is_quasi_separated(
            params, rows, np.flatnonzero(free[lane]), fit_intercept, columns.shift
        )
    status = np.where(separated, np.int32(Status.SEPARATED), solution.status)
    return solution._replace(gap=np.where(separated, np.inf, solution.gap), status=status)
