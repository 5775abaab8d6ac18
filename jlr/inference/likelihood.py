"""The log-likelihood with its score and information, with or without Firth's penalty, and its maximum."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlr.backend.linalg import gram_of
from jlr.designs.matrix import sum_over_blocks
from jlr.model.objective import Params, Rows

_SETTLED = 1e-18  # twice the gain per unit of weight: the step then moves the logits by about 1e-9
_MOST_STEPS = 500
_CHEAP_CELLS = 1 << 20


class Evaluation(NamedTuple):
    """At flat parameters: the coefficients of each class but the first."""

    theta: np.ndarray
    loglik: float
    value: float
    """What is maximised: `loglik`, plus Firth's penalty."""
    score: np.ndarray
    """The gradient of `value`."""
    information: np.ndarray
    bend: np.ndarray
    """Roughly minus the Hessian of `value`."""


@dataclass(frozen=True)
class Likelihood:
    """Of a binary or a multinomial model. Other models replace `at` and `scores`."""

    data: Rows
    """Any intercept is a column of X, and the weights are as given."""
    firth: bool = False

    def params(self, theta: np.ndarray) -> Params:
        if self.data.loss.n_classes == 2:
            return Params(theta, np.zeros(()))
        coef = np.pad(theta.reshape(-1, self.data.X.shape[1]), ((1, 0), (0, 0)))
        return Params(coef, np.zeros(len(coef)))

    def scores(self, theta: np.ndarray, rows: slice) -> np.ndarray:
        """Return the gradient of each row's log-likelihood, without its weight."""
        residual = self.data.loss.residual(self.data.logits(self.params(theta), rows), self.data.y[rows])
        residual = residual[1:] if residual.ndim > 1 else residual[None]
        return (residual.T[:, :, None] * self.data.X[rows, None]).reshape(-1, len(theta))

    def at(self, theta: np.ndarray) -> Evaluation:
        X, y, weight, _, loss = data = self.data
        params, size = self.params(theta), len(theta)

        def terms(rows: slice) -> np.ndarray:
            logits, row_weight = data.logits(params, rows), weight[rows]
            curvature = np.atleast_2d(loss.curvature(logits, y[rows]) * row_weight)
            residual = np.atleast_2d(loss.residual(logits, y[rows]) * row_weight)
            if loss.n_classes > 2:
                curvature, residual = curvature[1:], residual[1:]
                by_class = (loss.probability(logits)[1:] * row_weight**0.5).T[:, :, None] * X[rows, None]
                information = -gram_of(by_class.reshape(len(row_weight), -1))
            else:
                information = np.empty((size, size))
            for first, of_class in zip(range(0, size, X.shape[1]), curvature, strict=True):
                block = slice(first, first + X.shape[1])
                information[block, block] = gram_of(X[rows] * of_class[:, None] ** 0.5)
            loglik = -row_weight @ loss.value(logits, y[rows])
            return np.concatenate([[loglik], (residual @ X[rows]).ravel(), information.ravel()])

        totals = sum_over_blocks(terms, X, width=3 * size)
        loglik, score, information = totals[0], totals[1 : size + 1], totals[size + 1 :].reshape(size, size)
        plain = Evaluation(theta, loglik, loglik, score, information, information)
        return self._with_jeffreys_prior(plain) if self.firth else plain

    def _with_jeffreys_prior(self, plain: Evaluation) -> Evaluation:
        """Half the log determinant of the information acts like half of each row's leverage in each class."""
        X, y, weight, _, loss = data = self.data
        params, covariance = self.params(plain.theta), inverse(plain.information)

        def terms(rows: slice) -> np.ndarray:
            logits = data.logits(params, rows)
            curvature = loss.curvature(logits, y[rows])
            leverage = weight[rows] * curvature * np.vecdot(X[rows] @ covariance, X[rows])
            pull = leverage * (0.5 - loss.probability(logits))
            return np.vstack([pull @ X[rows], (X[rows].T * leverage * curvature) @ X[rows]])

        totals = sum_over_blocks(terms, X, width=2 * X.shape[1])
        with np.errstate(divide="ignore"):  # a trial step may leave no information
            sign, log_determinant = np.linalg.slogdet(plain.information)
        value = plain.loglik + log_determinant / 2 if sign > 0 else -np.inf
        return plain._replace(value=value, score=plain.score + totals[0], bend=plain.information + totals[1:])

    def maximise(self, theta: np.ndarray, basis: np.ndarray) -> Evaluation:
        for n_steps, best in enumerate(self.climb(theta, basis)):  # noqa: B007
            if n_steps > _MOST_STEPS:
                raise ValueError(
                    f"The likelihood's maximum was not reached in {_MOST_STEPS} steps. Use fewer terms."
                )
        return best

    def climb(self, theta: np.ndarray, basis: np.ndarray) -> Iterator[Evaluation]:
        """Yield the points that Newton's method visits from theta, along the columns of the basis only."""
        here, settled = self.at(theta), _SETTLED * self.data.weight.sum()
        while True:
            yield here
            step = inverse(here.bend, basis) @ here.score
            gain = here.score @ step
            if not gain > settled:
                is_cheap = self.data.X.size <= _CHEAP_CELLS  # else the information keeps that small error
                yield self.at(here.theta + step) if is_cheap else here._replace(theta=here.theta + step)
                return
            for share in 0.5 ** np.arange(60):
                there = self.at(here.theta + share * step)
                if there.value >= here.value - 1e-13 * abs(here.value):
                    break
            if share * gain <= settled or not (there.value > here.value or there.score @ step < gain):
                return  # rounding error has taken over
            # Firth's `bend` can far overrate the curvature. A secant then finds the step's length.
            if self.firth and share == 1 and (slope := there.score @ step) > 0.7 * gain:
                further = self.at(here.theta + gain / max(gain - slope, gain / 100) * step)
                there = further if further.value > there.value else there
            here = there


@np.errstate(over="ignore")  # a separated term has no information, and an infinite variance
def inverse(matrix: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
    """Invert a positive matrix, within the span of a basis."""
    if basis is not None:
        return basis @ inverse(basis.T @ matrix @ basis) @ basis.T
    size = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    return np.linalg.pinv(matrix / size / size[:, None], rtol=1e-15, hermitian=True) / size / size[:, None]
