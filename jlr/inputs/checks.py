"""The rules on what callers pass."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax_array, is_traced, jnp, masking
from jlr.designs.matrix import is_jax_sparse
from jlr.inputs.conversion import as_numbers, describe
from jlr.losses.binary import Binary
from jlr.losses.loss import Loss
from jlr.losses.softmax import Softmax, SoftTargets
from jlr.model.objective import Params, Rows, StackedParams
from jlr.model.results import Fit
from jlr.penalties.l1_box import Bounds
from jlr.runtime.placement import kept_concrete

_LARGEST = {np.dtype(kind): float(np.finfo(kind).max) for kind in (np.float32, np.float64)}
_MOST_CLASSES_OF_FEW_ROWS = 1000
_ROUNDED_SHARES = 0.01  # by how much a row of soft targets may miss 1, as half precision does


def loss_for(n_classes: int) -> Loss:
    return Binary() if n_classes == 2 else Softmax(int(n_classes))


def loss_of(model: Any) -> Loss:
    """Return a model's loss. In plain `Params`, an axis before the columns counts classes."""
    if declared := _declared_loss(model):
        return declared
    shape = np.shape(as_pair("params", model)[0])
    if shape[-2:-1] == (1,):
        raise ValueError(f"params.coef has shape {shape}, but for two classes it needs shape ({shape[-1]},).")
    return Softmax(shape[-2]) if len(shape) > 1 else Binary()


def _declared_loss(model: Any) -> Loss | None:
    if isinstance(model, Fit):
        return Binary() if model.has_one_logit else Softmax(model.n_classes)
    return Binary() if isinstance(model, StackedParams) else None


def refuse_other_classes(name: str, model: Any, n_classes: int) -> None:
    """Shapes alone cannot tell k lanes of two classes from one model of k."""
    if (declared := _declared_loss(model)) and declared.n_classes != n_classes:
        raise ValueError(f"{name} is for {declared.n_classes} classes, but y has {n_classes}.")


def has_soft_targets(y: Array, n_rows: int) -> bool:
    return y.ndim == 2 and len(y) == n_rows and y.shape[1] > 1


def encoded_targets(y: Array, loss: Loss, n_lane_axes: int) -> tuple[Array, Array]:
    """Return float targets as the loss takes them, with the rows last, and whether each lane's are valid."""
    own_axes = tuple(range(n_lane_axes, y.ndim))
    if loss.is_custom:
        return xp.moveaxis(y, n_lane_axes, -1), xp.isfinite(y).all(axis=own_axes)
    if len(own_axes) == 1:
        return y, (y.min(axis=-1) >= 0) & (y.max(axis=-1) <= loss.n_classes - 1) & loss.are_valid(y)
    total = y.sum(axis=-1, keepdims=True)
    is_valid = (y.min(axis=own_axes) >= 0) & (abs(total - 1).max(axis=own_axes) <= _ROUNDED_SHARES)
    shares = y / xp.where(total > 0, total, 1)
    return SoftTargets.encoded(shares) if loss.logit_shape else shares[..., 1], is_valid


def count_classes(counts: Array, largest: Array) -> int:
    if not counts.all():  # most often two classes coded 1 and 2
        raise ValueError(f"y goes up to {largest:g}, but no row has class {counts.argmin()}.")
    return len(counts)


def as_pair(name: str, model: Any) -> tuple[Any, ...]:
    pair = model.params if isinstance(model, Fit) else model
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise ValueError(
            f"{name} must be a jlr.Params(coef, intercept) or a Fit, not {type(model).__name__}."
        )
    return pair


