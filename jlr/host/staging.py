"""The one copy of X that a fit makes: centred, cast, padded to a bucket of rows, and on the device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlr.maths.arrays import Array, is_traced, map_row_blocks, namespace
from jlr.maths.design import BLOCK_ROWS, DenseDesign, blocked
from jlr.objective.plain import Rows

_SAMPLE_ROWS = 63
_SENT_WITH_EACH_CALL = 1 << 14  # cells. For so few, device_put costs more than the transfer.
_ALIGNMENT = 64  # XLA shares a CPU buffer aligned so, and copies any other at a tenth of the speed


def row_bucket(n_rows: int, n_columns: int) -> int:
    """Round a row count up, so that nearby counts share a compiled program."""
    power_of_two = max(128, 1 << (n_rows - 1).bit_length())
    if power_of_two * (n_columns + 20) <= 1 << 19:
        return power_of_two
    n_steps = 16 if n_rows * n_columns < 1 << 23 else 32  # on large data, padding costs as much as compiling
    step = max(power_of_two // n_steps, BLOCK_ROWS if n_rows > BLOCK_ROWS else 32)
    return -(-n_rows // step) * step


class Columns(NamedTuple):
    """What a few evenly spaced rows tell of the columns."""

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
    def of(cls, data: Rows, centre: bool) -> "Columns":
        n_rows = len(data.y)
        rows = np.arange(_SAMPLE_ROWS) * n_rows // _SAMPLE_ROWS
        if namespace(data.weight) is np and data.weight.min() == 0:
            counted = np.flatnonzero(data.weight)
            rows = counted[rows * len(counted) // n_rows]
        sample = data.X[rows]
        xp = jnp if is_traced(sample) else np
        sample = xp.sort(xp.asarray(sample, float), axis=0)
        lower, median, upper = (sample[_SAMPLE_ROWS * quarter // 4] for quarter in (1, 2, 3))
        with np.errstate(all="ignore"):
            shift = xp.where(centre & (abs(median) > upper - lower), median, 0)
            return cls(
                shift, (abs(lower) + abs(upper)) / 2, xp.maximum(sample[-1] - shift, shift - sample[0])
            )

    def suit_float32(self) -> bool:
        """Tell whether float32 holds the cells' squares, times a weight."""
        return bool(((self.reach == 0) | ((self.reach > 1e-12) & (self.reach < 1e12))).all())


def padded(values: Array, n_rows: int, dtype: np.dtype) -> Array:
    """Cast, and pad the last axis with zeros."""
    *lanes, length = values.shape
    if isinstance(values, jax.Array):
        return jnp.pad(values.astype(dtype), [(0, 0)] * len(lanes) + [(0, n_rows - length)])
    buffer = _aligned_empty((*lanes, n_rows), dtype)
    buffer[..., :length], buffer[..., length:] = values, 0
    return buffer


def padded_copy(X: Array, shift: Array, n_rows: int, dtype: np.dtype) -> Array:
    """Return X - shift, cast only after the subtraction, and padded with rows of zeros."""
    return (_device_copy if isinstance(X, jax.Array) else _host_copy)(X, shift, n_rows, dtype)


class Staged(NamedTuple):
    design: DenseDesign
    y: Array
    offset: Array | None

    @classmethod
    def of(cls, data: Rows, shift: Array, fit_intercept: bool, dtype: np.dtype, device: Any) -> "Staged":
        n_rows = row_bucket(*data.X.shape)
        X = padded_copy(data.X, shift, n_rows, dtype)
        if device is not None or X.size > _SENT_WITH_EACH_CALL:
            X = jax.device_put(X, device)
        y, offset = (None if v is None else blocked(padded(v, n_rows, dtype)) for v in (data.y, data.offset))
        return cls(DenseDesign(X, shift.astype(dtype), dtype.type(fit_intercept)), y, offset)


@partial(jax.jit, static_argnames=("n_rows", "dtype"))
def _device_copy(X: jax.Array, shift: jax.Array, n_rows: int, dtype: np.dtype) -> jax.Array:
    return jnp.pad((X - shift).astype(dtype), ((0, n_rows - len(X)), (0, 0)))


def _host_copy(X: np.ndarray, shift: np.ndarray, n_rows: int, dtype: np.dtype) -> np.ndarray:
    copy = _aligned_empty((n_rows, X.shape[1]), dtype)
    copy[len(X) :] = 0

    def fill(rows: slice) -> None:
        np.copyto(copy[rows], X[rows], casting="unsafe")

    def fill_shifted(rows: slice) -> None:
        np.subtract(X[rows], shift, out=copy[rows], casting="unsafe")

    map_row_blocks(fill_shifted if shift.any() else fill, *X.shape)
    return copy


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    n_bytes = int(np.prod(shape)) * dtype.itemsize
    buffer = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
