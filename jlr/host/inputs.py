"""Turning what callers pass into checked arrays."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jlr.fitting.results import Fit
from jlr.maths.arrays import Array, is_traced, map_row_blocks, namespace
from jlr.maths.design import Params
from jlr.objective.plain import Rows

_LARGEST = {np.dtype(kind): float(np.finfo(kind).max) for kind in (np.float32, np.float64)}


def as_numbers(name: str, value: Any) -> Array:
    """Return a real NumPy or JAX array, uncopied if the value already is one. Missing cells are NaN."""
    if hasattr(value, "nse") or hasattr(value, "tocsr"):
        raise TypeError(f"{name} is sparse, and jlr needs a dense array.")
    if isinstance(value, list | tuple) and value and isinstance(value[0], jax.Array):
        value = jax.numpy.asarray(value)
    try:
        array = value if isinstance(value, jax.Array) else _as_numpy(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def _as_numpy(value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    if hasattr(value, "iloc"):  # pandas: NumPy would box each cell of mixed or nullable columns
        dtypes = set(value.dtypes) if value.ndim == 2 else {value.dtype}
        if any(dtype.kind in "cmM" for dtype in dtypes):
            raise TypeError("it has a column of dates, durations or complex numbers")
        if len(dtypes) > 1 or not all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return value.to_numpy(dtype=float, na_value=np.nan)
    array = np.asarray(value)
    return array.astype(float) if array.dtype.kind in "OSU" else array


def as_matrix(X: Any) -> Array:
    X = as_numbers("X", X)
    if X.size == 0:
        raise ValueError(f"X is empty: its shape is {X.shape}, and it needs at least one row and one column.")
    if X.ndim != 2:
        hint = " Use X.reshape(-1, 1) for one column, or (1, -1) for one row." if X.ndim == 1 else ""
        raise ValueError(f"X must have shape (rows, columns), but its shape is {X.shape}.{hint}")
    return X


def refuse_non_finite(X: Array) -> None:
    """Raise for the first NaN or infinite cell of a concrete X."""
    if X.dtype.kind in "biu":
        return
    if isinstance(X, jax.Array) and jax.numpy.isfinite(X).all():
        return
    X = np.asarray(X)
    if not all(map_row_blocks(lambda rows: np.isfinite(X[rows]).all(), *X.shape)):
        row, column = np.unravel_index(np.argmin(np.isfinite(X)), X.shape)
        raise ValueError(
            f"X contains {_describe(X[row, column])} at row {row}, column {column}. "
            "Drop or impute missing and infinite cells first."
        )


def _describe(value: Array) -> str:
    return "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{float(value):g}"


class Checks:
    """Rules on values. A broken rule raises; one on traced values is gathered into `valid` instead."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.valid: Array = True

    def require(self, holds: Array, message: Callable[[], str]) -> None:
        if is_traced(holds):
            self.valid = self.valid & holds
        elif not holds:
            raise ValueError(message())

    def numbers(
        self,
        name: str,
        value: Any,
        shape: tuple[int, ...] | None,
        *,
        least: float = -np.inf,
        most: float = np.inf,
    ) -> Array:
        """Return finite floats in [least, most]: float64 if NumPy's, and the call's precision if JAX's."""
        array = as_numbers(name, value)
        if shape is not None and array.shape != shape:
            wanted = f"have shape {shape}" if shape else "be a single number"
            raise ValueError(f"{name} must {wanted}, but its shape is {array.shape}.")
        xp = namespace(array)
        array = xp.asarray(array, np.float64 if xp is np else self.dtype)
        least, most = max(least, -_LARGEST[array.dtype]), min(most, _LARGEST[array.dtype])

        def first_fault() -> str:
            position = int(np.argmin((array >= least) & (array <= most)))
            found = np.asarray(jax.lax.stop_gradient(array) if is_traced(array) else array).flat[position]
            fault = (
                f"contains {_describe(found)} at position {position}"
                if array.ndim
                else f"is {_describe(found)}"
            )
            if not np.isfinite(found):
                return f"{name} must be finite, but it {fault}."
            rule = (
                "must not be negative"
                if most == _LARGEST[array.dtype]
                else f"must lie in [{least:g}, {most:g}]"
            )
            return f"{name} {rule}, but it {fault}."

        if array.size:  # NaN fails both comparisons
            self.require((array.min() >= least) & (array.max() <= most), first_fault)
        return array

    def raw_weights(self, sample_weight: Any, n_rows: int) -> Array:
        if sample_weight is None:
            return np.ones(n_rows)
        weight = self.numbers("sample_weight", sample_weight, (n_rows,), least=0)
        self.require(weight.max() > 0, lambda: "sample_weight is zero for every row.")
        return weight

    def rows(self, X: Array, y: Any, sample_weight: Any, offset: Any) -> Rows:
        """Return the training rows. X stays the caller's own array, and its cells are checked apart."""
        n_rows = len(X)
        targets = self._targets(y, n_rows)
        if sample_weight is None:
            weight = np.full(n_rows, 1 / n_rows)
        else:
            weight = self.raw_weights(sample_weight, n_rows)
            weight = weight / weight.max()  # so that the sum cannot overflow
            weight = weight / weight.sum()
        return Rows(X, targets, weight, None if offset is None else self.numbers("offset", offset, (n_rows,)))

    def _targets(self, y: Any, n_rows: int) -> Array:
        try:
            y = as_numbers("y", y)
            if y.shape == (n_rows,):
                return self.numbers("y", y, None, least=0, most=1)
        except ValueError as error:
            hint = "y holds 0, 1 or a fraction between; jlr.LogisticRegression takes any two labels."
            raise ValueError(f"{error} ({hint})") from None
        raise ValueError(
            f"y must have shape ({n_rows},), one value for each row of X, but its shape is {y.shape}."
        )

    def penalty_factor(self, penalty_factor: Any, n_columns: int) -> Array:
        if penalty_factor is None:
            return np.ones(n_columns)
        return self.numbers("penalty_factor", penalty_factor, (n_columns,), least=0)

    def params(self, name: str, params: Any, n_columns: int, lanes: bool) -> Params:
        """Return the `Params` of a `Params`, a `Fit` or a pair. With `lanes`, leading axes are allowed."""
        pair = params.params if isinstance(params, Fit) else params
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ValueError(
                f"{name} must be a jlr.Params(coef, intercept) or a Fit, not {type(params).__name__}."
            )
        coef = self.numbers(f"{name}.coef", pair[0], None)
        if coef.shape[-1:] != (n_columns,) or (coef.ndim > 1 and not lanes):
            raise ValueError(
                f"X has {n_columns} columns, so {name}.coef needs shape ({n_columns},), not {coef.shape}."
            )
        return Params(coef, self.numbers(f"{name}.intercept", pair[1], coef.shape[:-1]))
