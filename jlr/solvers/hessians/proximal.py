"""Proximal Newton (Lee, Sun and Saunders 2014): a step minimises a quadratic model plus the L1 term.

Between the kinks, which are the zeros and the bounds, that function is a plain quadratic. Both methods
minimise it on one such piece at a time, and land on kinks exactly. `projected_cg` needs only products, which
lanes can share. `active_set` needs the matrix, and is exact however ill-conditioned that is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, tree_map
from jlr.backend.axes import SIGMAS, Axes
from jlr.designs.design import Sizes
from jlr.penalties.l1_box import L1Box, steps_to_edge
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.diagonal import SubgradientBound
from jlr.solvers.hessians.gram import FromGram, Hessian
from jlr.solvers.hessians.models import HessianContext, RowModel
from jlr.solvers.point import Objective, Point

_ROUGHLY = 0.02  # of the gain so far: what a step that cannot be the last may leave in the subgradient


class Quadratic(NamedTuple):
    """step -> gradient . step + step' P step / 2 + l1_box(step), over flat vectors."""

    gradient: Array
    times: Callable[[Array], Array]
    diagonal: Array
    l1_box: L1Box
    is_smooth: bool
    """If so the box is empty, and steps may ignore it."""

    @classmethod
    def around(
        cls,
        objective: Objective,
        point: Point,
        gradient: Array,
        times: Callable[[Array], Array],
        diagonal: Array,
        damping: Array,
    ) -> tuple["Quadratic", Array]:
        """Return the model around the point, and what it adds to the Hessian's diagonal."""
        l1_box = (objective.l1_box or L1Box.none(point.theta)).seen_from(point.theta)
        l1_box = tree_map(lambda part: xp.broadcast_to(part, gradient.shape).ravel(), l1_box)
        # Coordinates without curvature get the step that would bring a straight objective to zero.
        straight = (abs(gradient.ravel()) + l1_box.l1) ** 2 / point.plausible_gain
        added = xp.where(diagonal > 0, damping * diagonal, straight)
        is_smooth = objective.l1_box is None
        return cls(
            gradient.ravel(), lambda step: times(step) + added * step, diagonal + added, l1_box, is_smooth
        ), added

    @property
    def inverse_diagonal(self) -> Array:
        return xp.where(self.diagonal > 0, 1 / self.diagonal, 0)

    def gain(self, step: Array, change: Array | None = None) -> Array:
        """`change` is P step, where the caller has it."""
        change = self.times(step) if change is None else change
        return -xp.row_sum(step * (self.gradient + change / 2)) - self.l1_box.rise(step)


class Answer(NamedTuple):
    step: Array
    gain: Array
    """What the step gains. Where that is little, it is at least a bound on what a better step would add."""
    solved: Array

    @classmethod
    def untried(cls, problem: Quadratic) -> "Answer":
        step = xp.zeros_like(problem.gradient)
        return cls(step, step[0], np.False_)


class _Descent(NamedTuple):
    step: Array
    change: Array
    """P step"""
    steepest: Array
    size: Array
    """Of `steepest`, squared, in the metric of P's diagonal."""
    left: Array
    """A bound on what is left to gain."""
    direction: Array
    length: Array
    gain: Array
    n_steps: Array
    factor: Factor | None
    """Of the eliminated coordinates."""


class Elimination(NamedTuple):
    """Coordinates that make no moves of their own, but stay at their best as the others move."""

    members: Array
    start: Array
    """The members' best step while the others stay put."""
    factor: Callable[[Array], Factor]
    """Factors P over the members that are marked as free."""
    follow: Callable[[Factor, Array], tuple[Array, Array]]
    """Given that factor and a move of the others, returns the whole move and P times it."""

    def renewed(self, factor: Factor | None, is_held: Array, axes: Axes) -> Factor:
        """Return the factor over the members that no kink holds. They only ever get fewer."""
        is_free = ~xp.take(is_held, self.members, axis=0)
        if factor is None:
            return self.factor(is_free)
        has_landed = axes.any(((factor.scale > 0) & ~is_free).any())
        return xp.cond(has_landed, self.factor, lambda _: factor, is_free)


