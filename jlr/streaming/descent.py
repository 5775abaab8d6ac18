"""Streamed fits: from a sample's optimum to that of all rows, with one pass over the data for each step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jlr.backend.arrays import Array, choose_lanes, is_traced
from jlr.backend.threads import single_threaded_blas
from jlr.engine.sharding import refuse_across_processes
from jlr.engine.starts import null_intercept
from jlr.inputs.checks import Checks
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, pack, unpack, with_centred_intercepts
from jlr.model.results import Fit, Status
from jlr.runtime.placement import FLOAT64, Placement, explaining_exhaustion
from jlr.solvers.loop import Solution
from jlr.solvers.stopping import DEFAULT_TOL, RUNNING, Stopping, relative_gap
from jlr.streaming.passes import Measurement, losses_along, measure, null_sums
from jlr.streaming.sample import Question, Sample, Step
from jlr.streaming.source import ChunkSource, Survey, survey

_MOST_STEPS = 100
_FAR = 0.1  # a gap at which the sample has missed something that matters
_STEPS = np.append(4.0 ** np.arange(-20, -1), [1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 16])
_ROUNDING = 1e-11  # of a loss that is added up over all rows, from columns that are not centred
_PATIENCE = 3
_MOST_SAMPLES = 4
_UNDERSTATEMENT = 2  # of the gap, by a sample's Hessian


def obstacle_to_streaming(y: Any, sigmas: Any, options: Options) -> str | None:
    obstacles = {
        "a solver or line search other than 'auto'": not options.is_auto or options.line_search != "auto",
        "history": options.history,
        "a loss or a penalty of your own": options.is_custom,
        "soft targets": np.ndim(y) > 1,
        "dtype='float32'": options.dtype is not None and np.dtype(options.dtype) != FLOAT64,
        "a JAX transformation": is_traced(y, sigmas, options.arrays),
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def fit_streamed(X: Any, y: Any, sigmas: Any, options: Options) -> Fit:
    """Return a lane for each sigma, of a count or an array."""
    source = ChunkSource.of(X, y, options)
    if obstacle := obstacle_to_streaming(y, sigmas, options):
        raise ValueError(f"A fit on chunks cannot have {obstacle}. That needs X in memory.")
    refuse_across_processes(options.device, "A fit on chunks")
    wanted = Checks(FLOAT64).sigmas(sigmas)  # before a long pass
    with single_threaded_blas(), explaining_exhaustion(), np.errstate(all="ignore"):
        found = survey(source, options.n_classes)
        source.loss, options = found.sample.loss, options.for_columns(source.names)
        placement = Placement.of(
            np.empty(0, source.dtype), (y, sigmas, options.arrays), options.dtype, options.device, options.jit
        )

        def sample_of(rows: Rows) -> Sample:
            return Sample(rows, found, options, placement)

        with placement.scope():
            sample = sample_of(found.sample)
            if isinstance(wanted, int):
                intercept = null_intercept(source.loss, found.shares, found.mean_offset, options)
                sums = null_sums(source, found, intercept, options.fit_intercept)
                is_wide = found.n_rows < len(found.mean)
                wanted = sums.sigma_grid(
                    found.variance, sample.penalty, options.fit_intercept, is_wide, wanted
                )
            grid = np.asarray(wanted)
            descent = Descent(source, found, sample, sample_of, grid)
            solution = descent.solve(_MOST_STEPS if options.max_iter is None else options.max_iter)
            return sample.problem.report(solution, grid)


class Descent:
    """All lanes share each pass. Its arrays have a leading axis of sigmas, and the caller's units."""

    def __init__(
        self,
        source: ChunkSource,
        survey: Survey,
        sample: Sample,
        sample_of: Callable[[Rows], Sample],
        sigmas: Array,
    ) -> None:
        self.source, self.survey, self.sigmas = source, survey, sigmas
        self.sample, self.sample_of = sample, sample_of
        self.theta: Array = sample.optimum(sigmas)
        self.anchor = self.theta
        executor, n_lanes = sample.problem.executor, len(sigmas)
        self.options, self.bounds, self.tol = executor.options, executor.bounds, float(executor.tol)
        self.value, self.gap, self.best_gap = np.full((3, n_lanes), np.inf)
        self.found = Measurement(self.value.copy(), np.zeros_like(self.theta), *np.zeros((2, n_lanes)))
        self.status = np.full(n_lanes, RUNNING, np.int32)
        self.needs_block = False
        """Whether a matrix has been blind to the difference of some columns."""
        self.n_samples, self.is_doubted = 0, False
        self.n_iter, self.n_idle = np.zeros((2, n_lanes), np.int32)
        self.memory: Any = None

    @property
    def running(self) -> Array:
        return self.status == RUNNING

    def solve(self, most_steps: int) -> Solution:
        trial, draws, promised = self.theta, True, np.zeros(len(self.sigmas))
        may_restart, restarts = self.running, ~self.running
        while True:
            before = self.value
            is_better = self._try(trial, draws)
            step = self._estimate_gap(before, most_steps)
            if not self.running.any():
                return self._solution()
            # Far from the optimum, a new sample's own optimum is the best guess, for as long as that pays.
            may_restart &= ~restarts | (self.value < 0.9 * before)
            is_far = self.running & may_restart & ~(step.decrease < _FAR * self.value)
            is_lost = self.running & ~restarts & (~is_better | (before - self.value < promised / 4))
            restarts = is_far & draws
            trial = self.theta + self._searched(step.move, is_lost & ~restarts)
            if restarts.any():
                trial = choose_lanes(restarts, self.sample.optimum(self.sigmas), trial)
            # With kinks nothing learns from a step that overshoots, so the next one is searched.
            is_measurable = step.decrease > 100 * _ROUNDING * self.value
            promised = np.where(self.options.is_nonsmooth & is_measurable, step.decrease, 0)
            draws = bool(is_far.any() or (is_lost.any() and self.n_samples < _MOST_SAMPLES))

    def _try(self, trial: Array, draws: bool) -> Array:
        """Make a pass, and move the lanes whose trial is no worse. Return which those are."""
        lanes, trial = np.flatnonzero(self.running), self._feasible(trial)
        found, rows = measure(self.source, self.survey, trial[lanes], draws)
        value = np.full(len(trial), np.nan)
        value[lanes] = found.loss + self._penalty(trial)[lanes]
        is_better = value <= self.value * (1 + _ROUNDING)
        for kept, new in zip(self.found, found, strict=True):
            kept[is_better] = new[is_better[lanes]]
        has_leapt = (value < 0.99 * self.value).any()
        self.theta = choose_lanes(is_better, trial, self.theta)
        self.value = np.where(is_better, value, self.value)
        self.n_iter += self.running
        if rows is not None:
            self.sample, self.n_samples = self.sample_of(rows), self.n_samples + 1
        is_stale = draws or has_leapt or self.is_doubted or not is_better[lanes].all()
        if is_stale or self.options.is_nonsmooth:
            self.anchor, self.memory = self.theta, None
        return is_better

    def _estimate_gap(self, value_before: Array, most_steps: int) -> Step:
        """Ask the sample for Newton's steps, and end the lanes that are done."""
        question = Question(self.theta, self.anchor, self.value, self._gradient(), self.memory, None)
        step, tol = self.sample.step(self.sigmas, question, self.running, self.needs_block), self.tol
        if (self.running & step.jitter_hides_curvature).any():
            self.needs_block = True
            step = self.sample.step(self.sigmas, question._replace(memory=None), self.running, True)
        decrease = np.maximum(step.decrease, 0) * _UNDERSTATEMENT
        gap = relative_gap(decrease, self.value)
        is_near = gap <= max(tol, DEFAULT_TOL[FLOAT64])
        busy = (self.value < value_before * (1 - _ROUNDING)) | (gap < self.best_gap / 2)
        self.n_idle, self.best_gap = np.where(busy, 0, self.n_idle + 1), np.minimum(gap, self.best_gap)
        self.memory, self.is_doubted = step.memory, bool((self.running & is_near & step.is_doubted).any())
        certified = np.where(is_near & step.is_doubted, np.inf, gap)
        self.gap = np.where(self.running, certified, self.gap)
        is_stalled = self.n_idle >= _PATIENCE
        # A model that classifies every row proves separation, unless an offset does the classifying.
        is_plain = self.options.bounds is None and self.survey.sample.offset is None
        stopping, stall = Stopping(np.float64(tol), most_steps), np.where(is_stalled, Status.STALLED, RUNNING)
        endings = {
            Status.SEPARATED: is_plain & (self.sigmas == 0) & (self.found.least_margin > 0),
            Status.CONVERGED: stopping.is_met(self.gap, stall),
            Status.STALLED: is_stalled,
            Status.MAX_ITER: self.n_iter > stopping.max_iter,
        }
        pending_status = np.select(list(map(np.asarray, endings.values())), list(endings), RUNNING)
        self.status = np.where(self.running, pending_status, self.status).astype(np.int32)
        return step

    def _searched(self, direction: Array, is_wanted: Array) -> Array:
        """Stretch or shrink the wanted directions to their best length, from one pass that tries many."""
        if not is_wanted.any():
            return direction
        steps = _STEPS[_STEPS <= 1] if self.options.is_nonsmooth else _STEPS
        values = np.stack([self._penalty(self.theta + step * direction) for step in steps])
        values[:, is_wanted] += losses_along(
            self.source, self.survey, self.theta[is_wanted], direction[is_wanted], steps
        )
        # Of steps that only rounding tells apart, the one nearest Newton's own.
        ties = values <= np.nanmin(values, axis=0) * (1 + _ROUNDING)
        best = steps[np.where(ties, abs(np.log(steps))[:, None], np.inf).argmin(axis=0)]
        return (direction.T * np.where(is_wanted, best, 1)).T

    def _solution(self) -> Solution:
        gap = np.where(self.status == Status.SEPARATED, np.inf, self.gap)
        solution = Solution(
            self.theta, self.value, gap, self.n_iter - 1, self.status, None, self.found.largest_margin
        )
        judged = self.sample.judge(solution, self.sigmas)
        suspects = (judged.status == Status.SEPARATED) & (self.status != Status.SEPARATED)
        if not suspects.any():
            return judged
        # A sample drawn at the optimum holds the rows that could refute a separation.
        _, rows = measure(self.source, self.survey, self.theta[suspects], draws=True)
        assert rows is not None
        return self.sample_of(rows).judge(solution, self.sigmas)

    def _feasible(self, theta: Array) -> Array:
        coef, intercept = with_centred_intercepts(unpack(theta), self.source.loss)
        bounds = self.bounds
        return pack(Params(coef if bounds is None else np.clip(coef, *bounds), intercept))

    def _penalty(self, theta: Array) -> Array:
        return self.sigmas * self.sample.penalty.terms(theta[..., :-1]).reshape(len(theta), -1).sum(axis=1)

    def _gradient(self) -> Array:
        ridge = np.append(self.sample.penalty.l2, 0) * self.theta
        return self.found.gradient + (ridge.T * self.sigmas).T
