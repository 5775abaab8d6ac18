"""One iteration: measure the gap, choose a direction, search along it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.objective.line import Line
from jlr.objective.point import Objective, Point
from jlr.solvers.certificate import certified_decrease
from jlr.solvers.directions import Iterate
from jlr.solvers.hessians.models import HessianModel
from jlr.solvers.searches import Outlook
from jlr.solvers.state import History, Method, State
from jlr.solvers.status import RUNNING, Status
from jlr.solvers.stopping import Reading, Stopping, promised_gap, relative_gap

# By how many rounding errors a step may raise the objective and still be taken.
_RISE_ON_THE_WAY = 1000
_RISE_AT_THE_END = 4
_RISE_ONTO_KINKS = 32


class _Move(NamedTuple):
    point: Point
    step: jax.Array
    is_taken: jax.Array


def iterate(
    objective: Objective, model: HessianModel, before: State, stopping: Stopping, method: Method
) -> State:
    """A lane that has converged still steps, if its method descends, which leaves it well inside its gap."""
    aim = _aim_preconditioned if method.direction.preconditioned else _aim_plain
    line, reading, state = aim(objective, model, before, stopping, method)
    state = _judged(state, reading, stopping)
    steps = state.running
    if method.descends:
        steps |= before.running & ~state.last_look & (state.status == Status.CONVERGED)
    move = _move_along(line, reading, steps, state, method)

    stalls = ~move.is_taken
    if method.shortest_step is not None:
        progress = state.progress._replace(gap=jnp.where(before.running, reading.gap, state.progress.gap))
        stalls |= move.step <= method.shortest_step
    else:
        progress = state.progress.update(before.running, reading, line.origin, move.point, move.step)
        stalls |= method.patience is not None and progress.n_idle >= method.patience
    n_iter = state.n_iter + move.is_taken.astype(jnp.int32)
    ending = jnp.select([stalls, n_iter >= stopping.max_iter], [Status.STALLED, Status.MAX_ITER], RUNNING)
    return state._replace(
        point=move.point,
        progress=progress,
        n_iter=n_iter,
        ending=ending.astype(jnp.int32),
        history=_record(objective, state, move),
    )


def _judged(state: State, reading: Reading, stopping: Stopping) -> State:
    failure = jnp.where(state.n_iter == 0, Status.INVALID_INPUT, Status.STALLED)
    state = state.finish(jnp.isnan(reading.estimate), failure)
    state = state.finish(stopping.is_met(reading.gap, state.ending), Status.CONVERGED)
    return state.finish(state.last_look, state.ending)


def _move_along(line: Line, reading: Reading, steps: jax.Array, state: State, method: Method) -> _Move:
    origin, has_kinks = line.origin, line.objective.kinks is not None
    first_step = jnp.ones_like(reading.gap) if method.direction.is_scaled else line.newton_step()
    settled = ~steps | (reading.gap <= origin.eps)
    if has_kinks:  # only the whole step lands on the zeros, so the last is not searched
        settled |= ~state.running
    outlook = Outlook.of(settled, first_step, line.first_kink(), reading.escaping, state.n_iter)
    step, value = method.search(line, outlook)
    is_taken = steps & jnp.isfinite(value)
    if method.descends:  # a step taken on trust can run into an outlier that the model never saw
        rise = jnp.where(state.running, _RISE_ON_THE_WAY, _RISE_ONTO_KINKS if has_kinks else _RISE_AT_THE_END)
        is_taken &= value <= origin.value * (1 + rise * origin.eps)
    moved = Point(line.theta(step), line.logits(step), value)
    return _Move(jax.tree.map(partial(jnp.where, is_taken), moved, origin), step, is_taken)


def _aim_preconditioned(
    objective: Objective, model: HessianModel, state: State, stopping: Stopping, method: Method
) -> tuple[Line, Reading, State]:
    point = state.point
    gradient = objective.gradient(point)
    newton, decrease = model.newton(point, gradient)
    here = Iterate(point.theta, point.value, gradient, newton)
    direction, memory = method.direction.propose(state.memory, here, objective)
    # The last step is Newton's, so that the certificate needs no pass over X of its own.
    direction = jnp.where(state.last_look | (decrease <= stopping.goal * point.value), newton, direction)
    line = Line.through(objective, point, gradient, direction)
    reading = _read_gap(decrease, lambda: line, model, state, stopping, method)
    return line, reading, state._replace(memory=memory)


def _aim_plain(
    objective: Objective, model: HessianModel, state: State, stopping: Stopping, method: Method
) -> tuple[Line, Reading, State]:
    """These directions ignore the Hessian model, which only judges where they have got to."""
    point = state.point
    gradient = objective.gradient(point)
    here = Iterate(point.theta, point.value, gradient, -gradient)
    direction, memory = method.direction.propose(state.memory, here, objective)

    def read() -> Reading:
        newton, decrease = model.newton(point, gradient)
        return _read_gap(
            decrease, lambda: Line.through(objective, point, gradient, newton), model, state, stopping, method
        )

    if method.stops_on_gap:
        reading = read()
    else:
        infinity = jnp.full_like(point.value, jnp.inf)
        unread = Reading(infinity, infinity, jnp.array(False))
        reading = jax.lax.cond(method.axes.any(state.running & state.last_look), read, lambda: unread)
        reading = jax.tree.map(lambda taken, blank: jnp.where(state.last_look, taken, blank), reading, unread)
    return Line.through(objective, point, gradient, direction), reading, state._replace(memory=memory)


def _read_gap(
    decrease: jax.Array,
    newton_line: Callable[[], Line],
    model: HessianModel,
    state: State,
    stopping: Stopping,
    method: Method,
) -> Reading:
    """Turn the decrease that the model promises into a gap, and certify it if it is small."""
    value = state.point.value
    small = jnp.where(state.last_look, promised_gap(value.dtype), state.point.eps)
    near = decrease <= jnp.maximum(stopping.goal, small) * value
    is_fresh = method.round_length == 0 and method.stops_on_gap
    certified = jax.lax.cond(
        method.axes.any(state.running & near),
        lambda: certified_decrease(newton_line(), model.rows, is_fresh),
        lambda: decrease,
    )
    estimate = jnp.where(jnp.isfinite(value + decrease), relative_gap(decrease, value), jnp.nan)
    gap = relative_gap(jnp.where(near, jnp.maximum(decrease, certified), decrease), value)
    return Reading(estimate, gap, near & jnp.isinf(certified))


def _record(objective: Objective, state: State, move: _Move) -> History | None:
    if state.history is None:
        return None
    gradient = objective.design.unshifted_gradient(objective.gradient(move.point))
    entry = History(move.point.value, jnp.linalg.norm(gradient), move.step)
    slot = jnp.where(move.is_taken, state.n_iter, len(state.history.step))
    return jax.tree.map(lambda column, value: column.at[slot].set(value, mode="drop"), state.history, entry)
