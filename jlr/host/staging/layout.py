"""The data as the solver takes it: centred, cast, padded to a bucket of rows, and on the device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jlr.fitting.lanes import Staged
from jlr.host.planning.shape import Shape
from jlr.host.runtime.precision import Precision
from jlr.host.staging.columns import Columns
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


@dataclass(frozen=True)
class StagedMatrix:
    """The solver's copy of X in one precision. It is made at its first use, and may be a stack."""

    X: Any
    columns: Columns
    fit_intercept: bool
    shape: Shape
    dtype: np.dtype
    precision: Precision

    @cached_property
    def design(self) -> Design:
        mesh = self.precision.mesh
        parts = Parts(mesh.axis_names if mesh else ())
        return Design(
            self._cells(), self.columns.shift.astype(self.dtype), self.dtype.type(self.fit_intercept), parts
        )

    def _cells(self) -> DenseCells | SmallCells | SparseCells:
        X, shift, n_rows, dtype = self.X, self.columns.shift, self.shape.n_rows, self.dtype
        device, mesh = self.precision.device, self.precision.mesh
        if is_sparse(X) and mesh is None:
            return sparse_cells(X, shift, n_rows, dtype, device)
        if is_sparse(X):
            return spread_cells(X, shift, n_rows, dtype, mesh)
        if mesh is not None:
            return DenseCells(spread_matrix(X, shift, mesh, n_rows, dtype))
        by_columns = self.shape.is_stack and self.shape.is_small
        X = padded_copy(X, shift, n_rows, dtype, by_columns)
        if device is not None or X.size > _SENT_WITH_EACH_CALL:
            X = jax.device_put(X, device)
        return SmallCells(X) if by_columns else DenseCells(X)

    def with_labels(self, data: Rows, bounds: Bounds | None) -> Staged:
        offset = None if data.offset is None else self.laid_out(data.offset)
        if bounds is not None:
            lower, upper = (side.astype(self.dtype) for side in bounds)
            bounds = Bounds(_with_intercept(lower, -np.inf), _with_intercept(upper, np.inf))
        return Staged(data.family, self.design, self.laid_out(data.y), offset, bounds)

    def laid_out(self, values: Array) -> Array:
        """Lay out values whose last axis runs over the rows, as this matrix has them."""
        n_rows, mesh = self.shape.n_rows, self.precision.mesh
        if mesh is None:
            return blocked(padded(values, n_rows, self.dtype))
        return blocked(spread_values(values, mesh, n_rows, self.dtype))


def _with_intercept(bound: Array, value: float) -> Array:
    xp = namespace(bound)
    return xp.concatenate([bound, xp.full((*bound.shape[:-1], 1), value, bound.dtype)], axis=-1)
