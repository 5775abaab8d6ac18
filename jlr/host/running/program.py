"""The compiled solver, bound to one staged copy of X in one precision."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jlr.fitting.lanes import Lanes, LaneTask, minimise
from jlr.host.planning.compiling import ONE_BATCH_AT_A_TIME, Plan, compile_effort
from jlr.host.planning.matrices import is_light
from jlr.host.planning.methods import choose_method, choose_warm_up
from jlr.host.planning.shape import Shape
from jlr.host.running.settings import Folds, Settings
from jlr.host.runtime.precision import FLOAT32, FLOAT64
from jlr.host.staging.columns import Columns
from jlr.host.staging.layout import stage, stage_design, stage_rows
from jlr.maths.arrays import Array, is_traced, namespace
from jlr.maths.design import Design, Params, pack, unpack
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows, objective
from jlr.solvers.loop import Solution
from jlr.solvers.state import Method
from jlr.solvers.status import Status
from jlr.solvers.stopping import promised_gap

_LEAST_FLOAT32_TOL = 1e-9


@dataclass(frozen=True)
class Program:
    """A `provisional` program runs in float32, which halves the bytes of each pass, for `confirm` to check.

    The X, y and offset of `data` may each have a leading axis of folds.
    """

    data: Rows
    settings: Settings
    shape: Shape
    columns: Columns
    dtype: np.dtype
    provisional: bool
    _design: list[Design] = field(default_factory=list)
    """Filled by the first run, and shared with the programs that `replace` makes for other labels."""

    @classmethod
    def cheapest(cls, data: Rows, settings: Settings, shape: Shape) -> "Program":
        options, precision, _, tol = settings
        columns = Columns.of(data, centre=options.fit_intercept and not options.uses_plain_coordinates)
        on_host = not (precision.forced or precision.jax_out)
        provisional = (
            on_host
            and namespace(data.X) is np
            and shape.n_problems == 1
            and settings.may_switch
            and not is_light(shape, options)
            and bool(tol >= _LEAST_FLOAT32_TOL)
            and columns.suit_float32()
        )
        dtype = FLOAT32 if provisional else FLOAT64 if on_host else precision.dtype
        return cls(data, settings, shape, columns, dtype, provisional)

    @cached_property
    def _is_shifted(self) -> bool:
        return is_traced(self.columns.shift) or bool(self.columns.shift.any())

    def in_float64(self) -> "Program":
        return self if self.dtype == FLOAT64 else replace(self, dtype=FLOAT64, provisional=False, _design=[])

    def run(
        self, folds: Folds, sigmas: Array, start: Array, limit: Array, thorough: bool = False
    ) -> Solution:
        """Return lanes (f, s). They and their `start` are in the caller's units."""
        options, warms_up = self.settings.options, self.settings.may_switch and self.shape.n_problems > 1
        method = replace(
            choose_method(self.shape, options, len(sigmas), thorough),
            provisional=self.provisional,
            warm_up=choose_warm_up(self.shape, options, start[..., :-1].any()) if warms_up else None,
        )
        with np.errstate(all="ignore"):
            solution = self.launch(minimise, method, folds, sigmas, self.shifted(start, 1), limit)
            return solution._replace(theta=self._in_callers_terms(solution.theta))

    def launch(
        self, task: LaneTask, method: Method, folds: Folds, sigmas: Array, theta: Any, limit: Array
    ) -> Any:
        """Stage the data, and run a task in lanes (f, s). `theta` is for the shifted columns."""
        (options, precision, bounds, tol), dtype, n_rows = self.settings, self.dtype, self.shape.n_rows
        if not self._design:
            self._design.append(
                stage_design(
                    self.data.X, self.columns.shift, options.fit_intercept, self.shape, dtype, precision
                )
            )
        staged = stage(self.data, self._design[0], bounds, n_rows, dtype, precision.mesh)
        penalty, sigmas, theta = jax.tree.map(lambda part: part.astype(dtype), (folds.penalty, sigmas, theta))
        lanes = Lanes(stage_rows(folds.weight, n_rows, dtype, precision.mesh), penalty, sigmas, theta, limit)
        if precision.device is not None:
            lanes = jax.device_put(lanes, precision.device)
        elif precision.mesh is not None and not precision.traced:  # they may be tied to any device
            lanes = Lanes(lanes.weight, *jax.tree.map(np.asarray, tuple(lanes[1:])))
        # A positive tol must stay positive, since 0 means "to rounding error".
        tol = (tol + (tol > 0) * float(np.finfo(dtype).tiny)).astype(dtype)
        if precision.dtype.itemsize < dtype.itemsize:
            method = replace(method, data_eps=float(np.finfo(FLOAT32).eps))
        plan = Plan(
            task, method, precision.mesh, precision.traced, compile_effort(self.shape, options, len(sigmas))
        )
        if precision.traced:
            return plan.run(staged, lanes, tol)
        # Devices that got two threads' programs in different orders would wait for each other too.
        takes_turns = precision.mesh is not None or (limit.size > 1 and self.shape.free_bytes is None)
        with ONE_BATCH_AT_A_TIME if takes_turns else nullcontext():
            return jax.tree.map(np.asarray, plan.run(staged, lanes, tol))  # each eager JAX step would compile

    def confirm(self, attempt: Solution, folds: Folds, sigmas: Array) -> Solution | None:
        """Recompute the objectives from the caller's X in float64, and return the solution if they agree."""
        exact, per_lane = np.empty(attempt.status.shape), sigmas.reshape(-1, *[1] * (attempt.theta.ndim - 2))
        for fold, weight in enumerate(folds.weight):
            penalty = ElasticNet(*(per_lane * part[fold] for part in folds.penalty))
            exact[fold] = objective(unpack(attempt.theta[fold]), self.data._replace(weight=weight), penalty)
        # Float32 sums are good to 2e-7, and worse only near the null model, where all terms round alike.
        agrees = abs(exact - attempt.objective) <= np.where(attempt.n_iter > 3, 4e-7, 2e-6) * exact
        return attempt._replace(objective=exact) if agrees.all() else None

    def allow_for_rounding(self, solution: Solution) -> Solution:
        """Add to the gap what the returned precision costs, where large terms of the logits cancel."""
        xp, (options, precision, _, tol) = namespace(solution.theta), self.settings
        coef = (solution.theta if xp is np else jax.lax.stop_gradient(solution.theta))[..., :-1]
        with np.errstate(all="ignore"):
            terms = xp.vecdot(abs(coef), _by_fold(self.columns.magnitude, coef))
            largest = terms.reshape(*solution.gap.shape, -1).max(axis=-1)
            rounding = (float(np.finfo(precision.dtype).eps) * (1 + largest)) ** 2 / 32
        promised = promised_gap(precision.dtype)
        allowed = promised if options.tol is None else xp.where(tol > 0, tol, promised)
        too_coarse = (solution.status == Status.CONVERGED.value) & (rounding > allowed)
        status = xp.where(too_coarse, np.int32(Status.STALLED), solution.status)
        return solution._replace(gap=xp.maximum(solution.gap, rounding), status=status)

    def _in_callers_terms(self, theta: Array) -> Array:
        options, _, bounds, _ = self.settings
        if options.bounds is not None and bounds is not None:  # float32 has rounded them
            (coef, intercept), (lower, upper), xp = unpack(theta), bounds, namespace(theta, *bounds)
            at_lower, at_upper = coef <= lower.astype(coef.dtype), coef >= upper.astype(coef.dtype)
            theta = pack(Params(xp.where(at_lower, lower, xp.where(at_upper, upper, coef)), intercept))
        theta = self.shifted(theta, -1)
        if not self.data.family.class_shape:
            return theta
        coef, intercept = unpack(theta)
        return pack(Params(coef, intercept - intercept.mean(axis=-1, keepdims=True)))

    def shifted(self, theta: Array, sign: int) -> Array:
        """Return the parameters that give the same logits on the columns X - sign * shift."""
        if not self._is_shifted:
            return theta
        coef, intercept = unpack(theta)
        return pack(Params(coef, intercept + sign * (coef * _by_fold(self.columns.shift, coef)).sum(axis=-1)))


def _by_fold(column_values: Array, coef: Array) -> Array:
    """Align values of shape (d,) or (f, d) with coefficients of shape (f, ..., d)."""
    return column_values.reshape(-1, *[1] * (coef.ndim - 2), coef.shape[-1])
