"""Whether a small predicted decrease really means that the optimum is near.

With P built on row curvatures c, the step u = X P^-1 g gives the dual point h + c u. Its duality gap is about
sum_i w_i (c_i u_i)^2 / (2 h_i (1 - h_i)), provided that it stays inside [0, 1]. See docs/method.md.
"""

import jax
import jax.numpy as jnp

from jlr.objective.line import Line
from jlr.solvers.preconditioners import HessianModel


def certified_decrease(line: Line, model: HessianModel) -> jax.Array:
    """Bound what is left to gain, given the line along a Newton-like direction.

    The bound grows where the model is stale. It is infinite while a step still takes away most of some
    row's curvature, as it does for an outlier that dominates the Hessian and hides the other rows.
    """
    objective, origin = line.objective, line.origin
    dual_move = jnp.abs(model.multiplier * model.row_curvature * line.logit_direction)
    share_of_room = jnp.where(dual_move > 0, dual_move / (objective.curvature(origin) + origin.negligible), 0)
    row_gap = jnp.where(share_of_room < 0.5, dual_move * share_of_room / 2, jnp.inf)
    return objective.mean(jnp.where(objective.weight > 0, row_gap, 0)) + objective.penalty(line.direction)
