"""The diagonal model of the Hessian, for data too wide for a matrix, and the bounds on the gap that it needs.

Without a matrix, a tiny gradient can hide a large gain: the difference of two nearly equal columns has hardly
any curvature. Only the penalty limits that gain: a ridge by its own curvature, and an L1 term by how far it
lets the coefficients travel. Both bounds are duality gaps; see docs/method.md. A column with neither must
bring its gradient down to rounding error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes, RowShards
from jlr.designs.design import Design
from jlr.penalties.l1_box import L1Box
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gram import class_confusion
from jlr.solvers.hessians.models import HessianContext, RowModel, where_curved
from jlr.solvers.point import Objective, Point
from jlr.solvers.stopping import SAFETY_FACTOR


class Centring(NamedTuple):
    """Coordinates in which the columns are uncoupled from the intercept, without touching X.

    Otherwise the columns' means give the Hessian one huge eigenvalue, which slows iterations.
    """

    mean: Array
    diagonal: Array
    """Of the loss's Hessian, in these coordinates."""

    @classmethod
    def of(cls, design: Design, row_weight: Array) -> "Centring":
        return cls.of_moments(design.rmatvec(row_weight), design.gram_diagonal(row_weight))

    @classmethod
    def of_moments(cls, sums: Array, squares: Array) -> "Centring":
        mean = xp.append(xp.where(sums[..., -1:] > 0, sums[..., :-1] / sums[..., -1:], 0), 0)
        return cls(mean, xp.maximum(squares - mean * sums, np.finfo(mean.dtype).eps * squares))

    def centred_gradient(self, gradient: Array) -> Array:
        return gradient - self.mean * gradient[..., -1:]

    def plain_step(self, step: Array) -> Array:
        is_intercept = xp.arange(step.shape[-1], like=step) == step.shape[-1] - 1
        return step - is_intercept * (self.mean * step).sum(axis=-1, keepdims=True)


class RidgeBound(NamedTuple):
    """F - F* <= sum_j g_j^2 / (2 ridge_j), for the gradient g at the best intercepts."""

    centring: Centring
    least_curvature: Array
    intercepts: Factor | None
    """Their Hessian, where there is one for each class."""

    @classmethod
    def of(
        cls,
        objective: Objective,
        point: Point,
        centring: Centring,
        context: HessianContext,
        confusion: Array = None,
    ) -> "RidgeBound":
        ridge, diagonal = objective.ridge, centring.diagonal
        least = xp.where(ridge > 0, ridge, context.rounding_curvature * diagonal)
        least = xp.append(least[..., :-1], diagonal[..., -1])
        if objective.loss.n_logits == 1:
            return cls(centring, least, None)
        confusion = objective.design.ones * (
            class_confusion(objective, point) if confusion is None else confusion
        )
        return cls(centring, least, Factor.of(xp.diag(confusion.sum(axis=1)) - confusion, context))

    def decrease(self, point: Point, gradient: Array) -> Array:
        centred, least = self.centring.centred_gradient(gradient), self.least_curvature
        boldest = where_curved(least > 0, -centred / least, point, centred)
        if self.intercepts is not None:
            together = -self.intercepts.solve(gradient[:, -1])
            boldest = xp.append(
                boldest[:, :-1], xp.where(self.intercepts.scale > 0, together, boldest[:, -1])
            )
        return -(centred * boldest).sum() / 2


