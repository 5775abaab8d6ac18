"""The objective of one lane as the solver sees it: at a point, and along a line."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax
from jlr.designs.design import BLOCK_ROWS, Design
from jlr.losses.loss import Loss
from jlr.penalties.elastic_net import ridge_terms
from jlr.penalties.l1_box import L1Box, steps_to_edge


class Point(NamedTuple):
    """Parameters with their logits and objective. Keeping the logits saves a pass over X at every use."""

    theta: Array
    logits: Array
    value: Array

    @property
    def eps(self) -> float:
        return float(np.finfo(self.theta.dtype).eps)

    @property
    def size(self) -> Array:
        """What gaps and rounding errors are relative to. A user's objective may be negative."""
        return abs(self.value)

    @property
    def plausible_gain(self) -> Array:
        """What a step aims to gain where the objective is straight. A user's may start at exactly 0."""
        return xp.where(self.value == 0, xp.ones_like(self.value), self.size)

    def unless_negligible(self, weight: Array, derivatives: Array) -> Array:
        """Set a row's derivatives to zero once they are far below the objective's rounding error.

        An outlier 1e40 times the size of its column has no loss left long before it stops dominating
        the Hessian, and until it stops, the other rows cannot move that coefficient. Nothing is negligible
        beside a negative objective, which may be falling without bound.
        """
        return xp.zero_where(abs(derivatives) < 16 * self.eps**2 * self.value / weight, derivatives)


