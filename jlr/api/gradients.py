"""`loss`, its gradient by autodiff and by hand, and the check of one against the other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_traced, jax, jitted, jnp, masking, tree_map
from jlr.designs.matrix import as_jax_sparse, column_reach, is_sparse
from jlr.designs.staging import padded, padded_copy
from jlr.engine.shape import row_bucket
from jlr.inputs.checks import Checks, loss_of
from jlr.inputs.conversion import as_matrix, column_names, in_order, names_in, refuse_non_finite
from jlr.model.by_hand import finite_difference_gradient, hand_derived_gradient
from jlr.model.objective import Params, Rows, objective, pack
from jlr.model.results import Fit
from jlr.penalties.elastic_net import ElasticNet, standardizing_variance
from jlr.runtime.placement import Placement, callers_float


class LossArguments(NamedTuple):
    params: Params
    data: Rows
    penalty: ElasticNet

    def bucketed(self) -> "LossArguments":
        """Pad NumPy rows with weightless ones, so that nearby row counts share a compiled program."""
        X, *vectors, loss = self.data
        if is_jax(X):
            return self
        if is_sparse(X):
            return self._replace(data=self.data._replace(X=as_jax_sparse(X.astype(float))))
        n_rows, dtype = row_bucket(*X.shape), np.dtype(float)
        y, weight, offset = (None if vector is None else padded(vector, n_rows, dtype) for vector in vectors)
        return self._replace(data=Rows(padded_copy(X, np.zeros(1), n_rows, dtype), y, weight, offset, loss))


@dataclass(frozen=True)
class LossKeywords:
    """See `jlr.loss`."""

    sigma: Any = 0.0
    l1_ratio: Any = 0.0
    sample_weight: Any = None
    offset: Any = None
    penalty_factor: Any = None
    standardize: bool = False

    @contextmanager
    def open(
        self, params: Any, X: Any, y: Any, dtype: Any = None
    ) -> Iterator[tuple[LossArguments, Placement]]:
        """Check the arguments, inside their precision's scope. NumPy's are computed on in float64."""
        X, penalty_factor = self._in_the_models_order(params, X)
        placement = Placement.of(X, (params, y, vars(self)), dtype)
        with placement.scope():
            checks = Checks(placement.dtype)
            data = checks.rows(X, y, self.sample_weight, self.offset, loss_of(params))
            if not is_traced(X):
                refuse_non_finite(X)
            params = Checks(placement.dtype).params("params", params, X.shape[1], data.loss, lanes=False)
            sigma = checks.sigma(self.sigma)
            l1_ratio = checks.l1_ratio(self.l1_ratio)
            strength = sigma * checks.penalty_factor(penalty_factor, X.shape[1])
            variance = standardizing_variance(X, data.weight) if self.standardize else 1.0
            if is_traced(checks.valid):
                data = data._replace(weight=masking.nan_unless(checks.valid, placement.to_jax(data.weight)))
            arguments = LossArguments(params, data, ElasticNet.of(strength, l1_ratio, variance))
            if placement.jax_out:
                arguments = tree_map(placement.to_jax, arguments)
            yield arguments, placement

    def _in_the_models_order(self, params: Any, X: Any) -> tuple[Any, Any]:
        """Return X as a matrix, and the penalty factors."""
        names, factor = names_in(params), self.penalty_factor
        ordered = in_order("X", X, "the model", names)
        if ordered is not X and names_in(factor) is None and np.ndim(factor):
            raise ValueError(
                "X has the model's columns in another order, so penalty_factor could follow either. "
                "Put X in the model's order, or pass a pandas Series whose index names the columns."
            )
        return as_matrix(ordered), in_order("penalty_factor", factor, "X", names or column_names(X))


def loss(
    params: Params | Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sigma: ArrayLike = 0.0,
    l1_ratio: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    standardize: bool = False,
) -> Array:
    """Return the objective that `fit` minimises::

        sum_i w_i logloss_i / sum_i w_i + sigma sum_j f_j (l1_ratio |coef_j| + (1 - l1_ratio) coef_j^2 / 2)

    Parameters
    ----------
    params : Params or Fit
        Coefficients of shape (d,) mean the sigmoid loss, and (k, d) softmax.
    X : array, data frame or sparse matrix of shape (n, d)
        A frame's columns are matched by name to those of a `Fit` that was made from a frame.
    y : array of shape (n,)
        0 to k - 1, or for two classes any fraction between.
    sigma, l1_ratio : float
    sample_weight : array of shape (n,), optional
    offset : array of shape (n,) or (n, k), optional
        A term added to the logits.
    penalty_factor : array of shape (d,), optional
        The factors f.
    standardize : bool
        Penalise the coefficients of unit-variance columns.

    Examples
    --------
    >>> print(f"{loss(Params([0.0], 0.0), [[1], [2]], [0, 1]):.4f}")  # log 2
    0.6931
    """
    keywords = LossKeywords(sigma, l1_ratio, sample_weight, offset, penalty_factor, standardize)
    with keywords.open(params, X, y) as (arguments, placement):
        function, (model, data, penalty) = jitted(objective) if placement.jax_out else objective, arguments
        return placement.output(xp.maskable(lambda model: function(model, data, penalty), model))


def gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Params:
    """Return the gradient of `loss`, by jit-compiled autodiff. It takes the same arguments.

    Examples
    --------
    >>> gradient(Params([0.0], 0.0), [[1], [2]], [0, 1]).coef
    array([-0.25])
    """
    with LossKeywords(**keywords).open(params, X, y) as (arguments, placement):
        return shaped_like(params, _autodiff_gradient(arguments, placement))


def _autodiff_gradient(arguments: LossArguments, placement: Placement) -> Params:
    with placement.solver_scope():
        return tree_map(placement.output, jitted(_gradient_of_objective)(*arguments.bucketed()))


def _gradient_of_objective(params: Params, data: Rows, penalty: ElasticNet) -> Params:
    return jax.grad(objective)(params, data, penalty)


def shaped_like(params: Any, gradient: Params) -> Params:
    """Return the gradient in the type of the `params`, so that `jax.tree.map` can pair the two."""
    return type(params)(*gradient) if isinstance(params, Params) else gradient


class GradientCheck(NamedTuple):
    """Three gradients, and how far apart they are.

    Errors are relative to the size that each entry could have: its column's largest cell plus its
    penalty's term. So they mean the same for raw columns, and at an optimum, where the gradient is 0.
    """

    ok: Array
    """Whether `max_error` is at most 1e-10, and `finite_difference_error` at most 1e-6."""
    max_error: Array
    """Between autodiff and the hand formula, or the hand-derived curvature that the solver uses."""
    finite_difference_error: Array
    """Between autodiff and finite differences."""
    autodiff: Params
    analytic: Params
    finite_difference: Params


def analytic_gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Params:
    """Return -(1/m) sum_i (y_i - h_i) x_i plus the penalty's term: the gradient of `loss`, derived by hand.

    It takes the same arguments as `loss`, and uses no autodiff.
    """
    with LossKeywords(**keywords).open(params, X, y) as (arguments, placement):
        return shaped_like(params, tree_map(placement.output, hand_derived_gradient(*arguments)))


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
        LossKeywords(**keywords).open(params, X, y, np.float64) as (arguments, placement),
    ):
        autodiff = _autodiff_gradient(arguments, placement)
        analytic = hand_derived_gradient(*arguments)
        differences = finite_difference_gradient(*arguments)
        penalty_size = arguments.penalty.l1 + arguments.penalty.l2 * abs(arguments.params.coef)
        size = column_reach(arguments.data.X) + pack(Params(penalty_size, 0 * arguments.params.intercept))
        errors = [(abs(pack(autodiff) - pack(other)) / size).max() for other in (analytic, differences)]
        with placement.solver_scope():
            of_rows = placement.output(jitted(_row_derivative_error)(*arguments.bucketed()[:2]))
        errors[0] = xp.maximum(errors[0], of_rows)
        ok = (errors[0] <= 1e-10) & (errors[1] <= 1e-6)
        check = tree_map(
            placement.output, GradientCheck(ok, errors[0], errors[1], autodiff, analytic, differences)
        )
        if placement.jax_out:
            return tree_map(lambda leaf: leaf.astype(result_dtype) if leaf.dtype != bool else leaf, check)
        return check


def _row_derivative_error(params: Params, data: Rows) -> Array:
    """Return how far the Hessian that the solver gives each row is from autodiff's, along a fixed move."""
    row_loss, logits = data.loss, data.logits(params, slice(None))
    move = jnp.cos(jnp.arange(logits.size, dtype=logits.dtype)).reshape(logits.shape)
    by_hand = row_loss.curvature(logits, data.y) * row_loss.log_odds_move(logits, data.y, move)
    return abs(by_hand - row_loss.hessian_times(logits, data.y, move)).max()
