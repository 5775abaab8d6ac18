"""The proximal step: the minimum of a quadratic model plus the L1 term, inside the bounds.

Between the kinks the function is a plain quadratic. Both methods minimise it on one such piece at a time,
and land on kinks exactly. `descend` needs only products, which lanes can share. `pivot` needs the matrix,
and is exact however ill-conditioned that is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import row_sum
from jlr.maths.penalty import Kinks, steps_to_edge
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gap_bounds import SubgradientBound
from jlr.solvers.hessians.models import Round

_ROUGHLY = 0.02  # of the gain so far: what a step that cannot be the last may leave in the subgradient


class Quadratic(NamedTuple):
    """step -> gradient . step + step' P step / 2 + kinks(step), over flat vectors."""

    gradient: jax.Array
    times: Callable[[jax.Array], jax.Array]
    diagonal: jax.Array
    kinks: Kinks

    @classmethod
    def around(
        cls,
        objective: Objective,
        point: Point,
        gradient: jax.Array,
        times: Callable[[jax.Array], jax.Array],
        diagonal: jax.Array,
        damping: jax.Array,
    ) -> tuple["Quadratic", jax.Array]:
        """Return the model around the point, and what it adds to the Hessian's diagonal."""
        kinks = (objective.kinks or Kinks.none(point.theta)).seen_from(point.theta)
        kinks = jax.tree.map(lambda part: jnp.broadcast_to(part, gradient.shape).ravel(), kinks)
        # Coordinates without curvature get the step that would bring a straight objective to zero.
        straight = (jnp.abs(gradient.ravel()) + kinks.l1) ** 2 / point.value
        added = jnp.where(diagonal > 0, damping * diagonal, straight)
        return cls(gradient.ravel(), lambda step: times(step) + added * step, diagonal + added, kinks), added

    @property
    def inverse_diagonal(self) -> jax.Array:
        return jnp.where(self.diagonal > 0, 1 / self.diagonal, 0)

    def gain(self, step: jax.Array, change: jax.Array | None = None) -> jax.Array:
        """`change` is P step, where the caller has it."""
        change = self.times(step) if change is None else change
        return -row_sum(step * (self.gradient + change / 2)) - self.kinks.rise(step)


class Answer(NamedTuple):
    step: jax.Array
    gain: jax.Array
    """What the step gains. Where that is little, it is at least a bound on what a better step would add."""
    solved: jax.Array


class _Descent(NamedTuple):
    step: jax.Array
    change: jax.Array
    """P step"""
    steepest: jax.Array
    size: jax.Array
    """Of `steepest`, squared, in the metric of P's diagonal."""
    left: jax.Array
    """A bound on what is left to gain."""
    direction: jax.Array
    length: jax.Array
    gain: jax.Array
    n_steps: jax.Array
    factor: Factor | None
    """Of the eliminated coordinates."""


class Elimination(NamedTuple):
    """Coordinates that make no moves of their own, but stay at their best as the others move."""

    members: jax.Array
    start: jax.Array
    """The members' best step while the others stay put."""
    factor: Callable[[jax.Array], Factor]
    """Factors P over the members that are marked as free."""
    follow: Callable[[Factor, jax.Array], tuple[jax.Array, jax.Array]]
    """Given that factor and a move of the others, returns the whole move and P times it."""

    def renewed(self, factor: Factor | None, is_held: jax.Array, axes: Axes) -> Factor:
        """Return the factor over the members that no kink holds. They only ever get fewer."""
        is_free = ~is_held[self.members]
        if factor is None:
            return self.factor(is_free)
        has_landed = axes.any(((factor.scale > 0) & ~is_free).any())
        return jax.lax.cond(has_landed, self.factor, lambda _: factor, is_free)


