"""The elastic-net penalty, and standardising as a change of its weights."""

from typing import NamedTuple

import jax
import numpy as np

from jlr.maths.arrays import Array, matmul, namespace, sum_row_blocks


class ElasticNet(NamedTuple):
    """The penalty sum_j l1_j |coef_j| + l2_j coef_j^2 / 2. The weights include sigma."""

    l1: Array
    l2: Array

    def terms(self, coef: Array) -> Array:
        # JAX's abs has derivative 1 at 0; sign(c) c has 0.
        return self.l1 * namespace(coef).sign(coef) * coef + ridge_terms(coef, self.l2)

    def value(self, coef: Array) -> Array:
        return self.terms(coef).sum(axis=-1)


def ridge_terms(coef: Array, strength: Array) -> Array:
    return strength * coef * coef / 2


def column_variance(X: Array, weight: Array) -> Array:
    """Return the weighted population variances, exactly 0 for constant columns. `weight` sums to 1."""
    return _variance(X, weight) if namespace(X, weight) is np else _compiled_variance(X, weight)


def _variance(X: Array, weight: Array) -> Array:
    xp = namespace(X, weight)
    mean = sum_row_blocks(lambda rows: matmul(weight[rows], X[rows]), X, weight)

    def moments(rows: slice) -> Array:
        deviation = X[rows] - mean
        if xp is np:
            return np.stack([weight[rows] @ deviation, weight[rows] @ np.square(deviation, out=deviation)])
        weighted = deviation * weight[:, None]  # XLA fuses these sums, but would store a product's operand
        return xp.stack([weighted.sum(axis=0), (weighted * deviation).sum(axis=0)])

    error_of_mean, mean_square = sum_row_blocks(moments, X, weight)
    variance = mean_square - error_of_mean**2
    # In a constant column, the rounding error of the mean is all the deviation there is.
    return xp.where(variance <= 0.01 * mean_square, 0, variance)


_compiled_variance = jax.jit(_variance)


def standardizing_variance(X: Array, weight: Array) -> Array:
    """Return the variances that `standardize=True` scales the penalty by: 1 for a constant column."""
    variance = column_variance(X, weight)
    return namespace(variance).where(variance == 0, 1, variance)
