"""Kernels, and Nystrom's features, which turn a kernel model into a linear one (Williams and Seeger 2001)."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from jlr.backend.threads import map_row_blocks, single_threaded_blas
from jlr.designs.matrix import column_variance, dense, is_sparse, minus_shift, times_rows
from jlr.designs.staging import Columns, aligned_empty
from jlr.engine.shape import row_bucket
from jlr.inputs.checks import Checks, loss_for
from jlr.inputs.conversion import as_matrix, on_host_if_sparse, refuse_non_finite
from jlr.inputs.options import Options
from jlr.model.objective import Params, linear_logits, with_centred_intercepts
from jlr.penalties.elastic_net import unit_if_constant
from jlr.runtime.placement import FLOAT32, FLOAT64
from jlr.solvers.stopping import DEFAULT_TOL

_EXACT_ROWS = 2000
_USUAL_LANDMARKS = 1000
_USUAL_CELLS = 1 << 28
MAX_LANDMARKS = 8192
MAX_CELLS = 1 << 30
_FLOAT64_CELLS = 1 << 23
_PANEL = 256


class Kernel(NamedTuple):
    """A kernel on the columns (X - centre) * scale."""

    kind: str | Callable[[Any, Any], Any]
    gamma: float
    degree: float
    coef0: float
    centre: np.ndarray
    scale: np.ndarray
    is_far: np.ndarray
    """Marks columns whose mean dwarfs their spread. They are nearly full, and are shifted even if sparse."""

    def __call__(self, X: Any, landmarks: Any) -> np.ndarray:
        """Return the kernel of each row of X with each landmark."""
        (X, x_shift), (landmarks, landmark_shift) = self._moved(X), self._moved(landmarks)
        if callable(self.kind):
            return dense(self.kind(X, landmarks))
        products = dense(X @ landmarks.T)
        if x_shift.any() or landmark_shift.any():
            products -= (X @ landmark_shift)[:, None] + (landmarks @ x_shift - x_shift @ landmark_shift)
        if self.kind != "rbf":
            return (self.gamma * products + self.coef0) ** self.degree
        products -= _squared_norms(X, x_shift)[:, None] / 2
        products -= _squared_norms(landmarks, landmark_shift) / 2
        products *= 2 * self.gamma
        return np.exp(products, out=products)

    def _moved(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return the columns, and the shift still to be taken from them, which would fill a sparse X."""
        if is_sparse(X):
            X = minus_shift(X, self.centre * self.is_far).multiply(self.scale).tocsr()
            return X, self.centre * self.scale * ~self.is_far
        return (X - self.centre) * self.scale, np.zeros_like(self.centre)


def _squared_norms(X: Any, shift: np.ndarray) -> np.ndarray:
    return (X * X).sum(axis=1) - 2 * (X @ shift) + shift @ shift


