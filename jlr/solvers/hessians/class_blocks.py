"""A Hessian model with one block for each class, and for each group of classes that needs one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, take_lanes
from jlr.backend.axes import Axes
from jlr.designs.design import Design, Sizes
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.diagonal import Centring, RidgeBound
from jlr.solvers.hessians.gram import Gram, class_confusion
from jlr.solvers.hessians.models import HessianContext, RowModel, where_curved
from jlr.solvers.point import Objective, Point
from jlr.solvers.stopping import SAFETY_FACTOR

_UNDERSTATEMENT = 1e4
"""By how much the couplings between classes may hide the gap. It grows as the classes become separable."""
_WEAK_CUT = 0.2


class Groups(NamedTuple):
    """Groups of classes that the model confuses with each other far more than with the rest.

    Moving such a group's logits together costs little, though moving any one of them alone costs much. A
    model with one block for each class cannot see that, and would understate the gap a thousandfold.
    """

    members: Array
    """(g, k): the classes alone, then the nodes of a tree that joins them."""
    needed: Array
    """(g,): whether the smaller groups overrate the curvature of this one."""

    @classmethod
    def of(cls, confusion: Array) -> "Groups":
        """Join the most confused pair of groups, again and again."""
        k = len(confusion)
        alone = xp.eye(k, dtype=confusion.dtype, like=confusion)
        class_cuts = confusion.sum(axis=1)

        def join(state: Any, _: Array) -> tuple[Any, tuple[Array, Array]]:
            # `modelled` is each group's curvature, as the blocks so far have it.
            members, confusion, modelled = state
            cuts, exists = confusion.sum(axis=1), members.any(axis=1)
            closeness = xp.where(confusion > 0, confusion / cuts, 0)
            is_a_pair = exists & exists[:, None] & (alone == 0)
            a, b = xp.divmod(xp.argmax(xp.where(is_a_pair, closeness, -1)), k)

            def merged(rows: Array) -> Array:
                return xp.set_at(xp.set_at(rows, a, rows[a] + rows[b]), b, 0)

            members, modelled = merged(members), merged(modelled)
            confusion = merged(merged(confusion).T) * (1 - alone)
            cut, of_the_rest = confusion[a].sum(), (class_cuts * (1 - members[a])).sum()
            needed = cut < _WEAK_CUT * xp.minimum(modelled[a], of_the_rest)
            modelled = xp.set_at(modelled, a, xp.where(needed, cut, modelled[a]))
            return (members, confusion, modelled), (members[a], needed)

        if k == 3:  # a pair is the complement of one class, whose block it shares
            return cls(alone, xp.ones(k, bool, like=alone))
        _, (members, needed) = xp.scan(join, (alone, confusion, class_cuts), np.arange(k - 3))
        return cls(xp.concatenate([alone, members]), xp.concatenate([xp.ones(k, bool), needed]))

    def curvature(self, objective: Objective, point: Point) -> Array:
        """Return each row's h (1 - h), where h is the probability of a group."""
        h = objective.probabilities(point).reshape(len(point.logits), -1)
        return (xp.matmul(self.members, h) * xp.matmul(1 - self.members, h)).reshape(
            -1, *objective.weight.shape
        )


class RowFactor(NamedTuple):
    """The Hessian of wide data, P = R + X' C X, factored through an n x n matrix by Woodbury's identity:

    P^-1 = R^-1 - R^-1 X' C^1/2 (I + C^1/2 X R^-1 X' C^1/2)^-1 C^1/2 X R^-1
    """

    inner: Factor
    root_curvature: Array
    scale: Array
    """R^-1/2"""

    @classmethod
    def of(cls, objective: Objective, curvature: Array, context: HessianContext) -> "RowFactor":
        row_weight = objective.weight * curvature
        # The identity subtracts, so R must be large enough to leave digits for the difference.
        least = xp.sqrt(np.finfo(curvature.dtype).eps) * objective.design.gram_diagonal(row_weight)
        ridge = xp.maximum(objective.ridge, least)
        scale, root = xp.where(ridge > 0, xp.rsqrt(ridge), 0), xp.sqrt(row_weight)
        rows = objective.design.take_rows(None) * root.reshape(-1, 1) * scale
        inner = xp.matmul(rows, rows.T) + xp.eye(len(rows), dtype=rows.dtype, like=rows)
        return cls(Factor.of(inner, context._replace(minimal_jitter=np.True_)), root, scale)

    def solve(self, vector: Array, design: Design) -> Array:
        root, inverse = self.root_curvature, self.scale * self.scale
        by_row = self.inner.solve((root * design.matvec(inverse * vector)).ravel())
        return inverse * (vector - design.rmatvec(root * by_row.reshape(root.shape)))

    def flattest_direction(self, ridge: Array) -> tuple[Array, Array]:
        return xp.zeros_like(self.scale), np.False_


