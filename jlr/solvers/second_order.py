"""The certificate's further tests for a user's own objective, of which nothing is known beforehand.

Its curvature may change at any scale, and may be negative. Models of the Hessian take its size, so they lead
downhill, but they would take a saddle for a minimum, and overrate the curvature near one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes
from jlr.backend.linalg import noise
from jlr.solvers.hessians.diagonal import Centring
from jlr.solvers.hessians.models import RowModel
from jlr.solvers.point import Line, Objective, Point

_DAMPING = 1e-3  # as a share of the model's curvature, so that rounding makes no flat direction a saddle
_MOST_STEPS = 200


def hidden_decrease(line: Line, rows: RowModel, axes: Axes) -> Array:
    """Return what the true Hessian leaves to gain: inf at a saddle, or if the curvature does not last."""
    objective, origin = line.objective, line.origin
    found, nothing = (lambda: _true_decrease(objective, origin, rows)), xp.zeros_like(origin.value)
    if objective.custom_penalty is not None or objective.loss.n_logits > 1:
        decrease = found()
    else:
        signed = objective.weight * objective.loss.hessian_times(
            origin.logits, objective.y, xp.ones_like(origin.logits)
        )
        rounding = origin.eps**0.5 * objective.weight * objective.total(abs(signed))
        is_concave = objective.design.shards.any((signed < -rounding).any())
        decrease = xp.cond(axes.any(is_concave), found, lambda: nothing)
    return xp.where(_curvature_fades(line, axes), np.inf, decrease)


def _curvature_fades(line: Line, axes: Axes) -> Array:
    """Tell whether two Newton steps halve the curvature of a column, or that along the step itself."""
    objective, origin, move = line.objective, line.origin, line.logit_direction
    ahead = origin._replace(logits=origin.logits + 2 * move)
    now, later = (objective.curvature(point, is_weighted=True) for point in (origin, ahead))
    lost = xp.where(objective.weight > 0, now - 2 * xp.nan_to_num(later), 0)

    def matters() -> Array:
        of_column = objective.design.gram_diagonal(lost) > objective.penalty_diagonal(origin.theta)
        of_penalty = (line.direction * objective.penalty_times(origin.theta, line.direction)).sum()
        return of_column.any() | (objective.total(lost * move * move) > abs(of_penalty))

    return xp.cond(axes.any(objective.design.shards.any((lost > 0).any())), matters, lambda: np.False_)


def _true_decrease(objective: Objective, point: Point, rows: RowModel) -> Array:
    """Solve with the true Hessian over the free coefficients: for the gradient, and for a random vector.

    Conjugate gradients meet negative curvature before they converge, unless the vector has no part along it.
    """
    design, theta, l1_box = objective.design, point.theta, objective.l1_box
    gradient, is_free = objective.gradient(point), np.ones(theta.shape, bool)
    if l1_box is not None:
        gradient, is_free = gradient + l1_box.slopes(theta, xp.zeros_like(theta)), ~l1_box.holds(theta)
    row_weight, of_penalty = objective.curvature(point, is_weighted=True), objective.penalty_diagonal(theta)
    precondition = rows.precondition or _by_diagonal(Centring.of(design, row_weight), of_penalty, is_free)

    def times(step: Array) -> Array:
        by_row = objective.loss.hessian_times(point.logits, objective.y, design.matvec(step))
        return is_free * (design.rmatvec(objective.weight * by_row) + objective.penalty_times(theta, step))

    # Its covariance is the model's Hessian, so that it has a like part along every direction.
    probe = design.rmatvec(xp.sqrt(row_weight) * noise(row_weight.shape, theta))
    probe = objective.centre_classes(probe + xp.sqrt(of_penalty) * noise(theta.shape, theta))
    _, (decrease, of_probe) = xp.scan(
        lambda _, target: (None, _quadratic_gain(times, precondition, is_free * target)),
        None,
        xp.stack([gradient, probe]),
    )
    return xp.where(xp.isinf(of_probe), np.inf, decrease)


def _by_diagonal(centring: Centring, of_penalty: Array, is_free: Array) -> Callable[[Array], Array]:
    diagonal = centring.diagonal + of_penalty
    inverse = xp.where(is_free & (diagonal > 0), 1 / diagonal, 0)
    return lambda vector: centring.plain_step(inverse * centring.centred_gradient(vector))


class _Search(NamedTuple):
    residual: Array
    direction: Array
    modelled: Array
    """The preconditioner's Hessian times the direction."""
    size: Array
    gain: Array
    n_steps: Array


def _quadratic_gain(
    times: Callable[[Array], Array], precondition: Callable[[Array], Array], target: Array
) -> Array:
    """Return target' H^-1 target / 2, or inf if H turns out to have negative curvature."""

    def advance(last: _Search) -> _Search:
        product = times(last.direction) + _DAMPING * last.modelled
        curvature = (last.direction * product).sum()
        residual = last.residual - last.size / curvature * product
        solved = precondition(residual)
        size = (residual * solved).sum()
        gain = xp.where(curvature > 0, last.gain + last.size * (last.size / curvature) / 2, np.inf)
        beta = size / last.size
        return _Search(
            residual,
            solved + beta * last.direction,
            residual + beta * last.modelled,
            size,
            gain,
            last.n_steps + 1,
        )

    def goes_on(last: _Search) -> Array:
        return (last.size > 1e-6 * size) & xp.isfinite(last.gain) & (last.n_steps < _MOST_STEPS)

    solved = precondition(target)
    size = (target * solved).sum()
    return xp.while_loop(goes_on, advance, _Search(target, solved, target, size, 0 * size, np.int32(0))).gain
