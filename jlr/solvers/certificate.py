"""Whether a small predicted decrease really means that the optimum is near.

With P built on row curvatures c, the step u = X P^-1 g gives the dual point h + c u. Its duality gap is about
sum_i w_i (c_i u_i)^2 / (2 h_i (1 - h_i)), provided that it stays inside [0, 1]. See docs/method.md.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jlr.objective.line import Line
from jlr.objective.point import Objective, Point
from jlr.solvers.hessians.models import HessianModel, Round, RowModel
from jlr.solvers.stopping import default_tol


def certified_decrease(line: Line, rows: RowModel, is_fresh: bool) -> jax.Array:
    """Bound what is left to gain, given the line along the model's Newton direction.

    The bound grows where the model is stale. It is infinite while rows that are losing their curvature hold
    up much of the model, as an outlier does that dominates the Hessian and hides the other rows.
    """
    objective = line.objective
    move = jnp.abs(objective.family.log_odds_move(line.origin.logits, objective.y, line.logit_direction))
    if rows.remeasure is not None:
        return _doubt_of_rough_model(line, move, rows, rows.remeasure)
    return _doubt_of_exact_model(line, move, rows) if is_fresh else _duality_gap(line, move, rows)


def _doubt_of_rough_model(
    line: Line, move: jax.Array, rows: RowModel, remeasure: Callable[[Point], jax.Array]
) -> jax.Array:
    """Return inf if a row is on its way out, or rows that have gone left most of a column's curvature."""
    objective, design = line.objective, line.objective.design
    curvature = objective.curvature(line.origin)
    is_leaving = (move > 0.2) & (objective.weight * curvature > 0)

    def overrates_a_column() -> jax.Array:
        excess = design.gram_diagonal(objective.weight * (rows.curvature - 4 * remeasure(line.origin)))
        return (excess > 3 * objective.ridge).any()

    def overrates_an_intercept() -> jax.Array:
        by_logit = curvature.reshape(-1, *objective.y.shape)
        assumed = rows.curvature.reshape(-1, *objective.y.shape)[: len(by_logit)]
        return (design.ones * jax.vmap(objective.mean)(assumed - 4 * by_logit) > 0).any()

    is_overrated = jax.lax.cond(rows.relies_on_ridge, overrates_an_intercept, overrates_a_column)
    in_doubt = design.parts.any(is_leaving.any()) | is_overrated
    return jnp.where(in_doubt, jnp.inf, jnp.zeros_like(line.initial_slope))


def _doubt_of_exact_model(line: Line, move: jax.Array, rows: RowModel) -> jax.Array:
    """Return inf if a row leaves. Otherwise the duality gap is the decrement, which the caller has."""
    is_leaving = (move > 0.5) & (line.objective.weight * rows.curvature > 0)
    n_leaving = line.objective.design.total(is_leaving.astype(move.dtype))
    return jnp.where(n_leaving > 0, jnp.inf, n_leaving)


def _duality_gap(line: Line, move: jax.Array, rows: RowModel) -> jax.Array:
    objective, design = line.objective, line.objective.design
    assumed = objective.weight * rows.multiplier * rows.curvature
    # Most sampled rows stand in for others like them. One that holds up much of P stands only for itself.
    assumed *= jnp.where(assumed * rows.copies * rows.size * rows.size_to_leverage > 0.3, rows.copies, 1)
    room = objective.weight * objective.curvature(line.origin)
    share_of_room = jnp.where(room > 0, assumed * move / room, jnp.inf)
    row_gap = assumed * move * jnp.minimum(share_of_room, 1) / 2

    # One row suffices if it moves far. Those that the model merely overrates count by their leverage.
    leverage = jnp.minimum(assumed * rows.size * rows.size_to_leverage, 1)
    doubt = jnp.where(move > 0.5, 1, jnp.where(share_of_room > 0.5, leverage, 0))
    in_doubt = design.total(jnp.where(assumed + room > 0, doubt, 0)) > 0.5
    return jnp.where(in_doubt, jnp.inf, design.total(row_gap) + objective.ridge_penalty(line.direction))


def is_blind(objective: Objective, point: Point, model: HessianModel, round_: Round) -> jax.Array:
    """Tell whether columns are so nearly collinear that the model cannot see what their difference offers.

    Exactly collinear columns offer nothing to the loss, and X itself tells the two apart, with twice the
    Hessian's digits. They may still offer a smaller ridge term.
    """
    direction, hidden = model.flattest_direction()

    def is_real() -> jax.Array:
        move = objective.design.apply(direction)
        curvature = objective.mean(objective.residual_change(point, move) * move)
        ridge_slope = (objective.ridge * point.theta * direction).sum()
        ridge_gain = ridge_slope**2 / (4 * objective.ridge_penalty(direction))
        matters = ridge_gain > default_tol(ridge_gain.dtype) * point.value / 10
        return hidden & ((curvature > round_.resolution**2) | matters)

    return jax.lax.cond(round_.axes.any(hidden), is_real, lambda: hidden)
