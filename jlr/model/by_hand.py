"""Two gradients that owe nothing to autodiff, to check it against."""

from typing import Any

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax
from jlr.designs.matrix import add_by_group, column_reach, entries, is_sparse, sum_over_blocks, take_rows
from jlr.model.objective import Params, Rows, pack, summed_gradient, unpack
from jlr.penalties.elastic_net import ElasticNet

DIFFERENCE_STEP = 1e-4  # in logits: truncation and rounding errors are then both near 1e-10


def hand_derived_gradient(params: Params, data: Rows, penalty: Any) -> Params:
    """Return -sum_i w_i (y_i - h_i) x_i, plus the penalty's term. For softmax, y_i is one-hot."""

    def block_gradient(rows: slice) -> Array:
        weighted = data.weight[rows] * data.loss.residual(data.logits(params, rows), data.y[..., rows])
        return summed_gradient(weighted, take_rows(data.X, rows))

    coef, intercept = unpack(sum_over_blocks(block_gradient, *data, *params, width=4 * params.intercept.size))
    return Params(coef + penalty.gradient(params.coef), intercept)


def finite_difference_gradient(params: Params, data: Rows, penalty: Any) -> Params:
    """Return central differences, with each parameter's step suited to its column's scale."""
    loss = data.loss
    steps = DIFFERENCE_STEP / column_reach(data.X)
    n_logits = params.intercept.size
    # One row for each logit that a parameter can move.
    units = np.eye(n_logits).reshape(n_logits, *loss.logit_shape, 1)

    def differences(logits: Array, y: Array, moves: Array) -> Array:
        return xp.stack(
            [loss.value(logits + unit * moves, y) - loss.value(logits - unit * moves, y) for unit in units]
        )

    def block_difference(rows: slice) -> Array:
        """Move one logit for each cell of X, and add up the changes by column."""
        X, y, weight = take_rows(data.X, rows), data.y[..., rows], data.weight[rows]
        logits = data.logits(params, rows)
        if is_sparse(X):
            values, row, column = entries(X)
        else:
            values, (row, column) = X.ravel(), np.indices(X.shape).reshape(2, -1)
        changes = weight[row] * differences(logits[..., row], y[..., row], values * steps[column])
        by_column = xp.stack([add_by_group(change, column, X.shape[1]) for change in changes])
        return pack(Params(by_column, xp.matmul(differences(logits, y, steps[-1]), weight)))

    cells_per_row = data.X.shape[1] if is_jax(params, data, penalty) else -(-data.X.size // len(data.weight))
    totals = sum_over_blocks(block_difference, *data, *params, width=8 * n_logits * cells_per_row)
    coef, intercept = unpack(totals.reshape(*loss.logit_shape, -1) / (2 * steps))
    if not isinstance(penalty, ElasticNet):
        return Params(coef + penalty.differences(params.coef, steps[:-1] + 0 * coef), intercept)
    # These steps are relative, so that they never cross the kink of |coef|.
    steps = DIFFERENCE_STEP * xp.where(params.coef == 0, 1, abs(params.coef))
    rise = penalty.terms(params.coef + steps) - penalty.terms(params.coef - steps)
    return Params(coef + rise / (2 * steps), intercept)
