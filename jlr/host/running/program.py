"""The compiled solver, bound to one staged copy of X in one precision."""

from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jlr.fitting.lanes import Lanes, LaneTask, Staged, minimise
from jlr.host.planning.compiling import ONE_BATCH_AT_A_TIME, Compiled, Plan, compile_effort
from jlr.host.planning.matrices import (
    USUAL_BLOCK,
    Matrix,
    affordable_block,
    block_size,
    is_light,
    stored_matrix,
)
from jlr.host.planning.methods import choose_method, choose_warm_up, is_brief
from jlr.host.planning.request import Request
from jlr.host.planning.shape import Shape
from jlr.host.running.settings import Folds, Settings
from jlr.host.runtime.forks import refuse_after_fork
from jlr.host.runtime.interrupts import in_background, stopping_on_error, with_callers_settings
from jlr.host.runtime.precision import FLOAT32, FLOAT64
from jlr.host.staging.columns import Columns
from jlr.host.staging.layout import StagedMatrix
from jlr.maths.arrays import Array, namespace
from jlr.maths.design import Params, pack, unpack, with_centred_intercepts
from jlr.maths.matrix import column_variance
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.state import Method

_LEAST_FLOAT32_TOL = 1e-9


class Program(NamedTuple):
    """The X, y and offset of `data` may each have a leading axis of folds."""

    data: Rows
    settings: Settings
    matrix: StagedMatrix
    provisional: bool
    """Whether it runs in float32, which halves the bytes of each pass, for the caller to confirm."""

    @classmethod
    def cheapest(cls, data: Rows, settings: Settings, shape: Shape) -> "Program":
        options, precision = settings.options, settings.precision
        columns = Columns.of(data, centre=options.fit_intercept and not options.uses_plain_coordinates)
        on_host = not (precision.forced or precision.jax_out)
        provisional = (
            on_host
            and not is_light(shape, settings.request)
            and namespace(data.X) is np
            and shape.n_problems == 1
            and settings.may_switch
            and bool(settings.tol >= _LEAST_FLOAT32_TOL)
            and columns.suit_float32()
        )
        dtype = FLOAT32 if provisional else FLOAT64 if on_host else precision.dtype
        matrix = StagedMatrix(data.X, columns, options.fit_intercept, shape, dtype, precision)
        return cls(data, settings, matrix, provisional)

    def in_float64(self) -> "Program":
        if self.matrix.dtype == FLOAT64:
            return self
        return self._replace(matrix=replace(self.matrix, dtype=FLOAT64), provisional=False)

    def for_request(self, request: Request) -> "Program":
        """Return the program with a fuller model of the Hessian, which is worth float64's digits."""
        program = self.in_float64() if self.settings.may_switch else self
        return program._replace(settings=self.settings._replace(request=request))

    def for_penalties(self, folds: Folds, sigmas: Array) -> "Program":
        """Return the program with a block for the columns whose penalty is too weak to do without one."""
        shape, (options, request, precision, *_) = self.matrix.shape, self.settings
        if not options.is_auto or stored_matrix(shape, request) != Matrix.NONE:
            return self
        if precision.traced:  # there is no looking at the columns, and no second attempt
            size = affordable_block(shape, USUAL_BLOCK)
        else:
            weakest = ElasticNet(*(np.min(sigmas) * np.asarray(part).min(axis=0) for part in folds.penalty))
            size = block_size(shape, self.matrix.columns.reach, weakest)
            if size:  # a few rows overrate rare columns, so the suspicion is worth a pass
                spread = np.sqrt(np.asarray(column_variance(self.data.X, self.data.weight)))
                size = block_size(shape, spread, weakest)
        return self.for_request(request._replace(block_size=size)) if size > request.block_size else self

    def run(self, folds: Folds, sigmas: Array, start: Array, limit: Array) -> Solution:
        """Return lanes (f, s). They and their `start` are in the caller's units."""
        shape, request = self.matrix.shape, self.settings.request
        method = choose_method(shape, request, len(sigmas))
        if self.provisional:
            method = replace(method, provisional=True)
        elif shape.n_problems > 1 and self.settings.may_switch:
            method = replace(method, warm_up=choose_warm_up(shape, request, is_near=start[..., :-1].any()))
        with np.errstate(all="ignore"):
            lanes = Lanes(folds.weight, folds.penalty, sigmas, self.matrix.columns.shifted(start, 1), limit)
            solution = self.launch(minimise, method, lanes)
            return solution._replace(theta=self._in_callers_terms(solution.theta))

    def launch(self, task: LaneTask, method: Method, lanes: Lanes) -> Any:
        """Return the task's results for lanes (f, s), whose start is for the shifted columns."""
        refuse_after_fork()
        matrix, (_, request, precision, bounds, tol, _) = self.matrix, self.settings
        staged, lanes = matrix.with_labels(self.data, bounds), self._stoppable(self._placed(lanes))
        # A positive tol must stay positive, since 0 means "to rounding error".
        tol = (tol + (tol > 0) * float(np.finfo(matrix.dtype).tiny)).astype(matrix.dtype)
        if precision.dtype.itemsize < matrix.dtype.itemsize:
            method = replace(method, data_eps=float(np.finfo(FLOAT32).eps))
        effort = compile_effort(matrix.shape, request, len(lanes.sigma))
        program = Plan(task, method, precision.mesh, precision.traced, effort).program(staged, lanes)
        if precision.traced:
            return program.run(staged, lanes, tol)
        return self._wait_for(program, staged, lanes, tol)

    def _wait_for(self, program: Compiled, staged: Staged, lanes: Lanes, tol: Array) -> Any:
        """Return the results as NumPy's, since each eager JAX step would compile. Ctrl-C ends the wait."""
        precision, flag = self.settings.precision, self.settings.stop_flag
        is_cpu = self.matrix.shape.free_bytes is None
        is_long = lanes.stop_flag is not None or not is_cpu or precision.mesh is not None
        # Devices that got two threads' programs in different orders would wait for each other too.
        takes_turns = (is_cpu and lanes.max_iter.size > 1) or precision.mesh is not None

        def run() -> Any:
            with ONE_BATCH_AT_A_TIME if takes_turns else nullcontext():
                _refuse_if_abandoned(flag)
                results = program.run(staged, lanes, tol)
                if is_long:  # unlike the conversion, this wait heeds signals
                    results[0].block_until_ready()
                return jax.tree.map(np.asarray, results)

        with stopping_on_error(flag):  # the first run compiles, which no signal can interrupt
            result = run() if program.has_run else in_background(with_callers_settings(run))
        program.has_run = True
        _refuse_if_abandoned(flag)  # the result may be cut short
        return result

    def _placed(self, lanes: Lanes) -> Lanes:
        dtype, precision = self.matrix.dtype, self.settings.precision
        penalty, sigma, start = jax.tree.map(lambda part: part.astype(dtype), tuple(lanes[1:4]))
        lanes = Lanes(self.matrix.laid_out(lanes.weight), penalty, sigma, start, lanes.max_iter)
        if precision.device is not None:
            return jax.device_put(lanes, precision.device)
        if precision.mesh is not None and not precision.traced:  # they may be tied to any device
            return Lanes(lanes.weight, *jax.tree.map(np.asarray, tuple(lanes[1:])))
        return lanes

    def _stoppable(self, lanes: Lanes) -> Lanes:
        """Give a long run on CPUs the flag that ends it early. On the smallest, that would add a fifth."""
        shape, (_, request, precision, *_, flag) = self.matrix.shape, self.settings
        if precision.traced or precision.spans_processes or shape.free_bytes is not None:
            return lanes
        ends_soon = is_brief(shape, request, lanes.max_iter.size, int(lanes.max_iter.max()))
        return lanes if ends_soon else lanes._replace(stop_flag=flag)

    def _in_callers_terms(self, theta: Array) -> Array:
        bounds, class_shape = self.settings.bounds, self.data.family.class_shape
        if self.settings.options.bounds is not None and bounds is not None:  # float32 has rounded them
            (coef, intercept), (lower, upper), xp = unpack(theta), bounds, namespace(theta, *bounds)
            at_lower, at_upper = coef <= lower.astype(coef.dtype), coef >= upper.astype(coef.dtype)
            theta = pack(Params(xp.where(at_lower, lower, xp.where(at_upper, upper, coef)), intercept))
        theta = self.matrix.columns.shifted(theta, -1)
        return pack(with_centred_intercepts(unpack(theta), class_shape)) if class_shape else theta


def _refuse_if_abandoned(stop_flag: np.ndarray) -> None:
    """End a worker thread whose caller has left."""
    if stop_flag[0]:
        raise CancelledError
