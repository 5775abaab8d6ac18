"""Many separate problems, solved a chunk at a time. A lane in any doubt is solved again on its own."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_traced, join_lanes, take_lanes, tree_leaves, tree_map
from jlr.backend.threads import single_threaded_blas, submitted
from jlr.designs.matrix import is_sparse
from jlr.engine.executor import Executor, Folds, may_be_separated, overwrite_lane
from jlr.engine.lane_counts import problems_per_run
from jlr.engine.plan import Attempt, plan
from jlr.engine.problem import Problem
from jlr.engine.shape import Request
from jlr.engine.sharding import adopted, mesh_for
from jlr.engine.starts import lane_chunks, mean_offset, null_start
from jlr.inputs.checks import as_pair, encoded_targets, refuse_other_classes
from jlr.inputs.conversion import (
    Names,
    as_matrix,
    as_numbers,
    column_names,
    in_order,
    is_frame,
    refuse_non_finite,
)
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, pack
from jlr.model.results import Fit, Status
from jlr.penalties.elastic_net import ElasticNet, standardizing_variance
from jlr.runtime.placement import Placement, fetched, is_on_accelerator, kept_concrete, on_host
from jlr.runtime.process import (
    ConvergenceWarning,
    caller_level,
    result_of,
    stop_flag,
    stopping_on_error,
    with_callers_settings,
    with_progress,
)
from jlr.solvers.loop import Solution

_ONE = np.ones(1)


class Chunk(NamedTuple):
    """The unchecked arguments of f problems. Each has an axis of problems, or is None if shared."""

    X: Array | None
    y: Array | None
    sample_weight: Array | None
    offset: Array | None
    sigma: Array
    init: Params | None


def repeated_start(init: Params | None, n_problems: int) -> Params | None:
    return tree_map(lambda leaf: np.stack([leaf] * n_problems), init)


class Batch:
    """`template` is one of the problems that passed the checks, and stands for all in what they share.

    Each problem is fitted at its own sigma times each entry of `grid`.
    """

    def __init__(
        self,
        template: Problem,
        n_problems: int,
        chunk_at: Callable[[np.ndarray], Chunk],
        grid: np.ndarray = _ONE,
    ) -> None:
        self.grid = grid
        self.template, self.n_problems, self.chunk_at = template, n_problems, chunk_at
        self.options = replace(template.options, n_classes=template.data.loss.n_classes)
        self.errors: dict[int, ValueError] = {}

    def fit(self, sigmas: Array, is_stack: bool) -> Fit:
        """Return all problems' models. Those that break a rule are INVALID_INPUT, and warn of the reason.

        `sigmas` are those to report: of shape (b,), or (b, s) to keep the grid's axis.
        """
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
        return self.template.report(
            solution if sigmas.ndim == 2 else take_lanes(solution, np.s_[:, 0]), sigmas
        )

    def _solve(self, is_stack: bool) -> Solution:
        """Return lanes (b, s). Several devices take the chunks in turn."""
        n_cells = self.template.data.X.size * self.n_problems
        placement = self.template.placement.for_size(n_cells, self.options.jit)
        devices = [placement.device] if placement.mesh is None else list(placement.mesh.devices)
        placements = [replace(placement, device=device, mesh=None) for device in devices]
        first = replace(
            self.template.executor, placement=placements[0], n_problems=self.n_problems, is_stack=is_stack
        )
        first.choose_backend(request := _request(first, self.grid), 1)
        size = problems_per_run(first.shape, request, -(-self.n_problems // len(devices)))
        executors = [replace(first, placement=own) for own in placements]
        jobs = list(zip(lane_chunks(self.n_problems, size, size, first.is_compiled), cycle(executors)))

        @with_callers_settings
        def solve(lanes: np.ndarray, executor: Executor) -> Solution:
            with executor.placement.scope(), np.errstate(all="ignore"):
                return self._solve_chunk(lanes, executor)

        # The first chunk compiles and copies X for all. Then Python in one overlaps arithmetic in another.
        parts = [solve(*jobs.pop(0))] if len(devices) == 1 else []
        pool = ThreadPoolExecutor(len(devices) + (first.shape.free_bytes is None), "jlr")
        try:
            with single_threaded_blas(), stopping_on_error(first.stop_flag):
                later = [submitted(pool, partial(solve, *job)) for job in jobs]
                parts += [result_of(future) for future in with_progress(later, "Fitting")]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return take_lanes(join_lanes(parts, axis=0), slice(self.n_problems))

    def _solve_chunk(self, lanes: np.ndarray, executor: Executor) -> Solution:
        chunk, placement, l1_ratio = self.chunk_at(lanes), executor.placement, self.template.l1_ratio
        starts_near = chunk.init is not None and bool(chunk.init.coef.any())
        request = _request(executor, self.grid)._replace(starts_near=starts_near)
        attempt = plan(executor.shape, request, len(self.grid))[0]
        if placement.is_resident:
            shared = (
                executor.data,
                executor.bounds,
                executor.tol,
                executor.penalty_factor,
                l1_ratio,
                self.grid,
            )
            run = placement.as_one_program(_run_on_device, "attempt", "options", "placement", "n_problems")
            settings = {"options": self.options.without_arrays(), "n_problems": self.n_problems}
            solution, is_done = fetched(run(chunk, *shared, attempt=attempt, placement=placement, **settings))
        else:
            solution, is_done = _run(chunk, executor, l1_ratio, self.grid, attempt)

        has_free_columns = (np.outer(chunk.sigma, self.grid) == 0) | (self.template.penalty_factor == 0).any()
        for lane in np.flatnonzero(
            ~is_done | (may_be_separated(solution) & has_free_columns).any(axis=1)
        ).tolist():
            place = np.s_[lane : lane + 1]
            found = take_lanes(solution, place)
            try:
                found = self._alone(
                    take_lanes(chunk, lane), found if is_done[lane] else None, executor.placement
                )
            except ValueError as error:
                self.errors[int(lanes[lane])] = error
                found = _invalid(found)
            solution = overwrite_lane(solution, place, found)
        return solution

    def _alone(self, lane: Chunk, found: Solution | None, placement: Placement) -> Solution:
        """Treat one lane as `fit` would: check it, solve it unless it is `found`, and look for separation."""
        own: dict[str, Any] = {"sample_weight": lane.sample_weight, "offset": lane.offset, "init": lane.init}
        options = replace(self.options, **{name: value for name, value in own.items() if value is not None})
        X = self.template.data.X if lane.X is None else lane.X
        placement = placement.for_size(X.size, options.jit)
        problem = Problem(X, self.template.given_y if lane.y is None else lane.y, options, placement)
        problem.executor.stop_flag = self.template.executor.stop_flag
        sigmas = problem.checks.sigma(lane.sigma) * self.grid
        if found is None:
            return take_lanes(problem.solve(sigmas), None)
        return problem.executor.with_separation_marked(found, problem.all_rows, sigmas)


def _request(executor: Executor, grid: Array) -> Request:
    """Sigmas differ between the problems, so they are planned as if unpenalised."""
    return executor.request(np.zeros(len(grid)))


def _run(
    chunk: Chunk, executor: Executor, l1_ratio: Array, grid: Array, attempt: Attempt
) -> tuple[Solution, Array]:
    """Return lanes (f, s), and which problems are sure to be valid and need no other attempt."""
    data, folds, start, is_sound = _prepare(chunk, executor, l1_ratio)
    executor = executor.with_data(data, attempt.dtype)
    limit = (is_sound[:, None] * np.full(len(grid), attempt.max_iter)).astype(np.int32)
    solution = executor.run(
        attempt, folds, grid, xp.broadcast_to(start, (*limit.shape, *start.shape[2:])), limit
    )
    status = solution.status
    if executor.options.allows_shortcuts:
        is_done = (status == Status.CONVERGED.value) | (status == Status.SEPARATED.value)
    else:
        is_done = status != Status.INVALID_INPUT.value
    return executor.allowing_for_rounding(solution), is_sound & is_done.all(axis=1)


def _run_on_device(
    chunk: Chunk, *shared: Any, attempt: Attempt, options: Options, placement: Placement, n_problems: int
) -> tuple[Solution, Array]:
    """`_run`, with its checks and its starts, for `jit` to make one program of."""
    data, bounds, tol, penalty_factor, l1_ratio, grid = shared
    traced, is_stack = replace(placement, traced=True), chunk.X is not None
    executor = Executor(data, options, traced, bounds, tol, penalty_factor, stop_flag(), n_problems, is_stack)
    executor.choose_backend(_request(executor, grid), 1)
    solution, is_done = _run(chunk, executor, l1_ratio, grid, attempt)
    return solution._replace(theta=solution.theta.astype(placement.dtype)), is_done


def _prepare(chunk: Chunk, executor: Executor, l1_ratio: Array) -> tuple[Rows, Folds, Array, Array]:
    """Return the rows, folds and starts, and which lanes are sure to pass the checks."""
    (X, y, weight, offset, loss), options = executor.data, executor.options
    is_sound = xp.isfinite(chunk.sigma) & (chunk.sigma >= 0)
    if chunk.sample_weight is not None:
        weight = chunk.sample_weight.astype(float)
        weight /= weight.sum(axis=1, keepdims=True)
        is_sound &= chunk.sample_weight.min(axis=1) >= 0
    if chunk.y is not None:
        y, are_valid = encoded_targets(chunk.y.astype(float), loss, n_lane_axes=1)
        is_sound &= are_valid
    if chunk.offset is not None:
        offset = xp.moveaxis(chunk.offset, 1, -1)
    if not executor.placement.traced:  # those of the template may be split over devices
        y, weight, offset = tree_map(np.asarray, (y, weight, offset))
    weight = xp.broadcast_to(weight, (len(chunk.sigma), y.shape[-1]))
    data = Rows(X if chunk.X is None else chunk.X, y, weight, offset, loss)

    shares = loss.shares(data.y, weight)
    is_sound &= (shares > 0).all(axis=1)
    variance = _variances(chunk, data) if options.standardize else 1.0
    penalty = ElasticNet.of(chunk.sigma[:, None] * executor.penalty_factor, l1_ratio, variance)
    if chunk.init is None:
        start = null_start(data, shares, mean_offset(data, weight), options)
    else:  # a lane that a poor start holds up is solved again on its own
        start = pack(chunk.init._replace(intercept=chunk.init.intercept * options.fit_intercept))
    return data, Folds(weight, penalty, shares), start[:, None], is_sound


def _variances(chunk: Chunk, data: Rows) -> Any:
    if not (is_traced(chunk.sigma) or chunk.sigma.any()):
        return 1.0
    if chunk.X is not None:
        return xp.map_first_axis(lambda own: standardizing_variance(*own), (data.X, data.weight))
    distinct = data.weight[:1] if chunk.sample_weight is None else data.weight
    return xp.map_first_axis(partial(standardizing_variance, data.X), distinct)


def _invalid(like: Solution) -> Solution:
    blank = tree_map(lambda leaf: np.full_like(leaf, np.nan if leaf.dtype.kind == "f" else 0), like)
    return blank._replace(status=np.full_like(like.status, Status.INVALID_INPUT))


@dataclass(frozen=True)
class BatchArguments:
    arguments: Chunk
    axes: Any
    """A `Chunk` with 0 for each argument that has an axis of problems, and None for the others."""
    options: Options

    @classmethod
    def of(cls, X: Any, y: Any, sigma: Any, options: Options) -> "BatchArguments":
        (X, names), y = _matrices_and_names(X), kept_concrete(as_numbers("y", y))
        options = options.for_columns(names)
        n_rows = X.shape[-2] if len(X.shape) > 1 else None
        has_columns = y.ndim > 2 or (y.ndim == 2 and y.shape[0] == n_rows != y.shape[1])
        if options.row_loss is not None:
            n_classes = options.n_classes or 2
        else:
            n_classes = options.n_classes or (y.shape[-1] if has_columns else _usual_n_classes(y))
        refuse_other_classes("init", options.init, n_classes)
        if y.ndim > 1 and options.row_loss is None:  # a shared y is left to the rules of `fit`
            options = replace(options, n_classes=n_classes)
        if not is_traced(X, y) and (mesh := mesh_for(X, options.device)):
            X, y, options = adopted(X, mesh), adopted(y, mesh), replace(options, device=list(mesh.devices))
        weight, offset, init = options.sample_weight, options.offset, options.init
        arguments = Chunk(
            X=X if len(X.shape) == 3 or is_sparse(X) else as_matrix(X),
            y=y,
            sample_weight=None if weight is None else as_numbers("sample_weight", weight),
            offset=None if offset is None else as_numbers("offset", offset),
            sigma=as_numbers("sigma", sigma),
            init=None
            if init is None
            else Params(*(as_numbers("init", part) for part in as_pair("init", init))),
        )
        has_classes = n_classes > 2 or (options.row_loss is not None and options.n_classes is not None)
        problems = cls(arguments, _axes(arguments, has_classes, has_columns), options)
        problems._refuse_unequal_counts()
        return problems

    def __len__(self) -> int:
        return max(self._counts.values())

    @cached_property
    def _counts(self) -> dict[str, int]:
        named = zip(Chunk._fields, self.arguments, self.axes, strict=True)
        return {name: len(tree_leaves(value)[0]) for name, value, axis in named if axis is not None}

    def _refuse_unequal_counts(self) -> None:
        if not self._counts:
            raise ValueError("No argument has a leading axis of problems. Use jlr.fit for one problem.")
        if len(set(self._counts.values())) > 1 or 0 in self._counts.values():
            raise ValueError(
                "The arguments must hold the same number of problems, at least 1, but they hold "
                f"{self._counts}."
            )

    @cached_property
    def sigmas(self) -> np.ndarray:
        return np.broadcast_to(self._on_host.sigma, len(self)).astype(float)

    @cached_property
    def _on_host(self) -> Chunk:
        """The arguments, but for X, and for the rows that lie beside it on an accelerator."""
        X, *rows, sigma, init = self.arguments
        rows = rows if is_on_accelerator(X) else tree_map(on_host, rows)
        return Chunk(X, *rows, *tree_map(on_host, (sigma, init)))

    def call_for(self, lane: Chunk) -> tuple[Any, Any, Any, Options]:
        """Return the X, y, sigma and options of one problem."""
        options = replace(self.options, sample_weight=lane.sample_weight, offset=lane.offset, init=lane.init)
        return lane.X, lane.y, lane.sigma, options

    @contextmanager
    def first_valid(self) -> Iterator[Problem]:
        """Open the first problem that passes the checks. If none does, raise the first one's error."""
        errors = []
        with ExitStack() as stack:
            for number in range(len(self)):
                pairs = zip(self.arguments, self.axes, strict=True)
                lane = Chunk(*(value if axis is None else take_lanes(value, number) for value, axis in pairs))
                try:
                    problem = stack.enter_context(Problem.open(*self.call_for(lane)))
                except ValueError as error:
                    errors.append(error)
                else:
                    yield problem
                    return
        raise errors[0]

    def chunk_at(self, lanes: np.ndarray) -> Chunk:
        is_a_run = lanes[-1] - lanes[0] + 1 == len(lanes)
        index = slice(lanes[0], lanes[-1] + 1) if is_a_run else lanes  # a slice copies nothing
        pairs = zip(self._on_host, self.axes, strict=True)
        chunk = Chunk(*(None if axis is None else value for value, axis in pairs))
        if not (is_a_run and len(lanes) == len(self)):  # on a device, even a whole slice is a copy
            chunk = take_lanes(chunk, index)
        if self.axes.init is None:  # unlike the others, a shared start is not the template's to supply
            chunk = chunk._replace(init=repeated_start(self._on_host.init, len(lanes)))
        return chunk._replace(sigma=self.sigmas[lanes])


