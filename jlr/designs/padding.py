"""Copies of X and of the rows' values: shifted, cast, and for XLA padded, in buffers that it can share."""

import math

import numpy as np

from jlr.backend.arrays import Array, is_jax_array, jitted, jnp
from jlr.backend.threads import map_row_blocks

_SMALL_CELLS = 1 << 14  # so few are copied faster than they are aligned, or shared among threads
_ALIGNMENT = 64  # XLA shares a CPU buffer aligned so, and copies any other at a tenth of the speed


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
    filled(by_rows[..., :length, :], X, shift, by_columns)
    return copy


def filled(target: np.ndarray, X: np.ndarray, shift: np.ndarray, by_columns: bool = False) -> np.ndarray:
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


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if math.prod(shape) <= _SMALL_CELLS:
        return np.empty(shape, dtype)
    n_bytes = math.prod(shape) * dtype.itemsize
    buffer = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
