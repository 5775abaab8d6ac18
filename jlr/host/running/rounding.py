"""What a precision may have cost a solution."""

import jax
import numpy as np

from jlr.host.running.settings import Folds, Settings
from jlr.host.staging.columns import Columns
from jlr.maths.arrays import Array, namespace
from jlr.maths.design import unpack
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows, objective
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status
from jlr.solvers.stopping import promised_gap


def confirmed(attempt: Solution, data: Rows, folds: Folds, sigmas: Array) -> Solution | None:
    """Recompute float32 objectives from the caller's X in float64, and return the solution if they agree."""
    exact, per_lane = np.empty(attempt.status.shape), sigmas.reshape(-1, *[1] * (attempt.theta.ndim - 2))
    for fold, weight in enumerate(folds.weight):
        penalty = ElasticNet(*(per_lane * part[fold] for part in folds.penalty))
        exact[fold] = objective(unpack(attempt.theta[fold]), data._replace(weight=weight), penalty)
    # Float32 sums are good to 2e-7, and worse only near the null model, where all terms round alike.
    agrees = abs(exact - attempt.objective) <= np.where(attempt.n_iter > 3, 4e-7, 2e-6) * exact
    return attempt._replace(objective=exact) if agrees.all() else None


def allowing_for_rounding(solution: Solution, columns: Columns, settings: Settings) -> Solution:
    """Add to the gap what the returned precision costs, where large terms of the logits cancel."""
    xp, dtype = namespace(solution.theta), settings.precision.dtype
    coef = (solution.theta if xp is np else jax.lax.stop_gradient(solution.theta))[..., :-1]
    with np.errstate(all="ignore"):
        largest = columns.term_sizes(coef).reshape(*solution.gap.shape, -1).max(axis=-1)
        rounding = (float(np.finfo(dtype).eps) * (1 + largest)) ** 2 / 32
    if xp is np and (rounding <= solution.gap).all():
        return solution
    promised = promised_gap(dtype)
    allowed = promised if settings.options.tol is None else xp.where(settings.tol > 0, settings.tol, promised)
    too_coarse = (solution.status == Status.CONVERGED.value) & (rounding > allowed)
    status = xp.where(too_coarse, np.int32(Status.STALLED), solution.status)
    return solution._replace(gap=xp.maximum(solution.gap, rounding), status=status)
