"""Running a plan's attempts, on NumPy or compiled, and judging what each one leaves in doubt."""

import logging
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, choose_lanes, is_jax, take_lanes, tree_map
from jlr.designs.matrix import column_variance
from jlr.designs.staging import Columns
from jlr.engine import thresholds
from jlr.engine.lane_counts import sigmas_per_run
from jlr.engine.matrices import Matrix, block_size, needs_general_model, stored_matrix
from jlr.engine.plan import Attempt, plan
from jlr.engine.runners import CompileBudget, NumPyRunner, budget_for
from jlr.engine.separation import FAR_MARGIN, is_quasi_separated
from jlr.engine.shape import Request, Shape
from jlr.engine.starts import lane_chunks, solve_in_chunks
from jlr.inputs.conversion import refuse_non_finite
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, pack, unpack, with_centred_intercepts
from jlr.model.results import Status
from jlr.penalties.elastic_net import ElasticNet
from jlr.penalties.l1_box import Bounds
from jlr.runtime.placement import FLOAT32, FLOAT64, Placement, fetched
from jlr.solvers.batching import Lanes, LaneTask, minimise
from jlr.solvers.loop import Solution
from jlr.solvers.stopping import PROMISED_GAP, STARTING_TOL

log = logging.getLogger("jlr")


class Folds(NamedTuple):
    weight: Array
    """(f, n), each row summing to 1."""
    penalty: ElasticNet
    """(f, d), for a sigma of 1. It holds the penalty factors, and the fold's variances when standardising."""
    shares: Array
    """(f, k): the weight of each class."""


