"""One call's data and options, checked, and fitted for any folds and sigmas."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlr.fitting.grid import sigma_grid
from jlr.fitting.results import Fit
from jlr.host.inputs import Checks, Data, as_matrix, refuse_non_finite
from jlr.host.options import Options
from jlr.host.precision import Precision, find_device
from jlr.host.running import Folds, Runner
from jlr.maths import sigmoid
from jlr.maths.arrays import Array, is_traced, namespace
from jlr.maths.design import Params, pack, unpack
from jlr.maths.penalty import standardizing_variance
from jlr.objective.plain import mean_loss
from jlr.solvers.loop import Solution
from jlr.solvers.progress import default_tol
from jlr.solvers.status import Status

_CHECKED_UP_FRONT = 1 << 18  # cells. In a larger X the solver meets a bad cell, which saves a pass.


def checked_params(checks: Checks, name: str, params: Any, n_columns: int, lanes: bool) -> Params:
    """Return the `Params` of a `Params`, a `Fit` or a pair; with `lanes`, leading axes are allowed."""
    pair = params.params if isinstance(params, Fit) else params
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise ValueError(
            f"{name} must be a jlr.Params(coef, intercept) or a Fit, not {type(params).__name__}."
        )
    coef = checks.numbers(f"{name}.coef", pair[0], None if lanes else (n_columns,))
    if coef.shape[-1:] != (n_columns,):
        raise ValueError(f"X has {n_columns} columns, but {name}.coef has shape {coef.shape}.")
    return Params(coef, checks.numbers(f"{name}.intercept", pair[1], coef.shape[:-1]))


class Problem:
    """Use `Problem.open`, which keeps the precision scope open while the problem lives."""

    def __init__(self, X: Array, y: Any, options: Options, precision: Precision) -> None:
        self.options, self.precision = options, precision
        self.checks = checks = Checks(precision.dtype)
        device = find_device(options.device)
        data = Data.checked(checks, X, y, options.sample_weight, options.offset, options.penalty_factor)
        data.require_both_classes(checks)
        if isinstance(X, np.ndarray) and (X.size <= _CHECKED_UP_FRONT or precision.traced):
            refuse_non_finite(X)
        if device is not None:
            data = jax.tree.map(lambda a: jax.device_put(a, device) if isinstance(a, jax.Array) else a, data)
        self.data: Data = data
        tol = default_tol(precision.dtype) if options.tol is None else options.tol
        self.runner = Runner(data, options, precision, checks.numbers("tol", tol, (), least=0), device)

    @classmethod
    @contextmanager
    def open(cls, X: Any, y: Any, sigmas: Any, options: Options) -> Iterator["Problem"]:
        X = as_matrix(X)
        precision = Precision.of(X, (y, sigmas, options.arrays), options.dtype)
        with precision.scope():
            yield cls(X, y, options, precision)

    def sigmas(self, sigmas: Any) -> Array:
        """Return the checked grid, or the default one for a count."""
        if isinstance(sigmas, Integral) and not isinstance(sigmas, bool):
            if int(sigmas) < 1:
                raise ValueError(
                    f"sigmas must be a count of at least 1 or an array of penalties, not {sigmas}."
                )
            data, centred = self.data, self.options.fit_intercept
            with np.errstate(all="ignore"):
                grid = sigma_grid(
                    data.X, data.y, data.weight, self.whole.penalty_weight[0], centred, int(sigmas)
                )
            if not is_traced(grid) and not np.isfinite(grid).all():
                self.runner.refuse_cells()
            return grid
        grid = self.checks.numbers("sigmas", sigmas, None, least=0)
        if grid.ndim != 1 or grid.size == 0:
            raise ValueError(
                f"sigmas must be a count or a non-empty 1-D array, but its shape is {grid.shape}."
            )
        return grid

    @cached_property
    def whole(self) -> Folds:
        """All rows, as a single fold."""
        return self.folds(self.data.weight[None])

    def folds(self, weight: Array) -> Folds:
        """Describe the fits for weights of shape (f, n). Each fold is standardised on its own rows."""
        data, options = self.data, self.options
        factor = data.penalty_factor
        factors = [
            factor * standardizing_variance(data.X, row) if options.standardize else factor for row in weight
        ]
        return Folds(weight, namespace(*factors).stack(factors))

    def fit(self, sigmas: Array) -> Fit:
        """Fit all rows. The leading axis is sigma."""
        solution = jax.tree.map(
            lambda leaf: leaf[0], self.runner.solve(self.whole, sigmas, self._start(len(sigmas)))
        )
        return self.report(solution, sigmas)

    def null_start(self, weight: Array) -> Array:
        """Return theta for the best constant model, or zeros where the solver starts as in the textbook."""
        data = self.data
        xp = namespace(data.y, data.offset, weight)
        intercept = xp.zeros(weight.shape[:-1])
        if self.options.fit_intercept and not self.options.uses_plain_coordinates:
            intercept = sigmoid.null_logit((weight * data.y).sum(axis=-1))
            if data.offset is not None:
                intercept = intercept - (weight * data.offset).sum(axis=-1)
        return pack(Params(xp.zeros((*weight.shape[:-1], data.X.shape[1])), intercept))

    def _start(self, n_sigmas: int) -> Array:
        data, options = self.data, self.options
        null = self.null_start(data.weight)
        if options.init is None:
            return null
        init = checked_params(self.checks, "init", options.init, data.X.shape[1], lanes=True)
        if init.intercept.shape not in ((), (n_sigmas,)):
            raise ValueError(
                f"init must be one model or one per sigma, but init.coef has shape {init.coef.shape}."
            )
        init = init._replace(intercept=init.intercept * options.fit_intercept)
        if options.uses_plain_coordinates:
            return pack(init)
        # Far from the optimum every row is saturated and the Hessian says nothing: the null model is better.
        init_loss, null_loss = (
            mean_loss(p, data.X, data.y, data.weight, data.offset) for p in (init, unpack(null))
        )
        return namespace(init_loss, null).where((init_loss <= 10 * null_loss)[..., None], pack(init), null)

    def report(self, solution: Solution, sigmas: Array) -> Fit:
        """Return the lanes of a solution in the caller's precision and kind of array."""
        if self.precision.traced:
            valid = self.checks.valid & (solution.status != Status.INVALID_INPUT)
            solution = solution._replace(
                theta=jnp.where(valid[:, None], solution.theta, jnp.nan),
                objective=jnp.where(valid, solution.objective, jnp.nan),
                gap=jnp.where(valid, solution.gap, jnp.nan),
                status=jnp.where(valid, solution.status, jnp.int32(Status.INVALID_INPUT)),
            )
        history = solution.history
        if history is not None:
            length = self.options.iteration_limit if self.precision.traced else int(solution.n_iter.max())
            history = jax.tree.map(lambda column: column[:, :length], history)
        fit = Fit(
            *unpack(solution.theta),
            sigmas,
            solution.objective,
            solution.gap,
            solution.n_iter,
            solution.status,
            history,
        )
        return jax.tree.map(self.precision.output, fit)
