"""Predictions from a NumPy or SciPy X, a block of rows at a time, so that temporaries stay in the cache."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from jlr.host.inputs.matrices import refuse_non_finite
from jlr.host.runtime.blas import single_threaded_blas
from jlr.host.runtime.precision import FLOAT32
from jlr.maths.arrays import Array
from jlr.maths.design import Params, linear_logits
from jlr.maths.family import Family
from jlr.maths.matrix import is_sparse
from jlr.maths.row_blocks import map_row_blocks, uses_threads

_AT_ONCE = 1 << 15  # logits


def predict_in_blocks(
    link: Callable[[Array], Array],
    model: Params,
    X: Any,
    offset: Array | None,
    family: Family,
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
        return classes_last(link(logits if offset is None else logits + offset[..., rows]), model, family)

    with np.errstate(all="ignore"):
        if n_rows * n_logits <= _AT_ONCE and (sparse or X.dtype == model.coef.dtype):
            return np.array(of_block(slice(0, n_rows)), dtype, order="C")
        first, n_lanes = of_block(slice(0, 1)), model.intercept.ndim - len(family.class_shape)
    result = np.empty((*first.shape[:n_lanes], n_rows, *first.shape[n_lanes + 1 :]), dtype)

    def fill(rows: slice) -> None:
        result[(slice(None),) * n_lanes + (rows,)] = of_block(rows)

    is_copied = not sparse and X.dtype != model.coef.dtype
    row_cells = 16 * n_logits + (n_columns if is_copied else 0)
    with single_threaded_blas() if uses_threads(n_rows, row_cells) and not sparse else nullcontext():
        map_row_blocks(fill, n_rows, row_cells)
    return result


def classes_last(values: Array, model: Params, family: Family) -> Array:
    has_classes = values.ndim > model.intercept.ndim - len(family.class_shape) + 1
    return values.swapaxes(-1, -2) if has_classes else values