def _matrices_and_names(X: Any) -> tuple[Any, Names]:
    """Return one matrix or a stack. Each of a list of frames takes the first one's order of columns."""
    if isinstance(X, list | tuple) and any(map(is_frame, X)):
        names = next(filter(None, map(column_names, X)), None)
        return as_numbers("X", [as_matrix(in_order("Each X", own, "the first", names)) for own in X]), names
    return as_matrix(X) if is_sparse(X) or hasattr(X, "columns") else as_numbers("X", X), column_names(X)


def _usual_n_classes(y: Array) -> int:
    if is_traced(y) or y.ndim == 0 or y.size == 0 or on_host(y.max()) <= 1:
        return 2
    largest = np.nan_to_num(np.asarray(y.max(axis=-1), float), posinf=0, neginf=0)
    counts, n_lanes = np.unique(np.clip(np.ceil(largest), 1, y.shape[-1]), return_counts=True)
    return int(counts[n_lanes.argmax()]) + 1


def _axes(arguments: Chunk, has_classes: bool, has_columns: bool) -> Any:
    n_own_axes = (2, 1 + has_columns, 1, 1 + has_classes, 0, 1 + has_classes)
    arrays = (*arguments[:-1], arguments.init and arguments.init.coef)
    pairs = zip(arrays, n_own_axes, strict=True)
    return Chunk._make(0 if array is not None and len(array.shape) > own else None for array, own in pairs)
