"""The one loop behind every solver: rounds of iterations, with a new Hessian model for each round."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array
from jlr.objective.line import Line
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes
from jlr.solvers.certificate import certified_decrease, is_blind
from jlr.solvers.directions import Direction, Iterate
from jlr.solvers.preconditioners import HessianModel, Preconditioner, Round
from jlr.solvers.progress import Progress, Stopping
from jlr.solvers.searches import Outlook, Search
from jlr.solvers.status import RUNNING, Status


_CRAWL_ROUNDS = 60


@dataclass(frozen=True)
class Method:
    """The static choices of a solver. Each distinct value compiles its own program."""

    direction: Direction
    search: Search
    preconditioner: Preconditioner
    round_length: int
    """The fewest iterations that a Hessian model must serve to be worth its cost."""
    patience: int | None
    """How many iterations without progress make a stall; None for a method that may go uphill."""
    shortest_step: float | None = None
    """If set, the method ends on a step this short, and not on its gap or on separation."""
    provisional: bool = False
    """The caller checks the result, and can go on in a higher precision: give up early if in doubt."""
    history_length: int = 0
    data_eps: float = 0.0
    """The precision of the caller's X, where that is coarser than the solver's."""
    axes: Axes = field(default_factory=Axes)


class History(NamedTuple):
    """One entry per iteration, taken after its step. A lane that ended early is padded with NaN."""

    objective: Array
    gradient_norm: Array
    step: Array


class Solution(NamedTuple):
    theta: Array
    objective: Array
    gap: Array
    n_iter: Array
    status: Array
    history: History | None
    largest_logit: Array


class _State(NamedTuple):
    point: Point
    memory: Any
    progress: Progress
    n_iter: jax.Array
    status: jax.Array
    ending: jax.Array
    """Why the lane takes no more steps. It becomes the status unless a last look finds a better one."""
    history: History | None

    @property
    def running(self) -> jax.Array:
        return self.status == RUNNING

    def finish(self, *cases: tuple[jax.Array, jax.Array | int]) -> "_State":
        """Give a running lane the status of the first case that holds."""
        status = self.status
        for holds, outcome in cases:
            status = jnp.where((status == RUNNING) & holds, jnp.int32(outcome), status)
        return self._replace(status=status)


def solve(objective: Objective, theta: jax.Array, stopping: Stopping, method: Method) -> Solution:
    """Minimise one lane's objective from theta. It must run under the vmap axes that `method` names."""
    sizes = method.preconditioner.prepare(objective)
    # Below this, no single row can be misclassified, so separation is worth a look.
    separable_below = math.log(2) * jnp.where(objective.weight > 0, objective.weight, 1).min()

    def run_round(carry: tuple[_State, jax.Array]) -> tuple[_State, jax.Array]:
        state, n_round = carry
        if not method.provisional:  # shed the rounding error that the cached logits have gathered
            state = state._replace(point=objective.at(state.point.theta))
        if method.direction.preconditioned:
            state = state._replace(memory=method.direction.initial_memory(state.point.theta))
        state = _look_for_separation(objective, state, separable_below, method)
        n_blocked = method.axes.largest(jnp.where(state.running, state.progress.n_blocked, 0))
        round_ = Round(n_round, n_blocked, state.running, method.axes, method.data_eps)
        model = method.preconditioner.build(objective, state.point, sizes, round_)
        if method.provisional:
            _, hidden = model.flattest_direction()
            state = state.finish((hidden, Status.STALLED))

        def goes_on(carry: tuple[_State, jax.Array]) -> jax.Array:
            state, age = carry
            worn = state.progress.wants_new_model(age, method.round_length, stopping)
            over = method.axes.any(state.running & (worn | (state.ending != RUNNING)))
            return method.axes.any(state.running) & ((age == 0) | ~over)

        def advance(carry: tuple[_State, jax.Array]) -> tuple[_State, jax.Array]:
            return _iterate(objective, model, carry[0], stopping, method), carry[1] + 1

        state, _ = jax.lax.while_loop(goes_on, advance, (state, jnp.int32(0)))
        if not method.provisional:
            state = _doubt_if_blind(objective, model, state, round_)
        return state, n_round + 1

    start = _start(objective, theta, stopping, method)
    state, _ = jax.lax.while_loop(
        lambda carry: method.axes.any(carry[0].running), run_round, (start, jnp.int32(0))
    )
    largest_logit = jnp.where(objective.weight > 0, jnp.abs(state.point.logits), 0).max()
    gap = jnp.where(state.status == Status.SEPARATED, jnp.inf, state.progress.gap)
    return Solution(
        state.point.theta, state.point.value, gap, state.n_iter, state.status, state.history, largest_logit
    )


def _start(objective: Objective, theta: jax.Array, stopping: Stopping, method: Method) -> _State:
    if method.provisional:
        point = objective.at(theta, has_coef=method.axes.any(theta[:-1].any()))
    else:  # the first round evaluates it
        point = Point(theta, objective.offset, theta[0])
    blank = jnp.full(method.history_length, jnp.nan, theta.dtype)
    return _State(
        point=point,
        memory=method.direction.initial_memory(theta),
        progress=Progress.unknown(theta.dtype),
        n_iter=jnp.int32(0),
        status=jnp.int32(RUNNING),
        ending=jnp.where(stopping.max_iter > 0, RUNNING, Status.MAX_ITER).astype(jnp.int32),
        history=History(blank, blank, blank) if method.history_length else None,
    )


