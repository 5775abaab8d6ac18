"""A Hessian model with one block for each class, and for each group of classes that needs one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import matmul, take_lanes
from jlr.maths.design import Sizes
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.hessians.centring import Centring
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.class_groups import Groups
from jlr.solvers.hessians.gap_bounds import RidgeBound
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import Round, RowModel, where_curved
from jlr.solvers.hessians.row_space import RowFactor
from jlr.solvers.stopping import SAFETY_FACTOR

_UNDERSTATEMENT = 1e4
"""By how much the couplings between classes may hide the gap. It grows as the classes become separable."""


class BlocksModel(NamedTuple):
    """P^-1 is the sum of the blocks' inverses, each acting on the sum of its classes' gradients."""

    objective: Objective
    groups: Groups
    factors: Factor | RowFactor
    rows: RowModel
    bound: RidgeBound

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        by_class, members = jnp.atleast_2d(gradient), self.groups.members
        steps = self._each(self._solve, matmul(members, by_class))
        direction = where_curved(
            self.factors.scale[: len(by_class)] > 0, -matmul(members.T, steps), point, by_class
        )
        decrease = self.bound.decrease(point, gradient) / SAFETY_FACTOR
        if isinstance(self.factors, Factor):  # unlike those in the rows' space, they see between any columns
            estimate = -_UNDERSTATEMENT * (by_class * direction).sum() / 2
            decrease = jnp.where(self.rows.relies_on_ridge, decrease, jnp.minimum(decrease, estimate))
        return self.objective.balance(direction.reshape(gradient.shape)), decrease

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        def if_hidden(factor: Factor | RowFactor, _: jax.Array) -> jax.Array:
            direction, hidden = factor.flattest_direction(self.objective.ridge)
            return jnp.where(hidden, direction, 0)

        direction = matmul(self.groups.members.T, self._each(if_hidden, self.factors.scale))
        return direction.reshape(*self.objective.family.class_shape, -1), direction.any()

    def _solve(self, factor: Factor | RowFactor, vector: jax.Array) -> jax.Array:
        if isinstance(factor, RowFactor):
            return factor.solve(vector, self.objective.design)
        return factor.solve(vector)

    def _each(self, function: Any, vectors: jax.Array) -> jax.Array:
        def of_block(block: tuple[Any, jax.Array, jax.Array]) -> jax.Array:
            factor, vector, needed = block
            return jax.lax.cond(needed, lambda: function(factor, vector), lambda: jnp.zeros_like(vector))

        return jax.lax.map(of_block, (self.factors, vectors, self.groups.needed))


@dataclass(frozen=True)
class Blocks:
    """Each block draws its own rows by `gram`. Without one, blocks are factored in the space of the rows."""

    gram: Gram | None

    def prepare(self, objective: Objective, axes: Axes) -> Sizes | None:
        return None if self.gram is None else self.gram.prepare(objective)

    def build(self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round) -> BlocksModel:
        def factor(curvature: jax.Array) -> Factor | RowFactor:
            if self.gram is None:
                return RowFactor.of(objective, curvature, round_)
            return Factor.of(self.gram.of_one_logit(objective, curvature, sizes, round_).matrix(), round_)

        if objective.family.class_shape:
            groups = Groups.at(objective, point, round_.axes)
            curvature = groups.curvature(objective, point)
            rows = RowModel(curvature, remeasure=lambda point: groups.curvature(objective, point))
        else:
            groups = Groups(jnp.ones((1, 1), point.value.dtype), jnp.ones(1, bool))
            curvature = objective.curvature(point)[None]
            rows = RowModel(curvature, remeasure=objective.curvature)

        def if_needed(block: tuple[jax.Array, jax.Array]) -> Factor | RowFactor:
            blank = jax.eval_shape(factor, block[0])
            return jax.lax.cond(block[1], factor, lambda _: jax.tree.map(jnp.zeros_like, blank), block[0])

        factors = jax.lax.map(if_needed, (curvature, groups.needed))
        if isinstance(factors, Factor):  # they hold the columns' sums and squares already
            of_classes = take_lanes(factors, slice(objective.family.n_classes))
            centring = Centring.of_moments(*jax.vmap(Factor.last_row_and_diagonal)(of_classes))
        else:
            centring = Centring.of(objective.design, objective.weight * objective.curvature(point))
        # Where the ridge is firm, its bound is the smaller one anyway.
        is_weak = (centring.diagonal > _UNDERSTATEMENT * objective.ridge)[..., :-1].any()
        rows = rows._replace(relies_on_ridge=~round_.axes.any(is_weak))
        return BlocksModel(
            objective, groups, factors, rows, RidgeBound.of(objective, point, centring, round_)
        )
