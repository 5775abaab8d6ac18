"""The elastic net (Zou and Hastie 2005), and the grid of sigmas over which it matters."""

from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.designs.matrix import column_variance

_JUST_ABOVE = 1 + 1e-5  # so that rounding lets no coefficient leave zero


class ElasticNet(NamedTuple):
    """The penalty sum_j l1_j |coef_j| + l2_j coef_j^2 / 2."""

    l1: Array
    l2: Array

    @classmethod
    def of(cls, strength: Array, l1_ratio: Array, variance: Array) -> "ElasticNet":
        """Return the penalty on the coefficients that columns of the given variance would have at 1."""
        return cls(strength * l1_ratio * variance**0.5, strength * (1 - l1_ratio) * variance)

    def times(self, sigma: Array) -> "ElasticNet":
        return ElasticNet(sigma * self.l1, sigma * self.l2)

    def gradient(self, coef: Array) -> Array:
        """Return the gradient, with the subgradient 0 for a coefficient at zero."""
        return self.l1 * xp.sign(coef) + self.l2 * coef

    def value(self, coef: Array) -> Array:
        return self.terms(coef).sum()

    def terms(self, coef: Array) -> Array:
        # JAX's abs has derivative 1 at 0; sign(c) c has 0.
        return self.l1 * xp.sign(coef) * coef + ridge_terms(coef, self.l2)


def ridge_terms(coef: Array, strength: Array) -> Array:
    return strength * coef * coef / 2


def standardizing_variance(X: Any, weight: Array) -> Array:
    """Return the variances that `standardize=True` scales the penalty by."""
    return unit_if_constant(column_variance(X, weight))


def unit_if_constant(variance: Array) -> Array:
    return xp.where(variance == 0, 1, variance)


def sigma_grid(
    penalty: ElasticNet, gradient: Array, row_curvature: Array, spread: Array, is_wide: bool, n_sigmas: int
) -> Array:
    """Return sigmas, descending and log-spaced, from a nearly null model to a nearly unpenalised one.

    An L2 term halves a lone column's coefficient where it equals that column's curvature at the null model,
    and an L1 term holds it at zero where it exceeds its gradient. The grid spans those values.
    A column's curvature is `row_curvature` times its `spread`, which is its mean square after centring.
    """

    def per(values: Array, strength: Array, otherwise: float) -> Array:
        counts = (spread > 0) & (strength > 0)
        return xp.where(counts, values / xp.where(counts, strength, 1), otherwise)

    # Correlated columns pull together: |g|^2 / sigma bounds what all of them can gain over the null model.
    pull = per(gradient**2, penalty.l2, 0).sum() / row_curvature
    l2_top = 100 * xp.maximum(per(row_curvature * spread, penalty.l2, 0).max(), pull)
    l1_top = _JUST_ABOVE * per(gradient, penalty.l1, 0).max()
    largest = xp.minimum(*(xp.where(top > 0, top, np.inf) for top in (l1_top, l2_top)))
    largest = xp.where(largest == np.inf, 1, largest)

    # As in glmnet, wide data ends at 1% of the top, since it is separable soon after.
    depth = 1e-2 if is_wide else 1e-4
    strongest = per(gradient, spread**0.5 * (penalty.l1 > 0), 0).max()
    l1_bottom = depth * per(strongest * spread**0.5, penalty.l1, np.inf).min()
    l2_bottom = xp.where(l1_top > 0, depth, 1e-5) * per(row_curvature * spread, penalty.l2, np.inf).min()
    smallest = xp.minimum(xp.minimum(xp.where(l1_top > 0, l1_bottom, np.inf), l2_bottom), depth * largest)
    return xp.geomspace(largest, smallest, n_sigmas)
