"""A fitted model as probabilities of any rows, and the delta method for all that is made of them."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit, softmax

SEPARATED = "It depends on a separated term, which has no finite estimate."
ALIASED = "It depends on an aliased term, which the data cannot tell from others."

_ROUNDING = 1e-7


class Estimates(NamedTuple):
    """Parameters in the well-conditioned coordinates that they were fitted in, and their uncertainty."""

    theta: np.ndarray
    """Finite. Under separation it is far enough out to stand for the limit."""
    cov: np.ndarray
    to_table: np.ndarray
    """Maps theta to the table's coefficients."""
    to_logits: np.ndarray
    """(logits, terms, parameters): maps theta to each logit's coefficient for each term."""
    link: str
    """Binary, multinomial (logits against the first class), ordinal (logits of y <= j) or conditional."""
    separated: np.ndarray
    """(terms, directions) along which the coefficients have no finite estimate."""
    aliased: np.ndarray
    """(terms, aliased terms): combinations of the terms that are 0 in every row of the fit."""
    is_aliased: np.ndarray

    def standard_errors(self, gradient: np.ndarray) -> np.ndarray:
        """The delta method, for quantities with these gradients in theta along the last axis."""
        return np.sqrt(np.maximum(np.vecdot(gradient @ self.cov, gradient), 0))

    def wald(self, gradient: np.ndarray, values: np.ndarray) -> tuple[float, int]:
        """Return the joint statistic for values of 0, and its degrees of freedom. Some may be redundant."""
        if not len(values):
            return 0.0, 0
        errors = self.standard_errors(gradient)
        if not (errors > 0).all():
            return np.nan, len(values)
        scaled = gradient / errors[:, None]
        sizes, directions = np.linalg.eigh(scaled @ self.cov @ scaled.T)
        is_kept, z = sizes > 1e-12 * sizes[-1], (values / errors) @ directions
        df = int(np.linalg.matrix_rank(scaled * np.sqrt(self.cov.diagonal())))
        is_sound = is_kept.sum() == df and (abs(z[~is_kept]) <= 1e-5 * (1 + abs(z).max())).all()
        return float((z[is_kept] ** 2 / sizes[is_kept]).sum()) if is_sound else np.nan, df

    def logits(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        """Return shape (n, logits)."""
        logits = X @ (self.to_logits @ self.theta).T
        if offset is None:
            return logits
        if self.link == "multinomial":
            return logits + offset[:, 1:] - offset[:, :1]
        return logits + (-1 if self.link == "ordinal" else 1) * offset[:, None]

    def probabilities(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        """Return each class's, (n, k), or for a binary model the positive class's, (n, 1)."""
        logits = self.logits(X, offset)
        if self.link == "multinomial":
            return softmax(np.pad(logits, ((0, 0), (1, 0))), axis=1)
        return np.diff(expit(logits), prepend=0, append=1) if self.link == "ordinal" else expit(logits)

    def slopes(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        """Return the probabilities' derivatives in the logits, (n, classes, logits)."""
        if self.link == "multinomial":
            h = self.probabilities(X, offset)
            return h[:, :, None] * (np.eye(h.shape[1])[:, 1:] - h[:, None, 1:])
        logits = self.logits(X, offset)
        signs = np.diff(np.eye(logits.shape[1]), axis=0, prepend=0, append=0) if self.link == "ordinal" else 1
        return (expit(logits) * expit(-logits))[:, None] * signs

    def weighted_sum(self, X: np.ndarray, offset: np.ndarray | None, weight: np.ndarray) -> np.ndarray:
        """Return for each class the sum of weight times probability, followed by its gradient in theta."""
        by_term = np.tensordot(self.slopes(X, offset) * weight[:, None, None], X, (0, 0))
        return np.column_stack(
            [weight @ self.probabilities(X, offset), np.tensordot(by_term, self.to_logits)]
        )

    def row_errors(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        """Return the standard error of each probability."""
        size = max(1, (1 << 20) // (len(self.to_logits) * len(self.theta)))
        parts = [np.empty((0, self.probabilities(X[:0], None).shape[1]))]
        for rows in (slice(first, first + size) for first in range(0, len(X), size)):
            slopes = self.slopes(X[rows], None if offset is None else offset[rows])
            parts.append(self.standard_errors(slopes @ (X[rows] @ self.to_logits).swapaxes(0, 1)))
        return np.concatenate(parts)

    def reasons(self, X: np.ndarray, observed: np.ndarray | None = None) -> np.ndarray:
        """Return why each row's probability has no estimate, or "".

        Rows that differ from `observed` ones only in other terms keep the limits that those have.
        """
        change = X if observed is None else X - observed
        is_aliased = _has_part(X, self.aliased) & change[:, self.is_aliased].any(axis=1)
        is_separated = _has_part(X, self.separated) & _has_part(change, self.separated)
        return np.array(["", ALIASED, SEPARATED], object)[np.maximum(is_aliased, 2 * is_separated)]


def _has_part(X: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return (abs(X @ directions) > _ROUNDING * (abs(X) @ abs(directions))).any(axis=1)


def two_sided(z: np.ndarray) -> np.ndarray:
    return chdtrc(1, z * z)
