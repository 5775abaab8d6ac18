"""Truncated Newton (Dembo and Steihaug 1983): the exact Hessian, applied by two passes over X."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes
from jlr.backend.linalg import gram_of, right_singular, solve_upper
from jlr.designs.design import Design
from jlr.penalties.l1_box import L1Box
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.diagonal import Centring, SubgradientBound, rounding_hides_gain
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import HessianContext, RowModel
from jlr.solvers.hessians.proximal import Answer, Elimination, Quadratic, active_set, projected_cg
from jlr.solvers.point import Objective, Point
from jlr.solvers.stopping import STARTING_TOL

_AS_GOOD_AS_FREE = 1e-7  # a penalty's curvature, over its column's mean square
MOST_PRODUCTS = 500
_FLATTEST_OF_INDICATORS = 1e-5
"""Columns of zeros and ones differ by whole ones. A step between them thus uses up its gain within a few
logits, and the gain is at most a few times the slope. That asks of their slope what this curvature would."""


class ColumnBlock(NamedTuple):
    """A few columns that may be nearly collinear. They and the intercept's are `basis` times `triangle`.

    Forming X'X squares the condition number: it loses the difference between two columns that agree to eight
    digits. CholeskyQR2 (Fukaya et al. 2014) keeps it: its first round makes the columns roughly orthonormal,
    and its second factors their Hessian.
    """

    positions: Array
    basis: Design
    """Roughly orthonormal."""
    triangle: Array

    @classmethod
    def of_weakest(cls, objective: Objective, size: int, axes: Axes) -> "ColumnBlock":
        design, n_columns = objective.design, len(objective.ridge) - 1
        positions = xp.largest_positions(_priority(objective, axes), size)
        columns = design.take_columns(positions)

        context = HessianContext.first(columns.dtype.type(0), Axes())._replace(minimal_jitter=np.True_)
        factor = Factor.of(design.shards.sum(gram_of(columns.T)), context)
        basis = solve_upper(factor.lower.T, factor.scale[:, None] * columns, transposed=True).T
        triangle = xp.concatenate(
            [xp.append(factor.root(), 0), np.eye(1, size + 1, size, dtype=columns.dtype)]
        )
        return cls(xp.append(positions, n_columns), design.with_matrix(basis), triangle)

    def take(self, values: Array) -> Array:
        return xp.take(values, self.positions, axis=-1)

    def put(self, values: Array, others: Array) -> Array:
        return xp.set_at(others, (..., self.positions), values.reshape(*others.shape[:-1], -1))

    def matvec(self, theta: Array) -> Array:
        return self.basis.matvec(xp.matmul(theta, self.triangle.T))

    def rmatvec(self, row_values: Array) -> Array:
        return xp.matmul(self.basis.rmatvec(row_values), self.triangle)

    def own_objective(self, objective: Objective, point: Point) -> Objective:
        """Return an objective with the block's penalty. Its design is the basis."""
        l1, lower, upper, _ = objective.l1_box or L1Box.none(point.theta)
        l1_box = L1Box(self.take(l1), self.take(lower), self.take(upper))
        return objective._replace(design=self.basis, ridge=self.take(objective.ridge), l1_box=l1_box)

    def hessian_root(self, own: Objective, point: Point, context: HessianContext) -> Array:
        """Return R, such that R'R is the Hessian in the block's flattened parameters."""
        assert own.l1_box is not None
        n_logits = point.theta.size // point.theta.shape[-1]
        of_basis = Gram().whole(own, point, None, context).gram
        root = Factor.of(of_basis, context._replace(minimal_jitter=np.True_)).root()
        root = xp.matmul(root.reshape(-1, len(self.triangle)), self.triangle).reshape(root.shape)
        ridge, is_free = (xp.tile(part, n_logits) for part in (own.ridge, own.ridge + own.l1_box.l1 == 0))
        return xp.concatenate([root, xp.diag(xp.sqrt(ridge)), _against_drift(root * is_free, context)])


