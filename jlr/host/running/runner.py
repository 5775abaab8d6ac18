"""Solving a grid a chunk at a time: first in the cheapest way, and at any doubt in a surer one."""

from functools import partial
from typing import NoReturn

import jax
import numpy as np

from jlr.host.inputs.matrices import refuse_non_finite
from jlr.host.planning.chunks import sigmas_per_call
from jlr.host.planning.matrices import Matrix, stored_matrix
from jlr.host.planning.methods import fallbacks, head_start
from jlr.host.planning.shape import Shape
from jlr.host.running.program import Program
from jlr.host.running.rounding import allowing_for_rounding, confirmed
from jlr.host.running.schedule import solve_in_chunks
from jlr.host.running.separated_lanes import mark_separation
from jlr.host.running.settings import Folds, Settings
from jlr.host.runtime.precision import FLOAT32
from jlr.maths.arrays import Array, choose_lanes, namespace, take_lanes
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status
from jlr.solvers.stopping import STARTING_TOL


class Runner:
    """Holds the staged copy of X for the length of one call.

    A large NumPy X is first tried in float32. At the first doubt the call goes on in float64. So does one on
    a float32 JAX array, if it stalls. A lane that crawls goes on with a fuller model of the Hessian.
    """

    def __init__(self, data: Rows, settings: Settings, shape: Shape) -> None:
        self.data, self.settings, self.shape = data, settings, shape
        self.program = Program.cheapest(data, settings, shape)

    def solve(self, folds: Folds, sigmas: Array, start: Array, size: int | None = None) -> Solution:
        """Return lanes (f, s), `size` sigmas at a time, from a start that broadcasts to them."""
        n_folds, n_sigmas, settings = len(folds.weight), len(sigmas), self.settings
        if start.shape[:2] != (n_folds, n_sigmas):
            start = namespace(start).broadcast_to(start, (n_folds, n_sigmas, *start.shape[2:]))
        self.program = self.program.for_penalties(folds, sigmas)
        size = size or sigmas_per_call(self.shape, settings.request, n_sigmas)
        solution = solve_in_chunks(
            partial(self._solve_chunk, folds), sigmas, start, size, settings.takes_shortcuts
        )
        return allowing_for_rounding(solution, self.program.matrix.columns, settings)

    def _solve_chunk(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        settings = self.program.settings
        most = settings.options.iteration_limit
        has_fallback = settings.takes_shortcuts and fallbacks(self.shape, settings.request)
        if has_fallback:  # which needs some iterations too
            most = min(head_start(self.shape, settings.request, len(sigmas)), most - most // 5)
        limit = np.full(start.shape[:2], most, np.int32)
        solution = self.program.run(folds, sigmas, start, limit)
        if self.program.matrix.dtype == FLOAT32 and settings.may_switch:
            trusted = self._trusted(solution, folds, sigmas)
            solution = trusted or self._in_float64(solution, folds, sigmas, start, limit)
        if settings.precision.traced or not solution.status.any():  # CONVERGED is 0
            return solution
        if (solution.status == Status.INVALID_INPUT).any():
            refuse_cells(self.data, self.program.matrix.dtype)
        return self._with_fallbacks(solution, folds, sigmas) if has_fallback else solution

    def _trusted(self, attempt: Solution, folds: Folds, sigmas: Array) -> Solution | None:
        sound = (attempt.status == Status.CONVERGED) | (attempt.status == Status.MAX_ITER)
        if not self.program.provisional:
            return attempt if (sound | (attempt.status == Status.SEPARATED)).all() else None
        if not sound.all():
            return None
        return attempt if self.settings.tol >= STARTING_TOL else confirmed(attempt, self.data, folds, sigmas)

    def _in_float64(
        self, attempt: Solution, folds: Folds, sigmas: Array, start: Array, limit: Array
    ) -> Solution:
        """Go on from where a float32 attempt ended."""
        if (attempt.status == Status.INVALID_INPUT).any():
            refuse_non_finite(self.data.X)
        self.program = self.program.in_float64()
        start = choose_lanes(attempt.n_iter > 0, attempt.theta, start)
        solution = self.program.run(folds, sigmas, start, limit - attempt.n_iter)
        return solution._replace(n_iter=attempt.n_iter + solution.n_iter)

    def _with_fallbacks(self, solution: Solution, folds: Folds, sigmas: Array) -> Solution:
        """Go on with the lanes that crawled, one at a time, since each takes more memory."""
        failed, most = self.program.settings.request, self.settings.options.iteration_limit
        requests = fallbacks(self.shape, failed)
        for request in requests:
            crawled = solution.status == Status.MAX_ITER
            if stored_matrix(self.shape, failed) != Matrix.WHOLE:
                crawled |= solution.status == Status.STALLED  # a rough model may not certify the optimum
            elif request.block_size:  # it sees between columns where a matrix is blind
                crawled |= self._blind_to_an_optimum(solution, folds, sigmas)
            left = most - solution.n_iter
            limit = left if request is requests[-1] else np.minimum(left, head_start(self.shape, request, 1))
            for fold, sigma in np.argwhere(crawled & (left > 0)):
                if self.settings.may_switch:
                    self.program = self.program.in_float64()
                lane = np.s_[fold : fold + 1, sigma : sigma + 1]
                own_fold, own_sigma = take_lanes(folds, lane[0]), sigmas[lane[1]]
                result = self.program.for_request(request).run(
                    own_fold, own_sigma, solution.theta[lane], limit[lane]
                )
                solution = with_lane(
                    solution, lane, result._replace(n_iter=solution.n_iter[lane] + result.n_iter)
                )
            failed = request if crawled.any() else failed
        return solution

    def _blind_to_an_optimum(self, solution: Solution, folds: Folds, sigmas: Array) -> np.ndarray:
        """Separation blinds a matrix too, but there no other model could find an optimum."""
        is_blind = (solution.status == Status.STALLED) & np.isinf(solution.gap)
        if not is_blind.any() or self.settings.precision.spans_processes:
            return is_blind
        strength = sum(np.asarray(part).min(axis=0) for part in folds.penalty)
        marked = mark_separation(solution, self.data, folds.weight, sigmas, strength, self.settings)
        return is_blind & (marked.status != Status.SEPARATED)


def with_lane(solution: Solution, lane: object, other: Solution) -> Solution:
    def put(whole: Array, part: Array) -> Array:
        whole = whole.astype(np.result_type(whole, part), copy=not whole.flags.writeable)
        whole[lane] = part
        return whole

    return jax.tree.map(put, solution, other)


def refuse_cells(data: Rows, dtype: np.dtype) -> NoReturn:
    """Name the reason why the objective or its derivatives are not finite at the start."""
    refuse_non_finite(data.X)
    raise ValueError(
        f"The fit overflows {dtype}: X, sigma, offset or init has values too large for it "
        f"(the largest cell of X is {float(abs(data.X).max()):.3g}). Rescale them."
    )