class Checks:
    """Rules on values. A broken rule raises; one on traced values is gathered into `valid` instead.

    A caller that makes its results NaN unless `valid` may ask for `stand_ins`, which keep the rules, in place
    of traced values that do not.
    """

    def __init__(self, dtype: np.dtype, stand_ins: bool = False) -> None:
        self.dtype, self.stand_ins = dtype, stand_ins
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
        if type(value) is float and not shape and least <= value <= most and math.isfinite(value):
            return np.asarray(value)
        array = kept_concrete(as_numbers(name, value))
        if shape is not None and array.shape != shape:
            wanted = f"have shape {shape}" if shape else "be a single number"
            raise ValueError(f"{name} must {wanted}, but its shape is {array.shape}.")
        array = self._as_floats(array)
        if array.size:  # NaN fails both comparisons
            largest = _LARGEST[array.dtype]
            is_in_range = (array.min() >= max(least, -largest)) & (array.max() <= min(most, largest))
            self.require(is_in_range, lambda: _first_fault(name, array, least, most))
            return self._or_ones(is_in_range, array)
        return array

    def _as_floats(self, array: Array) -> Array:
        return array.astype(self.dtype) if is_jax_array(array) else np.asarray(array, np.float64)

    def traced_cells(self, X: Any) -> Any:
        cells = X.data if is_jax_sparse(X) else X
        if cells.dtype.kind in "biu":
            return X
        is_finite = xp.isfinite(cells)
        self.valid = self.valid & is_finite.all()
        cells = self._or_ones(is_finite, cells)
        return type(X)((cells, X.indices), shape=X.shape) if is_jax_sparse(X) else cells

    def _or_ones(self, holds: Array, array: Array) -> Array:
        return masking.stand_in(holds, array, 1.0) if self.stand_ins and is_traced(holds) else array

    def sigma(self, sigma: Any) -> Array:
        if isinstance(sigma, list | tuple | np.ndarray) and np.ndim(sigma):
            raise ValueError("sigma must be a single number. For several, use fit_path.")
        return self.numbers("sigma", sigma, (), least=0)

    def l1_ratio(self, l1_ratio: Any) -> Array:
        return self.numbers("l1_ratio", l1_ratio, (), least=0, most=1)

    def sigmas(self, sigmas: Any) -> int | Array:
        """Return a count of sigmas, or a grid."""
        if isinstance(sigmas, Integral) and not isinstance(sigmas, bool):
            if int(sigmas) < 1:
                raise ValueError(
                    f"sigmas must be a count of at least 1 or an array of penalties, not {sigmas}."
                )
            return int(sigmas)
        grid = self.numbers("sigmas", sigmas, None, least=0)
        if grid.ndim != 1 or grid.size == 0:
            raise ValueError(
                f"sigmas must be a count or a non-empty 1-D array, but its shape is {grid.shape}."
            )
        return grid

    def raw_weights(self, sample_weight: Any, n_rows: int) -> Array:
        if sample_weight is None:
            return np.ones(n_rows)
        weight = self.numbers("sample_weight", sample_weight, (n_rows,), least=0)
        has_weight = weight.max() > 0
        self.require(has_weight, lambda: "sample_weight is zero for every row.")
        return self._or_ones(has_weight, weight)

    def rows(self, X: Any, y: Any, sample_weight: Any, offset: Any, loss: Loss | None) -> Rows:
        """Return the training rows. X stays the caller's own array, and its cells are checked apart.

        Without a loss, y tells the number of classes.
        """
        n_rows = X.shape[0]
        targets, loss = self._targets(y, n_rows, loss)
        if sample_weight is None:  # a compiled program would hold NumPy's array as a constant
            is_staged = is_traced(targets)
            weight = jnp.full(n_rows, 1 / n_rows, targets.dtype) if is_staged else np.full(n_rows, 1 / n_rows)
        else:
            weight = self.raw_weights(sample_weight, n_rows)
            weight = weight / weight.max()  # so that the sum cannot overflow
            weight = weight / weight.sum()
        return Rows(X, targets, weight, self.offset(offset, n_rows, loss), loss)

    def part_of_rows(
        self, n_rows: int, y: Any, weight: Any, offset: Any, n_classes: int | None = None
    ) -> tuple[Array, Array, Array | None]:
        """Check a chunk's or a process's y, weights and offsets by the rules that need no other rows."""
        y = self.numbers("y", np.asarray(y), (n_rows,), least=0, most=(n_classes or np.inf) - 1)
        if weight is not None:
            weight = self.numbers("sample_weight", np.asarray(weight), (n_rows,), least=0)
        if offset is not None:
            offset = self.numbers("offset", np.asarray(offset), (n_rows, *np.shape(offset)[1:]))
        return y, np.ones(n_rows) if weight is None else weight, offset

    def offset(self, offset: Any, n_rows: int, loss: Loss) -> Array | None:
        """Return the offsets in the shape of the logits."""
        return None if offset is None else self.numbers("offset", offset, (n_rows, *loss.logit_shape)).T

    def _targets(self, y: Any, n_rows: int, loss: Loss | None) -> tuple[Array, Loss]:
        if loss is not None and loss.is_custom:
            y = self.numbers("y", y, (n_rows, *loss.target_shape))
            return encoded_targets(y, loss, 0)[0], loss
        try:
            y = kept_concrete(as_numbers("y", y))
            if has_soft_targets(y, n_rows):
                return self._soft_targets(y, loss or loss_for(y.shape[1]))
            if y.shape == (n_rows,):
                loss = loss or loss_for(2 if is_traced(y) else self._count_classes(y))
                y = self.numbers("y", y, None, least=0, most=loss.n_classes - 1)
                self.require(loss.are_valid(y), lambda: "y must hold whole numbers.")
                return y, loss
        except ValueError as error:
            hint = "y holds 0 to k - 1, or for two classes any fraction between"
            raise ValueError(f"{error} ({hint}; jlr.LogisticRegression takes any labels.)") from None
        raise ValueError(
            f"y must have shape ({n_rows},), one value for each row of X, but its shape is {y.shape}."
        )

    def _soft_targets(self, y: Array, loss: Loss) -> tuple[Array, Loss]:
        y = self.numbers("y", y, (len(y), loss.n_classes), least=0)
        targets, is_valid = encoded_targets(y, loss, 0)
        self.require(
            is_valid,
            lambda: (
                f"A y of shape {y.shape} holds soft targets, so each row must sum to 1, but row "
                f"{abs(y.sum(axis=1) - 1).argmax()} does not."
            ),
        )
        return targets, SoftTargets(loss.n_classes) if loss.logit_shape else loss

    def _count_classes(self, y: Array) -> int:
        if not y.max() > 1:
            return 2
        y = self.numbers("y", y, None, least=0)
        if (y % 1).any():
            raise ValueError(f"y contains {(y * (y % 1 > 0)).max():g}, which is no class number.")
        return count_classes(xp.bincount(xp.minimum(y, len(y)).astype(int)), y.max())

    def class_shares(self, data: Rows) -> Array:
        """Return each class's weight, if there are enough classes, and not absurdly many."""
        n_classes, n_rows = data.loss.n_classes, len(data.weight)
        # An id has a class for nearly every row. Real classes may be small, but many have a second row.
        if not data.loss.target_shape and n_classes > max(_MOST_CLASSES_OF_FEW_ROWS, 0.8 * n_rows):
            raise ValueError(f"y has {n_classes:,} classes in {n_rows:,} rows. Is it an id or a measurement?")
        shares = data.class_shares()
        self.require(
            xp.count_nonzero(shares) > 1,
            lambda: "y has only one class among the rows with positive weight, and a fit needs two classes.",
        )
        return shares

    def penalty_factor(self, penalty_factor: Any, n_columns: int) -> Array:
        if penalty_factor is None:
            return np.ones(n_columns)
        return self.numbers("penalty_factor", penalty_factor, (n_columns,), least=0)

    def bounds(self, bounds: Any, shape: tuple[int, ...]) -> Bounds:
        """Return the limits in the shape of the coefficients, infinite where there are none."""
        if bounds is None:
            return Bounds(np.full(shape, -np.inf), np.full(shape, np.inf))
        pair = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
        rule = f"bounds must be a pair (lower, upper), each None, a number or an array of shape {shape}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"{rule}.")
        if shape[-1] == 2 and isinstance(pair, list) and all(isinstance(side, tuple) for side in pair):
            raise ValueError(f"{rule}, and not one pair for each column.")
        sides = []
        for side, unbounded in zip(pair, (-np.inf, np.inf), strict=True):
            side = kept_concrete(as_numbers("bounds", unbounded if side is None else side))
            try:
                sides.append(xp.broadcast_to(self._as_floats(side), shape))
            except ValueError:
                raise ValueError(f"{rule}, but one has shape {side.shape}.") from None
        lower, upper = sides
        self.require(
            ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all(),
            lambda: "bounds must have lower <= upper, and no NaN. Use None or inf for no limit.",
        )
        return Bounds(lower, upper)

    def params(self, name: str, params: Any, n_columns: int, loss: Loss, lanes: bool) -> Params:
        """Return the `Params` of a `Params`, a `Fit` or a pair. With `lanes`, leading axes are allowed."""
        coef, intercept = as_pair(name, params)
        refuse_other_classes(name, params, loss.n_classes)
        coef, shape = self.numbers(f"{name}.coef", coef, None), (*loss.logit_shape, n_columns)
        if coef.shape[-len(shape) :] != shape:
            raise ValueError(
                f"X has {n_columns} columns, so {name}.coef needs shape {shape}, not {coef.shape}."
            )
        if coef.shape != shape and not lanes:
            raise ValueError(
                f"{name} must be one model, whose coef has shape {shape}, but it holds several: the shape is "
                f"{coef.shape}. Pass one of them, such as fit[0], or use jax.vmap."
            )
        return Params(coef, self.numbers(f"{name}.intercept", intercept, coef.shape[:-1]))


def _first_fault(name: str, array: Array, least: float, most: float) -> str:
    values = np.asarray(xp.stop_gradient(array))
    position = int(np.argmin(np.isfinite(values) & (values >= least) & (values <= most)))
    found = values.flat[position]
    fault = f"contains {describe(found)} at position {position}" if values.ndim else f"is {describe(found)}"
    if not np.isfinite(found):
        return f"{name} must be finite, but it {fault}."
    rule = "must not be negative" if most == np.inf else f"must lie in [{least:g}, {most:g}]"
    return f"{name} {rule}, but it {fault}."


def are_counts(weight: np.ndarray) -> bool:
    """Tell whether weights stand for repeated rows. Any others are taken for sampling weights."""
    return bool((weight % 1 == 0).all())
