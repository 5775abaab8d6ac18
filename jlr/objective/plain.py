"""The objective in the caller's own terms, for NumPy and JAX arrays alike."""

from typing import NamedTuple

from jlr.maths import sigmoid
from jlr.maths.arrays import Array, matmul, sum_row_blocks
from jlr.maths.design import Params, linear_logits
from jlr.maths.penalty import ElasticNet


class Rows(NamedTuple):
    """Training rows. `weight` sums to 1."""

    X: Array
    y: Array
    weight: Array
    offset: Array | None

    def logits(self, params: Params, rows: slice | Array) -> Array:
        logits = linear_logits(params, self.X[rows])
        return logits if self.offset is None else logits + self.offset[rows]

    def has_both_classes(self) -> Array:
        counted = self.weight > 0
        return (counted & (self.y > 0)).any() & (counted & (self.y < 1)).any()


def mean_loss(params: Params, data: Rows) -> Array:
    """Return the weighted mean log loss of each model in `params`."""

    def block_loss(rows: slice) -> Array:
        return matmul(sigmoid.row_loss(data.logits(params, rows), data.y[rows]), data.weight[rows])

    return sum_row_blocks(block_loss, *data, *params, width=4 * params.intercept.size)


def objective(params: Params, data: Rows, penalty: ElasticNet) -> Array:
    return mean_loss(params, data) + penalty.value(params.coef)
