"""What the scikit-learn estimators share: labels, weights, options and predictions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jlr.api.predictions import predict
from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax_array, tree_map
from jlr.designs.matrix import dense, is_jax_sparse
from jlr.engine.sharding import refuse_across_processes
from jlr.inputs.checks import Checks, loss_for
from jlr.inputs.conversion import (
    Names,
    as_matrix,
    as_numbers,
    column_names,
    is_on_a_gpu,
    is_polars_frame,
    refuse_categories,
    refuse_text_columns,
    values_on_host,
)
from jlr.inputs.labels import sorted_labels
from jlr.inputs.options import Options
from jlr.losses.loss import Loss
from jlr.model.objective import Params
from jlr.model.results import Fit, Status
from jlr.runtime import process
from jlr.runtime.placement import FLOAT64
from jlr.solvers.stopping import DEFAULT_TOL

_SCIKIT_LEARN_SOLVERS = (
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
)


class ConvergenceWarning(process.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches a filter on either jlr's or scikit-learn's warning."""


class Training(NamedTuple):
    X: Any
    y: np.ndarray
    """Positions in `classes_`."""
    sample_weight: np.ndarray | None
    weight: np.ndarray | None
    """The sample weights times the class weights."""
    names: Names

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weight is None else float(self.weight.sum()) or 1.0


