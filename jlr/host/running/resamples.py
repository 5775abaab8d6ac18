"""Bootstrap resamples, as a batch of weights over one X."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from jlr.fitting.results import Fit
from jlr.host.running.batches import Batch, Chunk, repeated_start
from jlr.host.running.problem import Problem
from jlr.host.runtime.reporting import caller_level
from jlr.host.staging.columns import Columns
from jlr.maths.arrays import Array
from jlr.maths.design import Params, unpack
from jlr.maths.matrix import dense, is_sparse, sum_rows
from jlr.solvers.status import Status

_RARE_ROWS = 25  # a resample misses more than so many with a chance of 1e-11


class Resamples:
    def __init__(self, problem: Problem, sigma: Any, seed: int | None) -> None:
        self.problem, self.sigma = problem, problem.checks.sigma(sigma)
        self.entropy: Any = np.random.SeedSequence(seed).entropy

    def weights(self, numbers: Iterable[int]) -> Array:
        """Each resample has a generator of its own, so it does not depend on how many others there are."""
        n_rows = len(self.problem.data.y)
        draws = (
            np.random.default_rng([self.entropy, number]).integers(n_rows, size=n_rows) for number in numbers
        )
        return np.stack([np.bincount(rows, minlength=n_rows) for rows in draws]) * self.problem.data.weight

    def fit(self, n_resamples: int) -> Fit:
        sigmas = np.full(n_resamples, self.sigma, float)
        start, (rare, in_rare) = self._start(sigmas[:1]), self._rare_columns()
        missed = set()

        def chunk_at(lanes: np.ndarray) -> Chunk:
            weight, init = np.asarray(self.weights(lanes)), repeated_start(start, len(lanes))
            for lane, column in np.argwhere(weight @ in_rare == 0):
                missed.add(int(rare[column]))
                if init is not None:  # nothing would move it from the start, and `fit` leaves it at 0
                    init.coef[lane, ..., rare[column]] = 0
            return Chunk(X=None, y=None, sample_weight=weight, offset=None, sigma=sigmas[lanes], init=init)

        result = Batch(self.problem, n_resamples, chunk_at).fit(sigmas, is_stack=False)
        if missed:
            message = f"Column {min(missed)} is constant in some resamples, so their 0 for it means nothing."
            warnings.warn(message, stacklevel=caller_level())
        return result

    def _start(self, sigmas: np.ndarray) -> Params | None:
        """Return the fit on all rows, which is near every resample's, or else the caller's start."""
        problem = self.problem
        if (
            problem.settings.takes_shortcuts
            and (whole := problem.solve(sigmas)).status[0] == Status.CONVERGED
        ):
            return unpack(whole.theta[0])
        return None if problem.options.init is None else unpack(np.asarray(problem.start(1))[0, 0])

    def _rare_columns(self) -> tuple[np.ndarray, Any]:
        """Return the unpenalised columns that few rows set apart from their usual value, and those rows."""
        X, weight = self.problem.data.X, np.asarray(self.problem.data.weight)
        if is_sparse(X):
            n_unusual = dense((X != 0).sum(axis=0))
        else:
            usual = np.median(np.asarray(X[Columns.sample_rows(weight)]), axis=0)
            n_unusual = np.asarray(sum_rows(lambda rows: (X[rows] != usual).sum(axis=0), X))
        is_free = np.asarray(self.sigma * self.problem.penalty_factor == 0)
        rare = np.flatnonzero(is_free & (n_unusual > 0) & (n_unusual <= _RARE_ROWS))
        return rare, X[:, rare] != 0 if is_sparse(X) else np.asarray(X[:, rare]) != usual[rare]
