"""L1 fits on wide data, solved on a working set of columns and then checked against all of them."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jlr.host.planning.chunks import sigmas_per_call
from jlr.host.planning.shape import Shape
from jlr.host.running.pressure import Gauge, Pressure
from jlr.host.running.runner import Runner, refuse_cells
from jlr.host.running.schedule import interpolate, spread_first
from jlr.host.running.settings import Folds, Settings
from jlr.maths.arrays import Array, join_lanes, take_lanes
from jlr.maths.matrix import is_sparse
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.stopping import STARTING_TOL

_FEW = 0.06  # as a share of the set: so few columns left outside end the scouting
_N_SCOUTS = 8

_ROUNDS_TO_DOUBLE = 12  # a set that has not settled by then grows, so that the search must end


def first_size(shape: Shape) -> int:
    """Return the size of the first working set. Each size compiles a program, so it is generous."""
    if shape.n_stored is not None:
        return 4096
    # A lasso uses at most as many columns as there are rows, and a path somewhat more.
    return 128 if shape.all_rows <= 128 else min(1024, 256 * math.ceil(1.5 * shape.all_rows / 256))


class _WorkingSet(NamedTuple):
    columns: np.ndarray
    data: Rows
    """With only those columns."""


class Screening:
    """Fits one fold. A few sigmas spread over the grid scout for the columns that all of them will need."""

    def __init__(self, data: Rows, penalty: ElasticNet, settings: Settings) -> None:
        self.data = Rows(data.X, *jax.tree.map(np.asarray, tuple(data[1:])))
        self.penalty, bounds, tol = jax.tree.map(np.asarray, (penalty, settings.bounds, settings.tol))
        self.settings = settings._replace(bounds=bounds, tol=tol)
        self.shape = Shape.of(data, settings.precision)
        self.size = first_size(self.shape)
        self.is_kept = (self.penalty.l1 == 0) | _in_use(np.clip(0, *bounds))
        limits = None if settings.options.bounds is None else bounds
        self.gauge = Gauge(self.data, self.penalty.l1, limits, settings.options.fit_intercept)

    def solve(self, sigmas: np.ndarray, start: np.ndarray) -> Solution:
        """Return lanes (s,), from a start of shape (1 or s, ..., d + 1)."""
        chosen = self._only(np.flatnonzero(_in_use(start[..., :-1])))
        theta = start[..., np.append(chosen.columns, -1)]
        n_lanes = sigmas_per_call(
            self.shape._replace(n_columns=self.size), self.settings.request, len(sigmas)
        )
        n_scouts = n_lanes if n_lanes < 2 * _N_SCOUTS else _N_SCOUTS  # another count compiles another program
        scouts = spread_first(sigmas, n_scouts)[:n_scouts]
        if len(start) > 1:
            pressure, _ = self._pressure(chosen, theta[scouts], sigmas[scouts])
        else:
            chosen, theta, pressure = self._scout(chosen, theta, sigmas[scouts])
            (theta,) = interpolate(sigmas[scouts], theta[None], sigmas)
        return self._finish(chosen, theta, pressure, sigmas, n_lanes)

    def _scout(
        self, chosen: _WorkingSet, start: np.ndarray, sigmas: np.ndarray
    ) -> tuple[_WorkingSet, np.ndarray, np.ndarray]:
        """Return a set that lacks few columns, the sigmas' rough models on it, and all columns' pressures."""
        pressure, _ = self._pressure(chosen, start, sigmas[:1])  # only their order matters
        theta, tol = np.repeat(start, len(sigmas), axis=0), np.maximum(self.settings.tol, STARTING_TOL)
        for n_round in range(1, self.shape.n_columns):
            chosen, theta = self._renew(chosen, theta, pressure, n_round)
            theta = self._solve_on(chosen, sigmas, theta, len(sigmas), tol).theta
            pressure, _ = self._pressure(chosen, theta, sigmas)
            if (np.delete(pressure, chosen.columns) > 1).sum() <= _FEW * self.size:
                break
        return chosen, theta, pressure

    def _finish(
        self, chosen: _WorkingSet, theta: np.ndarray, pressure: np.ndarray, sigmas: np.ndarray, n_lanes: int
    ) -> Solution:
        """Solve every lane, and again those that some column outside the set would improve."""
        whole = np.zeros((*theta.shape[:-1], self.shape.n_columns + 1))
        pending, n_iter = np.arange(len(sigmas)), np.zeros(len(sigmas), np.int32)
        parts: list[Solution] = []
        order = []
        while pending.size:
            chosen, theta = self._renew(chosen, theta, pressure, len(parts) + 1)
            solution = self._solve_on(chosen, sigmas[pending], theta, n_lanes, self.settings.tol)
            n_iter[pending] += solution.n_iter
            pressure, is_violated = self._pressure(chosen, solution.theta, sigmas[pending])
            done, places = pending[~is_violated], np.append(chosen.columns, -1)
            for lane, values in zip(done, solution.theta[~is_violated], strict=True):
                whole[lane][..., places] = values
            parts.append(take_lanes(solution._replace(theta=None), ~is_violated))
            order.append(done)
            pending, theta = pending[is_violated], solution.theta[is_violated]
        result = take_lanes(join_lanes(parts, axis=0), np.argsort(np.concatenate(order)))
        return result._replace(theta=whole, n_iter=n_iter)

    def _renew(
        self, old: _WorkingSet, theta: np.ndarray, pressure: np.ndarray, n_round: int
    ) -> tuple[_WorkingSet, np.ndarray]:
        """Keep the columns in use, and fill the set with those that press hardest to leave zero."""
        is_used, pressure = _in_use(theta[..., :-1]), pressure.copy()
        used = old.columns[is_used]
        pressure[used] = np.inf
        if n_round % _ROUNDS_TO_DOUBLE == 0:
            self.size *= 2
        while self.size < 1.2 * np.isinf(pressure).sum():
            self.size *= 2
        if 2 * self.size > len(pressure):
            columns = np.arange(len(pressure))
        else:
            columns = np.sort(np.argpartition(pressure, -self.size)[-self.size :])
        moved = np.zeros((*theta.shape[:-1], len(columns) + 1))
        moved[..., np.append(np.searchsorted(columns, used), -1)] = theta[..., np.append(is_used, True)]
        return self._only(columns), moved

    def _only(self, columns: np.ndarray) -> _WorkingSet:
        X = self.data.X
        if is_sparse(X) and not len(columns):  # SciPy would make a pass
            X = type(X)((X.shape[0], 0))
        elif len(columns) < X.shape[1]:
            X = X[:, columns] if is_sparse(X) else X.take(columns, axis=1)
        return _WorkingSet(columns, self.data._replace(X=X))

    def _solve_on(
        self, chosen: _WorkingSet, sigmas: np.ndarray, theta: np.ndarray, n_lanes: int, tol: Array
    ) -> Solution:
        bounds, penalty = take_lanes((self.settings.bounds, self.penalty), np.s_[..., chosen.columns])
        settings = self.settings._replace(bounds=bounds, tol=tol)
        runner = Runner(chosen.data, settings, Shape.of(chosen.data, settings.precision))
        folds = take_lanes(Folds(self.data.weight, penalty), None)
        return take_lanes(runner.solve(folds, sigmas, theta[None], n_lanes), 0)

    def _pressure(self, chosen: _WorkingSet, theta: np.ndarray, sigmas: np.ndarray) -> Pressure:
        found = self.gauge.read(*chosen, theta, sigmas)
        if not np.isfinite(found.of_columns).all():
            refuse_cells(self.data, self.settings.precision.dtype)
        return found._replace(of_columns=np.where(self.is_kept, np.inf, found.of_columns))


def _in_use(coef: np.ndarray) -> Array:
    return coef.any(axis=tuple(range(coef.ndim - 1)))
