"""Two gradients that owe nothing to autodiff, to check it against."""

from jlr.maths import sigmoid
from jlr.maths.arrays import Array, matmul, namespace, sum_row_blocks
from jlr.maths.design import Params, pack, unpack
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows

DIFFERENCE_STEP = 1e-4  # in logits: truncation and rounding errors are then both near 1e-10


def analytic_gradient(params: Params, data: Rows, penalty: ElasticNet) -> Params:
    """Return -sum_i w_i (y_i - h_i) x_i, plus the penalty's term."""

    def block_gradient(rows: slice) -> Array:
        logits, y = data.logits(params, rows), data.y[rows]
        # y - h, without the cancellation in 1 - h.
        y_minus_h = y * sigmoid.probability(-logits) - (1 - y) * sigmoid.probability(logits)
        weighted = data.weight[rows] * y_minus_h
        return -pack(Params(matmul(weighted, data.X[rows]), weighted.sum()))

    coef, intercept = unpack(sum_row_blocks(block_gradient, *data, *params))
    sign = namespace(params.coef).sign(params.coef)
    return Params(coef + penalty.l1 * sign + penalty.l2 * params.coef, intercept)


def column_reach(X: Array) -> Array:
    """Return the most that a unit change of each parameter, the intercept last, moves any logit."""
    xp = namespace(X)
    reach = xp.maximum(X.max(axis=0).astype(float), -X.min(axis=0).astype(float))
    return xp.append(xp.where(reach > 0, reach, 1), 1)


def finite_difference_gradient(params: Params, data: Rows, penalty: ElasticNet) -> Params:
    """Return central differences, with each parameter's step suited to its column's scale."""
    xp = namespace(*params, *data, *penalty)
    steps = DIFFERENCE_STEP / column_reach(data.X)

    def block_difference(rows: slice) -> Array:
        logits, y = data.logits(params, rows)[:, None], data.y[rows, None]
        moves = xp.pad(data.X[rows], ((0, 0), (0, 1)), constant_values=1) * steps
        return matmul(
            data.weight[rows], sigmoid.row_loss(logits + moves, y) - sigmoid.row_loss(logits - moves, y)
        )

    coef, intercept = unpack(
        sum_row_blocks(block_difference, *data, *params, width=4 * len(steps)) / (2 * steps)
    )
    # The penalty's steps are relative, so that they never cross the kink of |coef|.
    steps = DIFFERENCE_STEP * xp.where(params.coef == 0, 1, abs(params.coef))
    return Params(
        coef + (penalty.terms(params.coef + steps) - penalty.terms(params.coef - steps)) / (2 * steps),
        intercept,
    )
