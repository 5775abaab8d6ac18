"""Running the compiled solver: a bounded chunk of lanes at a time, in the cheapest precision that is safe."""

from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jlr.fitting.lanes import Lanes, solve_lanes
from jlr.host.compiling import compiled
from jlr.host.inputs import refuse_non_finite
from jlr.host.options import Options
from jlr.host.planning import Plan, Shape, plan
from jlr.host.precision import FLOAT32, FLOAT64, Precision, callers_float
from jlr.host.separation import FAR_LOGIT, is_quasi_separated
from jlr.host.staging import Staged, column_shift, padded, row_bucket, sample_rows
from jlr.maths.arrays import Array, namespace
from jlr.maths.design import Params, blocked, pack, unpack
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows, objective
from jlr.solvers.loop import Solution
from jlr.solvers.progress import promised_gap
from jlr.solvers.status import Status

_solve_lanes = compiled(solve_lanes, static="method")

_LEAST_FLOAT32_TOL = 1e-9
_FLOAT32_DISAGREEMENT = 2e-6  # several times the rounding error of a sound float32 objective
_FLOAT32_MAGNITUDES = 1e-12, 1e12  # whose squares, times a weight, float32 still holds


class Folds(NamedTuple):
    weight: Array
    """(f, n), each row summing to 1."""
    penalty_weight: Array
    """(f, d): the penalty factors, times the fold's variances when standardising."""


