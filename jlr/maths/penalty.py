"""The elastic-net penalty, and standardising as a change of its weights."""

from jlr.maths.arrays import Array, matmul, namespace, sum_row_blocks


def ridge(coef: Array, strength: Array) -> Array:
    """Return sum_j strength_j * coef_j^2 / 2 over the last axis."""
    return (strength * coef * coef).sum(axis=-1) / 2


def lasso(coef: Array, strength: Array) -> Array:
    """Return sum_j strength_j * |coef_j| over the last axis."""
    # JAX's abs has derivative 1 at 0; this has 0.
    return (strength * namespace(coef).sign(coef) * coef).sum(axis=-1)


def column_variance(X: Array, weight: Array) -> Array:
    """Return the weighted population variances, exactly 0 for constant columns. `weight` sums to 1."""
    xp = namespace(X, weight)
    mean = sum_row_blocks(lambda rows: matmul(weight[rows], X[rows]), X, weight)

    def moments(rows: slice) -> Array:
        deviation = X[rows] - mean
        weighted = deviation * weight[rows, None]
        return xp.stack([weighted.sum(axis=0), (weighted * deviation).sum(axis=0)])

    error_of_mean, mean_square = sum_row_blocks(moments, X, weight)
    variance = mean_square - error_of_mean**2
    # In a constant column, the rounding error of the mean is all the deviation there is.
    return xp.where(variance <= 0.01 * mean_square, 0, variance)


def standardizing_variance(X: Array, weight: Array) -> Array:
    """Return the variances that `standardize=True` scales the penalty by: 1 for a constant column."""
    variance = column_variance(X, weight)
    return namespace(variance).where(variance == 0, 1, variance)
