"""The objective in the caller's own terms, for NumPy and JAX arrays alike."""

from jlr.maths import sigmoid
from jlr.maths.arrays import Array, matmul, sum_row_blocks
from jlr.maths.design import Params, linear_logits


def mean_loss(params: Params, X: Array, y: Array, weight: Array, offset: Array | None) -> Array:
    """Return the weighted mean log loss of each model in `params`. `weight` sums to 1."""

    def block_loss(rows: slice) -> Array:
        logits = linear_logits(params, X[rows])
        losses = sigmoid.row_loss(logits if offset is None else logits + offset[rows], y[rows])
        return matmul(losses, weight[rows])

    return sum_row_blocks(block_loss, X, *params, y, weight, offset, width=4 * params.intercept.size)
