"""Running the compiled solver: a bounded chunk of lanes at a time, in the cheapest precision that is safe."""

from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jlr.fitting.lanes import Lanes, solve_lanes
from jlr.host.compiling import compiled
from jlr.host.inputs import refuse_non_finite
from jlr.host.options import Options
from jlr.host.planning import Plan, Shape, plan
from jlr.host.precision import FLOAT32, FLOAT64, Precision
from jlr.host.staging import Staged, column_shift, padded, row_bucket, sample_rows
from jlr.maths.arrays import Array, is_traced, namespace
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
            sample = sample.astype(jax.numpy.promote_types(sample.dtype, precision.dtype))
        centres = options.fit_intercept and not options.uses_plain_coordinates
        self.shift = column_shift(sample) if centres else namespace(sample).zeros_like(sample[0])

        free_choice = not (precision.forced or precision.jax_out)
        self.provisional = free_choice and self._suits_float32(sample)
        self.dtype = FLOAT32 if self.provisional else FLOAT64 if free_choice else precision.dtype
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
        return plan(self.shape, self.options, n_folds, n_sigmas, self.provisional)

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
        if self.provisional:
            solution = self._confirm(solution, folds, sigmas, start, limit)
        if not is_traced(solution.status) and (solution.status == Status.INVALID_INPUT).any():
            self.refuse_cells()
        return self._allow_for_rounding(solution)

    def _run(self, folds: Folds, sigmas: Array, start: Array, limit: Array) -> Solution:
        if self._staged is None:
            self._staged = Staged.of(
                self.data, self.shift, self.options.fit_intercept, self.dtype, self.device
            )
        with np.errstate(all="ignore"):
            weight = blocked(padded(folds.weight, self.shape.n_rows, self.dtype))
            floats = (
                a.astype(self.dtype) for a in (folds.penalty_weight, sigmas, _shifted(start, self.shift))
            )
            lanes = Lanes(weight, *floats, limit)
            # A positive tol must stay positive, since 0 means "to rounding error".
            tol = (self.tol + (self.tol > 0) * float(np.finfo(self.dtype).tiny)).astype(self.dtype)
            if self.device is not None:
                lanes = jax.device_put(lanes, self.device)
            solution = _solve_lanes(*self._staged, lanes, tol, method=self.plan(*limit.shape).method)
            if not self.precision.jax_out:
                solution = jax.tree.map(np.asarray, solution)
            return solution._replace(theta=_shifted(solution.theta, -self.shift))

    def _confirm(
        self, attempt: Solution, folds: Folds, sigmas: Array, start: Array, limit: Array
    ) -> Solution:
        """Check a float32 attempt against the caller's X, and redo it in float64 if it does not hold."""
        data = self.data
        invalid = attempt.status == Status.INVALID_INPUT
        if invalid.any():
            refuse_non_finite(data.X)
        if np.isin(attempt.status, (Status.CONVERGED, Status.MAX_ITER)).all():
            exact = np.stack([
                objective(unpack(theta), data._replace(weight=weight), ElasticNet(0, np.outer(sigmas, scale)))
                for theta, weight, scale in zip(attempt.theta, *folds, strict=True)
            ])  # fmt: skip
            if (abs(exact - attempt.objective) <= _FLOAT32_DISAGREEMENT * exact).all():
                return attempt._replace(objective=exact)

        self._staged, self.provisional, self.dtype = None, False, FLOAT64
        usable = ~invalid & np.isfinite(attempt.theta).all(axis=-1)
        solution = self._run(
            folds, sigmas, np.where(usable[..., None], attempt.theta, start), limit - attempt.n_iter
        )
        return solution._replace(n_iter=attempt.n_iter + solution.n_iter)

    def _allow_for_rounding(self, solution: Solution) -> Solution:
        """Add what the returned precision costs: columns far from 0 need a huge, so coarse, intercept."""
        xp = namespace(solution.theta)
        with np.errstate(all="ignore"):
            logit_error = np.finfo(self.precision.dtype).eps * (
                1 + abs(solution.theta[..., :-1] * self.shift).sum(-1)
            )
            rounding = logit_error**2 / 32
        allowed = promised_gap(self.precision.dtype) if self.options.tol is None else self.tol
        too_coarse = (solution.status == Status.CONVERGED) & (
            rounding > xp.where(allowed > 0, allowed, promised_gap(self.precision.dtype))
        )
        return solution._replace(
            gap=xp.maximum(solution.gap, rounding),
            status=xp.where(too_coarse, np.int32(Status.STALLED), solution.status),
        )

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
