"""The data as the solver takes it: centred, cast, padded to a bucket of rows, and on the device."""

from typing import Any

import jax
import numpy as np

from jlr.fitting.lanes import Staged
from jlr.host.planning.shape import Shape
from jlr.host.runtime.precision import Precision
from jlr.host.staging.padding import padded, padded_copy
from jlr.host.staging.sharding import spread_matrix, spread_values
from jlr.host.staging.sparse import sparse_cells, spread_cells
from jlr.maths.arrays import Array, blocked, namespace
from jlr.maths.dense import DenseCells, SmallCells
from jlr.maths.design import Design
from jlr.maths.matrix import is_sparse
from jlr.maths.parts import Parts
from jlr.maths.penalty import Bounds
from jlr.maths.sparse import SparseCells
from jlr.objective.plain import Rows

_SENT_WITH_EACH_CALL = 1 << 14  # cells. For so few, device_put costs more than the transfer.


def stage_design(
    X: Any, shift: Array, fit_intercept: bool, shape: Shape, dtype: np.dtype, precision: Precision
) -> Design:
    cells: DenseCells | SmallCells | SparseCells
    device, mesh = precision.device, precision.mesh
    if is_sparse(X):
        cells = (
            sparse_cells(X, shift, shape.n_rows, dtype, device)
            if mesh is None
            else spread_cells(X, shift, shape.n_rows, dtype, mesh)
        )
    elif mesh is not None:
        cells = DenseCells(spread_matrix(X, shift, mesh, shape.n_rows, dtype))
    else:
        by_columns = shape.is_stack and shape.is_small
        X = padded_copy(X, shift, shape.n_rows, dtype, by_columns)
        X = jax.device_put(X, device) if device is not None or X.size > _SENT_WITH_EACH_CALL else X
        cells = SmallCells(X) if by_columns else DenseCells(X)
    return Design(
        cells, shift.astype(dtype), dtype.type(fit_intercept), Parts(mesh.axis_names if mesh else ())
    )


def stage_rows(values: Array, n_rows: int, dtype: np.dtype, mesh: Any) -> Array:
    """Lay out values whose last axis runs over the rows, as the staged X has them."""
    return blocked(
        padded(values, n_rows, dtype) if mesh is None else spread_values(values, mesh, n_rows, dtype)
    )


def stage(
    data: Rows, design: Design, bounds: Bounds | None, n_rows: int, dtype: np.dtype, mesh: Any
) -> Staged:
    y, offset = (None if v is None else stage_rows(v, n_rows, dtype, mesh) for v in (data.y, data.offset))
    if bounds is not None:
        bounds = Bounds(
            _with_intercept(bounds.lower, -np.inf, dtype), _with_intercept(bounds.upper, np.inf, dtype)
        )
    return Staged(data.family, design, y, offset, bounds)


def _with_intercept(bound: Array, value: float, dtype: np.dtype) -> Array:
    xp = namespace(bound)
    return xp.concatenate([bound, xp.full_like(bound[..., :1], value)], axis=-1).astype(dtype)
