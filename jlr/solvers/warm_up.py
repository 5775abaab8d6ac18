"""A cheap start: bare Newton steps in float32, on many small problems or sigmas, or on a sample of tall data.

There a line search and a certificate cost more than the step. Nothing here is trusted: the loop judges
the result, and usually needs one iteration.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, tree_map
from jlr.backend.axes import Axes
from jlr.penalties.l1_box import L1Box
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import HessianContext
from jlr.solvers.point import Objective, Point

_SETTLED = 1e-6  # Newton's decrement, at which the steps end
_ADMM_ROUNDS, _COUPLING, _RELAXATION = 12, 0.15, 1.6

Solver: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""Maps theta and its gradient to a step and Newton's decrement."""


class WarmUp(NamedTuple):
    steps_per_hessian: tuple[int, ...]
    is_pooled: bool = False
    """Whether two-class lanes on one X use the mean of their Hessians, which suits resamples."""
    n_rows: int | None = None
    """How many evenly spaced rows stand for all."""

    def run(self, objective: Objective, theta: Array, axes: Axes) -> Array:
        """Return where the steps lead, or theta if that is better: unguarded steps can diverge."""
        rough: Objective = tree_map(_narrowed, _sampled(objective, self.n_rows) if self.n_rows else objective)
        zero = np.float32(0)
        context = HessianContext.first(zero, axes)

        def at(theta: Array) -> Point:
            logits = rough.design.matvec(theta)
            return Point(theta, logits if rough.offset is None else logits + rough.offset, zero)

        def use_hessian(carry: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
            point, _, n_round = carry
            solve = _solver(rough, self._hessian(rough, point, context), context)

            def step(carry: tuple[Point, Array]) -> tuple[Point, Array]:
                move, decrement = solve(carry[0].theta, rough.gradient(carry[0]))
                return at(carry[0].theta + rough.centre_classes(move)), decrement

            n_steps = xp.take(np.array(self.steps_per_hessian, np.int32), n_round, axis=0)
            return *xp.fori_loop(n_steps, step, (point, zero)), n_round + 1

        def goes_on(carry: tuple[Point, Array, Array]) -> Array:
            _, decrement, n_round = carry
            return axes.any(decrement > _SETTLED) & (n_round < len(self.steps_per_hessian))

        start = at(_narrowed(theta))
        end, _, _ = xp.while_loop(goes_on, use_hessian, (start, zero + 1, np.int32(0)))
        is_better = rough.value(end.theta, end.logits) < rough.value(start.theta, start.logits)
        return xp.where(is_better, end.theta.astype(theta.dtype), theta)

    def _hessian(self, objective: Objective, point: Point, context: HessianContext) -> Array:
        if not self.is_pooled:
            return Gram().whole(objective, point, None, context).matrix()
        row_weight = xp.nan_to_num(objective.weight * objective.curvature(point))  # one lane may be invalid
        pooled = objective._replace(weight=context.axes.mean(row_weight))
        return Gram().of_one_logit(pooled, xp.ones_like(pooled.weight), None, context).matrix()


def _solver(objective: Objective, hessian: Array, context: HessianContext) -> Solver:
    if objective.l1_box is not None:
        return _proximal_solver(objective.l1_box, hessian, context)
    factor = Factor.of(hessian, context)

    def newton(theta: Array, gradient: Array) -> tuple[Array, Array]:
        flat = gradient.ravel()
        step = -factor.solve(flat) * (flat != 0)  # a resample may lack a column altogether
        return step.reshape(theta.shape), -(flat * step).sum()

    return newton


def _proximal_solver(l1_box: L1Box, hessian: Array, context: HessianContext) -> Solver:
    """A few rounds of over-relaxed ADMM (Boyd et al. 2011) find the zeros, with one factor for all rounds."""
    coupling = _COUPLING * xp.diagonal(hessian) + np.finfo(hessian.dtype).tiny
    factor = Factor.of(hessian + xp.diag(coupling), context)

    def proximal(theta: Array, gradient: Array) -> tuple[Array, Array]:
        rho = coupling.reshape(theta.shape)
        above = l1_box.l1 / rho
        below, pull = -above, rho * theta + gradient

        def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            sparse, dual = carry
            smooth = theta + factor.solve((rho * (sparse - dual) - pull).ravel()).reshape(theta.shape)
            target = sparse + dual + _RELAXATION * (smooth - sparse)
            sparse = l1_box.clip(target - xp.clip(target, below, above))
            return sparse, target - sparse

        start = theta, xp.clip(-gradient / rho, below, above)
        step = xp.fori_loop(_ADMM_ROUNDS, advance, start)[0] - theta
        return step, (step.ravel() * xp.matmul(hessian, step.ravel())).sum()

    return proximal


def _sampled(objective: Objective, n_rows: int) -> Objective:
    """Take one row from each of `n_rows` equal stretches, at places that follow no period of the data."""
    stride, counter = objective.weight.size // n_rows, xp.arange(n_rows, dtype=np.uint32, like=objective.y)
    rows = counter * stride + (counter * np.uint32(2654435769) >> 16) % stride
    y, weight, offset = tree_map(
        lambda values: values.reshape(*values.shape[:-2], 1, -1)[..., rows],
        (objective.y, objective.weight, objective.offset),
    )
    design = objective.design.with_matrix(objective.design.take_rows(rows)[:, :-1].astype(np.float32))
    return objective._replace(design=design, y=y, weight=weight / weight.sum(), offset=offset)


def _narrowed(array: Array) -> Array:
    is_float_array = hasattr(array, "dtype") and array.dtype.kind == "f"
    return array.astype(np.dtype(np.float32)) if is_float_array else array
