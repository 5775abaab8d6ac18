"""The caller's X, whatever holds it: a NumPy or JAX array, a SciPy CSR array, or JAX's BCOO."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_jax_array, jax, jitted, jnp
from jlr.backend.threads import map_row_blocks

_LOGIT_CELLS = 1 << 20  # made at once from a sparse X


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr") or is_jax_sparse(X)


def is_jax_sparse(X: Any) -> bool:
    return hasattr(X, "nse")


def as_jax_sparse(X: Any) -> Any:
    from jax.experimental.sparse import BCOO  # slow to import

    return X if is_jax_sparse(X) else BCOO.from_scipy_sparse(X)


def entries(X: Any) -> tuple[Array, Array, Array]:
    """Return the values, rows and columns of a sparse X's stored cells."""
    if is_jax_sparse(X):
        return X.data, X.indices[:, 0], X.indices[:, 1]
    return X.data, np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), X.indices


def add_by_group(values: Array, groups: Array, n_groups: int) -> Array:
    if not is_jax(values, groups):
        return np.bincount(groups, values, n_groups)
    return jax.ops.segment_sum(jnp.asarray(values), groups, n_groups)


def take_rows(X: Any, rows: slice | Array) -> Any:
    return X if isinstance(rows, slice) and rows == slice(None) else X[rows]


def dense(X: Any) -> np.ndarray:
    """Return a small, concrete piece of X as a NumPy array."""
    return X.toarray() if is_sparse(X) else np.asarray(X)


def minus_shift(X: Any, shift: np.ndarray) -> Any:
    """Return a SciPy X less a shift for each column. Columns with a shift become full."""
    from scipy.sparse import csr_array  # loaded already by whoever passes a sparse matrix

    return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(shift[None]) if shift.any() else X


def times_columns(coef: Array, X: Any) -> Array:
    """Return X coef, of shape (..., n), for coefficients of shape (..., d)."""
    if is_jax_array(X):  # outside a jit, X.T would be a copy
        return jnp.einsum("...d,nd->...n", coef, X, precision="highest")
    return _product(coef, X.T)


def times_rows(row_values: Array, X: Any) -> Array:
    """Return X' row_values, of shape (..., d), for values of shape (..., n)."""
    return _product(row_values, X)


def _product(vectors: Array, X: Any) -> Array:
    flat = vectors if vectors.ndim <= 2 else vectors.reshape(math.prod(vectors.shape[:-1]), vectors.shape[-1])
    if not is_sparse(X):
        product = xp.matmul(flat, X)
    elif not is_jax(flat, X):
        product = flat @ X
    else:
        flat = jnp.asarray(flat)
        product = flat @ as_jax_sparse(X).astype(flat.dtype)
    return product.reshape(*vectors.shape[:-1], X.shape[1])


def map_over_blocks(function: Callable[[slice], Array], X: Any, *others: Any, width: int = 0) -> list[Array]:
    """Apply `function` to slices that cover the rows, with no temporary the size of X.

    JAX fuses temporaries away by itself, so if X or any of `others` is JAX's it gets all rows at once.
    `width` is the number of cells per row that the function makes besides those of X.
    """
    n_rows, n_columns = X.shape
    # A slice of a sparse X is a copy, which pays only where the function makes many cells.
    if is_jax(X, *others) or (is_sparse(X) and n_rows * width <= _LOGIT_CELLS):
        return [function(slice(None))]
    return map_row_blocks(function, n_rows, width if is_sparse(X) else n_columns + width)


def sum_over_blocks(function: Callable[[slice], Array], X: Any, *others: Any, width: int = 0) -> Array:
    first, *rest = map_over_blocks(function, X, *others, width=width)
    return sum(rest, first)


def column_variance(X: Any, weight: Array) -> Array:
    """Return the weighted population variances, exactly 0 for constant columns. `weight` sums to 1."""
    if is_sparse(X) or not is_jax(X, weight):
        return _variance(X, weight)
    return jitted(_variance)(X, weight)


def _variance(X: Any, weight: Array) -> Array:
    mean = sum_over_blocks(lambda rows: times_rows(weight[rows], take_rows(X, rows)), X, weight)
    error_of_mean, mean_square = (_sparse_moments if is_sparse(X) else _dense_moments)(X, weight, mean)
    variance = mean_square - error_of_mean**2
    # In a constant column, the rounding error of the mean is all the deviation there is.
    return xp.where(variance <= 0.01 * mean_square, 0, variance)


def _dense_moments(X: Array, weight: Array, mean: Array) -> Array:
    """Return the weighted means of X - mean and of its square."""

    def moments(rows: slice) -> Array:
        deviation = X[rows] - mean
        if not is_jax(X, weight):
            return np.stack([weight[rows] @ deviation, weight[rows] @ np.square(deviation, out=deviation)])
        weighted = deviation * weight[:, None]  # XLA fuses these sums, but would store a product's operand
        return xp.stack([weighted.sum(axis=0), (weighted * deviation).sum(axis=0)])

    return sum_over_blocks(moments, X, weight)


def _sparse_moments(X: Any, weight: Array, mean: Array) -> tuple[Array, Array]:
    values, rows, columns = entries(X)
    cell_weight, deviation = xp.take(weight, rows, axis=0) * (values != 0), values - mean[columns]

    def total(terms: Array) -> Array:
        return add_by_group(terms, columns, len(mean))

    # Counting tells a full column exactly. A rounded weight of zeros, times a timestamp, would not be small.
    is_full = total((cell_weight > 0).astype(np.int32)) == (weight > 0).sum()
    of_zeros = xp.where(is_full, 0, xp.maximum(1 - total(cell_weight), 0))
    weighted = cell_weight * deviation
    return total(weighted) - of_zeros * mean, total(weighted * deviation) + of_zeros * mean**2


def column_reach(X: Any) -> Array:
    """Return the most that a unit change of each parameter, the intercept last, moves any logit."""
    if not is_sparse(X):
        reach = xp.maximum(X.max(axis=0).astype(float), -X.min(axis=0).astype(float))
    elif not is_jax(X):
        reach = abs(X).max(axis=0).toarray().ravel()
    else:
        values, _, columns = entries(X)
        reach = jnp.zeros(X.shape[1]).at[columns].max(abs(values))
    return xp.append(xp.where(reach > 0, reach, 1), 1)