def descend(
    problem: Quadratic,
    bound: SubgradientBound | None,
    enough: jax.Array,
    limit: int,
    round_: Round,
    elimination: Elimination | None = None,
) -> Answer:
    """Run projected conjugate gradients, with one product a step.

    It goes on until the gain is roughly known to exceed `enough`, or is proved not to. Without a `bound`, the
    proof is that P has no direction flatter than its jitter.
    """
    kinks, inverse = problem.kinks, problem.inverse_diagonal
    step = change = jnp.zeros_like(problem.gradient)
    gain, factor = step[0], None
    if elimination is not None:
        inverse, step = (
            inverse.at[elimination.members].set(0),
            step.at[elimination.members].set(elimination.start),
        )
        factor = elimination.renewed(None, kinks.holds(step), round_.axes)
        change = problem.times(step)
        gain = problem.gain(step, change)
    first = kinks.steepest(step, problem.gradient, change)
    first_size = row_sum(inverse * first * first)
    rounding_size = jnp.finfo(step.dtype).eps ** 2 * first_size

    def remainder(subgradient: jax.Array, size: jax.Array) -> jax.Array:
        return size / (2 * round_.jitter) if bound is None else bound.remainder(subgradient)

    def is_spent(state: _Descent) -> jax.Array:
        """Lanes that wait for others stop here, before rounding and underflow make them diverge."""
        return (state.size <= rounding_size) | (state.left <= 1e-3 * enough)

    def answer(state: _Descent) -> Answer:
        most, is_large = jnp.maximum(state.gain, state.left), state.gain > enough  # the step takes the gain
        solved = jnp.where(is_large, state.size <= _ROUGHLY * state.gain, ~(most > enough))
        return Answer(state.step, jnp.where(is_large, state.gain, most), solved | is_spent(state))

    def advance(state: _Descent) -> _Descent:
        step, steepest = state.step, state.steepest
        # Only coordinates that the subgradient frees may leave a kink, and only to the side it points to.
        direction = state.direction * ((steepest != 0) | ~kinks.holds(step))
        piece = kinks.piece(step, -steepest)
        # Clipping comes before the product, at the last step's length, so that the line is straight.
        move = jnp.clip(state.length * direction, piece.lower - step, piece.upper - step)
        if elimination is None:
            bend, factor = problem.times(move), None
        else:
            factor = elimination.renewed(state.factor, kinks.holds(step), round_.axes)
            move, bend = elimination.follow(factor, move.at[elimination.members].set(0))
        slope, curvature = row_sum(steepest * move), row_sum(move * bend)
        to_edge = steps_to_edge(piece, step, move)
        descends = (slope < 0) & (curvature > 0) & ~is_spent(state)
        share = jnp.where(descends, jnp.minimum(-slope / curvature, to_edge.min()), 0)
        # Some are too near their edge to change P step.
        is_touching = (to_edge <= 1) & (problem.diagonal * move * move <= rounding_size + 1e-8 * enough)
        lands = (to_edge <= share) | is_touching  # overshooting and clipping makes that exact
        step = jnp.clip(step + (share + 2 * lands.astype(share.dtype)) * move, *piece)
        change = state.change + share * bend

        new = kinks.steepest(step, problem.gradient, change)
        scaled = inverse * new
        size = row_sum(scaled * new)
        # Coordinates that are about to land will hardly move, so they have no say in what is conjugate.
        momentum = jnp.where(share > 0, jnp.maximum(row_sum(scaled * bend * (to_edge > 1)) / curvature, 0), 0)
        best_length = jnp.where(share > 0, -state.length * slope / curvature, state.length)
        return _Descent(
            step,
            change,
            new,
            size=size,
            left=remainder(new, size),
            direction=momentum * move - scaled,
            length=jnp.clip(best_length, 1e-6, 1e3),
            gain=state.gain - share * (slope + share * curvature / 2),
            n_steps=state.n_steps + 1,
            factor=factor,
        )

    def goes_on(state: _Descent) -> jax.Array:
        is_open, is_large = round_.running & ~answer(state).solved, state.gain > enough
        if bound is None:
            return round_.axes.any(is_open) & (state.n_steps < limit)
        # A proof takes many products. If other lanes will want one in the next iteration, all share that.
        is_next = round_.running & is_large & (state.gain < 1e3 * enough)
        needs_step, is_shared, needs_proof = round_.axes.any(
            jnp.stack([is_open & is_large, is_next, is_open])
        )
        return (needs_step | (needs_proof & ~is_shared)) & (state.n_steps < limit)

    one = jnp.ones_like(gain)
    start = _Descent(
        step,
        change,
        first,
        first_size,
        remainder(first, first_size),
        -inverse * first,
        one,
        gain,
        jnp.int32(0),
        factor,
    )
    end = jax.lax.while_loop(goes_on, advance, start)
    # A column that only an outlier holds up has nothing to gain, but the certificate must see that row move.
    piece, is_harmless = kinks.piece(end.step, -end.steepest), end.size * end.step.size <= enough
    return answer(end._replace(step=jnp.clip(end.step - is_harmless * inverse * end.steepest, *piece)))


