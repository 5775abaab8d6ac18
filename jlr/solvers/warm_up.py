"""A cheap start: bare Newton steps in float32, on many small problems or on a sample of a tall one.

There a line search and a certificate cost more than the step. Nothing here is trusted: the loop judges
the result, and usually needs one iteration.
"""

from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, tree_map
from jlr.backend.axes import Axes
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import HessianContext
from jlr.solvers.point import Objective, Point


class WarmUp(NamedTuple):
    steps_per_hessian: tuple[int, ...]
    is_pooled: bool = False
    """Whether two-class lanes on one X use the mean of their Hessians, which suits resamples."""
    n_rows: int | None = None
    """How many evenly spaced rows stand for all."""

    def run(self, objective: Objective, theta: Array, axes: Axes) -> Array:
        """Return where the steps lead, or theta if they do not settle."""
        rough: Objective = tree_map(_narrowed, _sampled(objective, self.n_rows) if self.n_rows else objective)
        zero = np.float32(0)
        context = HessianContext.first(zero, axes)

        def at(theta: Array) -> Point:
            logits = rough.design.matvec(theta)
            return Point(theta, logits if rough.offset is None else logits + rough.offset, zero)

        def use_hessian(point: Point, n_steps: Array) -> tuple[Point, Array]:
            factor = Factor.of(self._hessian(rough, point, context), context)

            def step(carry: tuple[Point, Array]) -> tuple[Point, Array]:
                gradient = rough.gradient(carry[0]).ravel()
                newton = factor.solve(gradient) * (gradient != 0)  # a resample may lack a column altogether
                moved = carry[0].theta - rough.centre_classes(newton.reshape(theta.shape))
                return at(moved), (gradient * newton).sum()

            return xp.fori_loop(n_steps, step, (point, zero))

        point, decrements = xp.scan(
            use_hessian, at(_narrowed(theta)), np.array(self.steps_per_hessian, np.int32)
        )
        return xp.where(decrements[-1] < 0.01, point.theta.astype(theta.dtype), theta)

    def _hessian(self, objective: Objective, point: Point, context: HessianContext) -> Array:
        if not self.is_pooled:
            return Gram().whole(objective, point, None, context).matrix()
        row_weight = xp.nan_to_num(objective.weight * objective.curvature(point))  # one lane may be invalid
        pooled = objective._replace(weight=context.axes.mean(row_weight))
        return Gram().of_one_logit(pooled, xp.ones_like(pooled.weight), None, context).matrix()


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
    return array.astype(np.float32) if array.dtype.kind == "f" else array
