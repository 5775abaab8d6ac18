"""The loss, its autodiff gradient, and predictions. All work under `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.functions.arguments import LossKeywords
from jlr.host.inputs.checks import Checks, family_of
from jlr.host.inputs.frames import in_order, names_in
from jlr.host.inputs.matrices import as_matrix, refuse_non_finite
from jlr.host.running.predictions import classes_last, predict_in_blocks
from jlr.host.runtime.devices import viewed_on_host
from jlr.host.runtime.precision import Precision
from jlr.maths.arrays import Array, is_traced, namespace
from jlr.maths.design import Params, linear_logits
from jlr.maths.masking import maskable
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
        Coefficients of shape (d,) mean the sigmoid loss, and (k, d) softmax.
    X : array, data frame or sparse matrix of shape (n, d)
        A frame's columns are matched by name to those of a `Fit` that was made from a frame.
    y : array of shape (n,)
        0 to k - 1, or for two classes any fraction between.
    sigma, l1_ratio : float
    sample_weight : array of shape (n,), optional
    offset : array of shape (n,) or (n, k), optional
        A term added to the logits.
    penalty_factor : array of shape (d,), optional
        The factors f.
    standardize : bool
        Penalise the coefficients of unit-variance columns.

    Examples
    --------
    >>> print(f"{loss(Params([0.0], 0.0), [[1], [2]], [0, 1]):.4f}")  # log 2
    0.6931
    """
    keywords = LossKeywords(sigma, l1_ratio, sample_weight, offset, penalty_factor, standardize)
    with keywords.open(params, X, y) as (arguments, precision):
        function, (model, data, penalty) = _compiled_objective if precision.jax_out else objective, arguments
        return precision.output(maskable(lambda model: function(model, data, penalty), model))


def gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Params:
    """Return the gradient of `loss`, by jit-compiled autodiff. It takes the same arguments.

    Examples
    --------
    >>> gradient(Params([0.0], 0.0), [[1], [2]], [0, 1]).coef
    array([-0.25])
    """
    with LossKeywords(**keywords).open(params, X, y) as (arguments, precision):
        return shaped_like(params, jax.tree.map(precision.output, autodiff_gradient(*arguments.bucketed())))


def shaped_like(params: Any, gradient: Params) -> Params:
    """Return the gradient in the type of the `params`, so that `jax.tree.map` can pair the two."""
    return type(params)(*gradient) if isinstance(params, Params) else gradient


def predict_proba(params: Params | Fit, X: ArrayLike, *, offset: ArrayLike | None = None) -> Array:
    """Return each row's probability of the positive class, or with more than two classes, of each.

    Parameters
    ----------
    params : Params or Fit
        The lanes of a `Fit`, or of its `params`, are kept. In `Params` made by hand, the axis before the
        columns counts classes.
    X : array, data frame or sparse matrix of shape (n, d)
        A frame's columns are matched by name to those of a `Fit` that was made from a frame.
    offset : array of shape (n,) or (n, k), optional

    Returns
    -------
    array of shape ([lanes,] n) or ([lanes,] n, k)
    """
    X = in_order("X", X, "the model", names_in(params))
    return predict(family_of(params).probability, params, X, offset)


def predict(link: Callable[[Array], Array], params: Params | Fit, X: Any, offset: Any) -> Array:
    """Check the arguments and return link(logits), with any class axis that it has moved last."""
    X, family = as_matrix(X), family_of(params)
    precision = Precision.of(X, (params, offset), None)
    with precision.scope() if precision.jax_out else nullcontext():
        if precision.jax_out and not precision.traced:
            X, offset = viewed_on_host(X), viewed_on_host(offset)
            params = jax.tree.map(viewed_on_host, params)
        checks = Checks(precision.dtype)
        model = checks.params("params", params, X.shape[1], family, lanes=True)
        offset = checks.offset(offset, X.shape[0], family)
        if namespace(X, *model, offset) is np:
            result = predict_in_blocks(link, model, X, offset, family, precision.dtype)
            return precision.output(result) if precision.jax_out else result

        def linked(model: Params) -> Array:
            logits = linear_logits(model, precision.to_jax(X))
            # A bad cell shows in the logits, which are far fewer.
            if not is_traced(X) and (
                is_traced(logits) or not (jnp.isfinite(logits).all() and model.coef.all())
            ):
                refuse_non_finite(X)
            return classes_last(link(logits if offset is None else logits + offset), model, family)

        return precision.output(maskable(linked, model, model.intercept.ndim - len(family.class_shape)))