def _priority(objective: Objective, axes: Axes) -> Array:
    """Rank the columns by how little their penalty holds them, and those that it hardly holds by their fill.

    Measurements can be nearly collinear, as a start and an end time are. Indicators, which are mostly empty,
    are collinear exactly or else far from it. Of equally full columns, the larger comes first.
    """
    design, every_row = objective.design, xp.ones_like(objective.weight)
    strength = objective.ridge + (0 if objective.l1_box is None else objective.l1_box.l1**2)
    squares = design.gram_diagonal(every_row)[:-1] / objective.total(every_row)
    weakness = xp.minimum(_AS_GOOD_AS_FREE * squares / axes.smallest(strength[:-1]), 1)
    n_filled = design.count_cells(lambda cells: cells != 0)
    return xp.where(squares > 0, xp.log(weakness * n_filled) + xp.log(squares) / 100, -np.inf)


def _against_drift(root: Array, context: HessianContext) -> Array:
    """Return rows that give exactly collinear columns the usual jitter, lest rounding drive them apart."""
    size = xp.norm(root, axis=0)
    singular, directions = right_singular(root * xp.where(size > 0, 1 / size, 0))
    return (xp.sqrt(context.jitter) * (singular < context.resolution))[:, None] * directions * size


class ProductsModel(NamedTuple):
    """Conjugate gradients find the step, in coordinates that uncouple the columns from the intercept."""

    objective: Objective
    origin: Point
    context: HessianContext
    rows: RowModel
    centring: Centring
    is_indicator: Array = None

    @classmethod
    def at(cls, objective: Objective, point: Point, context: HessianContext) -> "ProductsModel":
        curvature = objective.curvature(point)
        centring = Centring.of(objective.design, objective.weight * curvature)
        return cls(objective, point, context, RowModel(curvature), centring)

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        objective, context, centring = self.objective, self.context, self.centring

        def times(flat: Array) -> Array:
            step = centring.plain_step(flat.reshape(gradient.shape))
            return centring.centred_gradient(self.times(step, objective.design.matvec(step))).ravel()

        diagonal, damping = (
            centring.diagonal + objective.penalty_diagonal(point.theta),
            context.rounding_curvature,
        )
        problem, added = Quadratic.around(
            objective, point, centring.centred_gradient(gradient), times, diagonal.ravel(), damping
        )
        # In these coordinates, only the other logits' intercepts can cancel an intercept.
        of_intercept = _FLATTEST_OF_INDICATORS if objective.loss.n_logits > 1 else 1
        flattest = xp.append(_FLATTEST_OF_INDICATORS * self.is_indicator.astype(diagonal.dtype), of_intercept)
        flattest = xp.where(context.goal >= STARTING_TOL, 0.1, flattest)
        least = added.reshape(gradient.shape) + objective.ridge + flattest * diagonal
        bound = SubgradientBound.of(problem.l1_box, least.ravel(), point.size, context.goal)
        answer = projected_cg(problem, bound, context.goal * point.size, MOST_PRODUCTS, context)
        return objective.centre_classes(centring.plain_step(answer.step.reshape(gradient.shape))), answer.gain

    def times(self, step: Array, logit_step: Array) -> Array:
        """Return the Hessian times a step, given how that moves the logits."""
        of_penalty = self.objective.penalty_times(self.origin.theta, step)
        return self.objective.design.rmatvec(self.by_row(logit_step)) + of_penalty

    def by_row(self, logit_step: Array) -> Array:
        objective = self.objective
        move = objective.loss.log_odds_move(self.origin.logits, objective.y, logit_step)
        return objective.weight * self.rows.curvature * move

    def flattest_direction(self) -> tuple[Array, Array]:
        hidden = rounding_hides_gain(self.objective, self.origin, self.centring.diagonal, self.context)
        return xp.zeros_like(self.origin.theta), hidden


