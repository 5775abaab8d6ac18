"""The way to a solution that depends on values and not just shapes: those of the penalties, and X's zeros."""

import jax
import numpy as np

from jlr.host.planning.request import Request
from jlr.host.planning.shape import Shape
from jlr.host.running.runner import Runner
from jlr.host.running.screening import Screening, first_size
from jlr.host.running.settings import Folds, Settings
from jlr.host.staging.density import sparse_if_mostly_zeros
from jlr.maths.arrays import Array
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution

_FIRM_RIDGE = 0.05  # as 1 / C


class Route:
    """Keeps the last runner, with its staged X, until other penalties call for another method."""

    def __init__(self, data: Rows, settings: Settings, shape: Shape, penalty_factor: Array) -> None:
        if settings.takes_shortcuts and settings.may_switch and shape.free_bytes is None:
            X = sparse_if_mostly_zeros(data.X)
            if X is not data.X:
                data = data._replace(X=X)
                shape = Shape.of(data, settings.precision)
        self.data, self.settings, self.shape, self.penalty_factor = data, settings, shape, penalty_factor
        self._runner: Runner | None = None

    def solve(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        """Return lanes (f, s), from a start of shape (f, 1 or s, ..., d + 1)."""
        if self._is_screened(sigmas):
            return self._screened(folds, sigmas, start)
        request = self._request(sigmas, len(folds.weight))
        if self._runner is None or self._runner.settings.request != request:
            self._runner = Runner(self.data, self.settings._replace(request=request), self.shape)
        return self._runner.solve(folds, sigmas, start)

    def _request(self, sigmas: Array, n_folds: int) -> Request:
        request = self.settings.request
        if not self.settings.takes_shortcuts:
            return request
        request = request._replace(n_sigmas=len(sigmas))
        least = float(sigmas.min() * self.penalty_factor.min())
        if request.has_kinks:
            return request._replace(is_well_posed=least > 0)
        is_firm = least * len(self.data.y) >= _FIRM_RIDGE
        return request._replace(
            is_well_posed=least > 0, is_one_firm_ridge=is_firm and len(sigmas) == n_folds == 1
        )

    def _is_screened(self, sigmas: Array) -> bool:
        settings = self.settings
        may_screen = (
            settings.options.has_l1 and settings.takes_shortcuts and not settings.precision.spans_processes
        )
        return may_screen and self.shape.n_columns > 2 * first_size(self.shape) and bool(sigmas.min() > 0)

    def _screened(self, folds: Folds, sigmas: Array, start: Array) -> Solution:
        parts = []
        for weight, l1, l2, theta in zip(folds.weight, *folds.penalty, start, strict=True):
            screening = Screening(self.data._replace(weight=weight), ElasticNet(l1, l2), self.settings)
            parts.append(screening.solve(np.asarray(sigmas), np.asarray(theta)))
        return jax.tree.map(lambda *leaves: np.stack(leaves) if len(leaves) > 1 else leaves[0][None], *parts)