def projected_cg(
    problem: Quadratic,
    bound: SubgradientBound | None,
    enough: Array,
    limit: int,
    context: HessianContext,
    elimination: Elimination | None = None,
) -> Answer:
    """Run projected conjugate gradients (after More and Toraldo 1991), with one product a step.

    It goes on until the gain is roughly known to exceed `enough`, or is proved not to. Without a `bound`, the
    proof is that P has no direction flatter than its jitter.
    """
    l1_box, inverse = problem.l1_box, problem.inverse_diagonal
    step = change = xp.zeros_like(problem.gradient)
    gain, factor = step[0], None
    if elimination is not None:
        inverse = xp.set_at(inverse, elimination.members, 0)
        step = xp.set_at(step, elimination.members, elimination.start)
        factor = elimination.renewed(None, l1_box.holds(step), context.axes)
        change = problem.times(step)
        gain = problem.gain(step, change)
    first = l1_box.steepest(step, problem.gradient, change)
    first_size = xp.row_sum(inverse * first * first)
    rounding_size = np.finfo(step.dtype).eps ** 2 * first_size
    negligible_size, negligible_gain = rounding_size + 1e-8 * enough, 1e-3 * enough

    def remainder(subgradient: Array, size: Array) -> Array:
        return size / (2 * context.jitter) if bound is None else bound.remainder(subgradient)

    def is_spent(state: _Descent) -> Array:
        """Lanes that wait for others stop here, before rounding and underflow make them diverge."""
        return (state.size <= rounding_size) | (state.left <= negligible_gain)

    def answer(state: _Descent) -> Answer:
        most, is_large = xp.maximum(state.gain, state.left), state.gain > enough  # the step takes the gain
        solved = xp.where(is_large, state.size <= _ROUGHLY * state.gain, ~(most > enough))
        return Answer(state.step, xp.where(is_large, state.gain, most), solved | is_spent(state))

    def advance(state: _Descent) -> _Descent:
        step, steepest, move, factor = state.step, state.steepest, state.direction, state.factor
        if not problem.is_smooth:
            # Only coordinates that the subgradient frees may leave a kink, and only to the side it points to.
            is_held, piece = l1_box.holds(step), l1_box.piece(step, -steepest)
            # Clipping comes before the product, at the last step's length, so that the line is straight.
            move = xp.clip(
                state.length * move * ((steepest != 0) | ~is_held), piece.lower - step, piece.upper - step
            )
            factor = elimination and elimination.renewed(factor, is_held, context.axes)
        if elimination is None or factor is None:
            product = problem.times(move)
        else:
            move, product = elimination.follow(factor, xp.set_at(move, elimination.members, 0))
        slope, curvature = xp.row_sum(steepest * move), xp.row_sum(move * product)
        share = xp.where((slope < 0) & (curvature > 0) & ~is_spent(state), -slope / curvature, 0)
        if problem.is_smooth:
            step, change, length = step + share * move, state.change + share * product, state.length
            new, conjugate_to = problem.gradient + change, product
        else:
            length = xp.clip(state.length * share, 1e-6, 1e3)
            to_edge = steps_to_edge(piece, step, move)
            share = xp.where(share > 0, xp.minimum(share, to_edge.min()), 0)
            # A coordinate lands on its edge if it gets there, or so near that P step would not change.
            is_touching = (to_edge <= 1) & (problem.diagonal * move * move <= negligible_size)
            lands = (to_edge <= share) | is_touching  # overshooting and clipping makes that exact
            step = xp.clip(step + (share + 2 * lands.astype(share.dtype)) * move, *piece)
            length, change = xp.where(share > 0, length, state.length), state.change + share * product
            # Coordinates that are about to land will hardly move, so they have no say in what is conjugate.
            new, conjugate_to = l1_box.steepest(step, problem.gradient, change), product * (to_edge > 1)
        scaled = inverse * new
        size = xp.row_sum(scaled * new)
        momentum = xp.where(share > 0, xp.maximum(xp.row_sum(scaled * conjugate_to) / curvature, 0), 0)
        gain = state.gain - share * (slope + share * curvature / 2)
        direction, left = momentum * move - scaled, remainder(new, size)
        return _Descent(step, change, new, size, left, direction, length, gain, state.n_steps + 1, factor)

    def goes_on(state: _Descent) -> Array:
        is_open, is_large = context.running & ~answer(state).solved, state.gain > enough
        if bound is None:
            return context.axes.any(is_open) & (state.n_steps < limit)
        # A proof takes many products. If other lanes will want one in the next iteration, all share that.
        is_next = context.running & is_large & (state.gain < 1e3 * enough)
        needs_step, is_shared, needs_proof = context.axes.any(
            xp.stack([is_open & is_large, is_next, is_open])
        )
        return (needs_step | (needs_proof & ~is_shared)) & (state.n_steps < limit)

    one = xp.ones_like(gain)
    start = _Descent(
        step,
        change,
        first,
        first_size,
        remainder(first, first_size),
        -inverse * first,
        one,
        gain,
        np.int32(0),
        factor,
    )
    end = xp.while_loop(goes_on, advance, start)
    # A column that only an outlier holds up has nothing to gain, but the certificate must see that row move.
    piece, is_harmless = l1_box.piece(end.step, -end.steepest), end.size * end.step.size <= enough
    return answer(end._replace(step=xp.clip(end.step - is_harmless * inverse * end.steepest, *piece)))


