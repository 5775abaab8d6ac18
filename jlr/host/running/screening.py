"""L1 fits on wide data, solved on a working set of columns and then checked against all of them."""

import math

import jax
import numpy as np

from jlr.host.planning.chunks import sigmas_per_call
from jlr.host.planning.shape import Shape
from jlr.host.running.runner import Runner, refuse_cells
from jlr.host.running.schedule import interpolate, spread_first
from jlr.host.running.settings import Folds, Settings
from jlr.maths.arrays import Array, join_lanes, take_lanes
from jlr.maths.design import unpack
from jlr.maths.matrix import is_sparse, times_rows
from jlr.maths.penalty import Bounds, ElasticNet
from jlr.maths.row_blocks import map_row_blocks
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution

_FEW = 0.06  # as a share of the set: so few columns left outside end the scouting
_N_SCOUTS = 8
_SCOUTING_TOL = 3e-2
_CHECKED_CELLS = 1 << 22  # lanes x rows or columns at a time
_ROUNDS_TO_DOUBLE = 12  # a set that has not settled by then grows, so that the search must end


def first_size(shape: Shape) -> int:
    """Return the size of the first working set. Each size compiles a program, so it is generous."""
    if shape.n_stored is not None:
        return 4096
    # A lasso uses at most as many columns as there are rows, and a path somewhat more.
    return 128 if shape.all_rows <= 128 else min(1024, 256 * math.ceil(1.5 * shape.all_rows / 256))


