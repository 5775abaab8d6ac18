"""Many separate problems, solved a chunk at a time. A lane in any doubt is solved again on its own."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import jax
import numpy as np

from jlr.fitting.results import Fit
from jlr.host.inputs.matrices import refuse_non_finite
from jlr.host.planning.chunks import lane_chunks, problems_per_call
from jlr.host.planning.shape import Shape
from jlr.host.running.problem import Problem
from jlr.host.running.program import Program
from jlr.host.running.rounding import allowing_for_rounding
from jlr.host.running.runner import with_lane
from jlr.host.running.separated_lanes import may_be_separated
from jlr.host.running.settings import Folds, Settings
from jlr.host.running.starts import null_start
from jlr.host.runtime.interrupts import result_of, stopping_on_error, with_callers_settings
from jlr.host.runtime.precision import Precision
from jlr.host.runtime.progress import with_progress
from jlr.host.runtime.reporting import ConvergenceWarning, caller_level
from jlr.maths.arrays import Array, join_lanes, take_lanes
from jlr.maths.design import Params, pack
from jlr.maths.penalty import ElasticNet, standardizing_variance
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status

_SHARED_ITERATIONS = 40  # a lane that needs more would hold up its whole chunk


class Chunk(NamedTuple):
    """The unchecked arguments of f problems. Each has an axis of problems, or is None if shared."""

    X: Array | None
    y: Array | None
    sample_weight: Array | None
    offset: Array | None
    sigma: Array
    init: Params | None


def repeated_start(init: Params | None, n_problems: int) -> Params | None:
    return jax.tree.map(lambda leaf: np.stack([leaf] * n_problems), init)


class Batch:
    """`template` is one of the problems that passed the checks, and stands for all in what they share."""

    def __init__(self, template: Problem, n_problems: int, chunk_at: Callable[[np.ndarray], Chunk]) -> None:
        self.template, self.n_problems, self.chunk_at = template, n_problems, chunk_at
        self.options = replace(template.options, n_classes=template.data.family.n_classes)
        self.errors: dict[int, ValueError] = {}
        self._programs: dict[Any, Program] = {}

    def fit(self, sigmas: Array, is_stack: bool) -> Fit:
        """Return all problems' models. Those that break a rule are INVALID_INPUT, and warn of the reason."""
        if not is_stack:
            refuse_non_finite(self.template.data.X)
        solution = self._solve(is_stack)
        if self.errors:
            first, error = min(self.errors.items())
            if len(self.errors) == self.n_problems:
                raise error
            message = (
                f"{len(self.errors)} of {self.n_problems} problems are invalid. The first is {first}: {error}"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=caller_level())
        return self.template.report(solution, sigmas)

    def _solve(self, is_stack: bool) -> Solution:
        """Return lanes (b,). Several devices take the chunks in turn."""
        precision = self.template.precision
        devices = [precision.device] if precision.mesh is None else list(precision.mesh.devices)
        precisions = [replace(precision, device=device, mesh=None) for device in devices]
        shape = Shape.of(self.template.data, precisions[0], self.n_problems, is_stack)
        size = problems_per_call(shape, self.template.settings.request, -(-self.n_problems // len(devices)))
        jobs = list(zip(lane_chunks(self.n_problems, size), cycle(precisions)))

        @with_callers_settings
        def solve(lanes: np.ndarray, precision: Precision) -> Solution:
            with precision.scope():
                return self._solve_chunk(lanes, shape, precision)

        # The first chunk compiles and stages for all. Then one chunk's NumPy work overlaps another's XLA.
        parts = [solve(*jobs.pop(0))] if len(devices) == 1 else []
        pool = ThreadPoolExecutor(len(devices) + (shape.free_bytes is None), "jlr")
        try:
            with stopping_on_error(self.template.settings.stop_flag):
                later = [pool.submit(solve, *job) for job in jobs]
                parts += [result_of(future) for future in with_progress(later, "Fitting")]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return take_lanes(join_lanes(parts, axis=0), np.s_[: self.n_problems, 0])

    def _solve_chunk(self, lanes: np.ndarray, shape: Shape, precision: Precision) -> Solution:
        chunk, options = self.chunk_at(lanes), self.options
        with np.errstate(all="ignore"):
            data, folds, start, is_sound = self._prepare(chunk)
        most = _SHARED_ITERATIONS if options.allows_shortcuts else options.iteration_limit
        settings = self.template.settings._replace(precision=precision)
        program = self._program_for(data, shape, settings)
        solution = program.run(folds, np.ones(1), start, (is_sound * most).astype(np.int32)[:, None])
        status = solution.status[:, 0]
        if options.allows_shortcuts:
            is_done = is_sound & ((status == Status.CONVERGED) | (status == Status.SEPARATED))
        else:
            is_done = is_sound & (status != Status.INVALID_INPUT)
        solution = allowing_for_rounding(solution, program.matrix.columns, settings)

        has_free_columns = (chunk.sigma == 0) | (self.template.penalty_factor == 0).any()
        for lane in np.flatnonzero(~is_done | (may_be_separated(solution)[:, 0] & has_free_columns)).tolist():
            place = np.s_[lane : lane + 1]
            found = take_lanes(solution, place)
            try:
                found = self._alone(take_lanes(chunk, lane), found if is_done[lane] else None, precision)
            except ValueError as error:
                self.errors[int(lanes[lane])] = error
                found = _invalid(found)
            solution = with_lane(solution, place, found)
        return solution

    def _prepare(self, chunk: Chunk) -> tuple[Rows, Folds, np.ndarray, np.ndarray]:
        """Return the rows, folds and starts, and which lanes are sure to pass the checks."""
        X, y, weight, offset, family = self.template.data
        is_sound = np.isfinite(chunk.sigma) & (chunk.sigma >= 0)
        if chunk.sample_weight is not None:
            weight = chunk.sample_weight / chunk.sample_weight.sum(axis=1, keepdims=True)
            is_sound &= chunk.sample_weight.min(axis=1) >= 0
        if chunk.y is not None:
            y = chunk.y.astype(float)
            is_sound &= (y.min(axis=1) >= 0) & (y.max(axis=1) <= family.n_classes - 1)
            is_sound &= not family.class_shape or (y % 1 == 0).all(axis=1)
        if chunk.offset is not None:
            offset = np.moveaxis(chunk.offset, 1, -1)
        weight = np.broadcast_to(weight, (len(chunk.sigma), y.shape[-1]))
        offset = None if offset is None else np.asarray(offset)
        data = Rows(X if chunk.X is None else chunk.X, np.asarray(y), weight, offset, family)

        shares = family.shares(data.y, weight)
        is_sound &= (shares > 0).all(axis=1)
        strength = chunk.sigma[:, None] * np.asarray(self.template.penalty_factor)
        penalty = ElasticNet.of(strength, np.asarray(self.template.l1_ratio), self._variances(chunk, data))
        if chunk.init is None:
            start = null_start(data, weight, shares, self.options)
        else:  # a lane that a poor start holds up is solved again on its own
            start = pack(chunk.init._replace(intercept=chunk.init.intercept * self.options.fit_intercept))
        return data, Folds(weight, penalty), start[:, None], is_sound

    def _variances(self, chunk: Chunk, data: Rows) -> Any:
        if not (self.options.standardize and chunk.sigma.any()):
            return 1.0
        if chunk.X is not None:
            return np.stack(list(map(standardizing_variance, data.X, data.weight)))
        distinct = data.weight[:1] if chunk.sample_weight is None else data.weight
        return np.stack([standardizing_variance(data.X, weight) for weight in distinct])

    def _program_for(self, data: Rows, shape: Shape, settings: Settings) -> Program:
        if shape.is_stack:
            return Program.cheapest(data, settings, shape)
        device = settings.precision.device
        if device not in self._programs:
            self._programs[device] = Program.cheapest(self.template.data, settings, shape)
        return self._programs[device]._replace(data=data)

    def _alone(self, lane: Chunk, found: Solution | None, precision: Precision) -> Solution:
        """Treat one lane as `fit` would: check it, solve it unless it is `found`, and look for separation."""
        own: dict[str, Any] = {"sample_weight": lane.sample_weight, "offset": lane.offset, "init": lane.init}
        options = replace(self.options, **{name: value for name, value in own.items() if value is not None})
        X = self.template.data.X if lane.X is None else lane.X
        problem = Problem(X, self.template.data.y if lane.y is None else lane.y, options, precision)
        problem.settings = problem.settings._replace(stop_flag=self.template.settings.stop_flag)
        sigmas = problem.checks.sigma(lane.sigma)[None]
        if found is None:
            return take_lanes(problem.solve(sigmas), None)
        return problem.with_separation_marked(found, problem.data.weight[None], sigmas)


def _invalid(like: Solution) -> Solution:
    blank = jax.tree.map(lambda leaf: np.full_like(leaf, np.nan if leaf.dtype.kind == "f" else 0), like)
    return blank._replace(status=np.full_like(like.status, Status.INVALID_INPUT))
