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
from jlr.solvers.stopping import STARTING_TOL

_MOST_PRODUCTS = 500
_FLATTEST_OF_INDICATORS = 1e-5
"""Columns of zeros and ones differ by whole ones. A step between them thus uses up its gain within a few
logits, and the gain is at most a few times the slope. That asks of their slope what this curvature would."""


class ProductsModel(NamedTuple):
    """Conjugate gradients find the step, in coordinates that uncouple the columns from the intercept."""

    objective: Objective
    origin: Point
    round_: Round
    rows: RowModel
    centring: Centring
    is_indicator: jax.Array | bool = False

    @classmethod
    def at(cls, objective: Objective, point: Point, round_: Round) -> "ProductsModel":
        curvature = objective.curvature(point)
        centring = Centring.of(objective.design, objective.weight * curvature)
        return cls(objective, point, round_, RowModel(curvature), centring)

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        objective, round_, centring = self.objective, self.round_, self.centring

        def times(flat: jax.Array) -> jax.Array:
            step = centring.plain_step(flat.reshape(gradient.shape))
            return centring.centred_gradient(self.times(step, objective.design.apply(step))).ravel()

        diagonal, damping = centring.diagonal + objective.ridge, round_.rounding_curvature
        problem, added = Quadratic.around(
            objective, point, centring.centred_gradient(gradient), times, diagonal.ravel(), damping
        )
        # In these coordinates, only other classes' intercepts can cancel an intercept.
        flattest = _FLATTEST_OF_INDICATORS * jnp.append(self.is_indicator, True).astype(diagonal.dtype)
        flattest = flattest if objective.family.class_shape else flattest.at[-1].set(1)
        flattest = jnp.where(round_.goal >= STARTING_TOL, 0.1, flattest)
        least = added.reshape(gradient.shape) + objective.ridge + flattest * diagonal
        bound = SubgradientBound.of(problem.kinks, least.ravel(), point.value, round_.goal)
        answer = descend(problem, bound, round_.goal * point.value, _MOST_PRODUCTS, round_)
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
        answer = descend(problem, bound, enough, _MOST_PRODUCTS, round_, elimination)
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
    def prepare(self, objective: Objective, axes: Axes) -> jax.Array:
        """Tell which columns are indicators."""
        return objective.design.count_cells(lambda x: (x != 0) & (jnp.abs(x) != 1)) == 0

    def build(
        self, objective: Objective, point: Point, is_indicator: jax.Array, round_: Round
    ) -> ProductsModel:
        return ProductsModel.at(objective, point, round_)._replace(is_indicator=is_indicator)


@dataclass(frozen=True)
class BlockedProducts:
    block_size: int

    def prepare(self, objective: Objective, axes: Axes) -> ColumnBlock:
        return ColumnBlock.of_weakest(objective, self.block_size, axes)

    def build(
        self, objective: Objective, point: Point, block: ColumnBlock, round_: Round
    ) -> BlockedProductsModel:
        of_block = block.own_objective(objective, point)
        root = block.hessian_root(of_block, point, round_)
        return BlockedProductsModel(ProductsModel.at(objective, point, round_), block, of_block, root)
