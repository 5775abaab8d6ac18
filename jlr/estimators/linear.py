"""`LogisticRegression`."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from jlr.api.fits import fit_quietly
from jlr.estimators.base import LinearClassifier, unchanged_on_error
from jlr.estimators.penalties import l1_ratios_for, sigma_for
from jlr.inference.model_frame import Labels

if TYPE_CHECKING:
    from jlr.inference.summary import Summary


class LogisticRegression(LinearClassifier):
    """Logistic regression that stands in for scikit-learn's, and needs no scaled columns.

    Parameters
    ----------
    C, sigma, alpha : float, optional
        The penalty, in scikit-learn's terms or jlr's: C = 1 / alpha = 1 / (sigma * the sum of the weights).
        With none of them, C is 1. `C=np.inf` means no penalty.
    class_weight : dict or "balanced", optional
    warm_start : bool
        Start from the previous fit.
    solver : str or optax optimiser
        As for `jlr.fit`, except that scikit-learn's names, "lbfgs" too, mean "auto".
    tol : float, optional
        As for `jlr.fit`, but never looser than its default, since scikit-learn's `tol` is on another scale.
    l1_ratio, fit_intercept, standardize, penalty_factor, bounds
        As for `jlr.fit`.
    line_search, max_iter, history, dtype, device, jit
        As for `jlr.fit`.
    penalty : "l2", "l1", "elasticnet" or None
        scikit-learn's older way to set `l1_ratio`, or with None to switch the penalty off.
    dual, intercept_scaling, random_state, verbose, n_jobs
        Accepted, and without effect.

    Attributes
    ----------
    coef_ : array of shape (1, d), or (k, d) for k > 2 classes
    intercept_ : array of shape (1,) or (k,)
    n_iter_ : array of shape (1,)
    classes_ : array of shape (k,)
    sigma_ : float
    status_ : jlr.Status
    history_ : the fit's history, or None

    Examples
    --------
    >>> LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"]).predict([[0.5], [9]])
    array(['no', 'yes'], dtype='<U3')
    """

    def __init__(
        self,
        C: float | None = None,
        *,
        sigma: float | None = None,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        class_weight: Any = None,
        warm_start: bool = False,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        solver: Any = "auto",
        line_search: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        history: bool = False,
        dtype: Any = None,
        device: Any = None,
        jit: bool | str = "auto",
        penalty: str | None = "deprecated",
        dual: bool = False,
        intercept_scaling: float = 1,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.sigma = sigma
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.solver = solver
        self.line_search = line_search
        self.tol = tol
        self.max_iter = max_iter
        self.history = history
        self.dtype = dtype
        self.device = device
        self.jit = jit
        self.penalty = penalty
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. A call that raises leaves the previous fit as it was."""
        with unchanged_on_error(self):
            previous = self._params() if self.warm_start and hasattr(self, "coef_") else None
            data = self._training(X, y, sample_weight)
            sigma = sigma_for(data.total_weight, C=self.C, sigma=self.sigma, alpha=self.alpha)
            if self.penalty in (None, "none"):
                sigma = 0.0
            (l1_ratio,) = l1_ratios_for(self.penalty, [self.l1_ratio or 0.0])
            resumes = previous and np.shape(previous.coef) == (*self._loss().logit_shape, data.X.shape[1])
            options = self._options(
                data,
                l1_ratio=l1_ratio,
                offset=offset,
                init=previous if resumes else None,
                history=self.history,
            )
            return self._keep(fit_quietly(data.X, data.y, sigma, options), sigma)

    def summary(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **options: Any
    ) -> "Summary":
        """Return the table of coefficients and the fit statistics, given the data passed to `fit`.

        Whole-number weights are counts. Others, and class weights, are sampling weights. `options` are
        `jlr.logit`'s `weight_type`, `cov`, `cluster`, `ci` and `level`.
        """
        from jlr.inference.estimator_summary import FittedModel

        check_is_fitted(self)
        if self.sigma_ > 0 or self.bounds is not None:
            raise ValueError(
                "Standard errors and p-values do not hold for a penalised or bounded model. "
                "Fit LogisticRegression(C=np.inf), or use jlr.bootstrap."
            )
        self._validated(X, reset=False)
        twin = clone(self)
        data = twin._training(X, y, sample_weight)
        if not np.array_equal(twin.classes_, self.classes_):
            raise ValueError("y has other classes than the model was fitted on.")
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        if self.class_weight is not None:
            options["weight_type"] = options.get("weight_type") or "sampling"
        labels = Labels(str(getattr(y, "name", None) or "y"), self.classes_.tolist())
        model = FittedModel(self._params(), self.fit_intercept, names, labels)
        return model.summary(data.X, data.y, data.weight, offset, **options)
