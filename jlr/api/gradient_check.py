"""`check_gradient`: autodiff against a formula by hand, finite differences and the solver's own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jlr.api.objectives import LossArguments, LossKeywords, autodiff_gradient
from jlr.backend import xp
from jlr.backend.arrays import Array, is_traced, jax, jitted, jnp, tree_map
from jlr.designs.matrix import column_reach
from jlr.inputs.checks import as_pair
from jlr.inputs.conversion import as_numbers
from jlr.model.by_hand import finite_difference_gradient, hand_derived_gradient
from jlr.model.objective import Params, Rows, pack, summed_gradient
from jlr.model.results import Fit
from jlr.runtime.placement import callers_float
from jlr.solvers.point import Objective, Point

_EXACT, _BY_DIFFERENCES = 1e-10, 1e-6


class GradientCheck(NamedTuple):
    """Three gradients, and how far apart they are. Printing it names the worst entry.

    Errors are relative to the size that each entry could have: its column's largest cell plus its
    penalty's term. So they mean the same for raw columns, and at an optimum, where the gradient is 0.
    """

    ok: Array
    """Whether `max_error` is at most 1e-10, and `finite_difference_error` at most 1e-6."""
    max_error: Array
    """Between autodiff and the hand formula, or the gradient and the curvature that the solver uses."""
    finite_difference_error: Array
    """Between autodiff and finite differences."""
    autodiff: Params
    analytic: Params
    finite_difference: Params
    worst_entry: Array = 0
    """Its place among each class's coefficients and then its intercept."""

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.ok):
            return f"GradientCheck(ok={self.ok}, max_error={self.max_error})"
        gradients = [np.asarray(pack(params)) for params in self[3:6]]
        *logit, column = place = np.unravel_index(int(self.worst_entry), gradients[0].shape)
        name, index = ("intercept", logit) if column == gradients[0].shape[-1] - 1 else ("coef", place)
        entry = f"{name}[{', '.join(map(str, index))}]" if index else name
        autodiff, analytic, differences = (gradient[place] for gradient in gradients)
        return (
            f"Gradient check {'passed' if self.ok else 'FAILED'}: relative error {self.max_error:.1e}, and "
            f"{self.finite_difference_error:.1e} by finite differences.\nThe worst entry is {entry}: "
            f"analytic {analytic:.10g}, autodiff {autodiff:.10g}, finite difference {differences:.10g}."
        )


def check_gradient(
    params: Params | Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    analytic: Callable[[Params, Any, Any], Params] | None = None,
    **keywords: Any,
) -> GradientCheck:
    """Compare `gradient` with a formula by hand and with finite differences, all in float64.

    Parameters
    ----------
    params, X, y, **keywords
        As for `loss`, for one model.
    analytic : function, optional
        `analytic(params, X, y)` returns your own gradient, as `Params`, in place of `analytic_gradient`'s.

    Examples
    --------
    >>> print(check_gradient(Params([0.3], -1.0), [[1], [2]], [0, 1], sigma=0.1).ok)
    True
    """
    result_dtype = callers_float()
    with (
        jax.enable_x64(True),
        LossKeywords(**keywords).open(params, X, y, np.float64) as (arguments, placement),
    ):
        (model, data, penalty), autodiff = arguments.of_one_model, autodiff_gradient(arguments, placement)
        by_hand = (
            hand_derived_gradient(model, data, penalty)
            if analytic is None
            else _given(analytic, arguments, y)
        )
        differences = finite_difference_gradient(model, data, penalty)
        with placement.solver_scope():
            found = jitted(_solvers_derivatives)(*arguments.bucketed().of_one_model)
            of_solver, curvature_error, slope = tree_map(placement.output, found)
        size = xp.maximum(slope, 1) * column_reach(data.X) + xp.append(abs(penalty.gradient(model.coef)), 0)
        errors = [
            xp.nan_to_num(abs(pack(autodiff) - other) / size, nan=np.inf, posinf=np.inf)
            for other in (pack(by_hand), of_solver, pack(differences))
        ]
        exact, rough = xp.maximum(errors[0], errors[1]), errors[2]
        max_error, worst = (
            xp.maximum(exact.max(), curvature_error),
            xp.maximum(exact / _EXACT, rough / _BY_DIFFERENCES),
        )
        ok = (max_error <= _EXACT) & (rough.max() <= _BY_DIFFERENCES)
        place = ((worst == worst.max()).ravel() * np.arange(worst.size, dtype=np.int32)).max()
        check = GradientCheck(ok, max_error, rough.max(), autodiff, by_hand, differences, place)
        check = tree_map(placement.output, check)
        if placement.jax_out:
            narrowed = {"f": result_dtype, "i": np.int32, "b": bool}
            return tree_map(lambda leaf: leaf.astype(narrowed[leaf.dtype.kind]), check)
        return check


def _given(analytic: Callable[..., Any], arguments: LossArguments, y: Any) -> Params:
    y, model = as_numbers("y", y), arguments.params
    found = analytic(model, arguments.data.X.astype(float), y.astype(float) if y.dtype.kind == "f" else y)
    gradient = Params(
        *(as_numbers("analytic's result", part) for part in as_pair("analytic's result", found))
    )
    for name, part, wanted in zip(Params._fields, gradient, model, strict=True):
        if part.shape != wanted.shape:
            raise ValueError(
                f"analytic's {name} must have shape {wanted.shape}, but its shape is {part.shape}."
            )
    return gradient


class _PlainDesign(NamedTuple):
    """What the solver's gradient needs of a design."""

    X: Any

    def rmatvec(self, row_values: Array) -> Array:
        return -summed_gradient(row_values[..., 0, :], self.X)


def _solvers_derivatives(params: Params, data: Rows, penalty: Any) -> tuple[Array, Array, Array]:
    """Return the solver's gradient, the error of its rows' Hessians, and the rows' mean slope."""
    loss, logits, theta = data.loss, data.logits(params, slice(None)), pack(params)
    y, weight, in_block = (values[..., None, :] for values in (data.y, data.weight, logits))
    objective = Objective(loss, _PlainDesign(data.X), y, weight, None, 0 * theta, None)  # type: ignore[arg-type]
    gradient = objective.gradient(Point(theta, in_block, 0.0)) + xp.append(penalty.gradient(params.coef), 0)

    move = jnp.cos(jnp.arange(logits.size, dtype=logits.dtype)).reshape(logits.shape)
    by_hand = loss.curvature(logits, data.y) * loss.log_odds_move(logits, data.y, move)
    error = 0.0 if loss.is_custom else abs(by_hand - loss.hessian_times(logits, data.y, move)).max()
    return gradient, jnp.asarray(error), (data.weight * abs(loss.gradient(logits, data.y))).sum(axis=-1).max()
