"""One call's data and options, checked, and fitted for any folds and sigmas."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import (
    Array,
    is_jax,
    is_jax_array,
    is_traced,
    jax,
    jnp,
    masking,
    namespace,
    take_lanes,
    tree_map,
)
from jlr.backend.threads import single_threaded_blas
from jlr.designs.matrix import column_reach, column_variance
from jlr.designs.staging import Columns, padded, sparse_if_mostly_zeros
from jlr.engine import thresholds
from jlr.engine.executor import Executor, Folds, log, refuse_cells
from jlr.engine.plan import may_copy_to_sparse, working_set_size
from jlr.engine.screening import solve_screened
from jlr.engine.sharding import across_processes, adopted, brings_own_rows, mesh_for, own_rows
from jlr.engine.starts import NullSums, given_start, mean_offset, null_intercept, null_start
from jlr.engine.survey import survey
from jlr.inputs.checks import Checks, loss_for
from jlr.inputs.conversion import as_matrix, column_names, on_host_if_sparse, refuse_non_finite
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, StackedParams, unpack
from jlr.model.results import Fit, Status
from jlr.penalties.elastic_net import ElasticNet, standardizing_variance
from jlr.runtime.placement import (
    FLOAT32,
    FLOAT64,
    Placement,
    callers_float,
    explaining_exhaustion,
    fetched,
    is_on_accelerator,
    kept_concrete,
    viewed_on_host,
)
from jlr.runtime.process import stop_flag
from jlr.solvers.loop import Solution
from jlr.solvers.stopping import DEFAULT_TOL

_LEAST_CELL = {FLOAT32: 1e-18, FLOAT64: 1e-150}


class Problem:
    """Use `Problem.open`, which keeps the precision scope open while the problem lives."""

    def __init__(self, X: Any, y: Any, options: Options, placement: Placement) -> None:
        self.options, self.placement, self.given_y = options, placement, y
        self.checks = checks = Checks(placement.dtype, stand_ins=True)
        n_columns, given_X = X.shape[1], X
        found = survey(X, y, options, placement) if placement.is_resident else None
        if found:
            data = found.data
        else:
            loss = options.row_loss or (None if options.n_classes is None else loss_for(options.n_classes))
            X = checks.traced_cells(X) if is_traced(X) else X
            data = checks.rows(X, y, options.sample_weight, options.offset, loss)
        self.penalty_factor = checks.penalty_factor(options.penalty_factor, n_columns)
        self.l1_ratio = checks.l1_ratio(options.l1_ratio)
        coef_shape = (*data.loss.logit_shape, n_columns)
        bounds = checks.bounds(options.bounds, coef_shape) if options.is_nonsmooth else None
        self.shares = found.shares if found else checks.class_shares(data)
        is_small = not is_jax(X) and X.size <= thresholds.SCANNED_CELLS
        if is_small or (placement.traced and not is_traced(X)):
            refuse_non_finite(X)
        if (device := placement.device) is not None:
            data = tree_map(lambda a: jax.device_put(a, device) if is_jax_array(a) else a, data)
        self.data: Rows = data
        self._fold_weight = found.fold_weight if found else data.weight[None]
        tol = checks.numbers(
            "tol", DEFAULT_TOL[placement.dtype] if options.tol is None else options.tol, (), least=0
        )
        self.executor = Executor(data, options, placement, bounds, tol, self.penalty_factor, stop_flag())
        if found:
            self.executor.columns = Columns.of_sample(found.sample, options.shifts_columns)
        elif X is not given_X:
            self.executor.unchecked_X = given_X

    @classmethod
    @contextmanager
    def open(cls, X: Any, y: Any, sigmas: Any, options: Options) -> Iterator["Problem"]:
        """The arrays go on the mesh if there is one, and on a CPU become NumPy's."""
        rows, options = None, options.for_columns(column_names(X))
        is_split = isinstance(options.device, list | tuple) or is_jax_array(X)
        if is_split and brings_own_rows(X, options.device):
            rows = own_rows(X, y, sigmas, options, mesh_for(None, options.device))
            X, y = rows[:2]
        X = as_matrix(X)
        if options.is_custom:
            options = with_traced_functions(options, X, y, sigmas)
        placement = Placement.of(X, (y, sigmas, options.arrays), options.dtype, options.device, options.jit)
        if is_split and (mesh := mesh_for(X, options.device)) is not None:
            placement = replace(placement, mesh=mesh)
        X = on_host_if_sparse(X)
        placement = placement.for_size(X.size, options.jit)
        if is_on_accelerator(X) and not placement.traced and placement.mesh is None:
            placement = replace(
                placement, is_resident=placement.free_bytes is not None and not options.is_custom
            )
        is_tiny = isinstance(sigmas, float) and X.shape[0] * X.shape[1] ** 2 <= thresholds.UNTHREADED_GRAM
        threads = nullcontext() if is_tiny else single_threaded_blas()
        # Overflow shows in a lane's status, and is then named.
        with placement.scope(), explaining_exhaustion(), threads, np.errstate(all="ignore"):
            if placement.traced:
                X, y, options = _with_arrays(kept_concrete, X, y, options)
            if rows is not None:
                X, y, options = across_processes(rows, options, placement.mesh)
            if placement.mesh is not None:
                adopt = partial(adopted, mesh=placement.mesh)
                X, y, options = adopt(X), adopt(y), options.with_arrays(adopt, partial(adopt, has_rows=False))
            elif placement.is_resident:
                options = options.with_arrays(lambda array: array, _small_on_host)
            elif placement.jax_out and not placement.traced:
                X, y, options = _with_arrays(viewed_on_host, X, y, options)
            yield cls(X, y, options, placement)

    def prepare(self, sigmas: Array, n_folds: int = 1) -> Executor:
        """Return the executor. The first call settles how X is stored, and whether the solver is compiled."""
        executor = self.executor
        if executor.budget is None:
            request = executor.request(sigmas, n_folds)
            if may_copy_to_sparse(executor.shape, request):
                X = sparse_if_mostly_zeros(self.data.X, thresholds.SPARSE_COPY_DENSITY)
                if X is not self.data.X:
                    log.debug("X is mostly zeros, so it is fitted from a sparse copy.")
                    executor = self.executor = replace(executor, data=self.data._replace(X=X))
            executor.choose_backend(request, n_folds)
            if not self.placement.traced:
                self._refuse_underflow(request.dtype, sigmas)
        return executor

    def _refuse_underflow(self, dtype: np.dtype, sigmas: Array) -> None:
        """A column whose squares underflow would be left out unnoticed. Only a penalty makes that right."""
        least = max(
            _LEAST_CELL[dtype], _LEAST_CELL[self.placement.dtype] ** 2
        )  # or its coefficient overflows
        if self.executor.columns.are_within(least, np.inf):
            return
        reach, is_free = (
            column_reach(self.data.X)[:-1],
            (sigmas.min() * self.penalty_factor == 0) | self.options.standardize,
        )
        for column in np.flatnonzero((reach < least) & is_free)[:1]:
            raise ValueError(f"X's column {column} has no cell above {reach[column]:.3g}. Rescale it.")

    def sigmas(self, sigmas: Any) -> Array:
        """Return the checked grid, or the default one for a count."""
        wanted = self.checks.sigmas(_small_on_host(sigmas))
        if not isinstance(wanted, int):
            return wanted
        data, centred = self.data, self.options.fit_intercept
        penalty, (n_rows, n_columns) = take_lanes(self.all_rows.penalty, 0), data.X.shape
        offset = self._mean_offset(self._fold_weight)
        (intercept,) = null_intercept(data.loss, self.shares[None], offset, self.options)
        if data.loss.is_custom and centred:
            rows = data.y, data.weight, 0.0 if data.offset is None else data.offset
            intercept = data.loss.best_constant(*xp.stop_gradient((intercept, *rows)))  # type: ignore[attr-defined]
        describe = self.placement.as_one_program(_null_sums_and_variance, "centred")
        sums, variance = fetched(describe(data, intercept, centred=centred))
        if self.options.unscaled is not None:  # a rare indicator would draw the grid far below any use
            variance = xp.where(self.options.unscaled & (variance > 0), 0.25, variance)
        grid = sums.sigma_grid(variance, penalty, centred, n_rows < n_columns, wanted)
        if not is_traced(grid) and not np.isfinite(grid).all():
            refuse_cells(data, self.placement.dtype)
        return grid

    @cached_property
    def all_rows(self) -> Folds:
        """All rows, as a single fold."""
        return self.folds(self._fold_weight, self.shares[None])

    def folds(self, weight: Array, shares: Array, strength: Array = 1.0) -> Folds:
        """Describe the fits for weights (f, n) and class shares (f, k).

        Each fold is standardised on its own rows. `strength`, of shape (f, 1), multiplies each fold's sigmas.
        """
        if self.options.standardize:
            variance = fetched(self.placement.as_one_program(_fold_variances)(self.data.X, weight))
            variance = (
                variance if self.options.unscaled is None else xp.where(self.options.unscaled, 1, variance)
            )
        else:
            variance = np.ones((len(weight), 1))
        return Folds(weight, ElasticNet.of(strength * self.penalty_factor, self.l1_ratio, variance), shares)

    def solve(self, sigmas: Array, start: Array | None = None) -> Solution:
        """Fit all rows. The leading axis is sigma, of `start` too."""
        start = self.start(len(sigmas)) if start is None else start[None]
        return take_lanes(self.solve_folds(self.all_rows, sigmas, start), 0)

    def solve_folds(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        """Return lanes (f, s) for one chunk of folds, from a start of shape (f, 1 or s, ..., d + 1)."""
        executor = self.prepare(sigmas)
        sees_all_rows = not (self.placement.traced or self.placement.spans_processes)
        may_screen = self.options.has_l1 and sees_all_rows and sigmas.min() > 0
        if may_screen and (size := working_set_size(executor.shape, executor.request(sigmas))):
            solution = solve_screened(executor, folds, sigmas, start, size)
        else:
            solution = executor.solve(folds, sigmas, start)
        return executor.with_separation_marked(solution, folds, sigmas) if sees_all_rows else solution

    def fit_one(self, sigma: Any) -> Fit:
        """Return a single model, without an axis of lanes."""
        sigmas = self.checks.sigma(_small_on_host(sigma))[None]
        solution = self.solve_folds(self.all_rows, sigmas, self.start(1))
        return self.report(take_lanes(solution, (0, 0)), sigmas[0])

    def fit(self, sigmas: Array) -> Fit:
        return self.report(self.solve(sigmas), sigmas)

    def start(self, n_sigmas: int, folds: Folds | None = None) -> Array:
        """Return theta of shape (f, 1 or n_sigmas, ..., d + 1), for all rows or for folds."""
        data, options = self.data, self.options
        weight, _, shares = folds or self.all_rows
        null = null_start(data, shares, self._mean_offset(weight), options)[:, None]
        if options.init is None:
            return null
        init = self.checks.params("init", options.init, data.X.shape[1], data.loss, lanes=True)
        if init.intercept.shape not in (data.loss.logit_shape, (n_sigmas, *data.loss.logit_shape)):
            raise ValueError(
                f"init must be one model or one per sigma, but init.coef has shape {init.coef.shape}."
            )
        return given_start(init, null, data, options, self.placement)

    def _mean_offset(self, weight: Array) -> Array | float:
        if self.data.offset is None:
            return 0.0
        return fetched(self.placement.as_one_program(mean_offset)(self.data._replace(X=None), weight))

    def report(self, solution: Solution, sigmas: Array) -> Fit:
        """Return the lanes of a solution in the caller's precision and kind of array."""
        return tree_map(self.placement.output, self.as_fit(solution, sigmas))

    def as_fit(self, solution: Solution, sigmas: Array) -> Fit:
        if self.placement.traced:
            valid = self.checks.valid & (solution.status != Status.INVALID_INPUT)
            solution = solution._replace(
                theta=masking.nan_unless(valid, solution.theta),
                objective=masking.nan_unless(valid, solution.objective),
                gap=jnp.where(valid, solution.gap, jnp.nan),
                status=jnp.where(valid, solution.status, jnp.int32(Status.INVALID_INPUT)),
            )
        history = solution.history
        if history is not None:
            length = self.options.iteration_limit if self.placement.traced else int(solution.n_iter.max())
            history = take_lanes(history, (*[slice(None)] * solution.status.ndim, slice(length)))
            if history.params is not None:
                kind = Params if self.data.loss.logit_shape else StackedParams
                history = history._replace(params=kind(*unpack(history.params)))
        outcome = solution.objective, solution.gap, solution.n_iter, solution.status
        n_classes, names = self.data.loss.n_classes, self.options.feature_names
        return Fit(*unpack(solution.theta), sigmas, *outcome, history, n_classes, names)


def with_traced_functions(options: Options, X: Any, y: Any, sigmas: Any) -> Options:
    """Put the traced forms of a user's loss and penalty in their place."""
    from jlr.inputs.custom import traced_functions  # it imports JAX

    if options.row_loss is not None:
        logit_shape: tuple[int, ...] = () if options.n_classes is None else (int(options.n_classes),)
    elif options.n_classes is not None:
        logit_shape = loss_for(options.n_classes).logit_shape
    else:
        logit_shape = Checks(callers_float()).rows(X, y, None, None, None).loss.logit_shape
    inputs = X, sigmas, options.arrays
    loss, penalty = traced_functions(
        options.row_loss, options.penalty, y, (*logit_shape, X.shape[-1]), inputs
    )
    return replace(options, row_loss=loss, penalty=penalty)


def _null_sums_and_variance(data: Rows, intercept: Array, centred: bool) -> tuple[NullSums, Array]:
    if is_jax(data.y):  # a wider type would make a wider copy of X
        intercept = intercept.astype(data.y.dtype)
    return NullSums.of(data, intercept, centred), column_variance(data.X, data.weight)


def _fold_variances(X: Any, weight: Array) -> Array:
    variances = [standardizing_variance(X, weight[fold]) for fold in range(len(weight))]
    return namespace(*variances).stack(variances)


def _small_on_host(value: Any) -> Any:
    return viewed_on_host(fetched(value))


def _with_arrays(convert: Callable[[Any], Any], X: Any, y: Any, options: Options) -> tuple[Any, Any, Options]:
    return convert(X), convert(y), options.with_arrays(convert, convert)


def with_weightless_rows(n_rows: int, y: np.ndarray, options: Options) -> tuple[np.ndarray, Options]:
    """Pad y, the weights and the offset to the rows of an X that is padded already."""
    weight = np.ones(len(y)) if options.sample_weight is None else options.sample_weight
    offset = None if options.offset is None else padded(options.offset.T, n_rows, FLOAT64).T
    options = replace(options, sample_weight=padded(weight, n_rows, FLOAT64), offset=offset)
    return padded(y, n_rows, FLOAT64), options
