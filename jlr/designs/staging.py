"""The solver's copy of X: what a few rows tell of its columns, and shifting, casting and padding it."""

import math
from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_jax_array, is_traced, jax, jitted, jnp
from jlr.backend.threads import map_row_blocks
from jlr.designs.design import BLOCK_ROWS
from jlr.designs.matrix import add_by_group, entries, is_jax_sparse, is_sparse

SAMPLE_ROWS = 63
_SMALL_CELLS = 1 << 14  # so few are copied faster than they are aligned, or shared among threads
_ALIGNMENT = 64  # XLA shares a CPU buffer aligned so, and copies any other at a tenth of the speed


class Columns(NamedTuple):
    shift: Array
    """The median of each column that lies far from 0, else 0.

    Without it a timestamp keeps few digits of its variation and is collinear with the intercept. The
    median, unlike the mean, ignores outliers, and turns a constant column into exact zeros.
    """
    magnitude: Array
    """The size of a typical cell."""
    reach: Array
    """The size of the largest cell, after the shift."""

    @classmethod
    def of(cls, X: Any, weight: Array, centre: bool) -> "Columns":
        if is_jax_sparse(X):
            return cls._of_traced_sparse(X, centre)
        if len(X.shape) > 2:  # a few rows of each problem: a poor shift costs only a second attempt
            return cls.of_sample(X[:, np.arange(7) * X.shape[1] // 7].swapaxes(0, 1), centre, far=10)
        rows = cls.sample_rows(weight)
        return cls._of_sparse(X, rows, centre) if is_sparse(X) else cls.of_sample(X[rows], centre)

    @staticmethod
    def sample_rows(weight: Array) -> np.ndarray:
        if not is_jax(weight) and weight.min() == 0:
            counted = np.flatnonzero(weight)
            return counted[np.arange(SAMPLE_ROWS) * len(counted) // SAMPLE_ROWS]
        return np.arange(SAMPLE_ROWS) * len(weight) // SAMPLE_ROWS

    @classmethod
    def of_sample(cls, sample: Array, centre: bool, far: float = 1) -> "Columns":
        sample = xp.stop_gradient(sample).astype(float) if is_traced(sample) else np.asarray(sample, float)
        sample = xp.sort(sample, axis=0)
        lower, median, upper = (sample[len(sample) * quarter // 4] for quarter in (1, 2, 3))
        with np.errstate(all="ignore"):
            shift = xp.where(centre & (abs(median) > far * (upper - lower)), median, 0)
            return cls(
                shift, (abs(lower) + abs(upper)) / 2, xp.maximum(sample[-1] - shift, shift - sample[0])
            )

    @classmethod
    def _of_sparse(cls, X: Any, rows: np.ndarray, centre: bool) -> "Columns":
        """Only mostly stored columns get a shift, so it adds few cells. It costs a copy, so fewer do."""
        sample, table = X[rows], np.zeros((3, X.shape[1]))
        np.maximum.at(table[2], sample.indices, abs(sample.data))
        common = np.flatnonzero(np.bincount(sample.indices) > SAMPLE_ROWS // 2)
        table[:, common] = cls.of_sample(sample[:, common].toarray(), centre, far=10)
        if np.count_nonzero(table[0]) * X.shape[0] > 2 * X.nnz:  # the weighted rows are unlike the rest
            table[0] = 0
        return cls(*table)

    @classmethod
    def _of_traced_sparse(cls, X: Any, centre: bool) -> "Columns":
        """The pattern cannot grow, so only full columns get a shift. No others can lie far from 0."""
        (values, _, columns), (n_rows, n_columns) = jax.lax.stop_gradient(entries(X)), X.shape
        is_full = add_by_group((values != 0).astype(np.int32), columns, n_columns) == n_rows
        least, most = (end(values, columns, n_columns) for end in (jax.ops.segment_min, jax.ops.segment_max))
        far = jnp.where(is_full & (abs(least) > 10 * (most - least)), least, 0)
        return cls(far * centre, abs(far), np.zeros(n_columns))

    def shifted(self, theta: Array, sign: int) -> Array:
        """Return the parameters (f, ..., d + 1) that give the same logits on the columns X - sign * shift."""
        if not (is_traced(self.shift) or self.shift.any()):
            return theta
        coef, intercept = theta[..., :-1], theta[..., -1]
        return xp.append(coef, intercept + sign * (coef * _by_fold(self.shift, coef)).sum(axis=-1))

    def term_sizes(self, coef: Array) -> Array:
        """Return how large the terms of a typical row's logits are, before they cancel."""
        return xp.vecdot(abs(coef), _by_fold(self.magnitude, coef))

    def are_within(self, least: Array | float, most: float) -> bool:
        return bool(((self.reach == 0) | ((self.reach > least) & (self.reach < most))).all())


def _by_fold(column_values: Array, coef: Array) -> Array:
    """Align values of shape (d,) or (f, d) with coefficients of shape (f, ..., d)."""
    return column_values.reshape(-1, *[1] * (coef.ndim - 2), coef.shape[-1])


def sparse_if_mostly_zeros(X: Any, densest: float) -> Any:
    """Return a large NumPy X as a CSR array if few cells are filled, as in `pandas.get_dummies`' result."""
    if not isinstance(X, np.ndarray) or (X[np.arange(32) * len(X) // 32] != 0).mean() > densest:
        return X
    from scipy.sparse import csr_array

    def stored(rows: slice) -> np.ndarray | None:
        mask = X[rows] != 0
        is_thin = np.count_nonzero(mask) <= 4 * densest * mask.size
        return np.flatnonzero(mask) + rows.start * X.shape[1] if is_thin else None

    blocks = map_row_blocks(stored, *X.shape)
    thin = [block for block in blocks if block is not None]
    if len(thin) < len(blocks):  # the sample missed the others
        return X
    rows, columns = np.divmod(np.concatenate(thin), X.shape[1])
    starts = np.searchsorted(rows, np.arange(len(X) + 1))
    return csr_array((X[rows, columns].astype(float), columns, starts), X.shape)


def padded(values: Array, n_rows: int, dtype: np.dtype) -> Array:
    """Cast, and pad the last axis with zeros."""
    *lanes, length = values.shape
    if is_jax_array(values):
        return jnp.pad(values.astype(dtype), [(0, 0)] * len(lanes) + [(0, n_rows - length)])
    buffer = aligned_empty((*lanes, n_rows), dtype)
    buffer[..., :length], buffer[..., length:] = values, 0
    return buffer


def padded_copy(X: Array, shift: Array, n_rows: int, dtype: np.dtype, by_columns: bool = False) -> Array:
    """Return X - shift, cast only after the subtraction, and padded with rows of zeros.

    X may be a stack of matrices, with a shift for each. With `by_columns` they are transposed.
    """
    return (jitted(_device_copy, "n_rows", "dtype", "by_columns") if is_jax_array(X) else _host_copy)(
        X, shift, n_rows, dtype, by_columns
    )


def _device_copy(X: Array, shift: Array, n_rows: int, dtype: np.dtype, by_columns: bool) -> Array:
    padding = [(0, 0)] * (X.ndim - 2) + [(0, n_rows - X.shape[-2]), (0, 0)]
    copy = jnp.pad((X - shift[..., None, :]).astype(dtype), padding)
    return copy.mT if by_columns else copy


def _host_copy(
    X: np.ndarray, shift: np.ndarray, n_rows: int, dtype: np.dtype, by_columns: bool
) -> np.ndarray:
    *stack, length, n_columns = X.shape
    is_plain = (
        (length, X.dtype) == (n_rows, dtype) and X.flags.c_contiguous and not (shift.any() or by_columns)
    )
    if is_plain and X.ctypes.data % _ALIGNMENT == 0:
        return X
    copy = aligned_empty((*stack, n_columns, n_rows) if by_columns else (*stack, n_rows, n_columns), dtype)
    by_rows = copy.mT if by_columns else copy
    by_rows[..., length:, :] = 0
    write_shifted(by_rows[..., :length, :], X, shift, by_columns)
    return copy


def write_shifted(
    target: np.ndarray, X: np.ndarray, shift: np.ndarray, by_columns: bool = False
) -> np.ndarray:
    """Write X - shift into the target, on all cores, and cast only after the subtraction."""
    if X.size <= _SMALL_CELLS:
        return np.subtract(X, shift[..., None, :], out=target, casting="unsafe")
    out, shifts, is_shifted = target, np.broadcast_to(shift[..., None, :], X.shape), shift.any()
    if by_columns:  # so that NumPy's inner loop runs over the rows
        out, X, shifts = out.mT, X.mT, shifts.mT

    def fill(part: slice) -> None:
        if is_shifted:
            np.subtract(X[part], shifts[part], out=out[part], casting="unsafe")
        else:
            np.copyto(out[part], X[part], casting="unsafe")

    map_row_blocks(fill, len(X), math.prod(X.shape[1:]))
    return target


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype, least_cells: int = _SMALL_CELLS) -> np.ndarray:
    if math.prod(shape) <= least_cells:
        return np.empty(shape, dtype)
    n_bytes = math.prod(shape) * dtype.itemsize
    buffer = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def blocked(row_values: Array) -> Array:
    """Lay the last axis out in blocks."""
    *lanes, n_rows = row_values.shape
    return row_values.reshape(*lanes, -1, min(n_rows, BLOCK_ROWS))