class BlockedProductsModel(NamedTuple):
    """The block's coefficients follow every move of the others exactly, as in a Schur complement.

    Conjugate gradients then never meet the block's flat directions, and the bound on the gap needs no
    penalty on its columns.
    """

    whole: ProductsModel
    block: ColumnBlock
    of_block: Objective
    root: Array

    @property
    def rows(self) -> RowModel:
        return self.whole.rows

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        whole, block, of_block, root = self
        objective, context, shape = whole.objective, whole.context, gradient.shape

        def times(flat: Array) -> Array:
            return whole.times(flat.reshape(shape), objective.design.matvec(flat.reshape(shape))).ravel()

        diagonal = block.put((root * root).sum(axis=0), whole.centring.diagonal + objective.ridge)
        damping = context.rounding_curvature
        problem, added = Quadratic.around(objective, point, gradient, times, diagonal.ravel(), damping)
        added = added.reshape(shape)

        def factor(is_free: Array) -> Factor:
            return Factor.of_root(
                xp.concatenate([root, xp.diag(xp.sqrt(block.take(added).ravel()))]), is_free
            )

        def follow(factor: Factor, flat: Array) -> tuple[Array, Array]:
            logit_move = objective.design.matvec(flat.reshape(shape))
            coupling = block.rmatvec(whole.by_row(logit_move))
            response = of_block.centre_classes(-factor.solve(coupling.ravel()).reshape(coupling.shape))
            move = block.put(response, flat.reshape(shape))
            product = whole.times(move, logit_move + block.matvec(response)) + added * move
            return move.ravel(), product.ravel()

        members = block.take(xp.arange(gradient.size, like=gradient).reshape(shape)).ravel()
        elimination = Elimination(members, self._step_of_block(point, gradient, factor), factor, follow)
        bound = SubgradientBound.of(
            problem.l1_box, (added + objective.ridge).ravel(), point.size, context.goal
        )
        enough = context.goal * point.size
        answer = projected_cg(problem, bound, enough, MOST_PRODUCTS, context, elimination)
        return objective.centre_classes(answer.step.reshape(shape)), answer.gain

    def _step_of_block(self, point: Point, gradient: Array, factor: Callable[[Array], Factor]) -> Array:
        """Return the block's best step while the other coefficients stay put."""
        whole, block, of_block, root = self
        point, gradient = point._replace(theta=block.take(point.theta)), block.take(gradient)
        problem, _ = Quadratic.around(
            of_block,
            point,
            gradient,
            lambda step: xp.matmul(xp.matmul(root, step), root),
            (root * root).sum(axis=0),
            whole.context.rounding_curvature,
        )
        step = active_set(problem, factor, Answer.untried(problem), whole.context).step
        return of_block.centre_classes(step.reshape(gradient.shape)).ravel()

    def flattest_direction(self) -> tuple[Array, Array]:
        return xp.zeros_like(self.whole.origin.theta), np.False_


@dataclass(frozen=True)
class Products:
    def prepare(self, objective: Objective, axes: Axes) -> Array:
        """Tell which columns are indicators."""
        return objective.design.count_cells(lambda x: (x != 0) & (abs(x) != 1)) == 0

    def build(
        self, objective: Objective, point: Point, is_indicator: Array, context: HessianContext
    ) -> ProductsModel:
        return ProductsModel.at(objective, point, context)._replace(is_indicator=is_indicator)


@dataclass(frozen=True)
class BlockedProducts:
    block_size: int

    def prepare(self, objective: Objective, axes: Axes) -> ColumnBlock:
        return ColumnBlock.of_weakest(objective, self.block_size, axes)

    def build(
        self, objective: Objective, point: Point, block: ColumnBlock, context: HessianContext
    ) -> BlockedProductsModel:
        of_block = block.own_objective(objective, point)
        root = block.hessian_root(of_block, point, context)
        return BlockedProductsModel(ProductsModel.at(objective, point, context), block, of_block, root)
