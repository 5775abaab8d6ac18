"""The objective of one lane, and its derivatives at a point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import matmul
from jlr.maths.design import Design
from jlr.maths.family import Family
from jlr.maths.penalty import Kinks, ridge_terms


class Point(NamedTuple):
    """Parameters with their logits and objective. Keeping the logits saves a pass over X at every use."""

    theta: jax.Array
    logits: jax.Array
    value: jax.Array

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.theta.dtype).eps)

    @property
    def negligible(self) -> jax.Array:
        """The size below which a row's weighted derivatives count as zero.

        An outlier 1e40 times the size of its column has no loss left long before it stops dominating
        the Hessian, and until it stops, the other rows cannot move that coefficient.
        """
        return 16 * self.eps**2 * self.value


class Objective(NamedTuple):
    """F(theta) = sum_i weight_i * loss(logits_i, y_i) + sum_j ridge_j * theta_j^2 / 2 + kinks(theta).

    Attributes
    ----------
    y, weight, offset : arrays over the rows
        `weight` sums to 1, and is 0 for padding and held-out rows.
    ridge : array of shape (d + 1,)
        Sigma times each parameter's L2 weight; 0 for the intercept.
    kinks : Kinks or None
        The L1 term and the bounds. Gradients and curvatures leave them out.
    """

    family: Family
    design: Design
    y: jax.Array
    weight: jax.Array
    offset: jax.Array
    ridge: jax.Array
    kinks: Kinks | None

    def at(self, theta: jax.Array, has_coef: jax.Array | bool = True) -> Point:
        """Evaluate theta. Where its coefficients are known to be zero, that needs no pass over X."""
        constant = jnp.zeros_like(self.offset) + self.design.ones * theta[..., -1, None, None]
        logits = jax.lax.cond(has_coef, self.design.apply, lambda _: constant, theta) + self.offset
        return Point(theta, logits, self.value(theta, logits))

    def value(self, theta: jax.Array, logits: jax.Array) -> jax.Array:
        smooth = self.mean(self.row_loss(logits)) + self.ridge_penalty(theta)
        return smooth if self.kinks is None else smooth + self.kinks.value(theta)

    def mean(self, row_values: jax.Array) -> jax.Array:
        """Return the weighted mean over the rows, summed over the classes."""
        if row_values.shape[:-1] == (1,):  # fewer kernels, which halves the textbook run's time
            return self.design.parts.sum(matmul(self.weight[0], row_values[0]))
        return self.design.total(self.weight * row_values)

    def row_loss(self, logits: jax.Array) -> jax.Array:
        return self.family.row_loss(logits, self.y)

    def ridge_penalty(self, theta: jax.Array) -> jax.Array:
        return ridge_terms(theta, self.ridge).sum()

    def residual(self, logits: jax.Array, negligible: jax.Array) -> jax.Array:
        """Return each row's first derivative in its logits, h - y."""
        return self._flush(self.family.residual(logits, self.y), negligible)

    def curvature(self, point: Point) -> jax.Array:
        """Return each row's second derivative in each logit, h (1 - h)."""
        return self._flush(self.family.curvature(point.logits, self.y), point.negligible)

    def probabilities(self, point: Point) -> jax.Array:
        """Return softmax's h, with 0 wherever `curvature` counts as 0."""
        flat = self.family.probability(point.logits.reshape(len(point.logits), -1))
        return flat.reshape(point.logits.shape) * (self.curvature(point) > 0)

    def residual_change(self, point: Point, move: jax.Array) -> jax.Array:
        """Return each row's Hessian times a move of its logits."""
        return self.curvature(point) * self.family.log_odds_move(point.logits, self.y, move)

    def gradient(self, point: Point) -> jax.Array:
        residual = self.residual(point.logits, point.negligible)
        return self.design.apply_transpose(self.weight * residual) + jax.grad(self.ridge_penalty)(point.theta)

    @property
    def balanced_columns(self) -> jax.Array:
        """Tell which columns' softmax coefficients are kept at a sum of zero.

        The loss ignores a shift common to all classes, and this shift is the best for a ridge penalty.
        """
        return jnp.ones(self.ridge.shape, bool) if self.kinks is None else self.kinks.is_smooth.all(axis=0)

    def balance(self, theta: jax.Array) -> jax.Array:
        return theta - self.balanced_columns * theta.mean(axis=0) if self.family.class_shape else theta

    def is_separated_by(self, theta: jax.Array) -> jax.Array:
        """Tell whether the part of theta that is free to grow classifies every row, so no optimum exists."""
        is_free = self.ridge == 0
        if self.kinks is not None:
            is_free &= (self.kinks.l1 == 0) & jnp.isinf(
                jnp.where(theta > 0, self.kinks.upper, self.kinks.lower)
            )
        margins = self.family.margins(self.design.apply(jnp.where(is_free, theta, 0)), self.y)
        return ~self.design.parts.any(~jnp.all((margins > 0) | (self.weight == 0)))

    def _flush(self, values: jax.Array, negligible: jax.Array) -> jax.Array:
        return jnp.where(self.weight * jnp.abs(values) < negligible, 0, values)
