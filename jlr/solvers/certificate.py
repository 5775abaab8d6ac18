"""Whether a small predicted decrease really means that the optimum is near.

With P built on row curvatures c, the step u = X P^-1 g gives the dual point h + c u. Its duality gap is about
sum_i w_i (c_i u_i)^2 / (2 h_i (1 - h_i)), provided that it stays inside [0, 1]. See docs/method.md.
"""

import jax
import jax.numpy as jnp

from jlr.maths.arrays import row_sum
from jlr.objective.line import Line
from jlr.solvers.preconditioners import RowModel


def certified_decrease(line: Line, rows: RowModel) -> jax.Array:
    """Bound what is left to gain, given the line along a Newton-like direction.

    The bound grows where the model is stale. It is infinite while rows that are losing their curvature hold
    up much of the model, as an outlier does that dominates the Hessian and hides the other rows.
    """
    objective, origin = line.objective, line.origin
    move = jnp.abs(line.logit_direction)
    assumed = rows.multiplier * rows.curvature
    share_of_room = assumed * move / (objective.curvature(origin) + origin.negligible)
    row_gap = assumed * move * jnp.minimum(share_of_room, 1) / 2

    leverage = objective.weight * assumed * rows.size * rows.size_to_leverage
    doubt = jnp.where(move > 0.5, 1, jnp.where(share_of_room > 0.5, jnp.minimum(leverage, 1), 0))
    in_doubt = row_sum(jnp.where((objective.weight > 0) & (assumed > 0), doubt, 0)) > 0.5
    return jnp.where(in_doubt, jnp.inf, objective.mean(row_gap) + objective.penalty(line.direction))