class _Face(NamedTuple):
    step: Array
    free: Array
    heading: Array
    """The side to which a free coordinate leaves the kink that it is on."""
    last_optimum: Array
    solved: Array
    n_steps: Array


def active_set(
    problem: Quadratic, factor: Callable[[Array], Factor], start: Answer, context: HessianContext
) -> Answer:
    """Finish by an active-set method (as in Lawson and Hanson 1974).

    It takes Newton's step in the free coordinates. Those that reach a kink are held there, and are freed only
    at the optimum of the others. So the gain grows from one such optimum to the next, and no set comes twice.
    """
    l1_box = problem.l1_box

    def advance(state: _Face) -> _Face:
        step, free = state.step, state.free
        slope = problem.gradient + l1_box.slopes(step, state.heading) + problem.times(step)
        newton = -factor(free).solve(slope)
        piece = l1_box.piece(step, state.heading)
        to_edge, edge = steps_to_edge(piece, step, newton), xp.where(newton > 0, piece.upper, piece.lower)

        def as_far_as(share: Array | float) -> Array:
            return xp.where(to_edge <= share, edge, step + share * newton)

        # Stopping at the first kink always gains. Going past it often gains more, and holds many at once.
        shares = xp.maximum(xp.minimum(to_edge.min(), 1), np.array([0, 0.1, 0.4, 1], step.dtype))
        gains = xp.map_first_axis(lambda share: problem.gain(as_far_as(share)), shares)
        gain = gains.max()
        share = xp.where(gains < gain, 1, shares).min()
        moved, at_optimum = as_far_as(share), ~(to_edge.min() < 1)
        steepest = l1_box.steepest(moved, problem.gradient, problem.times(moved))
        freed = at_optimum & ~free & (steepest != 0)
        return _Face(
            xp.where(state.solved, step, moved),
            (free & (to_edge > share)) | freed,
            xp.where(freed, -steepest, state.heading),
            xp.where(at_optimum, gain, state.last_optimum),
            state.solved | (at_optimum & ~(freed.any() & (gain > state.last_optimum))),
            state.n_steps + 1,
        )

    def goes_on(state: _Face) -> Array:
        return context.axes.any(context.running & ~state.solved) & (state.n_steps < 20 + 2 * len(start.step))

    heading = -l1_box.steepest(start.step, problem.gradient, problem.times(start.step))
    free, nothing = (heading != 0) | ~l1_box.holds(start.step), xp.full_like(start.gain, -np.inf)
    end = xp.while_loop(
        goes_on, advance, _Face(start.step, free, heading, nothing, start.solved, np.int32(0))
    )
    gain = xp.where(start.solved | ~end.solved, start.gain, problem.gain(end.step))
    return Answer(end.step, gain, end.solved)


