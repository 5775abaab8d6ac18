"""One call's data and options, checked, and fitted for any folds and sigmas."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlr.fitting.grid import sigma_grid
from jlr.fitting.results import Fit
from jlr.fitting.schedule import solve_in_chunks
from jlr.host.blas import single_threaded_blas
from jlr.host.inputs import Checks, as_matrix, refuse_non_finite
from jlr.host.options import Options
from jlr.host.planning import chunk_size
from jlr.host.precision import Precision
from jlr.host.running import Folds, Runner
from jlr.host.verdicts import allow_for_rounding, mark_quasi_separation
from jlr.maths import sigmoid
from jlr.maths.arrays import Array, is_traced, namespace
from jlr.maths.design import Params, pack, unpack
from jlr.maths.penalty import standardizing_variance
from jlr.objective.plain import Rows, mean_loss
from jlr.solvers.loop import Solution
from jlr.solvers.progress import default_tol
from jlr.solvers.status import Status

_CHECKED_UP_FRONT = 1 << 18  # cells. In a larger X the solver meets a bad cell, which saves a pass.


class Problem:
    """Use `Problem.open`, which keeps the precision scope open while the problem lives."""

    def __init__(self, X: Array, y: Any, options: Options, precision: Precision) -> None:
        self.options, self.precision = options, precision
        self.checks = checks = Checks(precision.dtype)
        device = precision.device
        data = checks.rows(X, y, options.sample_weight, options.offset)
        self.penalty_factor = checks.penalty_factor(options.penalty_factor, X.shape[1])
        checks.require(
            data.has_both_classes(),
            lambda: "y has only one class among the rows with positive weight, and a fit needs two classes.",
        )
        if isinstance(X, np.ndarray) and (X.size <= _CHECKED_UP_FRONT or precision.traced):
            refuse_non_finite(X)
        if device is not None:
            data = jax.tree.map(lambda a: jax.device_put(a, device) if isinstance(a, jax.Array) else a, data)
        self.data: Rows = data
        tol = default_tol(precision.dtype) if options.tol is None else options.tol
        self.runner = Runner(data, options, precision, checks.numbers("tol", tol, (), least=0))

    @classmethod
    @contextmanager
    def open(cls, X: Any, y: Any, sigmas: Any, options: Options) -> Iterator["Problem"]:
        X = as_matrix(X)
        precision = Precision.of(X, (y, sigmas, options.arrays), options.dtype, options.device)
        is_large = X.size > _CHECKED_UP_FRONT and not precision.traced
        with precision.scope(), single_threaded_blas() if is_large else nullcontext():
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
        data, options, factor = self.data, self.options, self.penalty_factor
        factors = [
            factor * standardizing_variance(data.X, row) if options.standardize else factor for row in weight
        ]
        return Folds(weight, namespace(*factors).stack(factors))

    def solve(self, sigmas: Array) -> Solution:
        """Fit all rows. The leading axis is sigma."""
        solution = self.solve_folds(self.whole, sigmas, self.start(self.whole.weight, len(sigmas)))
        return jax.tree.map(lambda leaf: leaf[0], solution)

    def solve_folds(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        """Return lanes (f, s) for one chunk of folds. `start` broadcasts to (f, s, d + 1)."""
        n_folds, n_sigmas = len(folds.weight), len(sigmas)
        start = namespace(start).broadcast_to(start, (n_folds, n_sigmas, start.shape[-1]))
        _, size = self.chunk_size(n_folds, n_sigmas)
        solution = solve_in_chunks(
            partial(self.runner.solve, folds), sigmas, start, size, self.may_start_warm
        )
        columns, tol = self.runner.columns, None if self.options.tol is None else self.runner.tol
        solution = allow_for_rounding(solution, columns, self.precision.dtype, tol)
        if self.precision.traced:
            return solution
        free = np.asarray(sigmas == 0)[:, None] | np.asarray(self.penalty_factor == 0)
        return mark_quasi_separation(
            solution, self.data, folds.weight, free, columns, self.options.fit_intercept
        )

    def chunk_size(self, n_folds: int, n_sigmas: int) -> tuple[int, int]:
        return chunk_size(self.runner.shape, self.options, n_folds, n_sigmas)

    @property
    def may_start_warm(self) -> bool:
        """Whether lanes may start from others. Someone who watches the iterations wants a lone fit's."""
        options = self.options
        return options.is_auto and options.max_iter is None and not (options.history or self.precision.traced)

    def fit(self, sigmas: Array) -> Fit:
        return self.report(self.solve(sigmas), sigmas)

    def start(self, weight: Array, n_sigmas: int) -> Array:
        """Return where folds with weights (f, n) start: theta of shape (f, 1 or n_sigmas, d + 1)."""
        data, options = self.data, self.options
        null = self._null_model(weight)[:, None]
        if options.init is None:
            return null
        init = self.checks.params("init", options.init, data.X.shape[1], lanes=True)
        if init.intercept.shape not in ((), (n_sigmas,)):
            raise ValueError(
                f"init must be one model or one per sigma, but init.coef has shape {init.coef.shape}."
            )
        init = init._replace(intercept=init.intercept * options.fit_intercept)
        # Far from the optimum every row is saturated and the Hessian says nothing: the null model is better.
        with np.errstate(all="ignore"):
            sound = mean_loss(init, data) <= 10 * mean_loss(unpack(null[0, 0]), data)
        return namespace(sound, null).where(
            (sound | options.uses_plain_coordinates)[..., None], pack(init), null
        )

    def _null_model(self, weight: Array) -> Array:
        """Return theta for the best constant model, or zeros where the solver starts as in the textbook."""
        data = self.data
        xp = namespace(data.y, data.offset, weight)
        intercept = xp.zeros(len(weight))
        if self.options.fit_intercept and not self.options.uses_plain_coordinates:
            intercept = sigmoid.null_logit(xp.einsum("fn,n->f", weight, data.y))
            if data.offset is not None:
                intercept = intercept - xp.einsum("fn,n->f", weight, data.offset)
        return pack(Params(xp.zeros((len(weight), data.X.shape[1])), intercept))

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
