"""`bootstrap`."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.functions.many import fit_many, solve_batch
from jlr.host.inputs.options import Options
from jlr.host.running.batches import Chunk
from jlr.host.running.problem import Problem
from jlr.host.runtime.reporting import caller_level
from jlr.host.staging.columns import Columns
from jlr.host.staging.processes import refuse_across_processes
from jlr.maths.design import unpack
from jlr.maths.matrix import dense, is_sparse, sum_rows
from jlr.solvers.status import Status

_RARE_ROWS = 25  # a resample misses more than so many with a chance of 1e-11


def bootstrap(
    X: ArrayLike,
    y: ArrayLike,
    n_resamples: int = 1000,
    *,
    seed: int | None = 0,
    sigma: ArrayLike = 0.0,
    **options: Any,
) -> Fit:
    """Refit on resamples of the rows. They are weights over one copy of X.

    Parameters
    ----------
    X, y, sigma, **options
        As for `fit`. Rows are drawn alike and keep their `sample_weight`, so expand a table of counts first.
    n_resamples : int
    seed : int or None
        Resample i is the same whatever `n_resamples` is.

    Returns
    -------
    Fit
        With a leading axis over the resamples. Check `converged`: a resample can be separated.

    Examples
    --------
    >>> x = np.arange(200.0)
    >>> slopes = bootstrap(x[:, None], x % 10 < x / 20).coef[:, 0]
    >>> np.percentile(slopes, [2.5, 97.5]).round(2)
    array([0.02, 0.03])
    """
    if not (isinstance(n_resamples, Integral) and n_resamples >= 1):
        raise ValueError(f"n_resamples must be a whole number of at least 1, not {n_resamples!r}.")
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise ValueError(f"seed must be None or a whole number that is not negative, not {seed!r}.")
    refuse_across_processes(options.get("device"), "bootstrap")
    entropy: Any = np.random.SeedSequence(seed).entropy
    with Problem.open(X, y, sigma, Options.from_keywords(options)) as model:
        sigmas, n_rows = model.checks.numbers("sigma", sigma, (), least=0)[None], len(model.data.y)

        def counts(lanes: Any) -> np.ndarray:
            draws = (np.random.default_rng([entropy, lane]).integers(n_rows, size=n_rows) for lane in lanes)
            return np.stack([np.bincount(rows, minlength=n_rows) for rows in draws])

        model.options = replace(model.options, n_classes=model.data.family.n_classes)
        if model.precision.traced:
            weight = counts(range(n_resamples)) * model.data.weight
            return fit_many(
                X,
                y,
                sigma=sigma,
                **{**options, "sample_weight": weight, "n_classes": model.options.n_classes},
            )
        sigmas, row_weight = np.asarray(sigmas, float), np.asarray(model.data.weight)
        whole, (rare, in_rare) = model.solve(sigmas), _rare_columns(model, sigmas[0])
        is_warm, missed = model.settings.is_unwatched and whole.status[0] == Status.CONVERGED, set()

        def chunk_at(lanes: np.ndarray) -> Chunk:
            weight, start = counts(lanes) * row_weight, np.repeat(whole.theta, len(lanes), axis=0)
            for lane, column in np.argwhere(weight @ in_rare == 0):
                start[lane, ..., rare[column]] = 0  # as `fit` leaves it; nothing would move it from the start
                missed.add(int(rare[column]))
            return Chunk(
                None, None, weight, None, sigmas.repeat(len(lanes)), unpack(start) if is_warm else None
            )

        result = solve_batch(model, n_resamples, chunk_at, sigmas.repeat(n_resamples), is_stack=False)
    if missed:
        message = f"Column {min(missed)} is constant in some resamples, so their 0 for it means nothing."
        warnings.warn(message, stacklevel=caller_level())
    return result


def _rare_columns(model: Problem, sigma: float) -> tuple[np.ndarray, Any]:
    """Return the unpenalised columns that few rows set apart from their usual value, and those rows."""
    X, is_free = model.data.X, np.asarray(sigma * model.penalty_factor == 0)
    if is_sparse(X):
        n_unusual = dense((X != 0).sum(axis=0))
    else:
        usual = np.median(np.asarray(X[Columns.sample_rows(np.asarray(model.data.weight))]), axis=0)
        n_unusual = np.asarray(sum_rows(lambda rows: (X[rows] != usual).sum(axis=0), X))
    rare = np.flatnonzero(is_free & (n_unusual > 0) & (n_unusual <= _RARE_ROWS))
    return rare, X[:, rare] != 0 if is_sparse(X) else np.asarray(X[:, rare]) != usual[rare]
