"""Where fits start."""

import numpy as np

from jlr.host.inputs.options import Options
from jlr.maths.arrays import Array, choose_lanes, namespace
from jlr.maths.design import Params, pack, unpack
from jlr.maths.family import Family
from jlr.objective.plain import Rows, mean_loss


def null_intercept(family: Family, shares: Array, mean_offset: Array | float, options: Options) -> Array:
    """Return the intercepts of the best constant models. With an offset they are only a guess."""
    if not options.fit_intercept:
        return np.zeros((*shares.shape[:-1], *family.class_shape))
    return family.null_logits(shares) - mean_offset


def mean_offset(data: Rows, weight: Array) -> Array | float:
    """For weights of shape (f, n). The offset may have an axis of folds too."""
    if data.offset is None:
        return 0.0
    return namespace(data.offset, weight).vecdot(
        data.offset, weight[:, None] if data.family.class_shape else weight
    )


def null_start(data: Rows, weight: Array, shares: Array, options: Options) -> Array:
    """Return theta of shape (f, ..., d + 1), for folds with the weights (f, n) and class shares (f, k)."""
    intercept = null_intercept(data.family, shares, mean_offset(data, weight), options)
    coef = np.zeros((*intercept.shape, data.X.shape[-1]))
    return pack(Params(coef, 0 * intercept if options.uses_plain_coordinates else intercept))


def given_start(init: Params, null: Array, data: Rows, options: Options) -> Array:
    """Return the caller's start, except where it is far worse than the null model.

    So far from the optimum every row is saturated, and the Hessian says nothing.
    """
    init = init._replace(intercept=init.intercept * options.fit_intercept)
    with np.errstate(all="ignore"):
        is_sound = mean_loss(init, data) <= 10 * mean_loss(unpack(null[0, 0]), data)
    return choose_lanes(is_sound | options.uses_plain_coordinates, pack(init), null)