def _look_for_separation(
    objective: Objective, state: _State, separable_below: jax.Array, method: Method
) -> _State:
    suspect = state.ending != RUNNING
    if method.shortest_step is None:
        suspect |= state.point.value < separable_below
    suspect &= state.running
    separated = jax.lax.cond(
        method.axes.any(suspect), objective.is_separated_by, lambda _: jnp.array(False), state.point.theta
    )
    return state.finish((suspect & separated, Status.SEPARATED))


def _doubt_if_blind(objective: Objective, model: HessianModel, state: _State, round_: Round) -> _State:
    """Withdraw a claim of convergence, or end a long crawl, where the model cannot see every direction."""
    crawls = state.running & (round_.number >= _CRAWL_ROUNDS)
    suspect = crawls | (round_.running & (state.status == Status.CONVERGED))
    blind = suspect & jax.lax.cond(
        round_.axes.any(suspect),
        lambda: is_blind(objective, state.point, model, round_),
        lambda: jnp.array(False),
    )
    progress = state.progress._replace(gap=jnp.where(blind, jnp.inf, state.progress.gap))
    return state._replace(progress=progress, status=jnp.where(blind, jnp.int32(Status.STALLED), state.status))


def _iterate(
    objective: Objective, model: HessianModel, state: _State, stopping: Stopping, method: Method
) -> _State:
    """Measure the gap, then step. A converged lane still steps, which leaves it well inside its gap."""
    point, was_running = state.point, state.running
    gradient = objective.gradient(point)
    newton, decrease = model.newton(point, gradient)
    here = Iterate(point.theta, point.value, gradient, newton)
    direction, memory = method.direction.propose(state.memory, here, objective)
    last_look = state.ending != RUNNING
    may_stop = last_look | (method.shortest_step is None)
    near = last_look | (may_stop & (decrease <= jnp.maximum(stopping.goal, point.eps) * point.value))
    if (
        method.direction.preconditioned
    ):  # the last step is Newton's, so that the certificate can share its line
        direction = jnp.where(last_look | (decrease <= stopping.goal * point.value), newton, direction)
    line = Line.through(objective, point, gradient, direction)

    def certify() -> jax.Array:
        probe = line if method.direction.preconditioned else Line.through(objective, point, gradient, newton)
        return jnp.maximum(decrease, certified_decrease(probe, model.rows))

    certified = jax.lax.cond(method.axes.any(was_running & near), certify, lambda: decrease)
    estimate, gap = (
        _relative(decrease, point.value),
        _relative(jnp.where(near, certified, decrease), point.value),
    )

    state = state.finish(
        (
            ~jnp.isfinite(point.value + decrease),
            jnp.where(state.n_iter == 0, Status.INVALID_INPUT, Status.STALLED),
        ),
        (may_stop & stopping.is_met(gap, state.ending), Status.CONVERGED),
        (last_look, state.ending),
    )
    descends = method.patience is not None
    steps = state.running | (descends & was_running & ~last_look & (state.status == Status.CONVERGED))
    outlook = Outlook.of(~steps | (gap <= point.eps), near & jnp.isinf(gap), state.n_iter)
    step, value = method.search(line, outlook)
    moves = steps & jnp.isfinite(value)
    moved = jax.tree.map(
        lambda new, old: jnp.where(moves, new, old), Point(line.theta(step), line.logits(step), value), point
    )

    progress = state.progress.update(was_running, estimate, gap, point, moved, step)
    stalls = ~moves
    if method.shortest_step is not None:
        stalls |= step <= method.shortest_step
    elif method.patience is not None:
        stalls |= progress.n_idle >= method.patience
    n_iter = state.n_iter + moves.astype(jnp.int32)
    ending = jnp.where(
        stalls, Status.STALLED, jnp.where(n_iter >= stopping.max_iter, Status.MAX_ITER, RUNNING)
    )
    history = _record(objective, state, moved, step, moves)
    return _State(moved, memory, progress, n_iter, state.status, ending.astype(jnp.int32), history)


def _relative(decrease: jax.Array, value: jax.Array) -> jax.Array:
    """Return (F - F*) / F*, where F* is F less the decrease still to come."""
    return jnp.where(decrease <= 0, 0, jnp.where(decrease < value, decrease / (value - decrease), jnp.inf))


def _record(
    objective: Objective, state: _State, moved: Point, step: jax.Array, moves: jax.Array
) -> History | None:
    if state.history is None:
        return None
    gradient = objective.design.unshifted_gradient(objective.gradient(moved))
    entry = History(moved.value, jnp.linalg.norm(gradient), step)
    return jax.tree.map(
        lambda column, value: column.at[state.n_iter].set(jnp.where(moves, value, jnp.nan), mode="drop"),
        state.history,
        entry,
    )
