"""Whether a small predicted decrease really means that the optimum is near.

With P built on row curvatures c, the step u = X P^-1 g gives the dual point h + c u. Its duality gap is about
sum_i w_i (c_i u_i)^2 / (2 h_i (1 - h_i)), provided that it stays inside [0, 1]. See docs/method.md.
"""

from collections.abc import Callable

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.solvers.hessians.models import HessianContext, HessianModel, RowModel
from jlr.solvers.point import Line, Objective, Point
from jlr.solvers.stopping import DEFAULT_TOL


def certified_decrease(line: Line, rows: RowModel, is_fresh: bool) -> Array:
    """Bound what is left to gain, given the line along the model's Newton direction.

    The bound grows where the model is stale. It is infinite while rows that are losing their curvature hold
    up much of the model, as an outlier does that dominates the Hessian and hides the other rows.
    """
    objective = line.objective
    move = abs(objective.loss.log_odds_move(line.origin.logits, objective.y, line.logit_direction))
    if rows.remeasure is not None:
        return _doubt_of_rough_model(line, move, rows, rows.remeasure)
    return _doubt_of_exact_model(line, move, rows) if is_fresh else _duality_gap(line, move, rows)


def _doubt_of_rough_model(
    line: Line, move: Array, rows: RowModel, remeasure: Callable[[Point], Array]
) -> Array:
    """Return inf if a row's log odds still move, or if P rests on curvature that has since fallen fourfold."""
    objective, design = line.objective, line.objective.design
    curvature = objective.curvature(line.origin)
    is_leaving = (move > 0.2) & (objective.weight * curvature > 0)

    def overrates_a_column() -> Array:
        excess = design.gram_diagonal(objective.weight * (rows.curvature - 4 * remeasure(line.origin)))
        return (excess > 3 * objective.ridge).any()

    def overrates_an_intercept() -> Array:
        by_logit = curvature.reshape(-1, *objective.y.shape)
        assumed = rows.curvature.reshape(-1, *objective.y.shape)[: len(by_logit)]
        return (design.ones * xp.map_first_axis(objective.mean, assumed - 4 * by_logit) > 0).any()

    is_overrated = xp.cond(rows.relies_on_ridge, overrates_an_intercept, overrates_a_column)
    in_doubt = design.shards.any(is_leaving.any()) | is_overrated
    return xp.where(in_doubt, np.inf, xp.zeros_like(line.initial_slope))


def _doubt_of_exact_model(line: Line, move: Array, rows: RowModel) -> Array:
    """Return inf if a row's log odds still move far. Otherwise the duality gap is the decrement, which the caller has."""
    is_leaving = (move > 0.5) & (line.objective.weight * rows.curvature > 0)
    n_leaving = line.objective.total(is_leaving.astype(move.dtype))
    return xp.where(n_leaving > 0, np.inf, n_leaving)


def _duality_gap(line: Line, move: Array, rows: RowModel) -> Array:
    objective = line.objective
    assumed = objective.weight * rows.multiplier * rows.curvature
    # Most sampled rows stand in for others like them. One that holds up much of P stands only for itself.
    assumed = assumed * xp.where(
        assumed * rows.copies * rows.size * rows.size_to_leverage > 0.3, rows.copies, move.dtype.type(1)
    )
    room = objective.weight * objective.curvature(line.origin)
    share_of_room = xp.where(room > 0, assumed * move / room, np.inf)
    row_gap = assumed * move * xp.minimum(share_of_room, 1) / 2

    # The dual point must stay inside [0, 1]. A row whose log odds move by over 0.5 may take it outside, which
    # voids the bound by itself. A row whose curvature P only overrates counts by its share of P's diagonal.
    leverage = xp.minimum(assumed * rows.size * rows.size_to_leverage, 1)
    doubt = xp.where(move > 0.5, 1, xp.where(share_of_room > 0.5, leverage, 0))
    in_doubt = objective.total(xp.where(assumed + room > 0, doubt, 0)) > 0.5
    return xp.where(in_doubt, np.inf, objective.total(row_gap) + objective.ridge_penalty(line.direction))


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
        curvature = objective.bend(point, move)
        ridge_slope = (objective.ridge * point.theta * direction).sum()
        ridge_gain = ridge_slope**2 / (4 * objective.ridge_penalty(direction))
        matters = ridge_gain > DEFAULT_TOL[ridge_gain.dtype] * point.value / 10
        return hidden & ((curvature > context.resolution**2) | matters)

    return xp.cond(context.axes.any(hidden), is_real, lambda: hidden)
