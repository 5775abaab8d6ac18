"""`bootstrap`."""

from numbers import Integral
from typing import Any

import jax.numpy as jnp
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.functions.many import fit_many
from jlr.host.inputs.options import Options
from jlr.host.running.problem import Problem
from jlr.host.running.resamples import Resamples
from jlr.host.runtime.reporting import with_warnings
from jlr.host.staging.processes import refuse_across_processes
from jlr.maths.arrays import is_traced


def bootstrap(
    X: ArrayLike,
    y: ArrayLike,
    n_resamples: int = 1000,
    *,
    seed: int | None = 0,
    sigma: ArrayLike = 0.0,
    weight_type: str | None = None,
    **options: Any,
) -> Fit:
    """Refit on resamples of the rows. They are weights over one copy of X.

    Parameters
    ----------
    X, y, sigma, **options
        As for `fit`.
    n_resamples : int
    seed : int or None
        Resample i is the same whatever `n_resamples` is.
    weight_type : "frequency" or "sampling", optional
        Frequency weights equal repeated rows, and their total is resampled. Under sampling weights rows are
        drawn alike, and keep their weights. By default whole numbers are frequencies. Where y is a share,
        they must also make its successes whole; then the trials are resampled.

    Returns
    -------
    Fit
        With a leading axis over the resamples. Check `converged`: a resample can be separated.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.arange(200.0)
    >>> slopes = bootstrap(x[:, None], x % 10 < x / 20).coef[:, 0]
    >>> np.percentile(slopes, [2.5, 97.5]).round(2)
    array([0.02, 0.03])
    """
    if not (isinstance(n_resamples, Integral) and n_resamples >= 1):
        raise ValueError(f"n_resamples must be a whole number of at least 1, not {n_resamples!r}.")
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise ValueError(f"seed must be None or a whole number that is not negative, not {seed!r}.")
    if weight_type not in (None, "frequency", "sampling"):
        raise ValueError(f"weight_type must be 'frequency' or 'sampling', not {weight_type!r}.")
    refuse_across_processes(options.get("device"), "bootstrap")
    with Problem.open(X, y, sigma, Options.from_keywords(options)) as problem:
        resamples = Resamples(problem, sigma, seed, weight_type)
        if problem.precision.traced:
            y, weights = resamples.traced(n_resamples)
            if is_traced(problem.checks.valid):  # a resample that misses the bad row would pass for valid
                weights = jnp.where(problem.checks.valid, weights, jnp.nan)
            options |= {"sample_weight": weights, "n_classes": problem.data.family.n_classes}
            return fit_many(X, y, sigma=sigma, **options)
        return with_warnings(resamples.fit(n_resamples))
