"""Kernels, and the features that turn a kernel model into a linear one. NumPy and SciPy arrays only."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from jlr.maths.matrix import dense, is_sparse, minus_shift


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
