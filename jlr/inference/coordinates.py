"""From a model's terms to well-conditioned columns of full rank."""

from typing import NamedTuple

import numpy as np

from jlr.backend.arrays import Array
from jlr.backend.threads import map_row_blocks
from jlr.designs.matrix import sum_over_blocks
from jlr.designs.staging import Columns

_ALIASED = 1e-7  # of a column's spread, left after the earlier columns; as in R's lm
_WELL_CONDITIONED = 1e-4


class Coordinates(NamedTuple):
    """Well-conditioned columns of full rank that span the terms, and the terms that are aliased."""

    columns: np.ndarray
    """X @ to_terms"""
    to_terms: np.ndarray
    """(terms, columns). It turns these columns' coefficients into the terms'."""
    size: np.ndarray
    """Each column's norm."""
    aliased: np.ndarray
    dependencies: np.ndarray
    """(terms, aliased terms): combinations of the terms that are 0 in every row."""

    @classmethod
    def of(cls, X: np.ndarray, has_intercept: bool) -> "Coordinates":
        """X is overwritten."""
        n_rows, n_terms = X.shape
        shift = Columns.of_sample(X[Columns.sample_rows(np.ones(n_rows))], has_intercept, far=10).shift
        shift[0] = 0
        X[:, shift != 0] -= shift[shift != 0]
        to_terms = np.eye(n_terms)
        to_terms[0] -= shift

        gram = sum_over_blocks(lambda rows: X[rows].T @ X[rows], X)
        size = np.sqrt(gram.diagonal())
        if not np.isfinite(size).all():
            raise ValueError("A term has values too large to square. Rescale it.")
        if size.all() and np.linalg.eigvalsh(gram / size / size[:, None])[0] > _WELL_CONDITIONED**2:
            return cls(X, to_terms, size, np.zeros(n_terms, bool), to_terms[:, :0])

        # The Gram matrix squares the condition number, so nearly collinear terms need a QR factorisation.
        triangle = _r_factor(np.vstack(map_row_blocks(lambda rows: _r_factor(X[rows]), *X.shape)))
        rounding = 100 * np.finfo(float).eps * abs(shift) * n_rows**0.5
        kept = _independent(triangle, np.maximum(_ALIASED * size, rounding))
        if not kept.any():
            raise ValueError("Every term is zero in every row.")
        explained = np.linalg.lstsq(triangle[:, kept] / size[kept], triangle[:, ~kept])[0]
        explained[abs(explained) < _ALIASED * size[~kept]] = 0
        dependencies = to_terms[:, ~kept] - to_terms[:, kept] / size[kept] @ explained
        if np.linalg.cond(triangle[:, kept] / size[kept]) < 1 / _WELL_CONDITIONED:
            return cls(X[:, kept], to_terms[:, kept], size[kept], ~kept, dependencies)
        whitening = np.linalg.inv(_r_factor(triangle[:, kept] / size[kept])) / size[kept, None]
        return cls(
            X[:, kept] @ whitening, to_terms[:, kept] @ whitening, np.ones(kept.sum()), ~kept, dependencies
        )


def _r_factor(matrix: np.ndarray) -> Array:
    return np.linalg.qr(matrix, "r")


def _independent(columns: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Tell which columns add more than `least` to the span of the earlier ones, by Gram-Schmidt."""
    basis, kept = np.zeros_like(columns), np.zeros(len(least), bool)
    for number, column in enumerate(columns.T):
        for _ in range(2):  # the second pass removes the first one's rounding error
            column = column - basis @ (column @ basis)
        kept[number] = np.linalg.norm(column) > least[number]
        basis[:, number] = column / np.linalg.norm(column) if kept[number] else 0
    return kept
