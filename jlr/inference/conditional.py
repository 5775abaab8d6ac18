"""Conditional logit: the probability of each stratum's cases, given how many they are.

Its denominator adds up over all ways to choose the cases. The recurrence of Gail, Lubin and Rubinstein (1981)
finds that in rows x cases steps. Here it runs in logarithms, so that nothing overflows, and for many strata
at once.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlr.backend.linalg import gram_of
from jlr.backend.threads import map_tasks
from jlr.inference.likelihood import Evaluation, Likelihood
from jlr.model.objective import Rows

_NEVER = -1e300  # the logarithm of 0, on which differences stay finite
_BATCH_CELLS = 1 << 19
_MOST_STATES = 1 << 27  # rows x cases of one stratum


class Batch(NamedTuple):
    """Strata of about one size. Row j of each lies along the first axis, so steps run over long vectors."""

    rows: np.ndarray
    """(size, strata), with -1 for padding."""
    sign: np.ndarray
    """-1 where the controls are fewer. They then play the cases' part, under negated columns."""
    n_chosen: np.ndarray
    X: np.ndarray


def informative_rows(strata: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mark the rows of the strata that have both outcomes."""
    n_cases, sizes = np.bincount(strata, y), np.bincount(strata)
    return ((n_cases > 0) & (n_cases < sizes))[strata]


def within_strata(X: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Measure each row from one row of its stratum. A term that no stratum varies becomes exact zeros."""
    one_of_each = np.empty(strata.max() + 1, int)
    one_of_each[strata] = np.arange(len(strata))
    return X - X[one_of_each[strata]]


@dataclass(frozen=True)
class ConditionalLikelihood(Likelihood):
    batches: tuple[Batch, ...] = ()

    @classmethod
    def of(cls, data: Rows, strata: np.ndarray) -> "ConditionalLikelihood":
        """Strata are numbered from 0, and each has both outcomes."""
        sizes, n_cases = np.bincount(strata), np.bincount(strata, data.y).astype(int)
        n_chosen, firsts = np.minimum(n_cases, sizes - n_cases), sizes.cumsum() - sizes
        if (sizes * n_chosen).max() > _MOST_STATES:
            raise ValueError(
                f"A stratum of {sizes[(sizes * n_chosen).argmax()]:,} rows is too large for the exact "
                "likelihood. Strata so large lose nothing as an ordinary term, C(stratum)."
            )
        order, batches = np.argsort(strata, kind="stable"), []
        kinds = np.ceil(2 * np.log2(sizes)) * 64 + np.ceil(np.log2(n_chosen))
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            size = sizes[alike].max()
            n_cells = len(alike) * size * (n_chosen[alike].max() + data.X.shape[1])
            for part in np.array_split(alike, min(len(alike), n_cells // _BATCH_CELLS + 1)):
                place = np.arange(size)[:, None]
                rows = np.where(place < sizes[part], order.take(firsts[part] + place, mode="clip"), -1)
                sign = np.where(n_chosen[part] == n_cases[part], 1.0, -1.0)
                batches.append(Batch(rows, sign, n_chosen[part], data.X[rows] * sign[:, None]))
        return cls(data, batches=tuple(batches))

    def start(self) -> np.ndarray:
        return np.zeros(self.data.X.shape[1])

    def _of_batch(self, theta: np.ndarray, batch: Batch) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log-likelihood, whether each row is chosen less its chance, and the information."""
        _, y, _, offset, _ = self.data
        is_row = batch.rows >= 0
        is_chosen = is_row & ((y[batch.rows] == 1) == (batch.sign > 0))
        logits = batch.X @ theta + (0 if offset is None else batch.sign * offset[batch.rows])
        logits = np.where(is_row, logits, _NEVER)
        moments = _choosing_one if batch.n_chosen.max() == 1 else _choosing_several
        log_total, chance, information = moments(logits, batch)
        return (np.where(is_chosen, logits, 0).sum(axis=0) - log_total).sum(), is_chosen - chance, information

    def at(self, theta: np.ndarray) -> Evaluation:
        def terms(batch: Batch) -> tuple[float, np.ndarray, np.ndarray]:
            loglik, residual, information = self._of_batch(theta, batch)
            return loglik, residual.ravel() @ batch.X.reshape(residual.size, -1), information

        parts = map_tasks(terms, self.batches, self.batches[0].X.size)
        loglik, score, information = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        return Evaluation(theta, loglik, loglik, score, information, information)

    def scores(self, theta: np.ndarray, rows: slice) -> np.ndarray:
        """Only their sums over whole strata mean anything."""
        residual = np.empty(len(self.data.y) + 1)  # the last is for the padding
        for batch in self.batches:
            residual[batch.rows] = batch.sign * self._of_batch(theta, batch)[1]
        return residual[:-1][rows, None] * self.data.X[rows]


def _choosing_one(logits: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log of each denominator, each row's chance of being chosen, and the information."""
    top = logits.max(axis=0)
    odds = np.exp(logits - top)
    chance = odds / odds.sum(axis=0)
    deviation = batch.X - np.einsum("js,jsd->sd", chance, batch.X)
    deviation *= np.sqrt(chance)[..., None]
    return top + np.log(odds.sum(axis=0)), chance, gram_of(deviation.reshape(chance.size, -1))


def _choosing_several(logits: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same, by a walk over the rows whose state is how many have been chosen so far."""
    (size, n_strata), n_states = logits.shape, batch.n_chosen.max() + 1
    # ahead[j, c] adds up the ways to complete the choice from row j on, if c rows were chosen before it.
    ahead = np.full((size + 1, n_states + 1, n_strata), _NEVER)
    ahead[size, batch.n_chosen, np.arange(n_strata)] = 0
    for j in reversed(range(size)):
        ahead[j, :-1] = np.logaddexp(ahead[j + 1, :-1], logits[j] + ahead[j + 1, 1:])

    is_row = batch.rows[..., None] >= 0
    X = batch.X - (batch.X * is_row).sum(axis=0) / is_row.sum(axis=0)
    # The chance of each state, and that times the mean sum of the rows chosen on the way to it.
    state, total = np.zeros((n_states, n_strata)), np.zeros((n_states, *X.shape[1:]))
    state[0], chance, earlier = 1, np.empty_like(logits), np.empty_like(X)
    for j in range(size):
        takes = np.exp(np.minimum(logits[j] + ahead[j + 1, 1:] - ahead[j, :-1], 0))
        moved, carried = state * takes, total * takes[..., None]
        chance[j], earlier[j] = moved.sum(axis=0), carried.sum(axis=0)
        state, total = state - moved, total - carried
        state[1:] += moved[:-1]
        total[1:] += carried[:-1] + moved[:-1, :, None] * X[j]
    flat = X.reshape(chance.size, -1)
    half = flat.T @ (earlier.reshape(flat.shape) + chance.reshape(-1, 1) * flat / 2)
    return ahead[0, 0], chance, half + half.T - gram_of(total.sum(axis=0))
