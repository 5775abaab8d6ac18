"""A model's parameters, as users see them and as the solver packs them."""

from typing import Any, NamedTuple

from jlr.backend.arrays import Array, namespace
from jlr.designs.matrix import times_columns
from jlr.losses.loss import Loss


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
    xp = namespace(*params)
    return xp.concatenate([params.coef, xp.asarray(params.intercept)[..., None]], axis=-1)


def unpack(theta: Array) -> Params:
    return Params(theta[..., :-1], theta[..., -1])


def linear_logits(params: Params, X: Any) -> Array:
    """Return X coef + intercept. Leading axes of the parameters come first, the rows last."""
    return times_columns(params.coef, X) + params.intercept[..., None]


def with_centred_intercepts(params: Params, loss: Loss) -> Params:
    return params._replace(intercept=loss.centre(params.intercept, -1))