def whitening(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a basis among the landmarks, and T such that T' gram[basis, basis] T = I.

    A ridge on the coefficients c of the features kernel(X, basis) T is then the kernel's own norm, for the
    function with weights T c. Pivoting leaves out the landmarks that the others span, duplicates included.
    """
    tolerance = float(np.finfo(gram.dtype).eps) ** 0.75
    size = np.sqrt(abs(gram.diagonal()), dtype=float)
    size[size == 0] = 1
    unit = gram / size / size[:, None]
    factor, order, rank, _ = lapack.dpstrf(unit, tol=tolerance)
    basis, rest, upper = order[:rank] - 1, order[rank:] - 1, np.triu(factor[:rank])
    left_over = unit[np.ix_(rest, rest)] - upper[:, rank:].T @ upper[:, rank:]
    if max(abs(left_over).max(initial=0), abs(unit - unit.T).max()) > tolerance**0.5:
        raise ValueError(
            "The kernel is not symmetric and positive semi-definite on these rows, so it defines no model."
        )
    inverse = lapack.dtrtri(upper[:, :rank])[0] if rank else np.empty((0, 0))
    return basis, inverse / size[basis, None]


def kernel_rows(X: Any) -> Any:
    X = on_host_if_sparse(as_matrix(X))
    refuse_non_finite(X)
    return X if is_sparse(X) else np.asarray(X)


def _landmark_count(wanted: Any, n_candidates: int, n_rows: int) -> int:
    if wanted == "auto":
        usual = _EXACT_ROWS if n_candidates <= _EXACT_ROWS else _USUAL_LANDMARKS
        wanted = min(usual, max(1, _USUAL_CELLS // n_rows))
    if not (wanted is None or (isinstance(wanted, Integral) and int(wanted) >= 1)):
        raise ValueError(f"n_landmarks must be 'auto', None or a count of at least 1, not {wanted!r}.")
    count, most = min(n_candidates, int(wanted or n_candidates)), min(MAX_LANDMARKS, MAX_CELLS // n_rows)
    if count > most:
        asked = "An exact kernel" if count == n_candidates else f"n_landmarks={count}"
        raise ValueError(
            f"{asked} on {n_rows:,} rows needs a {n_rows:,} x {count:,} matrix. "
            f"Use n_landmarks='auto', or at most {most:,}."
        )
    return count


class KernelChoice(NamedTuple):
    """See `KernelLogisticRegression`."""

    kind: Any
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 1.0
    standardize: bool = False
    n_landmarks: Any = "auto"

    def features(
        self, X: Any, weight: np.ndarray, random: Any = None, centre: bool = True, dtype: Any = None
    ) -> "KernelFeatures":
        """Return the features of all rows. Only those with positive weight shape the kernel."""
        rows = np.flatnonzero(weight)
        n_landmarks = _landmark_count(self.n_landmarks, len(rows), len(weight))
        if n_landmarks < len(rows):
            rows = (random or np.random.RandomState(0)).permutation(rows)[:n_landmarks]
        landmarks = X[rows] if is_sparse(X) else np.ascontiguousarray(X[rows])
        return KernelFeatures.of(X, weight, self._kernel(X, weight / weight.sum()), landmarks, centre, dtype)

    def _kernel(self, X: Any, weight: np.ndarray) -> Kernel:
        checks, mean, variance = Checks(FLOAT64), times_rows(weight, X), column_variance(X, weight)
        scale = unit_if_constant(variance) ** -0.5 if self.standardize else np.ones_like(variance)
        if self.gamma in ("scale", "auto"):
            spread = (variance * scale**2).mean() + (0 if self.standardize else mean.var())
            gamma = 1 / len(mean) / (spread if self.gamma == "scale" and spread > 0 else 1)
        else:
            gamma = float(checks.numbers("gamma", self.gamma, (), least=0))
        if not (isinstance(self.degree, Integral) and self.degree >= 1):
            raise ValueError(f"degree must be a whole number of at least 1, not {self.degree!r}.")
        is_centred = self.standardize or self.kind == "rbf"  # or distances would lose digits
        coef0 = float(checks.numbers("coef0", self.coef0, ()))
        return Kernel(
            self.kind, gamma, self.degree, coef0, mean * is_centred, scale, mean**2 > 100 * variance
        )


class KernelFeatures(NamedTuple):
    X: np.ndarray
    """Laid out as the solver stages a matrix, so that it makes no copy. Padding rows need a weight of 0."""
    weights: np.ndarray
    """(landmarks, features): X = kernel @ weights - shift."""
    shift: np.ndarray
    kernel: Kernel
    landmarks: Any

    @classmethod
    def of(
        cls, X: Any, weight: np.ndarray, kernel: Kernel, landmarks: Any, centre: bool, dtype: Any
    ) -> "KernelFeatures":
        n_rows = X.shape[0]
        basis, inverse = whitening(_checked(kernel, landmarks, landmarks))
        width = _column_bucket(len(basis))
        inverse, spanning = np.pad(inverse, ((0, 0), (0, width - len(basis)))), landmarks[basis]

        def features(rows: slice | np.ndarray) -> np.ndarray:
            values = _checked(kernel, X[rows], spanning)
            # The matrix is upper triangular, so each panel of columns needs only the rows down to its end.
            ends = range(_PANEL, width + _PANEL, _PANEL)
            return np.hstack([values[:, :end] @ inverse[:end, end - _PANEL : end] for end in ends])

        shift = Columns.of_sample(features(Columns.sample_rows(weight)), centre).shift
        dtype = np.dtype(dtype or (FLOAT64 if n_rows * width <= _FLOAT64_CELLS else FLOAT32))
        staged = aligned_empty((row_bucket(n_rows, width), width), dtype)
        staged[n_rows:] = 0

        def fill(rows: slice) -> None:
            np.subtract(features(rows), shift, out=staged[rows], casting="unsafe")

        with single_threaded_blas():
            map_row_blocks(fill, n_rows, width + X.size // n_rows)
        weights = np.zeros((landmarks.shape[0], width))
        weights[basis] = inverse
        return cls(staged, weights, shift, kernel, landmarks)

    def on_landmarks(self, params: Params) -> Params:
        weighted = Params(params.coef @ self.weights.T, params.intercept - params.coef @ self.shift)
        return with_centred_intercepts(weighted, loss_for(max(2, weighted.intercept.size)))


def at_full_accuracy(options: Options) -> Options:
    """Float32 features are only a way to save memory, so they loosen no tolerance."""
    is_default = options.tol is None and options.dtype is None
    return replace(options, tol=DEFAULT_TOL[FLOAT64]) if is_default else options


def kernel_logits(X: Any, kernel: Kernel, landmarks: Any, params: Params) -> np.ndarray:
    def logits(rows: slice) -> np.ndarray:
        return linear_logits(params, _checked(kernel, X[rows], landmarks))

    with single_threaded_blas():
        return np.concatenate(
            map_row_blocks(logits, X.shape[0], landmarks.shape[0] + X.size // X.shape[0]), axis=-1
        )


def _checked(kernel: Kernel, X: Any, landmarks: Any) -> np.ndarray:
    shape = X.shape[0], landmarks.shape[0]
    with np.errstate(all="ignore"):
        values = kernel(X, landmarks) if shape[1] else np.empty(shape)
    if values.shape != shape:
        raise ValueError(
            f"The kernel must map two matrices to one value a pair of rows, {shape}, not {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel gave NaN or infinity. Rescale X, or use standardize=True.")
    return values if values.dtype.kind == "f" else values.astype(float)


def _column_bucket(count: int) -> int:
    """Round up, so that kernels of nearby rank share a compiled program."""
    return 1 << max(3, (count - 1).bit_length()) if count <= 128 else -(-count // 128) * 128
