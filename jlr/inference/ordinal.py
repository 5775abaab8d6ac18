"""Proportional odds (McCullagh 1980): logit P(y <= j) = cut_j - x . coef."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, logit

from jlr.backend.linalg import gram_of
from jlr.designs.matrix import sum_over_blocks
from jlr.inference.likelihood import Evaluation, Likelihood


@dataclass(frozen=True)
class OrdinalLikelihood(Likelihood):
    """Theta holds the coefficients and then the cut points. X has no intercept, and y numbers the levels.

    A row's probability is expit(upper) - expit(lower), for the logits at the cuts above and below its level.
    That equals expit(upper) expit(-lower) (1 - exp(lower - upper)), in which nothing cancels, and whose last
    factor depends on the cuts alone.
    """

    def start(self) -> np.ndarray:
        """Return the best model without any column or offset."""
        totals = np.bincount(self.data.y.astype(int), self.data.weight)
        return np.append(np.zeros(self.data.X.shape[1]), logit(totals.cumsum()[:-1] / totals.sum()))

    def _of_rows(self, theta: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the upper logits, minus the lower ones, and each level's indicators."""
        X, y, _, offset, loss = self.data
        cuts, level = _with_ends(theta[X.shape[1] :]), y[rows].astype(int)
        logits = X[rows] @ theta[: X.shape[1]] + (0 if offset is None else offset[rows])
        return cuts[level + 1] - logits, logits - cuts[level], level == np.arange(loss.n_classes)[:, None]

    @np.errstate(all="ignore")  # a trial step may put the cuts out of order, and is then halved
    def at(self, theta: np.ndarray) -> Evaluation:
        X, y, weight, _, _ = self.data

        def terms(rows: slice) -> np.ndarray:
            upper, lower, is_level = self._of_rows(theta, rows)
            above, below, w = expit(-upper), expit(-lower), weight[rows]
            at_upper, at_lower = w * above * (1 - above), w * below * (1 - below)
            by_cut = is_level[:-1] * at_upper + is_level[1:] * at_lower
            coupling = -by_cut @ X[rows]
            of_coef = gram_of(X[rows] * np.sqrt(at_upper + at_lower)[:, None])
            information = np.block([[of_coef, coupling.T], [coupling, np.diag(by_cut.sum(axis=1))]])
            score = (w * (below - above)) @ X[rows], is_level[:-1] @ (w * above) - is_level[1:] @ (w * below)
            return np.concatenate([[w @ (log_expit(upper) + log_expit(lower))], *score, information.ravel()])

        totals, size = sum_over_blocks(terms, X, width=4 * len(theta)), len(theta)
        loglik, score, information = totals[0], totals[1 : size + 1], totals[size + 1 :].reshape(size, size)
        widths = np.diff(np.eye(size)[X.shape[1] :], axis=0)  # maps theta to the gaps between the cuts
        inner, slope = np.bincount(y.astype(int), weight)[1:-1], 1 / np.expm1(widths @ theta)
        loglik += inner @ np.log(-np.expm1(-widths @ theta))
        information = information + (widths.T * inner * slope * (1 + slope)) @ widths
        return Evaluation(theta, loglik, loglik, score + (inner * slope) @ widths, information, information)

    def scores(self, theta: np.ndarray, rows: slice) -> np.ndarray:
        upper, lower, is_level = self._of_rows(theta, rows)
        above, below = expit(-upper), expit(-lower)
        with np.errstate(over="ignore"):
            slope = 1 / np.expm1(upper + lower)
        of_cuts = is_level[:-1] * (above + slope) - is_level[1:] * (below + slope)
        return np.hstack([(below - above)[:, None] * self.data.X[rows], of_cuts.T])


def _with_ends(cuts: np.ndarray) -> np.ndarray:
    return np.concatenate([[-np.inf], cuts, [np.inf]])