@dataclass
class Executor:
    """Solves one call's lanes. It holds the solver's one copy of X meanwhile."""

    data: Rows
    options: Options
    placement: Placement
    bounds: Bounds | None
    tol: Array
    penalty_factor: Array
    stop_flag: np.ndarray
    """Of the calling thread. The call's worker threads share it."""
    n_problems: int = 1
    is_stack: bool = False
    budget: CompileBudget | None = None
    """Set by `choose_backend`, with `is_compiled`."""
    is_compiled: bool = False
    unchecked_X: Any = field(default=None, init=False)
    """A traced X as it was given. `data.X` has stand-ins for bad cells, and so is a copy."""
    _runner: Any = field(default=None, init=False)
    _has_left_float32: bool = field(default=False, init=False)
    _block_size: int = field(default=0, init=False)

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.data, self.placement, self.n_problems, self.is_stack)

    @cached_property
    def columns(self) -> Columns:
        return Columns.of(self.data.X, self.data.weight, self.options.shifts_columns)

    @cached_property
    def takes_shortcuts(self) -> bool:
        return self.options.allows_shortcuts and not self.placement.traced

    def request(self, sigmas: Array, n_folds: int = 1) -> Request:
        """Describe a solve for planning, without a look at X."""
        options, placement = self.options, self.placement
        is_ridge_known = self.takes_shortcuts and options.penalty is None
        least = float(sigmas.min() * self.penalty_factor.min()) if is_ridge_known else 0.0
        is_firm = least * self.data.y.shape[-1] >= thresholds.FIRM_RIDGE and not options.is_nonsmooth
        return Request(
            solver=options.solver,
            line_search=options.line_search,
            max_iter=options.iteration_limit,
            history=options.history,
            has_l1=options.has_l1,
            is_nonsmooth=options.is_nonsmooth,
            takes_shortcuts=self.takes_shortcuts,
            dtype=placement.dtype if placement.forced or placement.jax_out else FLOAT64,
            has_float32_data=placement.dtype == FLOAT32,
            # A history, or an optimiser's state, could not follow a change of precision.
            may_switch=not (
                placement.forced or placement.traced or options.uses_plain_coordinates or options.history
            ),
            is_compiled=self.is_compiled,
            n_sigmas=len(sigmas),
            is_preconditioned=options.precondition,
            has_custom_loss=self.data.loss.is_custom,
            has_custom_penalty=options.penalty is not None,
            has_one_ridge=options.penalty_factor is None and not options.standardize,
            is_well_posed=least > 0,
            is_one_firm_ridge=is_firm and len(sigmas) == n_folds == 1,
        )

    def choose_backend(self, request: Request, n_folds: int) -> None:
        """Decide, once for the whole call, whether to compile."""
        self.budget = budget_for(self.shape, request, n_folds, self.data.offset is not None)
        reason = self.budget.reason_to_compile(self.options, self.placement)
        self.is_compiled = reason is not None
        how = f"compiled, because {reason}" if reason else "on NumPy"
        log.debug("Fitting %d x %d %s.", *self.data.X.shape[-2:], how)

    def with_column_facts(self, request: Request, folds: Folds, sigmas: Array) -> Request:
        """Add what a plan needs to know of X: whether float32 holds it, and which columns need a block."""
        if stored_matrix(self.shape, request) == Matrix.KRONECKER and self._needed_block(folds, sigmas):
            request = request._replace(may_pool_classes=False)
        may_have_block = self.options.is_auto and not needs_general_model(self.shape, request)
        if may_have_block and stored_matrix(self.shape, request) == Matrix.NONE:
            # It never shrinks, so that the folds share a program.
            self._block_size = max(self._block_size, self._needed_block(folds, sigmas))
        may_try_float32 = (
            request.may_switch
            and not request.has_custom_penalty
            and not (self.placement.jax_out or is_jax(self.data.X))
            and bool(self.tol >= thresholds.LEAST_FLOAT32_TOL)
            and self._does_float32_hold_columns(folds, sigmas)
        )
        return request._replace(may_try_float32=may_try_float32, block_size=self._block_size)

    def _does_float32_hold_columns(self, folds: Folds, sigmas: Array) -> bool:
        """A tiny column cannot matter beside an ordinary penalty. Embeddings have such dead columns."""
        least, most = thresholds.FLOAT32_CELLS
        if self.columns.are_within(least, most):
            return True
        is_held = sum(_least_penalty(folds, sigmas)) > least**0.5
        return self.columns.are_within(np.where(is_held, 0, least), most)

    def _needed_block(self, folds: Folds, sigmas: Array) -> int:
        """Without a matrix only the penalty bounds the gap, and a raw timestamp's bounds next to nothing."""
        if self.placement.traced:  # there is no looking at the columns, and no second attempt
            is_affordable = self.shape.n_logits <= thresholds.MOST_BLOCK_PARAMETERS
            return block_size(self.shape, 0, has_free_columns=is_affordable)
        l1, l2 = _least_penalty(folds, sigmas)

        def size_for(spread: np.ndarray) -> int:
            is_weak = (l2 <= thresholds.WEAK_RIDGE * spread**2) & (l1 <= thresholds.WEAK_L1 * spread)
            return block_size(self.shape, int(np.count_nonzero(is_weak & (spread > 0))), (l1 + l2 == 0).any())

        # A few rows overrate the spread of rare columns, so a suspicion is checked by a pass over all rows.
        return size_for(self.columns.reach) and size_for(self._spread)

    @cached_property
    def _spread(self) -> np.ndarray:
        return np.sqrt(np.asarray(fetched(column_variance(self.data.X, self.data.weight))))

    def solve(
        self, folds: Folds, sigmas: Array, start: Array, sizes: tuple[int, int] | None = None
    ) -> Solution:
        """Return lanes (f, s), from a start that broadcasts to them. `sizes` overrides `sigmas_per_run`."""
        n_folds, n_sigmas = len(folds.weight), len(sigmas)
        if start.shape[:2] != (n_folds, n_sigmas):
            start = xp.broadcast_to(start, (n_folds, n_sigmas, *start.shape[2:]))
        request = self.request(sigmas, n_folds)
        if self.shape.free_bytes is not None and self.takes_shortcuts:
            request = request._replace(starts_near=bool(start[..., :-1].any()))
        request = self.with_column_facts(request, folds, sigmas)
        sizes = sizes or sigmas_per_run(self.shape, request)
        solve_chunk = partial(self._attempt_in_turn, request, folds)
        if sizes[0] == n_sigmas:
            return self.allowing_for_rounding(solve_chunk(sigmas, start))
        chunks = lane_chunks(n_sigmas, *sizes, fills_up=self.is_compiled)
        return self.allowing_for_rounding(
            solve_in_chunks(solve_chunk, sigmas, start, chunks, self.takes_shortcuts)
        )

    def _attempt_in_turn(self, request: Request, folds: Folds, sigmas: Array, start: Array) -> Solution:
        attempts = plan(self.shape, request, len(sigmas))
        last, *later = attempts[1:] if self._has_left_float32 and attempts[0].dtype == FLOAT32 else attempts
        solution = self.run(last, folds, sigmas, start, np.full(start.shape[:2], last.max_iter, np.int32))
        if later and not later[0].is_fallback:
            wider = later.pop(0)
            solution = self._trusted(solution, last, folds, sigmas) or self._widened(
                solution, wider, folds, sigmas, start
            )
        if self.placement.traced or not solution.status.any():  # CONVERGED is 0
            return solution
        self._refuse_overflow(solution)
        for attempt in later:
            for fold, sigma in np.argwhere(
                is_open := self._is_left_for(attempt, last, solution, folds, sigmas)
            ):
                solution = self._resumed(
                    attempt, solution, np.s_[fold : fold + 1, sigma : sigma + 1], folds, sigmas
                )
            last = attempt if is_open.any() else last
        return solution

    def _refuse_overflow(self, solution: Solution) -> None:
        dtype, is_stalled = self._runner.dtype, (solution.status == Status.STALLED).any()
        is_too_large = (
            is_stalled and max(self.data.X.max(), -float(self.data.X.min())) > np.finfo(dtype).max ** 0.5
        )
        if is_too_large or (solution.status == Status.INVALID_INPUT).any():
            refuse_cells(self.data, dtype, self.options.penalty)

    def _trusted(self, solution: Solution, attempt: Attempt, folds: Folds, sigmas: Array) -> Solution | None:
        """Return a float32 solution unless it is in doubt. A provisional one is confirmed in float64."""
        is_sound = (solution.status == Status.CONVERGED) | (solution.status == Status.MAX_ITER)
        if not attempt.method.provisional:
            return solution if (is_sound | (solution.status == Status.SEPARATED)).all() else None
        if not is_sound.all() or self.tol >= STARTING_TOL:
            return solution if is_sound.all() else None
        exact = np.empty(solution.status.shape)
        for fold, weight in enumerate(folds.weight):
            penalty = take_lanes(folds.penalty, fold).times(
                sigmas.reshape(-1, *[1] * (solution.theta.ndim - 2))
            )
            rows = self.data._replace(weight=weight)
            exact[fold] = self._runner.objective(unpack(solution.theta[fold]), rows, penalty)
        agrees = (
            abs(exact - solution.objective)
            <= np.where(solution.n_iter > 3, *thresholds.FLOAT32_AGREEMENT) * exact
        )
        return solution._replace(objective=exact) if agrees.all() else None

    def _widened(
        self, rough: Solution, attempt: Attempt, folds: Folds, sigmas: Array, start: Array
    ) -> Solution:
        """Go on in float64 from where float32 ended. So does the rest of the call."""
        if (rough.status == Status.INVALID_INPUT).any():
            refuse_non_finite(self.data.X)
        log.debug("Float32 left some lanes in doubt (%s), so float64 takes over.", _endings(rough.status))
        self._has_left_float32, start = True, choose_lanes(rough.n_iter > 0, rough.theta, start)
        solution = self.run(attempt, folds, sigmas, start, attempt.max_iter - rough.n_iter)
        return solution._replace(n_iter=rough.n_iter + solution.n_iter)

    def _is_left_for(
        self, fallback: Attempt, last: Attempt, solution: Solution, folds: Folds, sigmas: Array
    ) -> np.ndarray:
        """Tell which lanes a fuller model of the Hessian may bring further than the last one did."""
        is_stalled = solution.status == Status.STALLED
        if last.matrix == Matrix.WHOLE:
            # Only a block sees further: between columns that the matrix could not tell apart. Separation
            # leaves no gap either, but there no model could find an optimum.
            is_stalled &= np.isinf(solution.gap) & (fallback.matrix == Matrix.COLUMN_BLOCK)
            if is_stalled.any() and not self.placement.spans_processes:
                is_stalled &= self.with_separation_marked(solution, folds, sigmas).status != Status.SEPARATED
        is_open = is_stalled | (solution.status == Status.MAX_ITER)
        return is_open & (solution.n_iter < self.options.iteration_limit)

    def _resumed(
        self, fallback: Attempt, solution: Solution, lane: Any, folds: Folds, sigmas: Array
    ) -> Solution:
        n_iter, self._has_left_float32 = solution.n_iter[lane], fallback.dtype == FLOAT64
        log.debug(
            "A lane ended as %s after %d iterations, and falls back.",
            _endings(solution.status[lane]),
            n_iter.item(),
        )
        limit = np.minimum(self.options.iteration_limit - n_iter, fallback.max_iter)
        result = self.run(fallback, take_lanes(folds, lane[0]), sigmas[lane[1]], solution.theta[lane], limit)
        return overwrite_lane(solution, lane, result._replace(n_iter=n_iter + result.n_iter))

    def run(self, attempt: Attempt, folds: Folds, sigmas: Array, start: Array, limit: Array) -> Solution:
        """Return lanes (f, s) of one attempt. They and their `start` are in the caller's units."""
        solution = self.launch(
            minimise,
            attempt,
            Lanes(folds.weight, folds.penalty, sigmas, self.columns.shifted(start, 1), limit),
        )
        if (history := solution.history) is not None and history.params is not None:
            solution = solution._replace(
                history=history._replace(params=self._in_callers_terms(history.params))
            )
        return solution._replace(theta=self._in_callers_terms(solution.theta))

    def launch(self, task: LaneTask, attempt: Attempt, lanes: Lanes) -> Any:
        """Return the task's results for lanes (f, s), whose start is for the shifted columns."""
        log.debug("Running %s, in %d x %d lanes.", attempt, *lanes.max_iter.shape, extra={"attempt": attempt})
        dtype = attempt.dtype
        # A positive tol must stay positive, since 0 means "to rounding error".
        tol = (self.tol + (self.tol > 0) * float(np.finfo(dtype).tiny)).astype(dtype)
        penalty, sigma, start = tree_map(
            lambda part: part.astype(dtype), (lanes.penalty, lanes.sigma, lanes.start)
        )
        bounds = self.bounds and self.bounds.with_free_intercept(dtype)
        lanes = Lanes(
            lanes.weight, penalty, sigma, start, lanes.max_iter, self.stop_flag, self.options.penalty
        )
        return self.runner(dtype).run(task, attempt, self.data, bounds, lanes, tol)

    def runner(self, dtype: np.dtype) -> Any:
        """Return the backend with its copy of X. That of another precision is let go first."""
        if self._runner is None or self._runner.dtype != dtype:
            assert self.budget is not None
            kind: Any = NumPyRunner
            if self.is_compiled:
                kind = import_module("jlr.engine.compiled").runner_for(self.data.X, self.placement)
            staging = self.data.X, self.columns.shift, self.options.fit_intercept, dtype
            self._runner = kind(*staging, self.shape, self.placement, self.budget, self.unchecked_X)
        return self._runner

    def with_data(self, data: Rows, dtype: np.dtype) -> "Executor":
        """Return an executor for a chunk of many problems. Those on one X share this copy of it."""
        if self.is_stack:
            return replace(self, data=data)  # which leaves the copy, and all that is cached, behind
        self.runner(dtype)
        twin = copy(self)
        twin.data = data
        return twin

    def _in_callers_terms(self, theta: Array) -> Array:
        if self.options.bounds is not None and self.bounds is not None:  # float32 has rounded them
            (coef, intercept), (lower, upper) = unpack(theta), self.bounds
            at_lower, at_upper = coef <= lower.astype(coef.dtype), coef >= upper.astype(coef.dtype)
            theta = pack(Params(xp.where(at_lower, lower, xp.where(at_upper, upper, coef)), intercept))
        theta = self.columns.shifted(theta, -1)
        return pack(with_centred_intercepts(unpack(theta), self.data.loss))

    def allowing_for_rounding(self, solution: Solution) -> Solution:
        """Add to the gap what the returned precision costs, where large terms of the logits cancel."""
        dtype = self.placement.dtype
        sizes = self.columns.term_sizes(xp.stop_gradient(solution.theta)[..., :-1])
        largest = sizes.reshape(*solution.gap.shape, -1).max(axis=-1)
        rounding = (float(np.finfo(dtype).eps) * (1 + largest)) ** 2 / 32
        if not self.placement.traced and (rounding <= solution.gap).all():
            return solution
        promised = PROMISED_GAP[dtype]
        allowed = promised if self.options.tol is None else xp.where(self.tol > 0, self.tol, promised)
        too_coarse = (solution.status == Status.CONVERGED.value) & (rounding > allowed)
        status = xp.where(too_coarse, np.int32(Status.STALLED), solution.status)
        return solution._replace(gap=xp.maximum(solution.gap, rounding), status=status)

    def with_separation_marked(self, solution: Solution, folds: Folds, sigmas: Array) -> Solution:
        """Look for quasi-separation, which the solver cannot see, in lanes (f, s) with very large margins."""
        has_far_rows, data, fit_intercept = may_be_separated(solution), self.data, self.options.fit_intercept
        if not has_far_rows.any():
            return solution
        free_lanes, free_columns = np.asarray(sigmas == 0), np.asarray(self.penalty_factor == 0)
        lacks_class = np.asarray(folds.shares == 0).any(axis=1, keepdims=True)
        separated = has_far_rows & lacks_class & fit_intercept  # its intercept has no optimum
        for fold, lane in np.argwhere(has_far_rows & ~separated & (free_lanes | free_columns.any())):
            params, rows = unpack(solution.theta[fold, lane]), data._replace(weight=folds.weight[fold])
            free = np.flatnonzero(free_lanes[lane] | free_columns)
            bounds = None if self.options.bounds is None else self.bounds
            separated[fold, lane] = is_quasi_separated(params, rows, free, fit_intercept, bounds)
        status = np.where(separated, np.int32(Status.SEPARATED), solution.status)
        return solution._replace(gap=np.where(separated, np.inf, solution.gap), status=status)


