"""A user's own loss. The user writes one row's value, and every derivative is autodiff's."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, pytree
from jlr.backend.functions import TracedFunction, also_for_numpy
from jlr.losses.loss import Loss

_FAR_LOGITS = 2.0, 10.0, 1e3, 1e8


@pytree
@dataclass(frozen=True)
class CustomLoss(Loss):
    """It need not be positive, nor convex. Its y is any numbers, and it knows no classes."""

    function: TracedFunction
    first_target: Array
    """Rows without weight get this y, since the function may be undefined at their own."""
    ignores_shift: Array = False
    """Whether adding one number to all of a row's logits leaves its loss as it is, as for softmax."""
    logit_shape: tuple[int, ...] = field(default=(), metadata={"static": True})
    target_shape: tuple[int, ...] = field(default=(), metadata={"static": True})
    is_custom: ClassVar[bool] = True

    @classmethod
    def of(
        cls, row_loss: Any, y: Array, logit_shape: tuple[int, ...], dtypes: list[np.dtype]
    ) -> "CustomLoss":
        """y is as the user gave it, with the rows first. The function gets whole numbers as integers."""

        def arguments(dtype: np.dtype) -> tuple[Any, Any]:
            of_y = dtype if y.dtype.kind not in "biu" else np.int64 if jax.enable_x64.value else np.int32
            return jax.ShapeDtypeStruct(logit_shape, dtype), jax.ShapeDtypeStruct(y.shape[1:], of_y)

        function = TracedFunction.of("row_loss", row_loss, arguments, dtypes)
        first_rows = xp.moveaxis(xp.nan_to_num(xp.stop_gradient(y[:8]).astype(dtypes[0])), 0, -1)
        loss = cls(function, first_rows[..., 0], np.False_, logit_shape, y.shape[1:])
        if not logit_shape:
            return loss
        return cls(function, loss.first_target, loss._test_shift(first_rows), logit_shape, y.shape[1:])

    @property
    def n_logits(self) -> int:  # type: ignore[override]
        return self.logit_shape[0] if self.logit_shape else 1

    @property
    def n_classes(self) -> int:  # type: ignore[override]
        return max(2, self.n_logits)

    @also_for_numpy
    def _test_shift(self, y: Array) -> Array:
        logits = jnp.cos(jnp.arange(self.n_logits * y.shape[-1], dtype=y.dtype) ** 2).reshape(
            self.n_logits, -1
        )
        gradient = jax.lax.stop_gradient(self).gradient(logits, y)
        return abs(gradient.sum(axis=0)).sum() < 64 * np.finfo(y.dtype).eps * abs(gradient).sum()

    @also_for_numpy
    def value(self, logits: Array, y: Array) -> Array:
        function: Any = self.function
        n_row_axes = y.ndim - len(self.target_shape)
        for _ in range(n_row_axes):
            function = jax.vmap(function, -1, -1)
        for _ in range(logits.ndim - len(self.logit_shape) - n_row_axes):
            function = jax.vmap(function, (0, None))
        return function(jnp.asarray(logits), jnp.asarray(y))

    @also_for_numpy
    def gradient(self, logits: Array, y: Array) -> Array:
        return self.value_and_gradient(logits, y)[1]

    def value_and_gradient(self, logits: Array, y: Array) -> tuple[Array, Array]:
        value, pull_back = jax.vjp(lambda logits: self.value(logits, y), jnp.asarray(logits))
        return value, pull_back(jnp.ones_like(value))[0]

    @also_for_numpy
    def curvature(self, logits: Array, y: Array) -> Array:
        """Return its size, so that models of the Hessian lead downhill where the loss is not convex."""
        return abs(Loss.curvature(self, logits, y))

    @also_for_numpy
    def hessians(self, logits: Array, y: Array) -> Array:
        return Loss.hessians(self, logits, y)

    def centre(self, values: Array, axis: int, where: Array = True) -> Array:
        if not self.logit_shape:
            return values
        return values - (where & self.ignores_shift) * values.mean(axis=axis, keepdims=True)

    def margins(self, logits: Array, y: Array) -> Array:
        """Return how far each logit lies on the side, if there is one, on which its loss falls for ever."""
        if self.logit_shape:
            return 0 * logits
        far = np.multiply.outer([1, -1], _FAR_LOGITS).astype(logits.dtype).reshape(2, -1, *[1] * logits.ndim)
        slopes = jnp.sign(far) * self.gradient(far + jnp.zeros_like(logits), y)
        upwards, downwards = (slopes[:, 0] < 0) & ~(slopes > 1e-12).any(axis=1)
        return jnp.where(upwards, logits, jnp.where(downwards, -logits, 0))

    def filled(self, y: Array, has_weight: Array) -> Array:
        return jnp.where(has_weight, y, self.first_target[..., None, None].astype(y.dtype))

    @also_for_numpy
    def best_constant(self, start: Array, y: Array, weight: Array, offset: Array) -> Array:
        """Return the best intercepts without any column, by Newton's steps for each, halved as need be."""

        def logits(intercept: Array) -> Array:
            return intercept[..., None] + offset + jnp.zeros_like(weight)

        def mean(values: Array) -> Array:
            return (values * weight).sum(axis=-1)

        def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            intercept, _, count = state
            value, slope = map(mean, self.value_and_gradient(logits(intercept), y))
            step = jnp.nan_to_num(-slope / mean(self.curvature(logits(intercept), y)), posinf=1, neginf=-1)
            step = jax.lax.while_loop(
                lambda step: (
                    ~(mean(self.value(logits(intercept + step), y)) <= value) & (abs(step).max() > 1e-9)
                ),
                lambda step: step / 2,
                step,
            )
            return intercept + step, abs(step).max(), count + 1

        first = start.astype(y.dtype), jnp.ones((), y.dtype), 0
        return jax.lax.while_loop(lambda state: (state[1] > 1e-7) & (state[2] < 50), advance, first)[0]

    def refuse_non_finite(self, logits: np.ndarray, y: np.ndarray) -> None:
        parts = {"value": self.value, "derivative": self.gradient, "second derivative": self.curvature}
        for name, part in parts.items():
            is_finite = np.isfinite(part(logits, y)).reshape(-1, y.shape[-1]).all(axis=0)
            for row in np.flatnonzero(~is_finite)[:1]:
                raise ValueError(
                    f"row_loss is not finite at the start: its {name} is NaN or infinite in row {row}, where "
                    f"the logit is {logits[..., row]} and y is {y[..., row]}. Mend it there, or pass init=."
                )

    def are_valid(self, y: Array) -> Array:
        return True

    def probability(self, logits: Array) -> Array:
        """The link is not known, so the logits stand in. They rank the rows and the classes alike."""
        return logits

    def targets(self, y: Array) -> Array:
        return y

    def labels(self, y: Array) -> Array:
        """Return y if it looks like a few classes, for stratified folds, and else one class."""
        if xp.ndim(y) == 1 and isinstance(y, np.ndarray) and not (y % 1).any() and np.ptp(y) < 20:
            return y - y.min()
        return np.zeros(y.shape[-1])

    def null_logits(self, share: Array) -> Array:
        return np.zeros((*share.shape[:-1], *self.logit_shape))

    def shares(self, y: Array, weight: Array) -> Array:
        return np.full((*weight.shape[:-1], self.n_classes), 1 / self.n_classes)
