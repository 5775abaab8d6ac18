"""Coordinates in which the columns are uncoupled from the intercept, without touching X."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.design import Design


class Centring(NamedTuple):
    """Without it, the columns' means give the Hessian one huge eigenvalue, which slows iterations."""

    mean: jax.Array
    diagonal: jax.Array
    """Of the loss's Hessian, in these coordinates."""

    @classmethod
    def of(cls, design: Design, row_weight: jax.Array) -> "Centring":
        return cls.of_moments(design.apply_transpose(row_weight), design.gram_diagonal(row_weight))

    @classmethod
    def of_moments(cls, sums: jax.Array, squares: jax.Array) -> "Centring":
        mean = jnp.where(sums[..., -1:] > 0, sums / sums[..., -1:], 0).at[..., -1].set(0)
        return cls(mean, jnp.maximum(squares - mean * sums, jnp.finfo(mean.dtype).eps * squares))

    def centred_gradient(self, gradient: jax.Array) -> jax.Array:
        return gradient - self.mean * gradient[..., -1:]

    def plain_step(self, step: jax.Array) -> jax.Array:
        is_intercept = jnp.arange(step.shape[-1]) == step.shape[-1] - 1
        return step - is_intercept * jnp.vecdot(self.mean, step, precision="highest")[..., None]