class Objective(NamedTuple):
    """F(theta) = sum_i weight_i * loss(logits_i, y_i) + sum_j ridge_j * theta_j^2 / 2 + the other penalties.

    Attributes
    ----------
    y, weight, offset : arrays over the rows
        `weight` sums to 1, and is 0 for padding and held-out rows.
    ridge : array of shape (d + 1,)
        Sigma times each parameter's L2 weight; 0 for the intercept.
    l1_box : L1Box or None
        The L1 term and the bounds. Gradients and curvatures leave them out.
    custom_penalty : CustomPenalty or None
        A user's own, times sigma. The ridge is then 0.
    """

    loss: Loss
    design: Design
    y: Array
    weight: Array
    offset: Array | None
    ridge: Array
    l1_box: L1Box | None
    custom_penalty: Any = None

    @property
    def is_custom(self) -> bool:
        return self.loss.is_custom or self.custom_penalty is not None

    def at(self, theta: Array, has_coef: Array | bool = True) -> Point:
        """Evaluate theta. Where its coefficients are known to be zero, that needs no pass over X."""

        def constant(theta: Array) -> Array:
            return xp.zeros_like(self.weight) + self.design.ones * theta[..., -1, None, None]

        logits = xp.cond(has_coef, self.design.matvec, constant, theta)
        logits = logits if self.offset is None else logits + self.offset
        return Point(theta, logits, self.value(theta, logits))

    def value(self, theta: Array, logits: Array) -> Array:
        def loss_of_rows(y: Array, weight: Array, logits: Array) -> Array:
            return self.weighted_sum(weight, self.loss.value(logits, y))

        return xp.sum_rows(loss_of_rows, self.y, self.weight, logits) + self.penalty(theta)

    def penalty(self, theta: Array) -> Array:
        value = self.ridge_penalty(theta) + (0 if self.l1_box is None else self.l1_box.value(theta))
        return value if self.custom_penalty is None else value + self.custom_penalty.value(theta[..., :-1])

    def penalty_gradient(self, theta: Array) -> Array:
        """Of the smooth penalty, as the next two are."""
        if self.custom_penalty is None:
            return self.ridge * theta
        return xp.append(self.custom_penalty.gradient(theta[..., :-1]), 0)

    def penalty_times(self, theta: Array, step: Array) -> Array:
        if self.custom_penalty is None:
            return self.ridge * step
        return xp.append(self.custom_penalty.hessian_times(theta[..., :-1], step[..., :-1]), 0)

    def penalty_diagonal(self, theta: Array) -> Array:
        if self.custom_penalty is None:
            return self.ridge
        return xp.append(self.custom_penalty.rough_diagonal(theta[..., :-1]), 0)

    def total(self, row_values: Array) -> Array:
        return self.design.shards.sum(xp.row_sum(row_values))

    def weighted_sum(self, weight: Array, row_values: Array) -> Array:
        if row_values.shape[:-1] == (1,) and row_values.size <= BLOCK_ROWS:  # short data: one step, not two
            return self.design.shards.sum(xp.matmul(weight[0], row_values[0]))
        if row_values.ndim > weight.ndim and not is_jax(row_values):
            row_values = row_values.sum(axis=0)  # first, which spares NumPy a pass over the logits
        return self.total(weight * row_values)

    def mean(self, row_values: Array) -> Array:
        """Return the weighted mean over the rows, summed over the logits."""
        return self.weighted_sum(self.weight, row_values)

    def ridge_penalty(self, theta: Array) -> Array:
        return ridge_terms(theta, self.ridge).sum()

    def curvature(self, point: Point, is_weighted: bool = False) -> Array:
        """Return each row's second derivative in each logit, h (1 - h), or that times the row's weight."""

        def of_rows(y: Array, weight: Array, logits: Array) -> Array:
            curvature = point.unless_negligible(weight, self.loss.curvature(logits, y))
            return weight * curvature if is_weighted else curvature

        return xp.map_rows(of_rows, self.y, self.weight, point.logits)

    def probabilities(self, point: Point, weight_power: float = 0) -> Array:
        """Return the classes' probabilities h, with 0 for the negligible ones.

        Each is multiplied by a power of its row's weight.
        """

        def of_rows(y: Array, weight: Array, logits: Array) -> Array:
            h = self.loss.probability(logits.reshape(len(logits), -1)).reshape(logits.shape)
            h = point.unless_negligible(weight, h)
            return h * weight**weight_power if weight_power else h

        return xp.map_rows(of_rows, self.y, self.weight, point.logits)

    def curvature_along(self, point: Point, move: Array) -> Array:
        """Return the mean loss's second derivative along a move of the logits."""

        def of_rows(y: Array, weight: Array, logits: Array, move: Array) -> Array:
            cleaned = partial(point.unless_negligible, weight)
            return self.weighted_sum(weight, self.loss.curvature_along(logits, y, move, cleaned))

        return xp.sum_rows(of_rows, self.y, self.weight, point.logits, move)

    def gradient(self, point: Point) -> Array:
        """Return the gradient of the smooth part, by the chain rule through the loss's own."""

        def of_rows(y: Array, weight: Array, logits: Array) -> Array:
            return weight * point.unless_negligible(weight, self.loss.gradient(logits, y))

        by_row = xp.map_rows(of_rows, self.y, self.weight, point.logits)
        return self.design.rmatvec(by_row) + self.penalty_gradient(point.theta)

    @property
    def centred_columns(self) -> Array:
        """Tell which columns `centre_classes` may shift: those with at most a ridge on them."""
        columns = np.ones(self.ridge.shape, bool)
        columns[:-1] = self.custom_penalty is None
        columns = columns & self.loss.ignores_shift
        return columns if self.l1_box is None else columns & self.l1_box.is_smooth.all(axis=0)

    def centre_classes(self, theta: Array) -> Array:
        return self.loss.centre(theta, 0, self.centred_columns) if theta.ndim > 1 else theta

    def is_separated_by(self, theta: Array) -> Array:
        """Tell whether the part of theta that is free to grow classifies every row, so no optimum exists."""
        is_free = self.ridge == 0
        if self.custom_penalty is not None:
            is_free = is_free & (self.custom_penalty.strength == 0)
        if self.l1_box is not None:
            is_free = (
                is_free
                & (self.l1_box.l1 == 0)
                & xp.isinf(xp.where(theta > 0, self.l1_box.upper, self.l1_box.lower))
            )
        margins = self.loss.margins(self.design.matvec(xp.where(is_free, theta, 0)), self.y)
        return ~self.design.shards.any(~((margins > 0) | (self.weight == 0)).all())