class Screening:
    """Fits one fold. A few sigmas spread over the grid scout for the columns that all of them will need."""

    def __init__(self, data: Rows, penalty: ElasticNet, settings: Settings) -> None:
        self.data = Rows(data.X, *jax.tree.map(np.asarray, tuple(data[1:])))
        self.penalty, self.bounds, self.tol = jax.tree.map(
            np.asarray, (penalty, settings.bounds, settings.tol)
        )
        self.settings, self.options = settings, settings.options
        self.shape = Shape.of(data, settings.precision)
        self.size = first_size(self.shape)
        self.is_kept = self.penalty.l1 == 0
        if self.options.bounds is not None:
            self.is_kept |= _in_use(np.clip(0, *self.bounds))

    def solve(self, sigmas: np.ndarray, start: np.ndarray) -> Solution:
        """Return lanes (s,), from a start of shape (1 or s, ..., d + 1)."""
        columns = np.flatnonzero(_in_use(start[..., :-1]))
        theta = start[..., np.append(columns, -1)]
        n_lanes = sigmas_per_call(
            self.shape._replace(n_columns=self.size), self.settings.request, len(sigmas)
        )
        n_scouts = n_lanes if n_lanes < 2 * _N_SCOUTS else _N_SCOUTS  # another count compiles another program
        scouts = spread_first(sigmas, n_scouts)[:n_scouts]
        is_cold = len(start) == 1
        # Only the order of the pressures matters here, so a lone start needs only one lane.
        pressure, _ = self._check(
            columns, *((theta, sigmas[:1]) if is_cold else (theta[scouts], sigmas[scouts]))
        )
        if is_cold:
            theta = np.repeat(theta, n_scouts, axis=0)
            tol = np.maximum(self.tol, _SCOUTING_TOL)
            for n_round in range(1, self.shape.n_columns):
                columns, theta = self._renew(columns, theta, pressure, n_round)
                theta = self._solve_on(columns, sigmas[scouts], theta, n_scouts, tol).theta
                pressure, _ = self._check(columns, theta, sigmas[scouts])
                if (np.delete(pressure, columns) > 1).sum() <= _FEW * self.size:  # the next set takes them in
                    break
            (theta,) = interpolate(sigmas[scouts], theta[None], sigmas)
        return self._finish(columns, theta, pressure, sigmas, n_lanes)

    def _finish(
        self, columns: np.ndarray, theta: np.ndarray, pressure: np.ndarray, sigmas: np.ndarray, n_lanes: int
    ) -> Solution:
        """Solve every lane, and again those that some column outside the set would improve."""
        whole = np.zeros((*theta.shape[:-1], self.shape.n_columns + 1))
        pending, n_iter = np.arange(len(sigmas)), np.zeros(len(sigmas), np.int32)
        parts: list[Solution] = []
        order = []
        while pending.size:
            columns, theta = self._renew(columns, theta, pressure, len(parts) + 1)
            solution = self._solve_on(columns, sigmas[pending], theta, n_lanes, self.tol)
            n_iter[pending] += solution.n_iter
            pressure, violated = self._check(columns, solution.theta, sigmas[pending])
            for lane, values in zip(pending[~violated], solution.theta[~violated], strict=True):
                whole[lane][..., np.append(columns, -1)] = values
            parts.append(take_lanes(solution._replace(theta=None), ~violated))
            order.append(pending[~violated])
            pending, theta = pending[violated], solution.theta[violated]
        result = take_lanes(join_lanes(parts, axis=0), np.argsort(np.concatenate(order)))
        return result._replace(theta=whole, n_iter=n_iter)

    def _renew(
        self, columns: np.ndarray, theta: np.ndarray, pressure: np.ndarray, n_round: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep the columns in use, and fill the set with those that press hardest to leave zero."""
        used = _in_use(theta[..., :-1])
        n_columns, pressure = len(pressure), pressure.copy()
        pressure[columns[used]] = np.inf
        self.size *= 1 if n_round % _ROUNDS_TO_DOUBLE else 2
        while self.size < 1.2 * np.isinf(pressure).sum():
            self.size *= 2
        if 2 * self.size > n_columns:
            chosen = np.arange(n_columns)
        else:
            chosen = np.sort(np.argpartition(pressure, -self.size)[-self.size :])
        moved = np.zeros((*theta.shape[:-1], len(chosen) + 1))
        moved[..., np.append(np.searchsorted(chosen, columns[used]), -1)] = theta[..., np.append(used, True)]
        return chosen, moved

    def _solve_on(
        self, columns: np.ndarray, sigmas: np.ndarray, theta: np.ndarray, n_lanes: int, tol: Array
    ) -> Solution:
        bounds = Bounds(*(side[..., columns] for side in self.bounds))
        data = self._only(columns)
        runner = Runner(
            data, self.settings._replace(bounds=bounds, tol=tol), Shape.of(data, self.settings.precision)
        )
        folds = Folds(self.data.weight[None], ElasticNet(*(part[None, columns] for part in self.penalty)))
        return take_lanes(runner.solve(folds, sigmas, theta[None], n_lanes), 0)

    def _only(self, columns: np.ndarray) -> Rows:
        X = self.data.X
        if len(columns) == X.shape[1]:
            return self.data
        return self.data._replace(X=X[:, columns] if is_sparse(X) else X.take(columns, axis=1))

    def _check(
        self, columns: np.ndarray, theta: np.ndarray, sigmas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's largest |gradient| / L1 term, and which lanes exceed 1 outside the set."""
        data, (n_rows, n_columns) = self._only(columns), self.data.X.shape
        inverse_l1 = np.divide(1, self.penalty.l1, np.zeros(n_columns), where=self.penalty.l1 > 0)
        outside = np.ones(n_columns, bool)
        outside[columns] = False
        in_blocks = isinstance(data.X, np.ndarray)
        size = max(
            1, _CHECKED_CELLS // (data.family.n_classes * (n_rows if in_blocks else n_rows + n_columns))
        )
        pressure, violated = np.zeros(n_columns), np.zeros(len(sigmas), bool)

        for lanes in (slice(first, first + size) for first in range(0, len(sigmas), size)):
            pull = self._pull(data, theta[lanes], sigmas[lanes])

            def check_block(block: slice, pull: np.ndarray = pull) -> np.ndarray:
                push = np.asarray(times_rows(pull, self.data.X[:, block] if in_blocks else self.data.X))
                if self.options.bounds is not None:
                    push = push * np.where(
                        push > 0, self.bounds.upper[..., block] > 0, self.bounds.lower[..., block] < 0
                    )
                push = push.reshape(len(pull), -1, push.shape[-1])
                largest = np.maximum(push.max(axis=(0, 1)), -push.min(axis=(0, 1))) * inverse_l1[block]
                pressure[block] = np.maximum(pressure[block], largest)
                suspects = np.flatnonzero(outside[block] & (largest > 1))
                return (abs(push[..., suspects]) * inverse_l1[block][suspects] > 1).any(axis=(1, 2))

            found = (
                map_row_blocks(check_block, n_columns, n_rows + 3 * pull.size // n_rows)
                if in_blocks
                else [check_block(slice(None))]
            )
            violated[lanes] = np.any(found, axis=0)
        if not np.isfinite(pressure).all():
            refuse_cells(self.data, self.settings.precision.dtype)
        return np.where(self.is_kept, np.inf, pressure), violated

    def _pull(self, data: Rows, theta: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
        """Return the row values whose product with X is minus the gradient, over sigma."""
        with np.errstate(all="ignore"):
            pull = data.weight * data.family.misfit(
                np.asarray(data.logits(unpack(theta), slice(None))), data.y
            )
        if self.options.fit_intercept:  # or a column's mean would magnify the intercept's rounding error
            pull -= data.weight * pull.sum(axis=-1, keepdims=True)
        return pull / sigmas.reshape(-1, *[1] * (pull.ndim - 1))


def _in_use(coef: np.ndarray) -> Array:
    return coef.any(axis=tuple(range(coef.ndim - 1)))
