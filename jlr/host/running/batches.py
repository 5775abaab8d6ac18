"""Many separate problems, solved a chunk at a time. A lane in any doubt is solved again on its own."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jlr.host.planning.chunks import problems_per_call
from jlr.host.planning.shape import Shape
from jlr.host.running.problem import Problem
from jlr.host.running.program import Program
from jlr.host.running.runner import with_lane
from jlr.host.running.schedule import joined
from jlr.host.running.separated_lanes import mark_separation, may_be_separated
from jlr.host.running.settings import Folds, Settings
from jlr.host.runtime.precision import Precision
from jlr.host.runtime.progress import with_progress
from jlr.maths.arrays import Array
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


class Batch:
    """`model` is one of the problems that passed the checks, and stands for all in what they share."""

    def __init__(self, model: Problem, n_problems: int, chunk_at: Callable[[np.ndarray], Chunk]) -> None:
        self.model, self.n_problems, self.chunk_at = model, n_problems, chunk_at
        self.errors: dict[int, ValueError] = {}
        self._programs: dict[Any, Program] = {}

    def solve(self, is_stack: bool) -> Solution:
        """Return lanes (b,). Those that break a rule are INVALID_INPUT, with their reason in `errors`.

        Several devices take the chunks in turn.
        """
        precision, default = self.model.precision, jax.default_device.value
        devices = [precision.device] if precision.mesh is None else list(precision.mesh.devices)
        shape = Shape.of(
            self.model.data, replace(precision, device=devices[0], mesh=None), self.n_problems, is_stack
        )
        size = problems_per_call(shape, self.model.options, -(-self.n_problems // len(devices)))

        def solve_from(first: int) -> Solution:
            lanes = np.minimum(np.arange(first, first + size), self.n_problems - 1)  # repeats fill the last
            own = replace(precision, device=devices[first // size % len(devices)], mesh=None)
            with own.scope(), jax.default_device(default):  # both are per thread
                return self._solve_chunk(lanes, shape, own)

        # The first chunk compiles and stages for all. Then one chunk's NumPy work overlaps another's XLA.
        parts = [solve_from(0)] if len(devices) == 1 else []
        pool = ThreadPoolExecutor(len(devices) + (shape.free_bytes is None), "jlr")
        try:
            later = [
                pool.submit(solve_from, first) for first in range(len(parts) * size, self.n_problems, size)
            ]
            parts += [future.result() for future in with_progress(later, "Fitting")]
        finally:
            pool.shutdown(cancel_futures=True)
        return jax.tree.map(lambda leaf: leaf[: self.n_problems, 0], joined(parts, axis=0))

    def _solve_chunk(self, lanes: np.ndarray, shape: Shape, precision: Precision) -> Solution:
        chunk, options = self.chunk_at(lanes), self.model.options
        with np.errstate(all="ignore"):
            data, folds, start, is_sound = self._prepare(chunk)
        most = _SHARED_ITERATIONS if options.hides_iterations else options.iteration_limit
        limit, one = (is_sound * most).astype(np.int32)[:, None], np.ones(1)
        program = self._program_for(data, shape, self.model.settings._replace(precision=precision))
        solution = program.run(folds, one, start, limit)
        is_done = np.isin(solution.status, [Status.CONVERGED, Status.SEPARATED])
        if not options.hides_iterations:
            is_done = solution.status != Status.INVALID_INPUT
        solution = program.allow_for_rounding(solution)

        is_done = is_done[:, 0] & is_sound
        is_suspect = may_be_separated(solution)[:, 0] & (
            (chunk.sigma == 0) | (self.model.penalty_factor == 0).any()
        )
        for lane in np.flatnonzero(~is_done | is_suspect).tolist():
            place = np.s_[lane : lane + 1]
            found = jax.tree.map(lambda leaf: leaf[place], solution)  # noqa: B023
            solution = with_lane(
                solution, place, self._alone(chunk, lane, lanes[lane], found, is_done[lane], precision)
            )
        return solution

    def _prepare(self, chunk: Chunk) -> tuple[Rows, Folds, np.ndarray, np.ndarray]:
        """Return the rows, folds and starts, and which lanes are sure to pass the checks."""
        model, (X, y, weight, offset, family), n_lanes = self.model, self.model.data, len(chunk.sigma)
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
        X, weight = X if chunk.X is None else chunk.X, np.broadcast_to(weight, (n_lanes, len(model.data.y)))
        data = Rows(X, np.asarray(y), weight, None if offset is None else np.asarray(offset), family)

        shares = family.shares(data.y, weight)
        is_sound &= (shares > 0).all(axis=1)
        penalty = ElasticNet.of(
            chunk.sigma[:, None] * np.asarray(model.penalty_factor),
            np.asarray(model.l1_ratio),
            self._variances(chunk, data),
        )
        intercept = family.null_logits(shares) * (
            model.options.fit_intercept and not model.options.uses_plain_coordinates
        )
        start = pack(chunk.init or Params(np.zeros((*intercept.shape, X.shape[-1])), intercept))
        start[..., -1] *= model.options.fit_intercept
        return data, Folds(weight, penalty), start[:, None], is_sound

    def _variances(self, chunk: Chunk, data: Rows) -> Any:
        if not (self.model.options.standardize and chunk.sigma.any()):
            return 1.0
        n_distinct = 1 if chunk.X is None and chunk.sample_weight is None else len(chunk.sigma)
        return np.stack(
            [
                standardizing_variance(data.X if chunk.X is None else data.X[lane], data.weight[lane])
                for lane in range(n_distinct)
            ]
        )

    def _program_for(self, data: Rows, shape: Shape, settings: Settings) -> Program:
        if shape.is_stack:
            return Program.cheapest(data, settings, shape)
        device = settings.precision.device
        if device not in self._programs:
            self._programs[device] = Program.cheapest(self.model.data, settings, shape)
        return replace(self._programs[device], data=data)

    def _alone(
        self, chunk: Chunk, lane: int, number: int, found: Solution, is_done: bool, precision: Precision
    ) -> Solution:
        """Treat one lane as `fit` would: check it, solve it unless it is done, and look for separation."""
        model, (X, y, weight, offset, sigma, init) = self.model, jax.tree.map(lambda leaf: leaf[lane], chunk)
        own = {"sample_weight": weight, "offset": offset, "init": init}
        options = replace(model.options, **{name: value for name, value in own.items() if value is not None})
        try:
            problem = Problem(
                model.data.X if X is None else X, model.data.y if y is None else y, options, precision
            )
            sigmas = problem.checks.numbers("sigma", sigma, (), least=0)[None]
            if is_done:
                return mark_separation(
                    found,
                    problem.data,
                    problem.data.weight[None],
                    sigmas,
                    problem.penalty_factor,
                    problem.settings,
                )
            return jax.tree.map(lambda leaf: leaf[None], problem.solve(sigmas))
        except ValueError as error:
            self.errors[int(number)] = error
            blank = jax.tree.map(
                lambda leaf: np.full_like(leaf, np.nan if leaf.dtype.kind == "f" else 0), found
            )
            return blank._replace(status=np.full_like(found.status, Status.INVALID_INPUT))
