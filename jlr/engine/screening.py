"""L1 fits on wide data, solved on a working set of columns and then checked against all of them.

The check is of the KKT conditions, as in glmnet's strong rules (Tibshirani et al. 2012): a coefficient may
stay at zero only while its gradient is no larger than its L1 term.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jlr.backend.arrays import Array, join_lanes, take_lanes, tree_map
from jlr.backend.threads import map_row_blocks
from jlr.designs.matrix import is_sparse, times_rows
from jlr.engine import thresholds
from jlr.engine.executor import Executor, Folds, log, refuse_cells
from jlr.engine.lane_counts import sigmas_per_run
from jlr.engine.starts import interpolate, spread_first
from jlr.model.objective import Rows, unpack
from jlr.penalties.l1_box import Bounds
from jlr.solvers.loop import Solution
from jlr.solvers.stopping import STARTING_TOL

_CHECKED_CELLS = 1 << 22  # lanes x rows or columns at a time


class KKTViolation(NamedTuple):
    of_columns: np.ndarray
    """Each column's largest |gradient| / L1 term, in any lane."""
    is_violated: np.ndarray
    """Whether that exceeds 1 for a column outside the set, for each lane."""


class KKTChecker(NamedTuple):
    """All columns of one fold. Its arrays are NumPy's or SciPy's, but for an X on an accelerator."""

    data: Rows
    l1: np.ndarray
    bounds: Bounds | None
    fit_intercept: bool

    def check(self, columns: np.ndarray, chosen: Rows, theta: np.ndarray, sigmas: np.ndarray) -> KKTViolation:
        """`theta` is for the numbered `columns`, which are those of `chosen`."""
        X, (n_rows, n_columns) = self.data.X, self.data.X.shape
        is_outside = np.ones(n_columns, bool)
        is_outside[columns] = False
        in_blocks = isinstance(X, np.ndarray)
        lane_cells = self.data.loss.n_classes * (n_rows if in_blocks else n_rows + n_columns)
        size, parts = max(1, _CHECKED_CELLS // lane_cells), []
        for first in range(0, len(sigmas), size):
            residuals = self._scaled_residuals(
                chosen, theta[first : first + size], sigmas[first : first + size]
            )
            of_block = partial(self._of_block, residuals, is_outside)
            column_cells = n_rows + 3 * residuals.size // n_rows
            blocks = (
                map_row_blocks(of_block, n_columns, column_cells) if in_blocks else [of_block(slice(None))]
            )
            of_columns, is_violated = zip(*blocks, strict=True)
            parts.append(KKTViolation(np.concatenate(of_columns), np.any(is_violated, axis=0)))
        of_columns, is_violated = zip(*parts, strict=True)
        return KKTViolation(np.max(of_columns, axis=0), np.concatenate(is_violated))

    def _scaled_residuals(self, data: Rows, theta: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
        """Return the row values whose product with X is minus the gradient, over sigma."""
        logits = np.asarray(data.logits(unpack(theta), slice(None)))
        residuals = data.weight * data.loss.residual(logits, data.y)
        if self.fit_intercept:  # or a column's mean would magnify the intercept's rounding error
            residuals -= data.weight * residuals.sum(axis=-1, keepdims=True)
        return residuals / sigmas.reshape(-1, *[1] * (residuals.ndim - 1))

    def _of_block(self, residuals: np.ndarray, is_outside: np.ndarray, block: slice) -> KKTViolation:
        X, l1 = self.data.X if block == slice(None) else self.data.X[:, block], self.l1[block]
        descent = np.asarray(times_rows(residuals, X))
        if self.bounds is not None:
            lower, upper = take_lanes(self.bounds, np.s_[..., block])
            descent = descent * np.where(descent > 0, upper > 0, lower < 0)
        descent = descent.reshape(len(residuals), -1, len(l1))
        inverse_l1 = np.divide(1, l1, np.zeros(len(l1)), where=l1 > 0)
        largest = np.maximum(descent.max(axis=(0, 1)), -descent.min(axis=(0, 1))) * inverse_l1
        suspects = np.flatnonzero(is_outside[block] & (largest > 1))
        return KKTViolation(
            largest, (abs(descent[..., suspects]) * inverse_l1[suspects] > 1).any(axis=(1, 2))
        )


def solve_screened(executor: Executor, folds: Folds, sigmas: Array, start: Array, size: int) -> Solution:
    """Return lanes (f, s), starting on a set of `size` columns."""
    log.debug("Screening starts on a working set of %d columns.", size)
    parts = [
        Screening(executor, take_lanes(folds, fold), size).solve(np.asarray(sigmas), np.asarray(theta))
        for fold, theta in enumerate(start)
    ]
    return tree_map(lambda *leaves: np.stack(leaves) if len(leaves) > 1 else leaves[0][None], *parts)


class _WorkingSet(NamedTuple):
    columns: np.ndarray
    data: Rows
    """With only those columns."""


class Screening:
    """Fits one fold. A few sigmas spread over the grid scout for the columns that all of them will need."""

    def __init__(self, executor: Executor, fold: Folds, size: int) -> None:
        weight, penalty, self.shares = fold
        data, options = executor.data._replace(weight=weight), executor.options
        self.data = Rows(data.X, *tree_map(np.asarray, tuple(data[1:])))
        self.penalty, self.bounds, self.tol = tree_map(np.asarray, (penalty, executor.bounds, executor.tol))
        self.executor, self.shape, self.size = executor, executor.shape, size
        self.is_kept = (self.penalty.l1 == 0) | _in_use(np.clip(0, *self.bounds))
        limits = None if options.bounds is None else self.bounds
        self.checker = KKTChecker(self.data, self.penalty.l1, limits, options.fit_intercept)

    def solve(self, sigmas: np.ndarray, start: np.ndarray) -> Solution:
        """Return lanes (s,), from a start of shape (1 or s, ..., d + 1)."""
        chosen = self._only(np.flatnonzero(_in_use(start[..., :-1])))
        theta = start[..., np.append(chosen.columns, -1)]
        sizes = sigmas_per_run(self.shape._replace(n_columns=self.size), self.executor.request(sigmas))
        # Another count compiles another program.
        n_scouts = sizes[0] if sizes[0] < 2 * thresholds.N_SCOUTS else thresholds.N_SCOUTS
        scouts = spread_first(sigmas, n_scouts)[:n_scouts]
        if len(start) > 1:
            violation, _ = self._violation(chosen, theta[scouts], sigmas[scouts])
        else:
            chosen, theta, violation = self._scout(chosen, theta, sigmas[scouts])
            (theta,) = interpolate(sigmas[scouts], theta[None], sigmas)
        return self._finish(chosen, theta, violation, sigmas, sizes)

    def _scout(
        self, chosen: _WorkingSet, start: np.ndarray, sigmas: np.ndarray
    ) -> tuple[_WorkingSet, np.ndarray, np.ndarray]:
        """Return a set that lacks few columns, the sigmas' rough models on it, and the KKT violations."""
        violation, _ = self._violation(chosen, start, sigmas[:1])  # only their order matters
        theta, tol = np.repeat(start, len(sigmas), axis=0), np.maximum(self.tol, STARTING_TOL)
        for n_round in range(1, self.shape.n_columns):
            chosen, theta = self._renew(chosen, theta, violation, n_round)
            theta = self._solve_on(chosen, sigmas, theta, (len(sigmas), len(sigmas)), tol).theta
            violation, _ = self._violation(chosen, theta, sigmas)
            if (np.delete(violation, chosen.columns) > 1).sum() <= thresholds.FEW_OUTSIDE * self.size:
                break
        return chosen, theta, violation

    def _finish(
        self,
        chosen: _WorkingSet,
        theta: np.ndarray,
        violation: np.ndarray,
        sigmas: np.ndarray,
        sizes: tuple[int, int],
    ) -> Solution:
        """Solve every lane, and again those that some column outside the set would improve."""
        whole = np.zeros((*theta.shape[:-1], self.shape.n_columns + 1))
        pending, n_iter = np.arange(len(sigmas)), np.zeros(len(sigmas), np.int32)
        parts: list[Solution] = []
        order = []
        while pending.size:
            chosen, theta = self._renew(chosen, theta, violation, len(parts) + 1)
            solution = self._solve_on(chosen, sigmas[pending], theta, sizes, self.tol)
            n_iter[pending] += solution.n_iter
            violation, is_violated = self._violation(chosen, solution.theta, sigmas[pending])
            done, places = pending[~is_violated], np.append(chosen.columns, -1)
            for lane, values in zip(done, solution.theta[~is_violated], strict=True):
                whole[lane][..., places] = values
            parts.append(take_lanes(solution._replace(theta=None), ~is_violated))
            order.append(done)
            pending, theta = pending[is_violated], solution.theta[is_violated]
        result = take_lanes(join_lanes(parts, axis=0), np.argsort(np.concatenate(order)))
        return result._replace(theta=whole, n_iter=n_iter)

    def _renew(
        self, old: _WorkingSet, theta: np.ndarray, violation: np.ndarray, n_round: int
    ) -> tuple[_WorkingSet, np.ndarray]:
        """Keep the columns in use, and fill the set with those that violate their KKT conditions most."""
        is_used, violation = _in_use(theta[..., :-1]), violation.copy()
        used = old.columns[is_used]
        violation[used] = np.inf
        if n_round % thresholds.ROUNDS_TO_DOUBLE == 0:
            self.size *= 2
        while self.size < 1.2 * np.isinf(violation).sum():
            self.size *= 2
        if 2 * self.size > len(violation):
            columns = np.arange(len(violation))
        else:
            columns = np.sort(np.argpartition(violation, -self.size)[-self.size :])
        moved = np.zeros((*theta.shape[:-1], len(columns) + 1))
        moved[..., np.append(np.searchsorted(columns, used), -1)] = theta[..., np.append(is_used, True)]
        return self._only(columns), moved

    def _only(self, columns: np.ndarray) -> _WorkingSet:
        X = self.data.X
        if is_sparse(X) and not len(columns):  # SciPy would make a pass
            X = type(X)((X.shape[0], 0))
        elif len(columns) < X.shape[1]:
            # `take` is faster, but would first copy all of an X that is not stored by rows.
            is_by_rows = isinstance(X, np.ndarray) and X.flags.c_contiguous
            X = X.take(columns, axis=1) if is_by_rows else X[:, columns]
        return _WorkingSet(columns, self.data._replace(X=X))

    def _solve_on(
        self, chosen: _WorkingSet, sigmas: np.ndarray, theta: np.ndarray, sizes: tuple[int, int], tol: Array
    ) -> Solution:
        by_column = self.bounds, self.penalty, np.asarray(self.executor.penalty_factor)
        bounds, penalty, factor = take_lanes(by_column, np.s_[..., chosen.columns])
        executor = replace(self.executor, data=chosen.data, bounds=bounds, tol=tol, penalty_factor=factor)
        folds = take_lanes(Folds(self.data.weight, penalty, self.shares), None)
        return take_lanes(executor.solve(folds, sigmas, theta[None], sizes), 0)

    def _violation(self, chosen: _WorkingSet, theta: np.ndarray, sigmas: np.ndarray) -> KKTViolation:
        found = self.checker.check(*chosen, theta, sigmas)
        if not np.isfinite(found.of_columns).all():
            refuse_cells(self.data, self.executor.placement.dtype)
        return found._replace(of_columns=np.where(self.is_kept, np.inf, found.of_columns))


def _in_use(coef: np.ndarray) -> Array:
    return coef.any(axis=tuple(range(coef.ndim - 1)))
