"""`loss` and its derivatives, for any parameters, and `leave_one_out`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_traced, jax, jitted, masking, tree_leaves, tree_map
from jlr.backend.threads import single_threaded_blas
from jlr.designs.matrix import as_jax_sparse, is_sparse
from jlr.designs.staging import padded, padded_copy
from jlr.engine.leave_one_out import in_float64, moves_in_lanes
from jlr.engine.shape import row_bucket
from jlr.inputs.checks import Checks, loss_of
from jlr.inputs.conversion import (
    as_matrix,
    column_names,
    in_order,
    names_in,
    on_host_if_sparse,
    refuse_non_finite,
)
from jlr.inputs.options import refuse_beside_own_penalty
from jlr.model.by_hand import hand_derived_gradient
from jlr.model.hessian import objective_hessian
from jlr.model.objective import Params, Rows, mean_loss, objective
from jlr.model.results import Fit
from jlr.penalties.elastic_net import ElasticNet, standardizing_variance
from jlr.runtime.placement import Placement

_FAR_FROM_OPTIMAL = 1e-3  # Newton's step from a fit, as a share of the loss that it gains


class LossArguments(NamedTuple):
    params: Params
    data: Rows
    penalty: Any
    """An `ElasticNet`, or a user's own, for a sigma of 1."""
    sigma: Array

    @property
    def of_one_model(self) -> tuple[Params, Rows, Any]:
        return self.params, self.data, self.penalty.times(self.sigma)

    @property
    def lane_shape(self) -> tuple[int, ...]:
        return self.params.intercept.shape[: self.params.intercept.ndim - len(self.data.loss.logit_shape)]

    def flat_lanes(self) -> tuple[Params, Array]:
        """Return the models and their sigmas, along one leading axis."""
        lanes = self.params, xp.broadcast_to(self.sigma, self.lane_shape)
        return tree_map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(self.lane_shape) :]), lanes)

    def bucketed(self) -> "LossArguments":
        """Pad NumPy rows with weightless ones, so that nearby row counts share a compiled program."""
        X, *vectors, loss = self.data
        if is_sparse(X) and not is_jax(X):
            return self._replace(data=self.data._replace(X=as_jax_sparse(X.astype(float))))
        if is_jax(X) or loss.is_custom:  # a user's loss may be undefined in such rows
            return self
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
    row_loss: Any = None
    penalty: Any = None

    @contextmanager
    def open(
        self, params: Any, X: Any, y: Any, dtype: Any = None, lanes: bool = False
    ) -> Iterator[tuple[LossArguments, Placement]]:
        """Check the arguments, inside their precision's scope. NumPy's are computed on in float64."""
        X, penalty_factor = self._in_the_models_order(params, X)
        loss, others = loss_of(params), (params, y, vars(self))
        row_loss, penalty = self._traced_functions(y, (*loss.logit_shape, X.shape[1]), (X, others))
        closed_over = [leaf for leaf in tree_leaves((row_loss, penalty)) if is_traced(leaf)]
        placement = Placement.of(X, (others, closed_over), dtype)
        with placement.scope():
            checks = Checks(placement.dtype)
            data = checks.rows(X, y, self.sample_weight, self.offset, row_loss or loss)
            if not is_traced(X):
                refuse_non_finite(X)
            params = Checks(placement.dtype).params("params", params, X.shape[1], data.loss, lanes)
            lane_shape = LossArguments(params, data, None, None).lane_shape
            sigma = checks.numbers("sigma", self.sigma, lane_shape if np.ndim(self.sigma) else (), least=0)
            if penalty is None:
                variance = standardizing_variance(X, data.weight) if self.standardize else 1.0
                strength = checks.penalty_factor(penalty_factor, X.shape[1])
                penalty = ElasticNet.of(strength, checks.l1_ratio(self.l1_ratio), variance)
            if is_traced(checks.valid):
                data = data._replace(weight=masking.nan_unless(checks.valid, placement.to_jax(data.weight)))
            if placement.jax_out:
                params, rows, sigma = tree_map(placement.to_jax, (params, tuple(data[:-1]), sigma))
                data = Rows(*rows, data.loss)  # type: ignore[call-arg]
                penalty = tree_map(placement.to_jax, penalty) if isinstance(penalty, ElasticNet) else penalty
            yield LossArguments(params, data, penalty, sigma), placement

    def _traced_functions(self, y: Any, coef_shape: tuple[int, ...], inputs: Any) -> tuple[Any, Any]:
        if self.row_loss is None and self.penalty is None:
            return None, None
        from jlr.inputs.custom import traced_functions  # it imports JAX

        if self.penalty is not None:
            refuse_beside_own_penalty(self.l1_ratio, self.penalty_factor, self.standardize)
        return traced_functions(self.row_loss, self.penalty, y, coef_shape, inputs)

    def with_sigma_of(self, params: Any, keywords: dict[str, Any]) -> "LossKeywords":
        return (
            replace(self, sigma=params.sigma) if isinstance(params, Fit) and "sigma" not in keywords else self
        )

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
    row_loss: Callable[[Array, Array], Array] | None = None,
    penalty: Callable[[Array], Array] | None = None,
) -> Array:
    """Return the objective that `fit` minimises::

        sum_i w_i logloss_i / sum_i w_i + sigma sum_j f_j (l1_ratio |coef_j| + (1 - l1_ratio) coef_j^2 / 2)

    Parameters
    ----------
    params : Params or Fit
        Coefficients of shape (d,) mean the sigmoid loss, and (k, d) softmax. The lanes of a `Fit`, or of
        its `params`, are kept.
    X : array, data frame or sparse matrix of shape (n, d)
        A frame's columns are matched by name to those of a `Fit` that was made from a frame.
    y : array of shape (n,) or (n, k)
        0 to k - 1, for two classes any fraction between, or soft targets.
    sigma : float, or an array with one for each lane
    l1_ratio : float
    sample_weight : array of shape (n,), optional
    offset : array of shape (n,) or (n, k), optional
        A term added to the logits.
    penalty_factor : array of shape (d,), optional
        The factors f.
    standardize : bool
        Penalise the coefficients of unit-variance columns.
    row_loss, penalty : function, optional
        Your own, in place of the log loss and of the elastic net; see `fit`.

    Examples
    --------
    >>> print(f"{loss(Params([0.0], 0.0), [[1], [2]], [0, 1]):.4f}")  # log 2
    0.6931
    """
    keywords = LossKeywords(
        sigma, l1_ratio, sample_weight, offset, penalty_factor, standardize, row_loss, penalty
    )
    with keywords.open(params, X, y, lanes=True) as (arguments, placement):
        function = jitted(_objective_in_lanes) if placement.jax_out else _objective_in_lanes
        values = xp.maskable(
            lambda models: function(arguments._replace(params=models)),
            arguments.params,
            len(arguments.lane_shape),
        )
        return placement.output(values)


