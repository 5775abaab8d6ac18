"""One call's data and options, checked, and fitted for any folds and sigmas."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlr.fitting.grid import NullSums, sigma_grid
from jlr.fitting.results import Fit
from jlr.host.inputs.checks import Checks, family_for
from jlr.host.inputs.matrices import refuse_non_finite
from jlr.host.inputs.options import Options
from jlr.host.planning.request import Request
from jlr.host.planning.shape import Shape
from jlr.host.running.route import Route
from jlr.host.running.runner import refuse_cells
from jlr.host.running.separated_lanes import mark_separation
from jlr.host.running.settings import Folds, Settings
from jlr.host.running.starts import given_start, mean_offset, null_intercept, null_start
from jlr.host.runtime.blas import single_threaded_blas
from jlr.host.runtime.devices import viewed_on_host
from jlr.host.runtime.interrupts import stop_flag
from jlr.host.runtime.precision import Precision
from jlr.host.staging.placement import placed
from jlr.maths.arrays import Array, is_traced, namespace, take_lanes
from jlr.maths.design import unpack
from jlr.maths.masking import nan_unless
from jlr.maths.matrix import column_variance
from jlr.maths.penalty import ElasticNet, standardizing_variance
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status
from jlr.solvers.stopping import default_tol

_THREADED_COLUMNS = 60  # with more, OpenBLAS uses threads to factor the Hessian
_CHECKED_UP_FRONT = 1 << 18  # cells. In a larger X the solver meets a bad cell, which saves a pass.


class Problem:
    """Use `Problem.open`, which keeps the precision scope open while the problem lives."""

    def __init__(self, X: Any, y: Any, options: Options, precision: Precision) -> None:
        self.options, self.precision = options, precision
        self.checks = checks = Checks(precision.dtype, stand_ins=True)
        device, n_columns = precision.device, X.shape[1]
        family = None if options.n_classes is None else family_for(options.n_classes)
        X = checks.traced_cells(X) if is_traced(X) else X
        data = checks.rows(X, y, options.sample_weight, options.offset, family)
        self.penalty_factor = checks.penalty_factor(options.penalty_factor, n_columns)
        self.l1_ratio = checks.l1_ratio(options.l1_ratio)
        coef_shape = (*data.family.class_shape, n_columns)
        bounds = checks.bounds(options.bounds, coef_shape) if options.has_kinks else None
        self.shares = checks.class_shares(data)
        is_small = namespace(X) is np and X.size <= _CHECKED_UP_FRONT
        if is_small or (precision.traced and not is_traced(X)):
            refuse_non_finite(X)
        if device is not None:
            data = jax.tree.map(lambda a: jax.device_put(a, device) if isinstance(a, jax.Array) else a, data)
        self.data: Rows = data
        self.shape = Shape.of(data, precision)
        tol = default_tol(precision.dtype) if options.tol is None else options.tol
        self.settings = Settings(
            options,
            Request.of(options),
            precision,
            bounds,
            checks.numbers("tol", tol, (), least=0),
            stop_flag(),
        )

    @classmethod
    @contextmanager
    def open(cls, X: Any, y: Any, sigmas: Any, options: Options) -> Iterator["Problem"]:
        with placed(X, y, sigmas, options) as (X, y, options, precision):
            is_large = X.size > _CHECKED_UP_FRONT or X.shape[1] > _THREADED_COLUMNS
            with single_threaded_blas() if is_large and not precision.traced else nullcontext():
                yield cls(X, y, options, precision)

    @cached_property
    def _route(self) -> Route:
        return Route(self.data, self.settings, self.shape, self.penalty_factor)

    def sigmas(self, sigmas: Any) -> Array:
        """Return the checked grid, or the default one for a count."""
        wanted = self.checks.sigmas(viewed_on_host(sigmas))
        if not isinstance(wanted, int):
            return wanted
        data, centred = self.data, self.options.fit_intercept
        penalty, (n_rows, n_columns) = take_lanes(self.whole.penalty, 0), data.X.shape
        with np.errstate(all="ignore"):
            offset = mean_offset(data, data.weight[None])
            (intercept,) = null_intercept(data.family, self.shares[None], offset, self.options)
            sums = NullSums.of(data, intercept, centred)
            variance = column_variance(data.X, data.weight)
            grid = sigma_grid(sums, variance, penalty, centred, n_rows < n_columns, wanted)
        if not is_traced(grid) and not np.isfinite(grid).all():
            refuse_cells(data, self.precision.dtype)
        return grid

    @cached_property
    def whole(self) -> Folds:
        """All rows, as a single fold."""
        return self.folds(self.data.weight[None])

    def folds(self, weight: Array, strength: Array = 1.0) -> Folds:
        """Describe the fits for weights of shape (f, n). Each fold is standardised on its own rows.

        `strength`, of shape (f, 1), multiplies each fold's sigmas.
        """
        if self.options.standardize:
            variances = [standardizing_variance(self.data.X, weight[fold]) for fold in range(len(weight))]
            variance = namespace(*variances).stack(variances)
        else:
            variance = np.ones((len(weight), 1))
        return Folds(weight, ElasticNet.of(strength * self.penalty_factor, self.l1_ratio, variance))

    def solve(self, sigmas: Array, start: Array | None = None) -> Solution:
        """Fit all rows. The leading axis is sigma, of `start` too."""
        start = self.start(len(sigmas)) if start is None else start[None]
        return take_lanes(self.solve_folds(self.whole, sigmas, start), 0)

    def solve_folds(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        """Return lanes (f, s) for one chunk of folds, from a start of shape (f, 1 or s, ..., d + 1)."""
        solution = self._route.solve(folds, sigmas, start)
        if self.precision.traced or self.precision.spans_processes:  # separation is looked for in all rows
            return solution
        return self.with_separation_marked(solution, folds.weight, sigmas)

    def with_separation_marked(self, solution: Solution, weight: Array, sigmas: Array) -> Solution:
        return mark_separation(solution, self.data, weight, sigmas, self.penalty_factor, self.settings)

    def fit_one(self, sigma: Any) -> Fit:
        """Return a single model, without an axis of lanes."""
        sigmas = self.checks.sigma(viewed_on_host(sigma))[None]
        solution = self.solve_folds(self.whole, sigmas, self.start(1))
        return self.report(take_lanes(solution, (0, 0)), sigmas[0])

    def fit(self, sigmas: Array) -> Fit:
        return self.report(self.solve(sigmas), sigmas)

    def start(self, n_sigmas: int, weight: Array | None = None) -> Array:
        """Return theta of shape (f, 1 or n_sigmas, ..., d + 1), for all rows or for folds' weights (f, n)."""
        data, options = self.data, self.options
        shares = self.shares[None] if weight is None else data.family.shares(data.y, weight)
        null = null_start(data, self.whole.weight if weight is None else weight, shares, options)[:, None]
        if options.init is None:
            return null
        init = self.checks.params("init", options.init, data.X.shape[1], data.family, lanes=True)
        if init.intercept.shape not in (data.family.class_shape, (n_sigmas, *data.family.class_shape)):
            raise ValueError(
                f"init must be one model or one per sigma, but init.coef has shape {init.coef.shape}."
            )
        return given_start(init, null, data, options)

    def report(self, solution: Solution, sigmas: Array) -> Fit:
        """Return the lanes of a solution in the caller's precision and kind of array."""
        if self.precision.traced:
            valid = self.checks.valid & (solution.status != Status.INVALID_INPUT)
            solution = solution._replace(
                theta=nan_unless(valid, solution.theta),
                objective=nan_unless(valid, solution.objective),
                gap=jnp.where(valid, solution.gap, jnp.nan),
                status=jnp.where(valid, solution.status, jnp.int32(Status.INVALID_INPUT)),
            )
        history = solution.history
        if history is not None:
            length = self.options.iteration_limit if self.precision.traced else int(solution.n_iter.max())
            history = take_lanes(history, np.s_[..., :length])
        outcome = solution.objective, solution.gap, solution.n_iter, solution.status
        n_classes, names = self.data.family.n_classes, self.options.feature_names
        fit = Fit(*unpack(solution.theta), sigmas, *outcome, history, n_classes, names)
        return jax.tree.map(self.precision.output, fit)
