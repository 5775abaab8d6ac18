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
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.models import Round

_ROUGHLY = 0.02  # of the gain so far: what a step that cannot be the last may leave in the subgradient


class Quadratic(NamedTuple):
    """step -> gradient . step + step' P step / 2 + kinks(step), over flat vectors."""

    gradient: jax.Array
    times: Callable[[jax.Array], jax.Array]
    diagonal: jax.Array
    kinks: Kinks

    def gain(self, step: jax.Array) -> jax.Array:
        return -row_sum(step * (self.gradient + self.times(step) / 2)) - self.kinks.rise(step)


class Answer(NamedTuple):
    step: jax.Array
    gain: jax.Array
    """What the step gains. Where that is little, it includes a bound on what a better step would add."""
    solved: jax.Array


class _Descent(NamedTuple):
    step: jax.Array
    change: jax.Array
    """P step"""
    steepest: jax.Array
    size: jax.Array
    """Of `steepest`, squared, in the metric of P's diagonal."""
    direction: jax.Array
    length: jax.Array
    gain: jax.Array
    n_steps: jax.Array


def descend(problem: Quadratic, enough: jax.Array, flattest: jax.Array, limit: int, round_: Round) -> Answer:
    """Run projected conjugate gradients, with one product a step.

    It goes on until the gain is roughly known to exceed `enough`, or is proved not to. The proof takes
    `flattest` for the least eigenvalue of P at unit diagonal.
    """
    kinks, inverse = problem.kinks, jnp.where(problem.diagonal > 0, 1 / problem.diagonal, 0)

    zeros = jnp.zeros_like(problem.gradient)
    first = kinks.steepest(zeros, problem.gradient, zeros)
    first_size = row_sum(inverse * first * first)
    # Lanes that wait for others stop here. Further on, rounding and underflow would make them diverge.
    least_size = jnp.maximum(jnp.finfo(zeros.dtype).eps ** 2 * first_size, 1e-3 * flattest * enough)

    def answer(state: _Descent) -> Answer:
        bound = state.gain + state.size / (2 * flattest)
        is_large = state.gain > enough
        solved = jnp.where(is_large, state.size <= _ROUGHLY * state.gain, ~(bound > enough))
        return Answer(state.step, jnp.where(is_large, state.gain, bound), solved | (state.size <= least_size))

    def advance(state: _Descent) -> _Descent:
        step, steepest = state.step, state.steepest
        # Only coordinates that the subgradient frees may leave a kink, and only to the side it points to.
        direction = state.direction * ((steepest != 0) | ~kinks.holds(step))
        piece = kinks.piece(step, -steepest)
        # Clipping comes before the product, at the last step's length, so that the line is straight.
        move = jnp.clip(state.length * direction, piece.lower - step, piece.upper - step)
        bend = problem.times(move)
        slope, curvature = row_sum(steepest * move), row_sum(move * bend)
        to_edge = steps_to_edge(piece, step, move)
        descends = (slope < 0) & (curvature > 0) & (state.size > least_size)
        share = jnp.where(descends, jnp.minimum(-slope / curvature, to_edge.min()), 0)
        # Some are too near their edge to change P step.
        is_touching = (to_edge <= 1) & (problem.diagonal * move * move <= least_size)
        lands = (to_edge <= share) | is_touching  # overshooting and clipping makes that exact
        step = jnp.clip(step + (share + 2 * lands.astype(share.dtype)) * move, *piece)
        change = state.change + share * bend

        new = kinks.steepest(step, problem.gradient, change)
        scaled = inverse * new
        # Coordinates that are about to land will hardly move, so they have no say in what is conjugate.
        momentum = jnp.where(share > 0, jnp.maximum(row_sum(scaled * bend * (to_edge > 1)) / curvature, 0), 0)
        best_length = jnp.where(share > 0, -state.length * slope / curvature, state.length)
        return _Descent(
            step,
            change,
            new,
            size=row_sum(scaled * new),
            direction=momentum * move - scaled,
            length=jnp.clip(best_length, 1e-6, 1e3),
            gain=state.gain - share * (slope + share * curvature / 2),
            n_steps=state.n_steps + 1,
        )

    def goes_on(state: _Descent) -> jax.Array:
        return round_.axes.any(round_.running & ~answer(state).solved) & (state.n_steps < limit)

    start = _Descent(zeros, zeros, first, first_size, -inverse * first, zeros[0] + 1, zeros[0], jnp.int32(0))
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


def pivot(problem: Quadratic, matrix: jax.Array, start: Answer, round_: Round) -> Answer:
    """Finish by an active-set method: take Newton's step in the free coordinates, as far as their kinks.

    Those that reach a kink are held there. Held ones are freed only at the optimum of the others, so the
    gain grows from one such optimum to the next, and no face comes twice.
    """
    kinks = problem.kinks

    def advance(state: _Face) -> _Face:
        step, free = state.step, state.free
        slope = problem.gradient + kinks.slopes(step, state.heading) + problem.times(step)
        newton = -Factor.of(matrix, round_, free).solve(slope)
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