def _objective_in_lanes(arguments: LossArguments) -> Array:
    if not arguments.lane_shape:
        return objective(*arguments.of_one_model)
    (models, sigmas), penalty = arguments.flat_lanes(), arguments.penalty
    of_penalty = xp.map_first_axis(penalty.value, models.coef)
    return (mean_loss(models, arguments.data) + sigmas * of_penalty).reshape(arguments.lane_shape)


def gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Params:
    """Return the gradient of `loss`, by jit-compiled autodiff. It takes the same arguments, for one model.

    Examples
    --------
    >>> gradient(Params([0.0], 0.0), [[1], [2]], [0, 1]).coef
    array([-0.25])
    """
    with LossKeywords(**keywords).open(params, X, y) as (arguments, placement):
        return shaped_like(params, autodiff_gradient(arguments, placement))


def autodiff_gradient(arguments: LossArguments, placement: Placement) -> Params:
    with placement.solver_scope():
        return tree_map(placement.output, jitted(_gradient_of_objective)(*arguments.bucketed().of_one_model))


def _gradient_of_objective(params: Params, data: Rows, penalty: Any) -> Params:
    return jax.grad(objective)(params, data, penalty)


def shaped_like(params: Any, gradient: Params) -> Params:
    """Return the gradient in the type of the `params`, so that `jax.tree.map` can pair the two."""
    return type(params)(*gradient) if isinstance(params, Params) else gradient


