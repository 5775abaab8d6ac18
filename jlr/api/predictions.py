"""`predict_proba`. NumPy's rows go a block at a time, so that temporaries stay in the cache."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_traced, jnp, tree_map
from jlr.backend.threads import map_row_blocks, single_threaded_blas, uses_threads
from jlr.designs.matrix import is_sparse
from jlr.inputs.checks import Checks, loss_of
from jlr.inputs.conversion import as_matrix, in_order, names_in, refuse_non_finite
from jlr.losses.loss import Loss
from jlr.model.objective import Params, linear_logits
from jlr.model.results import Fit
from jlr.runtime.placement import FLOAT32, Placement, viewed_on_host

_AT_ONCE = 1 << 15  # logits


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
    return predict(loss_of(params).probability, params, X, offset)


def predict(link: Callable[[Array], Array], params: Params | Fit, X: Any, offset: Any) -> Array:
    """Check the arguments and return link(logits), with any class axis that it has moved last."""
    X, loss = as_matrix(X), loss_of(params)
    placement = Placement.of(X, (params, offset), None)
    with placement.scope():
        if placement.jax_out and not placement.traced:
            X, offset = viewed_on_host(X), viewed_on_host(offset)
            params = tree_map(viewed_on_host, params)
        checks = Checks(placement.dtype)
        model = checks.params("params", params, X.shape[1], loss, lanes=True)
        offset = checks.offset(offset, X.shape[0], loss)
        if not is_jax(X, *model, offset):
            result = predict_in_blocks(link, model, X, offset, loss, placement.dtype)
            return placement.output(result) if placement.jax_out else result

        def linked(model: Params) -> Array:
            logits = linear_logits(model, placement.to_jax(X))
            # A bad cell shows in the logits, which are far fewer.
            if not is_traced(X) and (
                is_traced(logits) or not (jnp.isfinite(logits).all() and model.coef.all())
            ):
                refuse_non_finite(X)
            return classes_last(link(logits if offset is None else logits + offset), model, loss)

        return placement.output(xp.maskable(linked, model, model.intercept.ndim - len(loss.logit_shape)))


def predict_in_blocks(
    link: Callable[[Array], Array],
    model: Params,
    X: Any,
    offset: Array | None,
    loss: Loss,
    dtype: np.dtype,
) -> np.ndarray:
    (n_rows, n_columns), n_logits, sparse = X.shape, model.intercept.size, is_sparse(X)
    if X.dtype == FLOAT32 and (model.coef.astype(FLOAT32) == model.coef).all():
        model = model._replace(coef=model.coef.astype(FLOAT32))  # widening X would cost more than the product
    # BLAS may skip a column whose coefficient is 0, and with it a bad cell.
    if not (sparse or X.flags.c_contiguous or model.coef.all()):
        refuse_non_finite(X)
    product = linear_logits(model, X) if sparse else None  # its slices would be copies

    def of_block(rows: slice) -> np.ndarray:
        if product is None:
            logits = linear_logits(model, X[rows].astype(model.coef.dtype, copy=False))
        else:
            logits = product[..., rows]
        if not np.isfinite(logits.sum()):  # a bad cell shows here, in far fewer numbers
            refuse_non_finite(X[rows], rows.start)
        return classes_last(link(logits if offset is None else logits + offset[..., rows]), model, loss)

    with np.errstate(all="ignore"):
        if n_rows * n_logits <= _AT_ONCE and (sparse or X.dtype == model.coef.dtype):
            return np.array(of_block(slice(0, n_rows)), dtype, order="C")
        first, n_lanes = of_block(slice(0, 1)), model.intercept.ndim - len(loss.logit_shape)
    result = np.empty((*first.shape[:n_lanes], n_rows, *first.shape[n_lanes + 1 :]), dtype)

    def fill(rows: slice) -> None:
        result[(slice(None),) * n_lanes + (rows,)] = of_block(rows)

    is_copied = not sparse and X.dtype != model.coef.dtype
    row_cells = 16 * n_logits + (n_columns if is_copied else 0)
    with single_threaded_blas() if uses_threads(n_rows, row_cells) and not sparse else nullcontext():
        map_row_blocks(fill, n_rows, row_cells)
    return result


def classes_last(values: Array, model: Params, loss: Loss) -> Array:
    has_classes = values.ndim > model.intercept.ndim - len(loss.logit_shape) + 1
    return values.swapaxes(-1, -2) if has_classes else values
