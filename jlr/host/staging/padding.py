"""Padded copies, in buffers that XLA can share."""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jlr.host.inputs.options import Options
from jlr.host.runtime.precision import FLOAT64
from jlr.maths.arrays import Array
from jlr.maths.row_blocks import map_row_blocks

_SMALL_CELLS = 1 << 14  # so few are copied faster than they are aligned, or shared among threads
_ALIGNMENT = 64  # XLA shares a CPU buffer aligned so, and copies any other at a tenth of the speed


def padded(values: Array, n_rows: int, dtype: np.dtype) -> Array:
    """Cast, and pad the last axis with zeros."""
    *lanes, length = values.shape
    if isinstance(values, jax.Array):
        return jnp.pad(values.astype(dtype), [(0, 0)] * len(lanes) + [(0, n_rows - length)])
    buffer = aligned_empty((*lanes, n_rows), dtype)
    buffer[..., :length], buffer[..., length:] = values, 0
    return buffer


def padded_copy(X: Array, shift: Array, n_rows: int, dtype: np.dtype, by_columns: bool = False) -> Array:
    """Return X - shift, cast only after the subtraction, and padded with rows of zeros.

    X may be a stack of matrices, with a shift for each. With `by_columns` they are transposed.
    """
    return (_device_copy if isinstance(X, jax.Array) else _host_copy)(X, shift, n_rows, dtype, by_columns)


@partial(jax.jit, static_argnames=("n_rows", "dtype", "by_columns"))
def _device_copy(X: jax.Array, shift: jax.Array, n_rows: int, dtype: np.dtype, by_columns: bool) -> jax.Array:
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
    if X.size <= _SMALL_CELLS:
        np.subtract(X, shift[..., None, :], out=by_rows[..., :length, :], casting="unsafe")
        return copy
    target, shifts = by_rows[..., :length, :], np.broadcast_to(shift[..., None, :], X.shape)
    if by_columns:  # so that NumPy's inner loop runs over the rows
        target, X, shifts = target.mT, X.mT, shifts.mT

    def fill(part: slice) -> None:
        np.copyto(target[part], X[part], casting="unsafe")

    def fill_shifted(part: slice) -> None:
        np.subtract(X[part], shifts[part], out=target[part], casting="unsafe")

    map_row_blocks(fill_shifted if shift.any() else fill, len(X), math.prod(X.shape[1:]))
    return copy


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if math.prod(shape) <= _SMALL_CELLS:
        return np.empty(shape, dtype)
    n_bytes = math.prod(shape) * dtype.itemsize
    buffer = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def with_weightless_rows(n_rows: int, y: np.ndarray, options: Options) -> tuple[np.ndarray, Options]:
    """Pad y, the weights and the offset to the rows of an X that is padded already."""
    weight = np.ones(len(y)) if options.sample_weight is None else options.sample_weight
    offset = None if options.offset is None else padded(options.offset.T, n_rows, FLOAT64).T
    options = replace(options, sample_weight=padded(weight, n_rows, FLOAT64), offset=offset)
    return padded(y, n_rows, FLOAT64), options
