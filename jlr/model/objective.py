"""A model in the caller's own terms: its parameters, its training rows, and the objective."""

from typing import Any, NamedTuple

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax
from jlr.designs.matrix import (
    sum_over_blocks,
    take_rows,
    times_columns,
    times_rows,
)
from jlr.losses.loss import Loss
from jlr.penalties.elastic_net import ElasticNet


class Params(NamedTuple):
    """The parameters of a model, in the units of the caller's columns.

    Attributes
    ----------
    coef : array of shape (d,), or (k, d) for k > 2 classes
    intercept : scalar, or array of shape (k,)
    """

    coef: Array
    intercept: Array


class StackedParams(Params):
    """Two-class models along leading axes. As plain `Params`, their shapes would be those of one softmax."""

    __slots__ = ()


def pack(params: Params) -> Array:
    """Return theta, the form that solvers work on: each class's coefficients, then its intercept."""
    return xp.append(*params)


def unpack(theta: Array) -> Params:
    return Params(theta[..., :-1], theta[..., -1])


def linear_logits(params: Params, X: Any) -> Array:
    """Return X coef + intercept. Leading axes of the parameters come first, the rows last."""
    return times_columns(params.coef, X) + params.intercept[..., None]


def with_centred_intercepts(params: Params, loss: Loss) -> Params:
    return params._replace(intercept=loss.centre(params.intercept, -1))


class Rows(NamedTuple):
    """Training rows. `weight` sums to 1, and `offset` has the shape of one model's logits."""

    X: Any
    y: Array
    weight: Array
    offset: Array | None
    loss: Loss

    def logits(self, params: Params, rows: slice | Array) -> Array:
        # Indexing a JAX array would be slow if it is sparse, and gather it if it is split.
        if is_jax(self.X):
            logits = linear_logits(params, self.X)[..., rows]
        else:
            logits = linear_logits(params, take_rows(self.X, rows))
        return logits if self.offset is None else logits + self.offset[..., rows]

    def take(self, rows: slice | Array) -> "Rows":
        offset = None if self.offset is None else self.offset[..., rows]
        return Rows(self.X[rows], self.y[..., rows], self.weight[rows], offset, self.loss)

    def class_shares(self) -> Array:
        return self.loss.shares(self.y, self.weight)


def mean_loss(params: Params, data: Rows) -> Array:
    """Return the weighted mean log loss of each model in `params`."""

    def block_loss(rows: slice) -> Array:
        return xp.matmul(data.loss.value(data.logits(params, rows), data.y[..., rows]), data.weight[rows])

    return sum_over_blocks(block_loss, *data, *params, width=4 * params.intercept.size)


def objective(params: Params, data: Rows, penalty: Any) -> Array:
    """`penalty` is an `ElasticNet`, or for a single model a user's own."""
    if not isinstance(penalty, ElasticNet):
        return mean_loss(params, data) + penalty.value(params.coef)
    of_each_model = tuple(range(-1 - len(data.loss.logit_shape), 0))
    return mean_loss(params, data) + penalty.terms(params.coef).sum(axis=of_each_model)


def summed_gradient(weighted_residual: Array, X: Any) -> Array:
    """Return -sum_i w_i (y_i - h_i) [x_i, 1], shaped like theta."""
    return -pack(Params(times_rows(weighted_residual, X), weighted_residual.sum(axis=-1)))
