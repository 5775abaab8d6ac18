"""Whether a small predicted decrease really means that the optimum is near.

With P built on row curvatures c, the step u = X P^-1 g gives the dual point h + c u. Its duality gap is about
sum_i w_i (c_i u_i)^2 / (2 h_i (1 - h_i)), provided that it stays inside [0, 1]. See docs/method.md.
"""

from collections.abc import Callable

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes
from jlr.solvers.hessians.models import HessianContext, HessianModel, RowModel
from jlr.solvers.point import Line, Objective, Point
from jlr.solvers.second_order import hidden_decrease
from jlr.solvers.stopping import DEFAULT_TOL

_FAR_MOVE = 0.5  # of a row's log odds, in one Newton step


def certified_decrease(line: Line, rows: RowModel, is_fresh: bool, axes: Axes | None = None) -> Array:
    """Bound what is left to gain, given the line along the model's Newton direction.

    The bound grows where the model is stale. It is infinite while rows that are losing their curvature hold
    up much of the model, as an outlier does that dominates the Hessian and hides the other rows.
    """
    bound = _bound_for_log_loss(line, rows, is_fresh)
    return (
        xp.maximum(bound, hidden_decrease(line, rows, axes or Axes())) if line.objective.is_custom else bound
    )


def _bound_for_log_loss(line: Line, rows: RowModel, is_fresh: bool) -> Array:
    if rows.remeasure is not None:
        in_doubt = _is_any_row_moving(line, 0.2) | _is_curvature_overrated(line, rows, rows.remeasure)
    elif is_fresh:  # the duality gap is then Newton's decrement, which the caller has
        in_doubt = _is_any_row_moving(line, _FAR_MOVE)
    else:
        return _duality_gap(line, rows)
    return xp.where(in_doubt, np.inf, xp.zeros_like(line.initial_slope))


def _is_curvature_overrated(line: Line, rows: RowModel, remeasure: Callable[[Point], Array]) -> Array:
    """Tell whether some curvature that a rough model relies on has fallen fourfold since it was built."""
    objective, design = line.objective, line.objective.design

    def of_a_column() -> Array:
        if rows.diagonal is None:
            excess = design.gram_diagonal(objective.weight * (rows.curvature - 4 * remeasure(line.origin)))
        else:
            excess = rows.diagonal - 4 * design.gram_diagonal(
                objective.curvature(line.origin, is_weighted=True)
            )
        return (excess > 3 * objective.ridge).any()

    def of_an_intercept() -> Array:
        def by_logit(row_weight: Array) -> Array:
            row_weight = row_weight.reshape(-1, *objective.weight.shape)[: objective.loss.n_logits]
            return design.ones * xp.map_first_axis(objective.total, row_weight)

        assumed = (
            by_logit(objective.weight * rows.curvature) if rows.diagonal is None else rows.diagonal[..., -1]
        )
        return (assumed > 4 * by_logit(objective.curvature(line.origin, is_weighted=True))).any()

    return xp.cond(rows.relies_on_ridge, of_an_intercept, of_a_column)


def _is_any_row_moving(line: Line, far: float) -> Array:
    """Tell whether Newton's step moves the log odds of a row that still has curvature by more than `far`."""
    objective, origin = line.objective, line.origin

    def count(y: Array, weight: Array, logits: Array, logit_move: Array) -> Array:
        is_curved = weight * origin.unless_negligible(weight, objective.loss.curvature(logits, y)) > 0
        is_moving = abs(objective.loss.log_odds_move(logits, y, logit_move)) > far
        return objective.total((is_curved & is_moving).astype(logits.dtype))

    return xp.sum_rows(count, objective.y, objective.weight, origin.logits, line.logit_direction) > 0


def _duality_gap(line: Line, rows: RowModel) -> Array:
    objective, origin, tiny = line.objective, line.origin, np.finfo(line.direction.dtype).tiny

    def gap_and_doubt(
        y: Array,
        weight: Array,
        logits: Array,
        logit_move: Array,
        curvature: Array,
        copies: Array,
        size: Array,
    ) -> tuple[Array, Array]:
        move = abs(objective.loss.log_odds_move(logits, y, logit_move))
        assumed, to_leverage = weight * curvature * rows.multiplier, size * rows.size_to_leverage
        # Most sampled rows stand in for others like them. One that holds up much of P stands only for itself.
        is_single = (assumed * copies * to_leverage > 0.3).astype(move.dtype)
        assumed = assumed * (1 + is_single * (copies - 1))
        # The dual point moves each row's h by `shift`, and has `room` for that before it leaves [0, 1].
        shift = assumed * move
        room = weight * origin.unless_negligible(weight, objective.loss.curvature(logits, y))
        gap = shift * (shift / xp.maximum(shift, room + tiny))
        # One row whose log odds move far voids the bound, since the gap's expansion no longer holds. A row
        # whose curvature P merely overrates counts by its leverage, that is, its share of P's diagonal.
        is_overrated = (2 * shift > room) | ((room == 0) & (assumed > 0))
        is_far = ((move > _FAR_MOVE) & (assumed + room > 0)).astype(move.dtype)
        doubt = is_far + xp.zero_where(~is_overrated, xp.fmin(assumed * to_leverage, 1))
        return objective.total(gap) / 2, objective.total(doubt)

    by_row = origin.logits, line.logit_direction, rows.curvature, rows.copies, rows.size
    gap, doubt = xp.sum_rows(gap_and_doubt, objective.y, objective.weight, *by_row)
    return xp.where(doubt > 0.5, np.inf, gap + objective.ridge_penalty(line.direction))


def jitter_hides_curvature(
    objective: Objective, point: Point, model: HessianModel, context: HessianContext
) -> Array:
    """Tell whether columns are so nearly collinear that the model cannot see what their difference offers.

    Exactly collinear columns offer nothing to the loss, and X itself tells the two apart, with twice the
    Hessian's digits. They may still offer a smaller ridge term.
    """
    direction, hidden = model.flattest_direction()

    def is_real() -> Array:
        move = objective.design.matvec(direction)
        curvature = objective.curvature_along(point, move)
        ridge_slope = (objective.ridge * point.theta * direction).sum()
        ridge_gain = ridge_slope**2 / (4 * objective.ridge_penalty(direction))
        matters = ridge_gain > DEFAULT_TOL[ridge_gain.dtype] * point.size / 10
        return hidden & ((curvature > context.resolution**2) | matters)

    return xp.cond(context.axes.any(hidden), is_real, lambda: hidden)