class Runner:
    """Holds the staged copy of X for the length of one call.

    A large NumPy X is first tried in float32, which halves the bytes of each pass, and each result is checked
    against the caller's X in float64. At the first doubt the call goes on in float64.
    """

    def __init__(self, data: Rows, options: Options, precision: Precision, tol: Array, device: Any) -> None:
        self.data, self.options, self.precision, self.tol, self.device = data, options, precision, tol, device
        self.shape = Shape(row_bucket(*data.X.shape), data.X.shape[1])
        sample = sample_rows(data)
        if isinstance(sample, jax.Array):
            sample = sample.astype(callers_float())  # float64, unless inside a 32-bit trace
        centres = options.fit_intercept and not options.uses_plain_coordinates
        self.shift = column_shift(sample) if centres else namespace(sample).zeros_like(sample[0])

        self.reach = abs(sample[len(sample) // 4]) + abs(sample[-len(sample) // 4])

        on_host = not (precision.forced or precision.jax_out)
        self.provisional = on_host and self._suits_float32(sample)
        self.dtype = FLOAT32 if self.provisional else FLOAT64 if on_host else precision.dtype
        self._staged: Staged | None = None

    def _suits_float32(self, sample: np.ndarray) -> bool:
        options = self.options
        if (
            self.shape.is_small
            or options.uses_plain_coordinates
            or options.history
            or self.tol < _LEAST_FLOAT32_TOL
        ):
            return False
        with np.errstate(all="ignore"):
            size = np.abs(sample - self.shift).max(axis=0)
        return bool(((size == 0) | ((size > _FLOAT32_MAGNITUDES[0]) & (size < _FLOAT32_MAGNITUDES[1]))).all())

    def plan(self, n_folds: int, n_sigmas: int) -> Plan:
        chosen = plan(self.shape, self.options, n_folds, n_sigmas)
        data_eps = (
            float(np.finfo(FLOAT32).eps) if self.precision.dtype.itemsize < self.dtype.itemsize else 0.0
        )
        return chosen._replace(method=replace(chosen.method, provisional=self.provisional, data_eps=data_eps))

    def solve(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        """Return lanes (f, s) for one chunk of folds. `start` broadcasts to (f, s, d + 1).

        If all sigmas share one start, "auto" starts each chunk of them where the one before ended.
        """
        n_folds, n_sigmas = len(folds.weight), len(sigmas)
        size = self.plan(n_folds, n_sigmas).n_sigmas
        warm = self.options.is_auto and start.shape[-2] == 1 and self.options.max_iter is None
        start = namespace(start).broadcast_to(start, (n_folds, n_sigmas, start.shape[-1]))
        if size == n_sigmas:
            return self._solve_chunk(folds, sigmas, start)

        xp = namespace(sigmas)
        order = xp.argsort(-sigmas)
        start = namespace(sigmas, start).asarray(start)
        chunks: list[Solution] = []
        for first in range(0, n_sigmas, size):
            lanes = order[np.minimum(np.arange(first, first + size), n_sigmas - 1)]  # repeats fill the last
            theta = start[:, lanes]
            if warm and chunks:
                last = chunks[-1]
                usable = (last.status == Status.CONVERGED)[:, -1:, None]
                theta = namespace(usable).where(usable, last.theta[:, -1:], theta)
            chunks.append(self._solve_chunk(folds, sigmas[lanes], theta))
        positions = xp.argsort(order)
        return jax.tree.map(
            lambda *parts: namespace(*parts).concatenate(parts, axis=1)[:, positions], *chunks
        )

    def _solve_chunk(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        limit = np.full(start.shape[:2], self.options.iteration_limit, np.int32)
        solution = self._run(folds, sigmas, start, limit)
        if self.precision.traced:
            return self._allow_for_rounding(solution)
        if self.dtype == FLOAT32 and not self.precision.forced:
            solution = self._confirmed(solution, folds, sigmas) or self._in_float64(
                solution, folds, sigmas, start, limit
            )
        if (solution.status == Status.INVALID_INPUT).any():
            self.refuse_cells()
        return self._mark_quasi_separation(self._allow_for_rounding(solution), folds, sigmas)

    def _run(self, folds: Folds, sigmas: Array, start: Array, limit: Array) -> Solution:
        if self._staged is None:
            self._staged = Staged.of(
                self.data, self.shift, self.options.fit_intercept, self.dtype, self.device
            )
        with np.errstate(all="ignore"):
            weight = blocked(padded(folds.weight, self.shape.n_rows, self.dtype))
            theta = _shifted(start, self.shift).astype(self.dtype)
            lanes = Lanes(
                weight, folds.penalty_weight.astype(self.dtype), sigmas.astype(self.dtype), theta, limit
            )
            # A positive tol must stay positive, since 0 means "to rounding error".
            tol = (self.tol + (self.tol > 0) * float(np.finfo(self.dtype).tiny)).astype(self.dtype)
            if self.device is not None:
                lanes = jax.device_put(lanes, self.device)
            solution = _solve_lanes(*self._staged, lanes, tol, method=self.plan(*limit.shape).method)
            if not self.precision.jax_out:
                solution = jax.tree.map(np.asarray, solution)
            return solution._replace(theta=_shifted(solution.theta, -self.shift))

    def _confirmed(self, attempt: Solution, folds: Folds, sigmas: Array) -> Solution | None:
        """Return a float32 solution if it holds. A provisional one is checked against the caller's X."""
        sound = [Status.CONVERGED, Status.MAX_ITER] + [Status.SEPARATED] * (not self.provisional)
        if not np.isin(attempt.status, sound).all():
            return (
                None
                if self.options.is_named and self.options.solver != "gd" and not self.options.history
                else attempt
            )
        if not self.provisional:
            return attempt
        exact = np.stack([
            objective(unpack(theta), self.data._replace(weight=weight), ElasticNet(0, np.outer(sigmas, scale)))
            for theta, weight, scale in zip(attempt.theta, *folds, strict=True)
        ])  # fmt: skip
        agrees = abs(exact - attempt.objective) <= _FLOAT32_DISAGREEMENT * exact
        return attempt._replace(objective=exact) if agrees.all() else None

    def _in_float64(
        self, attempt: Solution, folds: Folds, sigmas: Array, start: Array, limit: Array
    ) -> Solution:
        """Go on from where a float32 attempt ended."""
        if (attempt.status == Status.INVALID_INPUT).any():
            refuse_non_finite(self.data.X)
        self._staged, self.provisional, self.dtype = None, False, FLOAT64
        xp = namespace(attempt.theta)
        start = xp.where((attempt.n_iter > 0)[..., None], attempt.theta, start)
        solution = self._run(folds, sigmas, start, limit - attempt.n_iter)
        return solution._replace(n_iter=attempt.n_iter + solution.n_iter)

    def _allow_for_rounding(self, solution: Solution) -> Solution:
        """Add what the returned precision costs, where large terms of the logits cancel."""
        dtype, xp = self.precision.dtype, namespace(solution.theta)
        with np.errstate(all="ignore"):
            logit_error = np.finfo(dtype).eps * (
                1 + abs(solution.theta[..., :-1] * self.reach).sum(axis=-1) / 2
            )
            rounding = logit_error**2 / 32
        allowed = xp.where(self.options.tol is not None and self.tol > 0, self.tol, promised_gap(dtype))
        too_coarse = (solution.status == Status.CONVERGED) & (rounding > allowed)
        status = xp.where(too_coarse, np.int32(Status.STALLED), solution.status)
        return solution._replace(gap=xp.maximum(solution.gap, rounding), status=status)

    def _mark_quasi_separation(self, solution: Solution, folds: Folds, sigmas: Array) -> Solution:
        free = np.asarray(folds.penalty_weight == 0)[:, None] | np.asarray(sigmas == 0)[:, None]
        suspect = np.asarray(
            (solution.largest_logit > FAR_LOGIT) & (solution.status != Status.SEPARATED)
        ) & free.any(axis=-1)
        if not suspect.any():
            return solution
        for fold, lane in np.argwhere(suspect):
            suspect[fold, lane] = is_quasi_separated(
                unpack(solution.theta[fold, lane]),
                self.data._replace(weight=folds.weight[fold]),
                np.flatnonzero(free[fold, lane]),
                self.options.fit_intercept,
                np.asarray(self.shift),
            )
        xp = namespace(solution.theta)
        status = xp.where(suspect, np.int32(Status.SEPARATED), solution.status)
        return solution._replace(gap=xp.where(suspect, np.inf, solution.gap), status=status)

    def refuse_cells(self) -> NoReturn:
        """Name the reason why the objective or its derivatives are not finite at the start."""
        refuse_non_finite(self.data.X)
        raise ValueError(
            f"The fit overflows {self.dtype}: X, sigma, offset or init has values too large for it "
            f"(the largest cell of X is {float(abs(self.data.X).max()):.3g}). Rescale them."
        )


def _shifted(theta: Array, shift: Array) -> Array:
    """Return the parameters that give the same logits on the columns X - shift."""
    coef, intercept = unpack(theta)
    return pack(Params(coef, intercept + (coef * shift).sum(axis=-1)))
