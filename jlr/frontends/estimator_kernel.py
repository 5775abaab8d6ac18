"""`KernelLogisticRegression`."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from jlr.fitting.results import Fit
from jlr.frontends.estimator_base import Classifier, Training, sigma_for, unchanged_on_error
from jlr.frontends.fits import fit_quietly
from jlr.host.inputs import Checks
from jlr.host.kernel_features import KernelFeatures, kernel_logits, kernel_rows, landmark_count
from jlr.host.padding import padded
from jlr.host.precision import FLOAT64, Precision
from jlr.maths.arrays import Array
from jlr.maths.kernels import Kernel
from jlr.maths.matrix import column_variance, times_rows
from jlr.solvers.progress import default_tol

KERNELS = ("rbf", "poly", "polynomial", "linear")


class KernelLogisticRegression(Classifier):
    """Logistic regression with the logits sum_j coef_j k(x, landmark_j) + intercept.

    The penalty is sigma / 2 times the squared norm of that function, coef' K coef. With every row as a
    landmark the model is exact. With fewer it is Nystrom's approximation, in memory linear in the rows.

    Parameters
    ----------
    C, sigma : float, optional
        As for `LogisticRegression`.
    kernel : "rbf", "poly", "linear" or callable
        exp(-gamma |x - z|^2), (gamma x.z + coef0)^degree or x.z. A callable maps two matrices, (a, d) and
        (b, d), to (a, b), and must be positive semi-definite. "linear" is exact at any size.
    gamma : "scale", "auto" or float
        "scale" is 1 / (d * X.var()) and "auto" is 1 / d, as in scikit-learn's SVC.
    degree : int
    coef0 : float
    n_landmarks : "auto", int or None
        "auto" is exact up to 2,000 rows. Above that it takes 1,000 landmarks, or as many as keep the
        features within 1 GB. None means every row.
    standardize : bool
        Apply the kernel to centred columns of unit variance. Use it where the columns' units differ.
    random_state : int, RandomState or None
        Draws the landmarks. The default makes fits repeatable.
    Others
        As for `LogisticRegression`.

    Attributes
    ----------
    landmarks_ : array or sparse matrix of shape (n_landmarks_, d)
    n_landmarks_ : int
    coef_ : array of shape (1 or k, n_landmarks_)
        For "linear", the columns' own coefficients instead, and `landmarks_` is None.
    intercept_, classes_, n_iter_, sigma_, status_
        As for `LogisticRegression`.

    Examples
    --------
    >>> KernelLogisticRegression(C=10).fit([[0], [1], [2]], ["out", "in", "out"]).predict([[0.9], [2.2]])
    array(['in', 'out'], dtype='<U3')
    """

    def __init__(
        self,
        C: float | None = None,
        *,
        sigma: float | None = None,
        kernel: Any = "rbf",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: str | int | None = "auto",
        standardize: bool = False,
        random_state: Any = 0,
        class_weight: Any = None,
        fit_intercept: bool = True,
        solver: Any = "auto",
        line_search: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        dtype: Any = None,
        device: Any = None,
    ) -> None:
        self.C = C
        self.sigma = sigma
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.standardize = standardize
        self.random_state = random_state
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.line_search = line_search
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. A call that raises leaves the previous fit as it was."""
        with unchanged_on_error(self):
            if not (callable(self.kernel) or self.kernel in KERNELS):
                raise ValueError(f"kernel must be a function or one of {KERNELS}, not {self.kernel!r}.")
            data = self._training(X, y, sample_weight)
            sigma = sigma_for(data.total_weight, C=self.C, sigma=self.sigma)
            if self.kernel == "linear":
                self.landmarks_, self.n_landmarks_ = None, len(data.y)
                result = fit_quietly(
                    data.X, data.y, sigma, self._options(data, standardize=self.standardize, offset=offset)
                )
            else:
                result = self._fit_features(data._replace(X=kernel_rows(data.X)), sigma, offset)
        return self._keep(result, sigma)

    def _fit_features(self, data: Training, sigma: float, offset: Any) -> Fit:
        checks, n_rows = Checks(FLOAT64), len(data.y)
        weight = checks.raw_weights(data.weight, n_rows)
        offset = checks.offset(None if offset is None else np.asarray(offset), n_rows, self._family())
        rows = np.flatnonzero(weight)
        self.n_landmarks_ = landmark_count(self.n_landmarks, len(rows), n_rows)
        if self.n_landmarks_ < len(rows):
            rows = check_random_state(self.random_state).permutation(rows)[: self.n_landmarks_]
        self.landmarks_, self._kernel = data.X[rows], self._kernel_for(data.X, weight / weight.sum())

        features = KernelFeatures.of(
            data.X, weight, self._kernel, self.landmarks_, self.fit_intercept, self.dtype
        )
        y, weight, offset = (
            None if v is None else padded(v, len(features.X), FLOAT64).T for v in (data.y, weight, offset)
        )
        options = self._options(data._replace(weight=weight), offset=offset)
        if options.tol is None and self.dtype is None:  # float32 features are only a way to save memory
            options = replace(options, tol=default_tol(FLOAT64))
        result = fit_quietly(features.X, y, sigma, options)
        coef, intercept = features.on_landmarks(result.params)
        return replace(result, coef=coef, intercept=intercept)

    def _kernel_for(self, X: Any, weight: np.ndarray) -> Kernel:
        checks, mean, variance = Checks(FLOAT64), times_rows(weight, X), column_variance(X, weight)
        scale = np.where(self.standardize & (variance > 0), variance, 1) ** -0.5
        if self.gamma in ("scale", "auto"):
            spread = (variance * scale**2).mean() + (0 if self.standardize else mean.var())
            gamma = 1 / len(mean) / (spread if self.gamma == "scale" and spread > 0 else 1)
        else:
            gamma = float(checks.numbers("gamma", self.gamma, (), least=0))
        if not (isinstance(self.degree, Integral) and self.degree >= 1):
            raise ValueError(f"degree must be a whole number of at least 1, not {self.degree!r}.")
        is_centred = self.standardize or self.kernel == "rbf"  # or distances would lose digits
        coef0 = float(checks.numbers("coef0", self.coef0, ()))
        return Kernel(
            self.kernel, gamma, self.degree, coef0, mean * is_centred, scale, mean**2 > 100 * variance
        )

    def _predict(self, link: Callable[[Array], Array], X: Any, offset: Any) -> Array:
        if self.landmarks_ is None:
            return super()._predict(link, X, offset)
        X, family = self._validated(X, reset=False), self._family()
        precision = Precision.of(X, None, None)
        logits = kernel_logits(kernel_rows(X), self._kernel, self.landmarks_, self._params())
        if offset is not None:
            logits += Checks(FLOAT64).offset(np.asarray(offset), X.shape[0], family)
        with precision.scope():
            return precision.output(link(logits).T if family.class_shape else link(logits))