class Line(NamedTuple):
    """The function step -> F(origin + step * direction)."""

    objective: Objective
    origin: Point
    direction: Array
    logit_direction: Array
    initial_slope: Array
    """The L1 term enters with its mean slope up to step 1, as in proximal Newton's Armijo test."""
    slope_correction: Array | float = 0.0
    """For rows that are a sample: by how much the slope of all rows exceeds theirs."""

    @classmethod
    def through(cls, objective: Objective, origin: Point, gradient: Array, direction: Array) -> "Line":
        slope = (gradient * direction).sum()
        if objective.l1_box is not None:
            slope = slope + objective.l1_box.seen_from(origin.theta).rise(direction)
        return cls(objective, origin, direction, objective.design.matvec(direction), slope)

    def theta(self, step: Array) -> Array:
        theta, l1_box = self.origin.theta + step * self.direction, self.objective.l1_box
        return theta if l1_box is None else l1_box.clip(theta)  # against rounding

    def point(self, step: Array, value: Array, is_taken: Array) -> Point:
        """Return the point at the step, given its objective, or the origin if the step is not taken."""

        def of_rows(origin: Array, move: Array) -> Array:
            return xp.choose(is_taken, origin + step * move, origin)

        theta, value = xp.choose(is_taken, (self.theta(step), value), (self.origin.theta, self.origin.value))
        return Point(theta, xp.map_cells(of_rows, self.origin.logits, self.logit_direction), value)

    def value(self, step: Array) -> Array:
        loss = self._sum_rows(
            step, lambda y, weight, logits, _: self._sum(weight, self.objective.loss.value(logits, y))
        )
        return loss + self.objective.penalty(self.theta(step)) + self.slope_correction * step

    def value_and_slope(self, step: Array) -> tuple[Array, Array]:
        objective, theta = self.objective, self.theta(step)

        def of_rows(y: Array, weight: Array, logits: Array, move: Array) -> tuple[Array, Array]:
            value, gradient = objective.loss.value_and_gradient(logits, y)
            return self._sum(weight, value), self._sum(
                weight, self.origin.unless_negligible(weight, gradient) * move
            )

        (loss, loss_slope), penalty_gradient = (
            self._sum_rows(step, of_rows),
            objective.penalty_gradient(theta),
        )
        if objective.l1_box is not None:
            penalty_gradient = penalty_gradient + objective.l1_box.slopes(theta, -self.direction)
        slope = loss_slope + (penalty_gradient * self.direction).sum() + self.slope_correction
        return loss + objective.penalty(theta) + self.slope_correction * step, slope

    def first_kink(self) -> Array:
        """Return the least step at which a coefficient reaches zero or a bound."""
        if self.objective.l1_box is None:
            return xp.full_like(self.initial_slope, np.inf)
        piece = self.objective.l1_box.piece(self.origin.theta, self.direction)
        return steps_to_edge(piece, self.origin.theta, self.direction).min()

    def newton_step(self) -> Array:
        """Return the minimiser of the quadratic model at the origin, or 1 where the line is straight."""
        curvature = self.objective.curvature_along(self.origin, self.logit_direction)
        of_penalty = (self.direction * self.objective.penalty_times(self.origin.theta, self.direction)).sum()
        step = -self.initial_slope / (curvature + of_penalty)
        return xp.where(xp.isfinite(step) & (step > 0), step, 1)

    def rise(self) -> Callable[[Array], Array]:
        """Return step -> F(step) - F(0).

        Subtracting row by row, before the sum, resolves changes far below the rounding error of F.
        """
        objective, theta = self.objective, self.origin.theta
        baseline = objective.loss.value(self.origin.logits, objective.y)
        penalty_slope = (objective.ridge * theta * self.direction).sum()
        penalty_curvature = objective.ridge_penalty(self.direction)

        def of_rows(y: Array, weight: Array, logits: Array, _: Array, baseline: Array) -> Array:
            return self._sum(weight, objective.loss.value(logits, y) - baseline)

        def rise_at(step: Array) -> Array:
            rise = self._sum_rows(step, of_rows, baseline)
            if objective.l1_box is not None:
                rise = rise + objective.l1_box.seen_from(theta).rise(step * self.direction)
            if (custom := objective.custom_penalty) is not None:
                rise = rise + (custom.value(self.theta(step)[..., :-1]) - custom.value(theta[..., :-1]))
            return rise + step * (penalty_slope + step * penalty_curvature)

        return rise_at

    def _sum_rows(self, step: Array, of_rows: Callable[..., Any], *others: Array) -> Any:
        """Add up `of_rows(y, weight, logits at the step, their direction, *others)`."""

        def at_step(y: Array, weight: Array, origin: Array, move: Array, *others: Array) -> Any:
            return of_rows(y, weight, origin + step * move, move, *others)

        rows = self.objective.y, self.objective.weight, self.origin.logits, self.logit_direction
        return xp.sum_rows(at_step, *rows, *others)

    def _sum(self, weight: Array, row_values: Array) -> Array:
        return self.objective.weighted_sum(weight, row_values)
