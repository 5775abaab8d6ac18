"""A Hessian model for data too wide for a d x d matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.parts import Parts
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.hessians.centring import Centring
from jlr.solvers.hessians.gap_bounds import RidgeBound, rounding_hides_gain
from jlr.solvers.hessians.models import Round, RowModel, where_curved


class DiagonalModel(NamedTuple):
    """The diagonal of the Hessian, in coordinates that uncouple the columns from the intercept."""

    objective: Objective
    diagonal: jax.Array
    bound: RidgeBound
    is_too_coarse: jax.Array
    rows: RowModel

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the scaled direction, and a bound on the decrease that any direction can give."""
        centring = self.bound.centring
        centred = centring.centred_gradient(gradient)
        direction = where_curved(self.diagonal > 0, -centred / self.diagonal, point, centred)
        return self.objective.balance(centring.plain_step(direction)), self.bound.decrease(point, gradient)

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(self.diagonal), self.is_too_coarse


@dataclass(frozen=True)
class Diagonal:
    def prepare(self, objective: Objective, axes: Axes) -> None:
        return None

    def build(self, objective: Objective, point: Point, prepared: None, round_: Round) -> DiagonalModel:
        curvature, ridge = objective.curvature(point), objective.ridge
        row_weight = objective.weight * curvature
        centring = Centring.of(objective.design, row_weight)
        diagonal = centring.diagonal + ridge
        return DiagonalModel(
            objective,
            diagonal + ridge * (_crowding(diagonal, ridge, row_weight, objective.design.parts) - 1),
            RidgeBound.of(objective, point, centring, round_),
            rounding_hides_gain(objective, point, centring.diagonal, round_),
            RowModel(
                curvature,
                remeasure=objective.curvature,
                relies_on_ridge=~round_.axes.any((ridge[:-1] == 0).any()),
            ),
        )


def _crowding(diagonal: jax.Array, ridge: jax.Array, row_weight: jax.Array, parts: Parts) -> jax.Array:
    """Return the factor on the ridge at which the columns' degrees of freedom add up to the rows.

    Where columns outnumber rows, most directions have the ridge for their only curvature. Scaling columns
    below this level would spread that one eigenvalue out, and slow conjugate gradients down.
    """
    ratio = jnp.where(ridge > 0, diagonal / ridge - 1, 0)
    share = row_weight / parts.sum(row_weight.sum(axis=(-2, -1), keepdims=True))
    per_row = parts.sum(jnp.nan_to_num(share * share).sum(axis=(-2, -1)))[..., None]

    def improve(_: jax.Array, level: jax.Array) -> jax.Array:
        return jnp.maximum(level * per_row * (ratio / (ratio + level)).sum(axis=-1, keepdims=True), 1)

    # From below, so that a few huge columns cannot keep it high.
    return jax.lax.fori_loop(0, 20, improve, jnp.ones_like(per_row))
