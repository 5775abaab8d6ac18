"""`KernelLogisticRegression`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from jlr.api.fits import fit_quietly
from jlr.backend.arrays import Array
from jlr.engine.kernels import KernelChoice, at_full_accuracy, kernel_logits, kernel_rows
from jlr.engine.problem import with_weightless_rows
from jlr.estimators.base import Classifier, Training, unchanged_on_error
from jlr.estimators.penalties import sigma_for
from jlr.inputs.checks import Checks
from jlr.model.results import Fit
from jlr.runtime.placement import FLOAT64, Placement

KERNELS = ("rbf", "poly", "linear")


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
    kernel_ : callable
        The kernel of two matrices, with gamma and the standardising that the data gave it.
    coef_ : array of shape (1 or k, n_landmarks_)
        For "linear", the columns' own coefficients instead, and `landmarks_` is None.
    intercept_, classes_, n_iter_, sigma_, status_
        As for `LogisticRegression`.

    Examples
    --------
    >>> KernelLogisticRegression(C=10).fit([[0], [1], [2]], ["out", "in", "out"]).predict([[0.9], [2.2]])
    array(['in', 'out'], dtype='<U3')
    """

    kernel_: Any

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
        jit: bool | str = "auto",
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
        self.jit = jit

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. A call that raises leaves the previous fit as it was."""
        with unchanged_on_error(self):
            if not (callable(self.kernel) or self.kernel in KERNELS):
                raise ValueError(f"kernel must be a function or one of {KERNELS}, not {self.kernel!r}.")
            data = self._training(X, y, sample_weight)
            sigma = sigma_for(data.total_weight, C=self.C, sigma=self.sigma)
            if self.kernel == "linear":
                self.kernel_, self.landmarks_, self.n_landmarks_ = None, None, len(data.y)
                result = fit_quietly(
                    data.X, data.y, sigma, self._options(data, standardize=self.standardize, offset=offset)
                )
            else:
                result = self._fit_features(data._replace(X=kernel_rows(data.X)), sigma, offset)
            return self._keep(result, sigma)

    def _fit_features(self, data: Training, sigma: float, offset: Any) -> Fit:
        checks, n_rows = Checks(FLOAT64), len(data.y)
        weight = checks.raw_weights(data.weight, n_rows)
        offset = checks.offset(None if offset is None else np.asarray(offset), n_rows, self._loss())
        choice = KernelChoice(
            self.kernel, self.gamma, self.degree, self.coef0, self.standardize, self.n_landmarks
        )
        random = check_random_state(self.random_state)
        features = choice.features(data.X, weight, random, self.fit_intercept, self.dtype)
        self.kernel_, self.landmarks_ = features.kernel, features.landmarks
        self.n_landmarks_ = self.landmarks_.shape[0]
        options = self._options(data, offset=None if offset is None else offset.T)
        y, options = with_weightless_rows(len(features.X), data.y, at_full_accuracy(options))
        result = fit_quietly(features.X, y, sigma, options)
        coef, intercept = features.on_landmarks(result.params)
        return replace(result, coef=coef, intercept=intercept)

    def _predict(self, link: Callable[[Array], Array], X: Any, offset: Any) -> Array:
        if self.landmarks_ is None:
            return super()._predict(link, X, offset)
        X, loss = self._validated(X, reset=False), self._loss()
        placement = Placement.of(X, None, None)
        logits = kernel_logits(kernel_rows(X), self.kernel_, self.landmarks_, self._params())
        if offset is not None:
            logits += Checks(FLOAT64).offset(np.asarray(offset), X.shape[0], loss)
        with placement.scope():
            return placement.output(link(logits).T)
