"""The scikit-learn estimator."""

from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jlr.frontends.fits import fit_quietly
from jlr.frontends.functions import predict
from jlr.host import reporting
from jlr.host.inputs import Checks
from jlr.host.options import Options
from jlr.host.precision import FLOAT64
from jlr.maths import sigmoid
from jlr.maths.arrays import Array, namespace
from jlr.maths.design import Params
from jlr.solvers.progress import default_tol
from jlr.solvers.status import Status

_SCIKIT_LEARN_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


class ConvergenceWarning(reporting.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches a filter on either jlr's or scikit-learn's warning."""


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """Two-class logistic regression that stands in for scikit-learn's, and needs no scaled columns.

    Parameters
    ----------
    C, sigma : float, optional
        The penalty, in scikit-learn's terms or jlr's: C = 1 / (sigma * the sum of the weights). With
        neither, C is 1. `C=np.inf` means no penalty.
    class_weight : dict or "balanced", optional
    warm_start : bool
        Start from the previous fit.
    solver : str or optax optimiser
        As for `jlr.fit`, except that scikit-learn's names, "lbfgs" too, mean "auto".
    tol : float, optional
        As for `jlr.fit`, but never looser than its default, since scikit-learn's `tol` is on another scale.
    l1_ratio, fit_intercept, standardize, penalty_factor, bounds
        As for `jlr.fit`.
    line_search, max_iter, history, dtype, device
        As for `jlr.fit`.
    penalty : "l2", "l1", "elasticnet" or None
        scikit-learn's older way to set `l1_ratio`, or with None to switch the penalty off.
    dual, intercept_scaling, random_state, verbose, n_jobs
        Accepted, and without effect.

    Attributes
    ----------
    coef_ : array of shape (1, d)
    intercept_, n_iter_ : arrays of shape (1,)
    classes_ : array of shape (2,)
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
        penalty: str | None = "deprecated",
        dual: bool = False,
        intercept_scaling: float = 1,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.sigma = sigma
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
        self.penalty = penalty
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. A call that raises leaves the previous fit as it was."""
        before = dict(vars(self))
        try:
            result = self._fit(X, y, sample_weight, offset)
        except BaseException:
            self.__dict__ = before
            raise
        self.coef_ = np.array(result.coef)[None]
        self.intercept_ = np.array(result.intercept)[None]
        self.n_iter_ = np.array(result.n_iter)[None]
        self.status_ = Status(int(result.status))
        self.history_ = jax.tree.map(np.array, result.history)
        reporting.warn_of(result.status, result.gap, ConvergenceWarning)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X = self._validated(X, reset=True)
        if type(y) is not np.ndarray or y.ndim != 1:
            y = column_or_1d(y, warn=True)
        if len(y) != len(X):
            raise ValueError(f"X and y have inconsistent numbers of samples: {len(X)} and {len(y)}.")
        self.classes_ = _two_classes(y)
        positive = y == self.classes_[1]
        weight = self._row_weights(y, positive, sample_weight)
        self.sigma_ = self._sigma(len(y) if weight is None else weight.sum())

        resumes = self.warm_start and getattr(self, "coef_", np.empty(0)).shape == (1, X.shape[1])
        options = Options(
            l1_ratio=self._l1_ratio(),
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            sample_weight=weight,
            offset=offset,
            penalty_factor=self.penalty_factor,
            bounds=self.bounds,
            solver="auto" if self.solver in _SCIKIT_LEARN_SOLVERS else self.solver,
            line_search=self.line_search,
            tol=None if isinstance(self.tol, Real) and self.tol > default_tol(FLOAT64) else self.tol,
            max_iter=self.max_iter,
            init=self._params() if resumes else None,
            history=self.history,
            dtype=self.dtype,
            device=self.device,
        )
        return fit_quietly(X, positive, self.sigma_, options)

    def _validated(self, X: Any, reset: bool) -> Array:
        # A plain float matrix needs no converting, and a JAX array stays on its device.
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind == "f"
        if is_plain or isinstance(X, jax.Array):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, ensure_all_finite=False)  # jlr needs no pass for that

    def _row_weights(self, y: np.ndarray, positive: np.ndarray, sample_weight: Any) -> np.ndarray | None:
        if sample_weight is None and self.class_weight is None:
            return None
        if isinstance(sample_weight, Real):
            sample_weight = np.full(len(y), sample_weight)
        weight = np.asarray(Checks(FLOAT64).raw_weights(_on_host(sample_weight), len(y)))
        if self.class_weight is None or not (weight[positive].any() and weight[~positive].any()):
            return weight
        per_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y, sample_weight=weight)
        return (
            weight * Checks(FLOAT64).numbers("class_weight", per_class, None, least=0)[positive.astype(int)]
        )

    def _sigma(self, total_weight: float) -> float:
        if self.C is not None and self.sigma is not None:
            raise ValueError("Pass C or sigma, not both: C = 1 / (sigma * the sum of the weights).")
        if self.C is not None and not (isinstance(self.C, Real) and self.C > 0):
            raise ValueError(f"C must be a positive number, not {self.C!r}.")
        if self.penalty in (None, "none"):
            return 0.0
        if self.sigma is not None:
            return float(Checks(FLOAT64).numbers("sigma", _on_host(self.sigma), (), least=0))
        return 1 / float(1 if self.C is None else self.C) / float(total_weight or 1)

    def _l1_ratio(self) -> float:
        given = self.l1_ratio or 0.0
        ratios = {"deprecated": given, "elasticnet": given, "l1": 1.0, "l2": 0.0, "none": 0.0, None: 0.0}
        if self.penalty not in ratios:
            raise ValueError(f"penalty must be 'l2', 'l1', 'elasticnet' or None, not {self.penalty!r}.")
        return ratios[self.penalty]

    def _params(self) -> Params:
        return Params(self.coef_[0], self.intercept_[0])

    def _predict(self, link: Any, X: Any, offset: Any) -> Array:
        check_is_fitted(self)
        return predict(link, self._params(), self._validated(X, reset=False), offset)

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Return the logits of `classes_[1]`, of shape (n,)."""
        return self._predict(lambda logits: logits, X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Return the probabilities of `classes_`, of shape (n, 2)."""
        return self._predict(lambda logits: sigmoid.probability(_for_each_class(logits)), X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """Return the logarithms of the probabilities, exact even where those underflow."""
        return self._predict(lambda logits: -sigmoid.row_loss(_for_each_class(logits), 1), X, offset)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return labels. A probability of exactly 0.5 gives `classes_[1]`."""
        positive = np.asarray(self._predict(sigmoid.probability, X, offset)) >= 0.5
        return self.classes_[positive.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _two_classes(y: np.ndarray) -> np.ndarray:
    try:
        classes = np.unique(y)
    except TypeError:
        raise ValueError("y has missing labels, or mixes text and numbers.") from None
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError("y contains NaN or infinity.")
    if classes.dtype.kind in "Oc" or (classes.dtype.kind == "f" and (classes % 1).any()):
        check_classification_targets(y)
    if len(classes) > 2:
        raise ValueError(f"Only binary classification is supported, but y has {len(classes)} classes.")
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}, and a fit needs two classes.")
    return classes


def _on_host(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, jax.Array) else value


def _for_each_class(logits: Array) -> Array:
    return namespace(logits).stack([-logits, logits], axis=-1)
