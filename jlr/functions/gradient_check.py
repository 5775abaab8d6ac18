"""The hand-derived gradient, and the check of autodiff against it."""

from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.functions.arguments import LossKeywords
from jlr.functions.pure import autodiff_gradient, shaped_like
from jlr.host.runtime.precision import callers_float
from jlr.maths.arrays import Array
from jlr.maths.design import Params, pack
from jlr.objective import by_hand


class GradientCheck(NamedTuple):
    """Three gradients, and how far apart they are.

    Errors are relative to the size that each entry could have: its column's largest cell plus its
    penalty's term. So they mean the same for raw columns, and at an optimum, where the gradient is 0.
    """

    ok: Array
    """Whether `max_error` is at most 1e-10, and `finite_difference_error` at most 1e-6."""
    max_error: Array
    """Between autodiff and the hand formula."""
    finite_difference_error: Array
    """Between autodiff and finite differences."""
    autodiff: Params
    analytic: Params
    finite_difference: Params


def analytic_gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Params:
    """Return -(1/m) sum_i (y_i - h_i) x_i plus the penalty's term: the gradient of `loss`, derived by hand.

    It takes the same arguments as `loss`, and uses no autodiff.
    """
    with LossKeywords(**keywords).open(params, X, y) as (arguments, precision):
        return shaped_like(params, jax.tree.map(precision.output, by_hand.analytic_gradient(*arguments)))


def check_gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> GradientCheck:
    """Compare `gradient` with `analytic_gradient` and with finite differences, all in float64.

    It takes the same arguments as `loss`.

    Examples
    --------
    >>> print(check_gradient(Params([0.3], -1.0), [[1], [2]], [0, 1], sigma=0.1).ok)
    True
    """
    result_dtype = callers_float()
    with (
        jax.enable_x64(True),
        LossKeywords(**keywords).open(params, X, y, np.float64) as (arguments, precision),
    ):
        autodiff = jax.tree.map(precision.output, autodiff_gradient(*arguments.bucketed()))
        analytic, differences = (
            by_hand.analytic_gradient(*arguments),
            by_hand.finite_difference_gradient(*arguments),
        )
        penalty_size = arguments.penalty.l1 + arguments.penalty.l2 * abs(arguments.params.coef)
        size = by_hand.column_reach(arguments.data.X) + pack(
            Params(penalty_size, 0 * arguments.params.intercept)
        )
        errors = [(abs(pack(autodiff) - pack(other)) / size).max() for other in (analytic, differences)]
        ok = (errors[0] <= 1e-10) & (errors[1] <= 1e-6)
        check = jax.tree.map(
            precision.output, GradientCheck(ok, errors[0], errors[1], autodiff, analytic, differences)
        )
        if precision.jax_out:
            return jax.tree.map(lambda leaf: leaf.astype(result_dtype) if leaf.dtype != bool else leaf, check)
        return check
