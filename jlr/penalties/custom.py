"""A user's own smooth penalty. The user writes its value, and every derivative is autodiff's."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlr.backend.arrays import Array, pytree
from jlr.backend.functions import TracedFunction, also_for_numpy
from jlr.backend.linalg import noise


@pytree
@dataclass(frozen=True)
class CustomPenalty:
    """strength * function(coef), for one model's coefficients."""

    function: TracedFunction
    strength: Array

    @classmethod
    def of(cls, penalty: Any, shape: tuple[int, ...], dtypes: list[np.dtype]) -> "CustomPenalty":
        traced = TracedFunction.of(
            "penalty", penalty, lambda dtype: (jax.ShapeDtypeStruct(shape, dtype),), dtypes
        )
        return cls(traced, np.ones((), np.float32))

    def times(self, sigma: Array) -> "CustomPenalty":
        return replace(self, strength=sigma * self.strength)

    @also_for_numpy
    def value(self, coef: Array) -> Array:
        return (self.strength * self.function(coef)).astype(coef.dtype)

    @also_for_numpy
    def gradient(self, coef: Array) -> Array:
        return jax.grad(self.value)(coef)

    @also_for_numpy
    def hessian_times(self, coef: Array, move: Array) -> Array:
        return jax.jvp(self.gradient, (coef,), (move,))[1]

    @also_for_numpy
    def hessian(self, coef: Array) -> Array:
        """Return a matrix over each logit's coefficients and then its intercept, which has no penalty."""
        theta = jnp.pad(coef, [(0, 0)] * (coef.ndim - 1) + [(0, 1)])
        return jax.hessian(lambda theta: self.value(theta[..., :-1]))(theta).reshape(theta.size, -1)

    def rough_diagonal(self, coef: Array) -> Array:
        """Return about the norms of the Hessian's rows, from a few products."""
        products = jax.vmap(self.hessian_times, (None, 0))(coef, noise((8, *coef.shape), coef))
        return jnp.sqrt(jnp.square(products).mean(axis=0))

    @also_for_numpy
    def differences(self, coef: Array, steps: Array) -> Array:
        """Return the gradient by central differences."""

        def of_entry(entry: Array) -> Array:
            move = steps * (jnp.arange(coef.size) == entry).reshape(coef.shape)
            return self.value(coef + move) - self.value(coef - move)

        return jax.lax.map(of_entry, jnp.arange(coef.size)).reshape(coef.shape) / (2 * steps)

    def refuse_non_finite(self, coef: np.ndarray) -> None:
        parts = self.value(coef), self.gradient(coef), self.hessian_times(coef, np.ones_like(coef))
        for name, part in zip(("value", "gradient", "second derivative"), parts, strict=True):
            if not np.isfinite(part).all():
                raise ValueError(
                    f"penalty is not finite at the start: its {name} is NaN or infinite where all "
                    "coefficients are 0. It must be smooth, which a plain norm is not."
                )
