"""Truncated Newton: the exact Hessian, applied by two passes over X, with no d x d matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import matmul
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.hessians.centring import Centring
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.column_block import ColumnBlock
from jlr.solvers.hessians.gap_bounds import SubgradientBound, rounding_hides_gain
from jlr.solvers.hessians.models import Round, RowModel
from jlr.solvers.hessians.quadratic import Answer, Elimination, Quadratic, descend, pivot

_MOST_PRODUCTS = 500


class ProductsModel(NamedTuple):
    """Conjugate gradients find the step, in coordinates that uncouple the columns from the intercept."""

    objective: Objective
    origin: Point
    round_: Round
    rows: RowModel
    centring: Centring

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        objective, _, round_, _, centring = self

        def times(flat: jax.Array) -> jax.Array:
            step = centring.plain_step(flat.reshape(gradient.shape))
            return centring.centred_gradient(self.times(step, objective.design.apply(step))).ravel()

        diagonal, damping = centring.diagonal + objective.ridge, round_.rounding_curvature
        problem, added = Quadratic.around(
            objective, point, centring.centred_gradient(gradient), times, diagonal.ravel(), damping
        )
        # In these coordinates, only other classes' intercepts can cancel an intercept.
        of_intercept = (round_.jitter if objective.family.class_shape else 1) * diagonal[..., -1]
        least = (added.reshape(gradient.shape) + objective.ridge).at[..., -1].add(of_intercept)
        bound = SubgradientBound.of(problem.kinks, least.ravel(), point.value, round_.goal)
        answer = descend(problem, bound.remainder, round_.goal * point.value, _MOST_PRODUCTS, round_)
        return objective.balance(centring.plain_step(answer.step.reshape(gradient.shape))), answer.gain

    def times(self, step: jax.Array, logit_step: jax.Array) -> jax.Array:
        """Return the Hessian times a step, given how that moves the logits."""
        return self.objective.design.apply_transpose(self.by_row(logit_step)) + self.objective.ridge * step

    def by_row(self, logit_step: jax.Array) -> jax.Array:
        objective = self.objective
        move = objective.family.log_odds_move(self.origin.logits, objective.y, logit_step)
        return objective.weight * self.rows.curvature * move

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        hidden = rounding_hides_gain(self.objective, self.origin, self.centring.diagonal, self.round_)
        return jnp.zeros_like(self.origin.theta), hidden


class BlockedProductsModel(NamedTuple):
    """The block's coefficients follow every move of the others exactly, as in a Schur complement.

    Conjugate gradients then never meet the block's flat directions, and the bound on the gap needs no
    penalty on its columns.
    """

    whole: ProductsModel
    block: ColumnBlock
    of_block: Objective
    root: jax.Array

    @property
    def rows(self) -> RowModel:
        return self.whole.rows

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        whole, block, of_block, root = self
        objective, round_, shape = whole.objective, whole.round_, gradient.shape

        def times(flat: jax.Array) -> jax.Array:
            return whole.times(flat.reshape(shape), objective.design.apply(flat.reshape(shape))).ravel()

        diagonal = block.put((root * root).sum(axis=0), whole.centring.diagonal + objective.ridge)
        damping = round_.rounding_curvature
        problem, added = Quadratic.around(objective, point, gradient, times, diagonal.ravel(), damping)
        added = added.reshape(shape)

        def factor(is_free: jax.Array) -> Factor:
            return Factor.of_root(jnp.vstack([root, jnp.diag(jnp.sqrt(block.take(added).ravel()))]), is_free)

        def follow(factor: Factor, flat: jax.Array) -> tuple[jax.Array, jax.Array]:
            logit_move = objective.design.apply(flat.reshape(shape))
            pull = block.apply_transpose(whole.by_row(logit_move))
            response = of_block.balance(-factor.solve(pull.ravel()).reshape(pull.shape))
            move = block.put(response, flat.reshape(shape))
            bend = whole.times(move, logit_move + block.apply(response)) + added * move
            return move.ravel(), bend.ravel()

        members = block.take(jnp.arange(gradient.size).reshape(shape)).ravel()
        elimination = Elimination(members, self._step_of_block(point, gradient, factor), factor, follow)
        bound = SubgradientBound.of(
            problem.kinks, (added + objective.ridge).ravel(), point.value, round_.goal
        )
        enough = round_.goal * point.value
        answer = descend(problem, bound.remainder, enough, _MOST_PRODUCTS, round_, elimination)
        return objective.balance(answer.step.reshape(shape)), answer.gain

    def _step_of_block(
        self, point: Point, gradient: jax.Array, factor: Callable[[jax.Array], Factor]
    ) -> jax.Array:
        """Return the block's best step while the other coefficients stay put."""
        whole, block, of_block, root = self
        point, gradient = point._replace(theta=block.take(point.theta)), block.take(gradient)
        problem, _ = Quadratic.around(
            of_block,
            point,
            gradient,
            lambda step: matmul(matmul(root, step), root),
            (root * root).sum(axis=0),
            whole.round_.rounding_curvature,
        )
        untried = Answer(jnp.zeros_like(problem.gradient), jnp.zeros_like(point.value), jnp.array(False))
        step = pivot(problem, factor, untried, whole.round_).step
        return of_block.balance(step.reshape(gradient.shape)).ravel()

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(self.whole.origin.theta), jnp.array(False)


@dataclass(frozen=True)
class Products:
    """`block_size` columns get a matrix of their own."""

    block_size: int = 0

    def prepare(self, objective: Objective, axes: Axes) -> ColumnBlock | None:
        return ColumnBlock.of_weakest(objective, self.block_size, axes) if self.block_size else None

    def build(
        self, objective: Objective, point: Point, block: ColumnBlock | None, round_: Round
    ) -> ProductsModel | BlockedProductsModel:
        curvature = objective.curvature(point)
        centring = Centring.of(objective.design, objective.weight * curvature)
        whole = ProductsModel(objective, point, round_, RowModel(curvature), centring)
        if block is None:
            return whole
        of_block = block.own_objective(objective, point)
        return BlockedProductsModel(whole, block, of_block, block.hessian_root(of_block, point, round_))