class ProximalMatrixModel(NamedTuple):
    objective: Objective
    hessian: Hessian
    context: HessianContext
    sharing: Axes
    """The lanes that have the same Gram matrix."""
    tries_products: bool

    @property
    def rows(self) -> RowModel:
        return self.hessian.rows

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        objective, hessian, context = self[:3]
        problem, added = Quadratic.around(
            objective, point, gradient, hessian.times, hessian.diagonal(), context.jitter
        )
        answer = Answer.untried(problem)
        if self.tries_products:
            # As many products as cost about the same as the few factorisations that would replace them.
            limit = 10 + int(gradient.size * (1.5 if context.axes.names else 1 / 8))
            answer = projected_cg(problem, None, context.goal * point.size, limit, context)
        answer = xp.cond(  # or XLA would make each lane's matrix, needed or not
            context.axes.any(context.running & ~answer.solved),
            lambda: active_set(
                problem,
                partial(Factor.of, hessian.matrix() + xp.diag(added), context, is_reused=False),
                answer,
                context,
            ),
            lambda: answer,
        )
        return objective.centre_classes(answer.step.reshape(gradient.shape)), answer.gain

    def flattest_direction(self) -> tuple[Array, Array]:
        """Look among the coefficients whose L1 term is too weak to keep them from a long way along it."""
        objective, hessian, context, sharing, _ = self
        assert objective.l1_box is not None
        shape = (*objective.loss.logit_shape, len(objective.ridge))
        l1, jittered = objective.l1_box.l1, context.jitter * hessian.diagonal().reshape(shape)
        # The loss's slope along a direction is at most about the root of its curvature there.
        is_weak = context.running & (2 * l1 * l1 < jittered)
        looks = is_weak[..., :-1].any()

        # Lanes that share a matrix look once, under the weakest penalty of any.
        ridge = sharing.smallest(xp.where(looks, hessian.ridge / hessian.rows.multiplier, np.inf))
        weakest = Hessian(hessian.gram, ridge, RowModel(hessian.rows.curvature))
        if objective.loss.n_logits > 1:
            # A shift of all classes is known to be flat, and even a weak L1 term drives it several logits.
            is_driven = (l1 * l1 > 25 * context.jitter * jittered).all(axis=0) | objective.centred_columns
            weakest = weakest.with_shift_fixed(~sharing.any(looks & ~is_driven))
        common = context._replace(
            running=sharing.any(looks), minimal_jitter=sharing.any(looks & context.minimal_jitter)
        )

        def look() -> tuple[Array, Array]:
            factor = Factor.of(weakest.matrix(), common, sharing.any(is_weak).ravel(), is_reused=False)
            as_own = factor._replace(jitter=xp.maximum(factor.jitter, context.jitter))
            return as_own.flattest_direction(hessian.ridge / hessian.rows.multiplier)

        direction, hidden = xp.cond(context.axes.any(looks), look, lambda: (xp.zeros_like(ridge), np.False_))
        return direction.reshape(shape), hidden & looks


@dataclass(frozen=True)
class ProximalMatrix(FromGram):
    tries_products: bool = True
    """Whether conjugate gradients go first, and leave the active-set method only what they cannot solve."""

    def build(
        self, objective: Objective, point: Point, sizes: Sizes | None, context: HessianContext
    ) -> ProximalMatrixModel:
        hessian = self.gram.whole(objective, point, sizes, context)
        return ProximalMatrixModel(
            objective, hessian, context, SIGMAS if self.gram.shared else Axes(), self.tries_products
        )
