"""The objective in the caller's own terms, for NumPy and JAX arrays alike."""

from typing import Any, NamedTuple

import numpy as np

from jlr.maths.arrays import Array, matmul, namespace
from jlr.maths.design import Params, linear_logits
from jlr.maths.family import Family
from jlr.maths.matrix import sum_rows, take_rows
from jlr.maths.penalty import ElasticNet


class Rows(NamedTuple):
    """Training rows. `weight` sums to 1, and `offset` has the shape of one model's logits."""

    X: Any
    y: Array
    weight: Array
    offset: Array | None
    family: Family

    def logits(self, params: Params, rows: slice | Array) -> Array:
        # Indexing a JAX array would be slow if it is sparse, and gather it if it is split.
        if namespace(self.X) is not np:
            logits = linear_logits(params, self.X)[..., rows]
        else:
            logits = linear_logits(params, take_rows(self.X, rows))
        return logits if self.offset is None else logits + self.offset[..., rows]

    def take(self, rows: slice | Array) -> "Rows":
        offset = None if self.offset is None else self.offset[..., rows]
        return Rows(self.X[rows], self.y[rows], self.weight[rows], offset, self.family)

    def class_shares(self) -> Array:
        return self.family.shares(self.y, self.weight)


def mean_loss(params: Params, data: Rows) -> Array:
    """Return the weighted mean log loss of each model in `params`."""

    def block_loss(rows: slice) -> Array:
        return matmul(data.family.row_loss(data.logits(params, rows), data.y[rows]), data.weight[rows])

    return sum_rows(block_loss, *data, *params, width=4 * params.intercept.size)


def objective(params: Params, data: Rows, penalty: ElasticNet) -> Array:
    of_each_model = tuple(range(-1 - len(data.family.class_shape), 0))
    return mean_loss(params, data) + penalty.terms(params.coef).sum(axis=of_each_model)