class Classifier(ClassifierMixin, BaseEstimator):
    """A subclass has `class_weight` and the parameters that `_options` reads, and ends `fit` with `_keep`."""

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        refuse_across_processes(self.device, "An estimator")
        X, names = self._validated(X, reset=True), column_names(X)
        if type(y) is not np.ndarray or y.ndim != 1:
            y = column_or_1d(values_on_host(y), warn=True)
        if len(y) != X.shape[0]:
            raise ValueError(f"X and y have inconsistent numbers of samples: {X.shape[0]} and {len(y)}.")
        self.classes_ = _classes(y)
        codes = y == self.classes_[1] if len(self.classes_) == 2 else np.searchsorted(self.classes_, y)
        if isinstance(sample_weight, Real):
            sample_weight = np.full(len(y), sample_weight)
        if sample_weight is not None:
            sample_weight = Checks(FLOAT64).raw_weights(values_on_host(sample_weight), len(y))
        if self.class_weight is None:
            return Training(X, codes, sample_weight, sample_weight, names)
        with np.errstate(divide="ignore"):
            per_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=y, sample_weight=sample_weight
            )
        per_class[np.bincount(codes, sample_weight) == 0] = 0  # "balanced" gives a weightless class inf
        weight = Checks(FLOAT64).numbers("class_weight", per_class, None, least=0)[codes.astype(int)]
        weight = weight if sample_weight is None else weight * sample_weight
        return Training(X, codes, sample_weight, weight, names)

    def _validated(self, X: Any, reset: bool) -> Array:
        """Numbers need no converting by scikit-learn, and jlr finds bad cells without a pass of their own."""
        X = as_numbers("X", X) if is_on_a_gpu(X) else X
        self._check_column_order(column_names(X), reset)
        if not _holds_numbers(X):
            refuse_categories(X)
            refuse_text_columns("X", X)
            return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        is_unnamed = not (hasattr(type(X), "columns") or hasattr(self, "feature_names_in_"))
        if is_unnamed and reset:  # scikit-learn's checks would only cost time
            self.n_features_in_ = X.shape[1]
        elif not (is_unnamed and X.shape[1] == getattr(self, "n_features_in_", X.shape[1])):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X if isinstance(X, np.memmap) else as_matrix(X)  # its type tells that it may be streamed

    def _check_column_order(self, names: Names, reset: bool) -> None:
        """scikit-learn checks only names that are text, and those of a file without a header are numbers."""
        if reset:
            self.column_names_ = names
            return
        fitted = getattr(self, "column_names_", None)
        is_reordered = names and fitted and names != fitted and sorted(names) == sorted(fitted)
        if is_reordered and not hasattr(self, "feature_names_in_"):
            raise ValueError(
                "X has the columns of the fit in another order. Put them in the same order, or pass an array."
            )

    def _options(self, data: Training, **others: Any) -> Options:
        return Options(
            fit_intercept=self.fit_intercept,
            sample_weight=data.weight,
            n_classes=len(self.classes_),
            solver="auto" if self.solver in _SCIKIT_LEARN_SOLVERS else self.solver,
            line_search=self.line_search,
            tol=None if isinstance(self.tol, Real) and float(self.tol) > DEFAULT_TOL[FLOAT64] else self.tol,
            max_iter=self.max_iter,
            dtype=self.dtype,
            device=self.device,
            jit=self.jit,
            **others,
        )

    def _keep(self, result: Fit, sigma: float) -> Self:
        self.coef_ = np.array(result.coef, ndmin=2)
        self.intercept_ = np.array(result.intercept, ndmin=1)
        self.n_iter_ = np.array(result.n_iter, ndmin=1)
        self.sigma_ = sigma
        self.status_ = Status(int(result.status))
        self.history_ = result.history and tree_map(np.array, result.history)
        process.warn_of(result.status, result.gap, ConvergenceWarning)
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "coef_"):  # scikit-learn's check takes as long as a small prediction
            check_is_fitted(self)

    def _loss(self) -> Loss:
        return loss_for(len(self.classes_))

    def _params(self) -> Params:
        coef = dense(self.coef_)
        intercept = np.asarray(self.intercept_).reshape(-1)  # people assign these, in more than one shape
        return Params(coef[0], intercept[0]) if len(coef) == 1 else Params(coef, intercept)

    def _predict(self, link: Callable[[Array], Array], X: Any, offset: Any) -> Array:
        return predict(link, self._params(), self._validated(X, reset=False), offset)

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Return the logits: (n,) of `classes_[1]` for two classes, else (n, k)."""
        self._require_fit()
        return self._predict(lambda logits: logits, X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Return the probabilities of `classes_`, of shape (n, k)."""
        self._require_fit()
        return self._predict(self._loss().class_probabilities, X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """Return the logarithms of the probabilities, exact even where those underflow."""
        self._require_fit()
        logarithms = self._predict(self._loss().log_class_probabilities, X, offset)
        return logarithms * (xp.exp(logarithms) < 1)  # 0 where the probability is 1

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return labels. Of two classes, a probability of exactly 0.5 gives `classes_[1]`."""
        self._require_fit()
        if len(self.classes_) > 2:
            return self.classes_[np.asarray(self.decision_function(X, offset)).argmax(axis=1)]
        probability = np.asarray(self._predict(self._loss().probability, X, offset))
        return self.classes_[(probability >= 0.5).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearClassifier(Classifier):
    def _options(self, data: Training, **others: Any) -> Options:
        by_column = {"penalty_factor": self.penalty_factor, "bounds": self.bounds}
        options = super()._options(data, standardize=self.standardize, **by_column, **others)
        return options.for_columns(data.names)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, as scikit-learn does."""
        self._require_fit()
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        self._require_fit()
        self.coef_ = np.atleast_2d(self._params().coef)
        return self


@contextmanager
def unchanged_on_error(estimator: BaseEstimator) -> Iterator[None]:
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def _classes(y: np.ndarray) -> np.ndarray:
    classes = sorted_labels("y", y)
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError("y contains NaN or infinity.")
    if classes.dtype.kind in "Oc" or (classes.dtype.kind == "f" and (classes % 1).any()):
        check_classification_targets(y)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}, and a fit needs two classes.")
    return classes


def _holds_numbers(X: Any) -> bool:
    """Tell whether X is a matrix of numbers, in a form that jlr takes as it is."""
    if is_polars_frame(X):  # scikit-learn would take its dates for numbers, and jlr names what is amiss
        return True
    if getattr(X, "ndim", None) != 2 or 0 in X.shape:
        return False
    if type(X) in (np.ndarray, np.memmap):
        return X.dtype.kind in "biuf"
    if hasattr(type(X), "iloc"):
        return all(dtype.kind in "biuf" for dtype in X.dtypes)
    is_csr = getattr(X, "format", None) == "csr" and X.dtype.kind == "f"
    return is_csr or is_jax_array(X) or is_jax_sparse(X)
