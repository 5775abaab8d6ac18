"""`fit_many`."""

from typing import Any

import jax
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.functions.fits import fit_quietly
from jlr.host.inputs.options import Options
from jlr.host.running.batches import Batch
from jlr.host.running.problems import Problems
from jlr.host.runtime.reporting import with_warnings
from jlr.host.staging.processes import refuse_across_processes
from jlr.maths.arrays import is_traced


def fit_many(X: ArrayLike, y: ArrayLike, *, sigma: ArrayLike = 0.0, **options: Any) -> Fit:
    """Fit b separate problems in one call: one for each gene, target or subset.

    Parameters
    ----------
    X : array of shape (n, d) or (b, n, d)
        A shared X may be sparse. Problems of unequal size can be padded with rows of weight 0.
    y : array of shape (n,) or (b, n)
    sigma : float or array of shape (b,)
    **options
        As for `fit`. `sample_weight`, `offset` and `init` may have a leading axis of problems too. Without
        `n_classes`, the number of classes is the one that most problems have.

    Returns
    -------
    Fit
        With a leading axis over the problems. One that breaks a rule gets NaN, the status `INVALID_INPUT`
        and a warning, and does not affect the others.

    Examples
    --------
    >>> fit_many([[0], [1]], [[0.2, 0.9], [0.5, 0.5]]).coef.round(4)
    array([[3.5835],
           [0.    ]])
    """
    given = Options.from_keywords(options)
    refuse_across_processes(given.device, "fit_many")
    if is_traced(*jax.tree.leaves((X, y, sigma, given.arrays))):
        problems = Problems.of(X, y, sigma, given)
        return jax.vmap(lambda lane: fit_quietly(*problems.call_for(lane)), (problems.axes,))(
            problems.arguments
        )
    with jax.core.eval_context():  # constants inside someone's jit are computed now, not staged into it
        problems = Problems.of(X, y, sigma, given)
        with problems.first_valid() as template:
            batch = Batch(template, len(problems), problems.chunk_at)
            return with_warnings(batch.fit(problems.sigmas, is_stack=problems.axes.X is not None))