class _Face(NamedTuple):
    step: jax.Array
    free: jax.Array
    heading: jax.Array
    """The side to which a free coordinate leaves the kink that it is on."""
    last_optimum: jax.Array
    solved: jax.Array
    n_steps: jax.Array


def pivot(problem: Quadratic, factor: Callable[[jax.Array], Factor], start: Answer, round_: Round) -> Answer:
    """Finish by an active-set method: take Newton's step in the free coordinates, as far as their kinks.

    Those that reach a kink are held there. Held ones are freed only at the optimum of the others, so the
    gain grows from one such optimum to the next, and no face comes twice.
    """
    kinks = problem.kinks

    def advance(state: _Face) -> _Face:
        step, free = state.step, state.free
        slope = problem.gradient + kinks.slopes(step, state.heading) + problem.times(step)
        newton = -factor(free).solve(slope)
        piece = kinks.piece(step, state.heading)
        to_edge, edge = steps_to_edge(piece, step, newton), jnp.where(newton > 0, piece.upper, piece.lower)

        def as_far_as(share: jax.Array | float) -> jax.Array:
            return jnp.where(to_edge <= share, edge, step + share * newton)

        # Stopping at the first kink always gains. Going past it often gains more, and holds many at once.
        shares = jnp.maximum(jnp.minimum(to_edge.min(), 1), jnp.array([0, 0.1, 0.4, 1], step.dtype))
        gains = jax.vmap(lambda share: problem.gain(as_far_as(share)))(shares)
        share, gain = shares[jnp.argmax(gains)], gains.max()
        moved, at_optimum = as_far_as(share), ~(to_edge.min() < 1)
        steepest = kinks.steepest(moved, problem.gradient, problem.times(moved))
        freed = at_optimum & ~free & (steepest != 0)
        return _Face(
            jnp.where(state.solved, step, moved),
            (free & (to_edge > share)) | freed,
            jnp.where(freed, -steepest, state.heading),
            jnp.where(at_optimum, gain, state.last_optimum),
            state.solved | (at_optimum & ~(freed.any() & (gain > state.last_optimum))),
            state.n_steps + 1,
        )

    def goes_on(state: _Face) -> jax.Array:
        return round_.axes.any(round_.running & ~state.solved) & (state.n_steps < 20 + 2 * len(start.step))

    heading = -kinks.steepest(start.step, problem.gradient, problem.times(start.step))
    free, nothing = (heading != 0) | ~kinks.holds(start.step), jnp.full_like(start.gain, -jnp.inf)
    end = jax.lax.while_loop(
        goes_on, advance, _Face(start.step, free, heading, nothing, start.solved, jnp.int32(0))
    )
    gain = jnp.where(start.solved | ~end.solved, start.gain, problem.gain(end.step))
    return Answer(end.step, gain, end.solved)