class SubgradientBound(NamedTuple):
    """What a quadratic model with kinks has left to gain, given its least subgradient s. Vectors are flat.

    Each coordinate counts in the way that asks less of it: by s^2 / (2 curvature), or by v = |s| / l1.
    Dividing the residuals by 1 + max v makes them a dual point, whose gap is s . theta + v L1 + v^2 F.
    """

    per_square: Array
    per_size: Array
    theta: Array
    """Of the coordinates that count by v."""
    l1_term: Array
    value: Array

    @classmethod
    def of(cls, l1_box: L1Box, least_curvature: Array, value: Array, goal: Array) -> "SubgradientBound":
        l1_term = l1_box.value(xp.zeros_like(least_curvature))
        allowed_by_l1 = l1_box.l1 * xp.minimum(goal * value / l1_term, xp.sqrt(goal))
        allowed_by_curvature = xp.sqrt(least_curvature * (goal * value / len(least_curvature)))
        by_l1 = allowed_by_l1 > 10 * allowed_by_curvature  # a maximum falls more slowly than a sum
        per_square = xp.where(by_l1 | (least_curvature == 0), 0, 0.5 / least_curvature)
        return cls(per_square, xp.where(by_l1, 1 / l1_box.l1, 0), -l1_box.zero * by_l1, l1_term, value)

    def remainder(self, subgradient: Array) -> Array:
        v = (abs(subgradient) * self.per_size).max()
        summed = (subgradient * (self.per_square * subgradient + self.theta / SAFETY_FACTOR)).sum()
        return summed + v * (self.l1_term + v * self.value) / SAFETY_FACTOR


def rounding_hides_gain(
    objective: Objective, point: Point, diagonal: Array, context: HessianContext
) -> Array:
    """Tell whether some column's penalty is too weak to outweigh the rounding error of its gradient.

    A difference from another column may then be both lost in this precision and worth fitting.
    """
    noise = point.eps**2 * diagonal
    is_held = 16 * objective.ridge * context.goal >= noise
    if objective.l1_box is not None:
        is_held = is_held | (objective.l1_box.l1**2 >= noise * point.size)
    return ~is_held[..., :-1].all()


class DiagonalModel(NamedTuple):
    """The diagonal of the Hessian, in coordinates that uncouple the columns from the intercept."""

    objective: Objective
    diagonal: Array
    bound: RidgeBound
    is_too_coarse: Array
    rows: RowModel

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        """Return the scaled direction, and a bound on the decrease that any direction can give."""
        centring = self.bound.centring
        centred = centring.centred_gradient(gradient)
        direction = where_curved(self.diagonal > 0, -centred / self.diagonal, point, centred)
        return self.objective.centre_classes(centring.plain_step(direction)), self.bound.decrease(
            point, gradient
        )

    def flattest_direction(self) -> tuple[Array, Array]:
        return xp.zeros_like(self.diagonal), self.is_too_coarse


@dataclass(frozen=True)
class Diagonal:
    def prepare(self, objective: Objective, axes: Axes) -> None:
        return None

    def build(
        self, objective: Objective, point: Point, prepared: None, context: HessianContext
    ) -> DiagonalModel:
        row_weight, ridge = objective.curvature(point, is_weighted=True), objective.ridge
        squares = objective.design.gram_diagonal(row_weight)
        centring = Centring.of_moments(objective.design.rmatvec(row_weight), squares)
        diagonal = centring.diagonal + ridge
        return DiagonalModel(
            objective,
            diagonal + ridge * (_crowding(diagonal, ridge, row_weight, objective.design.shards) - 1),
            RidgeBound.of(objective, point, centring, context),
            rounding_hides_gain(objective, point, centring.diagonal, context),
            RowModel(
                curvature=None,
                remeasure=objective.curvature,
                relies_on_ridge=~context.axes.any((ridge[:-1] == 0).any()),
                diagonal=squares,
            ),
        )


def _crowding(diagonal: Array, ridge: Array, row_weight: Array, shards: RowShards) -> Array:
    """Return the factor on the ridge at which the columns' degrees of freedom add up to the rows.

    Where columns outnumber rows, most directions have the ridge for their only curvature. Scaling columns
    below this level would spread that one eigenvalue out, and slow conjugate gradients down.
    """
    ratio = xp.where(ridge > 0, diagonal / ridge - 1, 0)
    share = row_weight / shards.sum(row_weight.sum(axis=(-2, -1), keepdims=True))
    per_row = xp.nan_to_num(shards.sum((share * share).sum(axis=(-2, -1))))[..., None]

    def improve(level: Array) -> Array:
        return xp.maximum(level * per_row * (ratio / (ratio + level)).sum(axis=-1, keepdims=True), 1)

    # From below, so that a few huge columns cannot keep it high.
    return xp.fori_loop(20, improve, xp.ones_like(per_row))
