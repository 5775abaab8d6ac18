"""The loss, its autodiff gradient, and predictions. All work under `jit`, `vmap` and `grad`."""

from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.host.inputs import Checks, as_matrix, refuse_non_finite
from jlr.host.precision import Precision
from jlr.host.terms import Keywords
from jlr.maths import sigmoid
from jlr.maths.arrays import Array, is_traced, map_row_blocks, namespace
from jlr.maths.design import Params, linear_logits
from jlr.objective.plain import objective

_compiled_objective = jax.jit(objective)
autodiff_gradient = jax.jit(jax.grad(objective))


def loss(
    params: Params | Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sigma: ArrayLike = 0.0,
    l1_ratio: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    standardize: bool = False,
) -> Array:
    """Return the objective that `fit` minimises::

        sum_i w_i logloss_i / sum_i w_i + sigma sum_j f_j (l1_ratio |coef_j| + (1 - l1_ratio) coef_j^2 / 2)

    Parameters
    ----------
    params : Params or Fit
    X : array of shape (n, d)
    y : array of shape (n,)
        0, 1 or any fraction between.
    sigma, l1_ratio : float
    sample_weight, offset : arrays of shape (n,), optional
        The weights w, and a term added to the logits.
    penalty_factor : array of shape (d,), optional
        The factors f.
    standardize : bool
        Penalise the coefficients of unit-variance columns.

    Examples
    --------
    >>> print(f"{loss(Params([0.0], 0.0), [[1], [2]], [0, 1]):.4f}")  # log 2
    0.6931
    """
    keywords = Keywords(sigma, l1_ratio, sample_weight, offset, penalty_factor, standardize)
    with keywords.open(params, X, y) as (terms, precision):
        return precision.output((_compiled_objective if precision.jax_out else objective)(*terms))


def gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Params:
    """Return the gradient of `loss`, by jit-compiled autodiff. It takes the same arguments.

    Examples
    --------
    >>> gradient(Params([0.0], 0.0), [[1], [2]], [0, 1]).coef
    array([-0.25])
    """
    with Keywords(**keywords).open(params, X, y) as (terms, precision):
        return jax.tree.map(precision.output, autodiff_gradient(*terms.bucketed()))


def predict_proba(params: Params | Fit, X: ArrayLike, *, offset: ArrayLike | None = None) -> Array:
    """Return each row's probability of the positive class.

    Parameters
    ----------
    params : Params or Fit
        A leading axis of lanes is kept.
    X : array of shape (n, d)
    offset : array of shape (n,), optional

    Returns
    -------
    array of shape (n,) or (lanes, n)
    """
    return predict(sigmoid.probability, params, X, offset)


def predict(link: Any, params: Params | Fit, X: Any, offset: Any) -> Array:
    """Return link(logits), for checked arguments."""
    X = as_matrix(X)
    precision = Precision.of(X, (params, offset), None)
    with precision.scope():
        checks = Checks(precision.dtype)
        model = checks.params("params", params, X.shape[1], lanes=True)
        if precision.jax_out:
            logits = linear_logits(model, jax.numpy.asarray(X, precision.dtype))
        else:  # in blocks, so that a narrower X is never widened whole
            logits = np.concatenate(
                map_row_blocks(lambda rows: linear_logits(model, X[rows]), *X.shape), axis=-1
            )
        # A bad cell shows in the logits, which are far fewer, unless BLAS skipped its zero coefficient.
        if not is_traced(X) and (
            is_traced(logits) or not (namespace(logits).isfinite(logits).all() and model.coef.all())
        ):
            refuse_non_finite(X)
        if offset is not None:
            logits = logits + checks.numbers("offset", offset, (len(X),))
        return precision.output(link(logits))