class BlocksModel(NamedTuple):
    """P^-1 is the sum of the blocks' inverses, each acting on the sum of its classes' gradients."""

    objective: Objective
    groups: Groups
    factors: Factor | RowFactor
    rows: RowModel
    bound: RidgeBound

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        by_class, members = gradient.reshape(-1, gradient.shape[-1]), self.groups.members
        steps = self._each(self._solve, xp.matmul(members, by_class))
        direction = where_curved(
            self.factors.scale[: len(by_class)] > 0, -xp.matmul(members.T, steps), point, by_class
        )
        decrease = self.bound.decrease(point, gradient) / SAFETY_FACTOR
        if isinstance(self.factors, Factor):  # unlike those in the rows' space, they see between any columns
            estimate = -_UNDERSTATEMENT * (by_class * direction).sum() / 2
            decrease = xp.where(self.rows.relies_on_ridge, decrease, xp.minimum(decrease, estimate))
        return self.objective.centre_classes(direction.reshape(gradient.shape)), decrease

    def flattest_direction(self) -> tuple[Array, Array]:
        def if_hidden(factor: Factor | RowFactor, _: Array) -> Array:
            direction, hidden = factor.flattest_direction(self.objective.ridge)
            return xp.where(hidden, direction, 0)

        direction = xp.matmul(self.groups.members.T, self._each(if_hidden, self.factors.scale))
        return direction.reshape(*self.objective.loss.logit_shape, -1), direction.any()

    def _solve(self, factor: Factor | RowFactor, vector: Array) -> Array:
        if isinstance(factor, RowFactor):
            return factor.solve(vector, self.objective.design)
        return factor.solve(vector)

    def _each(self, function: Callable[[Any, Array], Array], vectors: Array) -> Array:
        return xp.map_needed(lambda block: function(*block), (self.factors, vectors), self.groups.needed)


@dataclass(frozen=True)
class Blocks:
    """Each block draws its own rows by `gram`. Without one, blocks are factored in the space of the rows."""

    gram: Gram | None

    def prepare(self, objective: Objective, axes: Axes) -> Sizes | None:
        return None if self.gram is None else self.gram.prepare(objective)

    def build(
        self, objective: Objective, point: Point, sizes: Sizes | None, context: HessianContext
    ) -> BlocksModel:
        def factor(curvature: Array) -> Factor | RowFactor:
            if self.gram is None:
                return RowFactor.of(objective, curvature, context)
            return Factor.of(self.gram.of_one_logit(objective, curvature, sizes, context).matrix(), context)

        if objective.loss.n_logits > 1:
            confusion = class_confusion(objective, point)
            groups = Groups.of(context.axes.largest(confusion))  # so that all lanes get the same tree
            curvature = groups.curvature(objective, point)
            rows = RowModel(curvature, remeasure=lambda point: groups.curvature(objective, point))
        else:
            confusion, groups = None, Groups(np.ones((1, 1), point.value.dtype), np.ones(1, bool))
            curvature = objective.curvature(point)[None]
            rows = RowModel(curvature, remeasure=objective.curvature)

        factors = xp.map_needed(factor, curvature, groups.needed)
        if isinstance(factors, Factor):  # they hold the columns' sums and squares already
            of_classes = take_lanes(factors, slice(objective.loss.n_classes))
            centring = Centring.of_moments(*xp.map_first_axis(Factor.last_row_and_diagonal, of_classes))
        else:
            centring = Centring.of(objective.design, objective.weight * objective.curvature(point))
        # Where the ridge is firm, its bound is the smaller one anyway.
        is_weak = (centring.diagonal > _UNDERSTATEMENT * objective.ridge)[..., :-1].any()
        rows = rows._replace(relies_on_ridge=~context.axes.any(is_weak))
        return BlocksModel(
            objective, groups, factors, rows, RidgeBound.of(objective, point, centring, context, confusion)
        )
