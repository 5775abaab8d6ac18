"""The design on NumPy: a dense array or a SciPy CSR array, with its products spread over the cores."""

import math
import operator
from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes, RowShards
from jlr.backend.lanes import LaneArray, on_data
from jlr.backend.linalg import gram_of
from jlr.backend.threads import map_row_blocks, map_shares, map_tasks
from jlr.designs.design import (
    BATCH_ROWS,
    BatchTerm,
    Sizes,
    prefers_outer_products,
    unit_scale,
    upper_triangle,
)

_MANY_VECTORS = 64  # with fewer, BLAS is up to twice as fast with the long side first


class HostMatrix:
    """One X that all lanes share. The vectors of all lanes and logits come as the rows of one matrix."""

    def __init__(self, X: Any) -> None:
        self.X, self.is_dense = X, isinstance(X, np.ndarray)
        self.n_rows, self.n_columns = X.shape
        self._copies: dict[np.dtype, HostMatrix] = {}

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    def astype(self, dtype: np.dtype) -> "HostMatrix":
        """The copy is kept, and with it what it caches."""
        if dtype != self.dtype and dtype not in self._copies:
            self._copies[dtype] = HostMatrix(self.X.astype(dtype))
        return self._copies.get(dtype, self)

    def times_columns(self, coef: np.ndarray, intercept: np.ndarray | None = None) -> np.ndarray:
        product = np.empty((len(coef), self.n_rows), self.X.dtype)
        by_column = np.ascontiguousarray(coef.T)

        def fill(rows: slice, X: Any) -> None:
            if self.is_dense and len(coef) == 1:
                np.matmul(X, coef[0], out=product[0, rows])
            elif self.is_dense and len(coef) >= _MANY_VECTORS:
                np.matmul(coef, X.T, out=product[:, rows])
            else:
                product[:, rows] = (X @ by_column).T
            if intercept is not None:  # here, while the block is in the cache
                product[:, rows] += intercept

        self._map(fill)
        return product

    def times_rows(self, row_values: np.ndarray) -> Array:
        if self.is_dense:
            return sum(self._map(lambda rows, X: row_values[:, rows] @ X))
        products = map_tasks(lambda share: share[1] @ row_values[:, share[0]].T, self._transposes, self.X.nnz)
        return np.ascontiguousarray(reduce(operator.add, products).T)

    def squares_times_rows(self, row_values: np.ndarray) -> Array:
        if self.is_dense:
            return sum(self._map(lambda rows, X: row_values[:, rows] @ np.square(X)))
        return self._squares.times_rows(row_values)

    def squares_times_columns(self, coef: np.ndarray) -> np.ndarray:
        if self.is_dense:
            return np.concatenate(self._map(lambda _, X: np.square(X) @ coef))
        return self._squares.times_columns(coef[None])[0]

    def count_cells(self, test: Callable[[Array], Array]) -> Array:
        if self.is_dense:
            return sum(self._map(lambda _, X: test(X).sum(axis=0)))
        return np.bincount(self.X.indices[test(self.X.data)], minlength=self.n_columns)

    def take(self, rows: np.ndarray | None) -> np.ndarray:
        X = self.X if rows is None else self.X[rows]
        return X if self.is_dense else X.toarray()

    def _map(self, function: Callable[[slice, Any], Any]) -> list[Any]:
        if self.is_dense:  # short sums also keep float32 accurate
            return map_row_blocks(lambda rows: function(rows, self.X[rows]), *self.X.shape)
        return map_tasks(lambda share: function(*share), self._shares, self.X.nnz)

    @cached_property
    def _shares(self) -> list[tuple[slice, Any]]:
        """Each core's rows of a sparse X. They are views, where SciPy's slices would be copies."""

        def share(rows: slice) -> tuple[slice, Any]:
            starts = self.X.indptr[rows.start : rows.stop + 1]
            part, cells = type(self.X)((len(starts) - 1, self.n_columns)), slice(starts[0], starts[-1])
            part.data = self.X.data[cells]
            part.indices = self.X.indices[cells]
            part.indptr = starts - starts[0]
            return rows, part

        return map_shares(share, self.n_rows, 4 * self.X.nnz // self.n_rows)

    @cached_property
    def _transposes(self) -> list[tuple[slice, Any]]:
        """SciPy takes as long to make these views as to multiply by a small one."""
        return [(rows, X.T) for rows, X in self._shares]

    @cached_property
    def outer_products(self) -> np.ndarray:
        """Those of all rows of [X, 1], for a short X."""
        return _outer_products(xp.append(self.take(None), 1))

    @cached_property
    def _squares(self) -> "HostMatrix":
        return HostMatrix(type(self.X)((np.square(self.X.data), self.X.indices, self.X.indptr), self.X.shape))


class HostDesign(NamedTuple):
    """See `Design`. Its rows are one block. `cells` is a plain array only where each lane has its own X."""

    cells: HostMatrix | Array
    shift: Array
    ones: Array
    shards: RowShards = RowShards()

    def matvec(self, theta: Array) -> Array:
        def of_shared(cells: HostMatrix, theta: np.ndarray) -> np.ndarray:
            return cells.times_columns(theta[:, :-1], self.ones * theta[:, -1:])

        if isinstance(self.cells, HostMatrix):
            return self._product(of_shared, lambda X: X.T, theta)[..., None, :]
        return (xp.matmul(theta[..., :-1], self.cells.T) + self.ones * theta[..., -1:])[..., None, :]

    def rmatvec(self, row_values: Array) -> Array:
        product = self._product(HostMatrix.times_rows, lambda X: X, row_values[..., 0, :])
        return xp.append(product, self.ones * row_values.sum(axis=(-2, -1)))

    def gram_diagonal(self, row_weight: Array) -> Array:
        product = self._product(HostMatrix.squares_times_rows, lambda X: X * X, row_weight[..., 0, :])
        return xp.append(product, self.ones * row_weight.sum(axis=(-2, -1)))

    def _product(
        self, of_shared: Callable[..., Array], of_own: Callable[[Array], Array], vectors: Array
    ) -> Array:
        if not isinstance(self.cells, HostMatrix):
            return xp.matmul(vectors, of_own(self.cells))

        def multiply(data: np.ndarray) -> np.ndarray:
            return of_shared(self.cells, data.reshape(-1, data.shape[-1])).reshape(*data.shape[:-1], -1)

        return on_data(multiply, vectors)

    def take_rows(self, rows: Array | None) -> Array:
        if isinstance(self.cells, HostMatrix):
            return xp.append(self.cells.take(rows), self.ones)
        return xp.append(self.cells if rows is None else self.cells[rows], self.ones)

    def take_columns(self, positions: Array) -> Array:
        units = (positions[:, None] == np.arange(len(self.shift))).astype(self.ones.dtype)
        return self._product(HostMatrix.times_columns, lambda X: X.T, units)

    def with_matrix(self, X: Array) -> "HostDesign":
        return self._replace(cells=X if type(X) is LaneArray else HostMatrix(X))

    def gram(self, weight: Array, rows: Array | None) -> Array:
        width = len(self.shift) + 1
        n_lanes = math.prod(weight.data.shape[:2]) if type(weight) is LaneArray else 0
        if not (isinstance(self.cells, HostMatrix) and prefers_outer_products(n_lanes, width)):
            return gram_of(self.take_rows(rows) * xp.sqrt(weight)[:, None])
        is_kept = rows is None and self.ones == 1
        products = self.cells.outer_products if is_kept else _outer_products(self.take_rows(rows))
        return xp.take(xp.matmul(weight, products), upper_triangle(width)[2], axis=-1)

    def sum_batches(self, term: BatchTerm, weight: Array, copies: Array | None, axes: Axes) -> Array:
        """Every lane takes the rows that any lane has drawn, and gives those of the others no weight."""
        weight = (weight if copies is None else weight * copies).ravel()
        if copies is None and len(weight) <= BATCH_ROWS:
            return term(None, weight)
        is_drawn = (weight.data != 0).any(axis=(0, 1)) if type(weight) is LaneArray else weight != 0
        rows = np.flatnonzero(is_drawn) if is_drawn.any() else np.zeros(1, int)

        def of_share(share: slice) -> Array:
            batches = np.array_split(rows[share], -(-len(rows[share]) // BATCH_ROWS))
            return reduce(operator.add, (term(batch, weight[batch]) for batch in batches))

        return reduce(operator.add, map_shares(of_share, len(rows), 4 * len(self.shift)))

    def count_cells(self, test: Callable[[Array], Array]) -> Array:
        is_shared = isinstance(self.cells, HostMatrix)
        return (self.cells.count_cells(test) if is_shared else test(self.cells).sum(axis=0)).astype(
            self.ones.dtype
        )

    def sizes(self) -> Sizes:
        if not isinstance(self.cells, HostMatrix):
            squares = self.cells * self.cells
            return Sizes(columns := squares.mean(axis=0), xp.matmul(squares, unit_scale(columns) ** 2)[None])
        even = np.full((1, self.cells.n_rows), 1 / self.cells.n_rows, self.ones.dtype)
        (columns,) = self.cells.squares_times_rows(even)
        return Sizes(columns, self.cells.squares_times_columns(unit_scale(columns) ** 2)[None])


def _outer_products(X: np.ndarray) -> np.ndarray:
    """Return each row's products of pairs of cells, in the order of `upper_triangle`."""
    columns = np.ascontiguousarray(X.T)
    return np.concatenate([columns[first] * columns[first:] for first in range(len(columns))]).T
