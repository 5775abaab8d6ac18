"""Running the compiled solver on chunks of lanes, in the cheapest precision that is safe."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

import jax
import numpy as np

from jlr.fitting.lanes import Lanes, Staged
from jlr.fitting.schedule import solve_in_chunks
from jlr.host.columns import Columns
from jlr.host.compiling import compiled_solver
from jlr.host.matrices import refuse_non_finite
from jlr.host.options import Options
from jlr.host.padding import padded
from jlr.host.planning import Shape, choose_method, chunk_size, head_start, is_elementwise_bound, is_light
from jlr.host.precision import FLOAT32, FLOAT64, Precision
from jlr.host.staging import stage
from jlr.host.verdicts import allow_for_rounding
from jlr.maths.arrays import Array, blocked, namespace
from jlr.maths.design import Params, pack, unpack
from jlr.maths.penalty import Bounds, ElasticNet
from jlr.objective.plain import Rows, objective
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status

_LEAST_FLOAT32_TOL = 1e-9


class Folds(NamedTuple):
    weight: Array
    """(f, n), each row summing to 1."""
    penalty: ElasticNet
    """(f, d), for a sigma of 1. It holds the penalty factors, and the fold's variances when standardising."""


class Runner:
    """Holds the staged copy of X for the length of one call.

    A large NumPy X is first tried in float32, which halves the bytes of each pass, and each result is checked
    against the caller's X in float64. At the first doubt the call goes on in float64. So does one on a
    float32 JAX array, if it stalls. A lane that crawls goes on with a fuller model of the Hessian.
    """

    def __init__(
        self, data: Rows, bounds: Bounds | None, options: Options, precision: Precision, tol: Array
    ) -> None:
        self.data, self.bounds, self.options, self.precision, self.tol = data, bounds, options, precision, tol
        self.shape = Shape.of(data)
        self.columns = Columns.of(data, centre=options.fit_intercept and not options.uses_plain_coordinates)
        # A history, or an optimiser's own state, cannot be carried from one precision to another.
        self._may_switch = not (
            precision.forced or precision.traced or options.uses_plain_coordinates or options.history
        )
        self._is_unwatched = options.hides_iterations and not precision.traced
        on_host = not (precision.forced or precision.jax_out)
        self._provisional = (
            on_host
            and self._may_switch
            and not is_light(self.shape, options)
            and tol >= _LEAST_FLOAT32_TOL
            and self.columns.suit_float32()
        )
        self._dtype = FLOAT32 if self._provisional else FLOAT64 if on_host else precision.dtype
        self._staged: Staged | None = None

    def solve(self, folds: Folds, sigmas: Array, start: Array, size: int | None = None) -> Solution:
        """Return lanes (f, s), `size` sigmas at a time, from a start that broadcasts to them."""
        n_folds, n_sigmas = len(folds.weight), len(sigmas)
        start = namespace(start).broadcast_to(start, (n_folds, n_sigmas, *start.shape[2:]))
        size = size or chunk_size(self.shape, self.options, n_folds, n_sigmas)[1]
        solution = solve_in_chunks(partial(self._solve_chunk, folds), sigmas, start, size, self._is_unwatched)
        tol = None if self.options.tol is None else self.tol
        return allow_for_rounding(solution, self.columns, self.precision.dtype, tol)

    def _solve_chunk(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        limit = np.full(start.shape[:2], self.options.iteration_limit, np.int32)
        early = head_start(self.shape, self.options, len(sigmas)) if self._is_unwatched else None
        first_limit = limit if early is None else np.minimum(limit, early)
        solution = self._run(folds, sigmas, start, first_limit)
        if self._dtype == FLOAT32 and self._may_switch:
            solution = self._confirmed(solution, folds, sigmas) or self._in_float64(
                solution, folds, sigmas, start, first_limit
            )
        if not self.precision.traced and (solution.status == Status.INVALID_INPUT.value).any():
            refuse_cells(self.data, self._dtype)
        return solution if early is None else self._thoroughly(solution, folds, sigmas, limit)

    def _thoroughly(self, solution: Solution, folds: Folds, sigmas: Array, limit: Array) -> Solution:
        """Go on with the lanes that used up their head start, one at a time, since each takes more memory."""
        unfinished = np.argwhere((solution.status == Status.MAX_ITER) & (solution.n_iter < limit))
        if not unfinished.size:
            return solution
        if self._may_switch:
            self._leave_float32()
        solution = jax.tree.map(
            lambda leaf: leaf.astype(float if leaf.dtype.kind == "f" else leaf.dtype), solution
        )
        for fold, sigma in unfinished:
            lane = np.s_[fold : fold + 1, sigma : sigma + 1]
            spent, one_fold = solution.n_iter[lane].copy(), jax.tree.map(lambda leaf: leaf[lane[0]], folds)  # noqa: B023
            result = self._run(
                one_fold, sigmas[lane[1]], solution.theta[lane], limit[lane] - spent, thorough=True
            )
            for whole, part in zip(
                *map(jax.tree.leaves, (solution, result._replace(n_iter=spent + result.n_iter))), strict=True
            ):
                whole[lane] = part
        return solution

    def _leave_float32(self) -> None:
        if self._dtype == FLOAT32:
            self._staged, self._provisional, self._dtype = None, False, FLOAT64

    def _run(
        self, folds: Folds, sigmas: Array, start: Array, limit: Array, thorough: bool = False
    ) -> Solution:
        dtype, shift, device = self._dtype, self.columns.shift, self.precision.device
        method = replace(
            choose_method(self.shape, self.options, len(sigmas), thorough),
            provisional=bool(self._provisional),
            data_eps=float(np.finfo(FLOAT32).eps) if self.precision.dtype.itemsize < dtype.itemsize else 0.0,
        )
        with np.errstate(all="ignore"):
            if self._staged is None:
                self._staged = stage(self.data, self.bounds, shift, self.options.fit_intercept, dtype, device)
            weight = blocked(padded(folds.weight, self.shape.n_rows, dtype))
            penalty = ElasticNet(*(part.astype(dtype) for part in folds.penalty))
            lanes = Lanes(weight, penalty, sigmas.astype(dtype), _shifted(start, shift).astype(dtype), limit)
            if device is not None:
                lanes = jax.device_put(lanes, device)
            # A positive tol must stay positive, since 0 means "to rounding error".
            tol = (self.tol + (self.tol > 0) * float(np.finfo(dtype).tiny)).astype(dtype)
            solver = compiled_solver(
                self.precision.traced, not is_elementwise_bound(self.shape, self.options, len(sigmas))
            )
            solution = solver(self._staged, lanes, tol, method=method)
            if not self.precision.traced:  # the rest is small, and each eager JAX step would compile
                solution = jax.tree.map(np.asarray, solution)
            return solution._replace(theta=self._in_callers_terms(solution.theta))

    def _in_callers_terms(self, theta: Array) -> Array:
        if self.options.bounds is not None and self.bounds is not None:  # float32 has rounded them
            (coef, intercept), (lower, upper), xp = unpack(theta), self.bounds, namespace(theta, *self.bounds)
            at_lower, at_upper = coef <= lower.astype(coef.dtype), coef >= upper.astype(coef.dtype)
            theta = pack(Params(xp.where(at_lower, lower, xp.where(at_upper, upper, coef)), intercept))
        coef, intercept = unpack(_shifted(theta, -self.columns.shift))
        if self.data.family.class_shape:
            intercept = intercept - intercept.mean(axis=-1, keepdims=True)
        return pack(Params(coef, intercept))

    def _confirmed(self, attempt: Solution, folds: Folds, sigmas: Array) -> Solution | None:
        """Return a float32 solution if it holds. A provisional one is checked against the caller's X."""
        status = attempt.status
        sound = (status == Status.CONVERGED) | (status == Status.MAX_ITER)
        if not self._provisional:
            return attempt if (sound | (status == Status.SEPARATED)).all() else None
        if not sound.all():
            return None
        exact, per_lane = np.empty(status.shape), sigmas.reshape(-1, *[1] * (attempt.theta.ndim - 2))
        for fold, weight in enumerate(folds.weight):
            penalty = ElasticNet(*(per_lane * part[fold] for part in folds.penalty))
            exact[fold] = objective(unpack(attempt.theta[fold]), self.data._replace(weight=weight), penalty)
        # Float32 sums are good to 2e-7, and worse only near the null model, where all terms round alike.
        agrees = abs(exact - attempt.objective) <= np.where(attempt.n_iter > 3, 4e-7, 2e-6) * exact
        return attempt._replace(objective=exact) if agrees.all() else None

    def _in_float64(
        self, attempt: Solution, folds: Folds, sigmas: Array, start: Array, limit: Array
    ) -> Solution:
        """Go on from where a float32 attempt ended."""
        if (attempt.status == Status.INVALID_INPUT).any():
            refuse_non_finite(self.data.X)
        self._leave_float32()
        start = np.where(
            (attempt.n_iter > 0).reshape(*limit.shape, *[1] * (start.ndim - 2)), attempt.theta, start
        )
        solution = self._run(folds, sigmas, start, limit - attempt.n_iter)
        return solution._replace(n_iter=attempt.n_iter + solution.n_iter)


def refuse_cells(data: Rows, dtype: np.dtype) -> NoReturn:
    """Name the reason why the objective or its derivatives are not finite at the start."""
    refuse_non_finite(data.X)
    raise ValueError(
        f"The fit overflows {dtype}: X, sigma, offset or init has values too large for it "
        f"(the largest cell of X is {float(abs(data.X).max()):.3g}). Rescale them."
    )


def _shifted(theta: Array, shift: Array) -> Array:
    """Return the parameters that give the same logits on the columns X - shift."""
    coef, intercept = unpack(theta)
    return pack(Params(coef, intercept + (coef * shift).sum(axis=-1)))
