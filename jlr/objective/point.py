"""The objective of one lane, and its derivatives at a point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths import penalty, sigmoid
from jlr.maths.arrays import matmul, row_sum
from jlr.maths.design import DenseDesign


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
    """F(theta) = sum_i weight_i * loss(logit_i, y_i) + sum_j ridge_j * theta_j^2 / 2.

    Attributes
    ----------
    y, weight, offset : arrays with one value per row
        `weight` sums to 1, and is 0 for padding and held-out rows.
    ridge : array of shape (d + 1,)
        Sigma times each parameter's penalty weight; 0 for the intercept.
    """

    design: DenseDesign
    y: jax.Array
    weight: jax.Array
    offset: jax.Array
    ridge: jax.Array

    def at(self, theta: jax.Array, has_coef: jax.Array | bool = True) -> Point:
        """Evaluate theta. Where its coefficients are known to be zero, that needs no pass over X."""
        constant = jnp.full_like(self.offset, self.design.ones * theta[-1])
        logits = jax.lax.cond(has_coef, self.design.apply, lambda _: constant, theta) + self.offset
        return Point(theta, logits, self.mean(self.row_loss(logits)) + self.penalty(theta))

    def mean(self, row_values: jax.Array) -> jax.Array:
        if (
            len(row_values) == 1
        ):  # on a lone block this takes fewer kernels, and halves the textbook run's time
            return matmul(self.weight[0], row_values[0])
        return row_sum(self.weight * row_values)

    def row_loss(self, logits: jax.Array) -> jax.Array:
        return sigmoid.row_loss(logits, self.y)

    def penalty(self, theta: jax.Array) -> jax.Array:
        return penalty.ridge_terms(theta, self.ridge).sum()

    def residual(self, logits: jax.Array, negligible: jax.Array) -> jax.Array:
        """Return each row's first derivative in its logit, h - y."""
        return self._flush(self._row_gradient(logits), negligible)

    def curvature(self, point: Point) -> jax.Array:
        """Return each row's second derivative in its logit, h (1 - h)."""
        _, curvature = jax.jvp(self._row_gradient, (point.logits,), (jnp.ones_like(point.logits),))
        return self._flush(curvature, point.negligible)

    def gradient(self, point: Point) -> jax.Array:
        residual = self.residual(point.logits, point.negligible)
        return self.design.apply_transpose(self.weight * residual) + jax.grad(self.penalty)(point.theta)

    def is_separated_by(self, theta: jax.Array) -> jax.Array:
        """Tell whether theta's unpenalised part classifies every row: a proof that no optimum exists."""
        logits = self.design.apply(jnp.where(self.ridge == 0, theta, 0))
        return jnp.all(sigmoid.classifies(logits, self.y) | (self.weight == 0))

    def _row_gradient(self, logits: jax.Array) -> jax.Array:
        return jax.grad(lambda z: self.row_loss(z).sum())(logits)

    def _flush(self, values: jax.Array, negligible: jax.Array) -> jax.Array:
        return jnp.where(self.weight * jnp.abs(values) < negligible, 0, values)