def _least_penalty(folds: Folds, sigmas: Array) -> ElasticNet:
    """Return each column's weakest penalty in any lane."""
    return ElasticNet(*(np.min(sigmas) * np.asarray(part).min(axis=0) for part in folds.penalty))


def may_be_separated(solution: Solution) -> np.ndarray:
    return (solution.largest_margin > FAR_MARGIN) & (solution.status != Status.SEPARATED.value)


def overwrite_lane(solution: Solution, lane: object, other: Solution) -> Solution:
    def put(whole: Array, part: Array) -> Array:
        whole = whole.astype(np.result_type(whole, part), copy=not whole.flags.writeable)
        whole[lane] = part
        return whole

    return tree_map(put, solution, other)


def refuse_cells(data: Rows, dtype: np.dtype, custom_penalty: Any = None) -> NoReturn:
    """Name the reason why the objective or its derivatives are not finite at the start."""
    refuse_non_finite(data.X)
    if data.loss.is_custom:
        logits = np.zeros((*data.loss.logit_shape, len(data.weight)))
        logits = logits if data.offset is None else np.asarray(data.offset, float)
        data.loss.refuse_non_finite(logits, np.asarray(data.y, float))  # type: ignore[attr-defined]
    if custom_penalty is not None:
        custom_penalty.refuse_non_finite(np.zeros((*data.loss.logit_shape, data.X.shape[1])))
    raise ValueError(
        f"The fit overflows {dtype}: X, sigma, offset or init has values too large for it "
        f"(the largest cell of X is {float(abs(data.X).max()):.3g}). Rescale them."
    )


def _endings(status: np.ndarray) -> str:
    return ", ".join(Status(code).name for code in set(status.ravel().tolist()))
