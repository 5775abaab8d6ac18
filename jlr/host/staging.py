"""The one copy of X that a fit makes: centred, cast, padded to a bucket of rows, and on the device."""

from typing import Any

import jax
import numpy as np

from jlr.fitting.lanes import Staged
from jlr.host.padding import padded, padded_copy
from jlr.host.shape import Shape
from jlr.host.sparse_staging import sparse_cells
from jlr.maths.arrays import Array, blocked, namespace
from jlr.maths.dense import DenseCells, SmallCells
from jlr.maths.design import Design
from jlr.maths.matrix import is_sparse
from jlr.maths.penalty import Bounds
from jlr.maths.sparse import SparseCells
from jlr.objective.plain import Rows

_SENT_WITH_EACH_CALL = 1 << 14  # cells. For so few, device_put costs more than the transfer.


def stage_design(
    X: Any, shift: Array, fit_intercept: bool, shape: Shape, dtype: np.dtype, device: Any
) -> Design:
    cells: DenseCells | SmallCells | SparseCells
    if is_sparse(X):
        cells = sparse_cells(X, shift, shape.n_rows, dtype, device)
    else:
        by_columns = shape.is_stack and shape.is_small
        X = padded_copy(X, shift, shape.n_rows, dtype, by_columns)
        X = jax.device_put(X, device) if device is not None or X.size > _SENT_WITH_EACH_CALL else X
        cells = SmallCells(X) if by_columns else DenseCells(X)
    return Design(cells, shift.astype(dtype), dtype.type(fit_intercept))


def stage(data: Rows, design: Design, bounds: Bounds | None, n_rows: int, dtype: np.dtype) -> Staged:
    y, offset = (None if v is None else blocked(padded(v, n_rows, dtype)) for v in (data.y, data.offset))
    if bounds is not None:
        bounds = Bounds(
            _with_intercept(bounds.lower, -np.inf, dtype), _with_intercept(bounds.upper, np.inf, dtype)
        )
    return Staged(data.family, design, y, offset, bounds)


def _with_intercept(bound: Array, value: float, dtype: np.dtype) -> Array:
    xp = namespace(bound)
    return xp.concatenate([bound, xp.full_like(bound[..., :1], value)], axis=-1).astype(dtype)