def analytic_gradient(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Params:
    """Return -(1/m) sum_i (y_i - h_i) x_i plus the penalty's term: the gradient of `loss`, derived by hand.

    It takes the same arguments as `loss`, and uses no autodiff, except on a function of your own.
    """
    with LossKeywords(**keywords).open(params, X, y) as (arguments, placement):
        return shaped_like(params, tree_map(placement.output, hand_derived_gradient(*arguments.of_one_model)))


def hessian(params: Params | Fit, X: ArrayLike, y: ArrayLike, **keywords: Any) -> Array:
    """Return the Hessian of `loss`, over the coefficients and then the intercept, class by class.

    It takes the same arguments, for one model. A `Fit` brings its own sigma. An L1 term adds nothing.

    Examples
    --------
    >>> hessian(Params([0.0], 0.0), [[1], [2]], [0, 1])
    array([[0.625, 0.375],
           [0.375, 0.25 ]])
    """
    with (
        LossKeywords(**keywords).with_sigma_of(params, keywords).open(params, X, y) as (arguments, placement)
    ):
        function = jitted(objective_hessian) if placement.jax_out else objective_hessian
        return placement.output(function(*arguments.of_one_model))


def leave_one_out(
    fit: Params | Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    fit_intercept: bool | None = None,
    bounds: Any = None,
    **keywords: Any,
) -> Array:
    """Return each row's logit under the fit without that row, by one Newton step and with no refit.

    Under L1 or bounds, the step keeps the coefficients that are at zero or at a bound where they are.
    With `standardize`, the columns keep the variances of all rows.

    Parameters
    ----------
    fit : Fit or Params
        The optimum on all rows, or a path of them. A `Fit` brings its own sigma.
    X, y, **keywords
        As for `loss`, and as they were for the fit.
    fit_intercept : bool, optional
        By default, a fit has none if its intercept is exactly 0 and its coefficients are not.
    bounds : (lower, upper), optional

    Returns
    -------
    array of shape ([lanes,] n) or ([lanes,] n, k)
    """
    given = LossKeywords(**keywords).with_sigma_of(fit, keywords)
    with (
        given.open(fit, on_host_if_sparse(X), y, lanes=True) as (arguments, placement),
        single_threaded_blas(),
    ):
        coef_shape = arguments.params.coef.shape[len(arguments.lane_shape) :]
        bounds = None if bounds is None else Checks(placement.dtype).bounds(bounds, coef_shape)
        (models, sigmas), data, penalty = in_float64(
            (arguments.flat_lanes(), arguments.data, arguments.penalty)
        )
        data = data if placement.traced else data._replace(X=on_host_if_sparse(data.X))
        has_intercept = (
            models.intercept.any() | ~models.coef.any() if fit_intercept is None else fit_intercept
        )
        with np.errstate(all="ignore"):
            moves, gains = moves_in_lanes(models, sigmas, data, penalty, bounds, has_intercept)
        if not placement.traced and (gains > _FAR_FROM_OPTIMAL * abs(mean_loss(models, data))).any():
            raise ValueError(
                "The fit is not the optimum for these arguments. Pass the X, y and options, such as "
                "l1_ratio, standardize and sample_weight, that it was fitted with."
            )
        logits = xp.moveaxis(data.logits(models, slice(None)) + moves, -1, 1)
        return placement.output(logits.reshape(*arguments.lane_shape, *logits.shape[1:]))
