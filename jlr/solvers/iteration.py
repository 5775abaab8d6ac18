"""One iteration: measure the gap, choose a direction, search along it."""

from collections.abc import Callable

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
from jlr.solvers.stopping import Reading, Stopping, promised_gap


def iterate(
    objective: Objective, model: HessianModel, before: State, stopping: Stopping, method: Method
) -> State:
    """A lane that has converged still steps, if its method descends, which leaves it well inside its gap."""
    aim = _aim_preconditioned if method.direction.preconditioned else _aim_plain
    line, reading, state = aim(objective, model, before, stopping, method)

    failure = jnp.where(state.n_iter == 0, Status.INVALID_INPUT, Status.STALLED)
    state = state.finish(jnp.isnan(reading.estimate), failure)
    state = state.finish(stopping.is_met(reading.gap, state.ending), Status.CONVERGED)
    state = state.finish(state.last_look, state.ending)
    steps = state.running
    if method.descends:
        steps |= before.running & ~state.last_look & (state.status == Status.CONVERGED)

    first_step = jnp.ones_like(reading.gap) if method.direction.is_scaled else line.newton_step()
    settled = ~steps | (reading.gap <= line.origin.eps)
    last_rounding = 4
    if objective.kinks is not None:  # only the whole step lands on the zeros, so the last is not searched
        settled, last_rounding = settled | ~state.running, 32
    outlook = Outlook.of(settled, first_step, line.first_kink(), reading.escaping, state.n_iter)
    step, value = method.search(line, outlook)
    moves = steps & jnp.isfinite(value)
    if method.descends:  # a step taken on trust can run into an outlier that the model never saw
        rounding = jnp.where(state.running, 1000, last_rounding) * line.origin.eps
        moves &= value <= line.origin.value * (1 + rounding)
    moved = Point(line.theta(step), line.logits(step), value)
    point = jax.tree.map(lambda new, old: jnp.where(moves, new, old), moved, line.origin)

    stalls = ~moves
    if method.shortest_step is not None:
        progress = state.progress._replace(gap=jnp.where(before.running, reading.gap, state.progress.gap))
        stalls |= step <= method.shortest_step
    else:
        progress = state.progress.update(before.running, reading, line.origin, point, step)
        stalls |= method.patience is not None and progress.n_idle >= method.patience
    n_iter = state.n_iter + moves.astype(jnp.int32)
    ending = jnp.select([stalls, n_iter >= stopping.max_iter], [Status.STALLED, Status.MAX_ITER], RUNNING)
    history = _record(objective, state, point, step, moves)
    return state._replace(
        point=point, progress=progress, n_iter=n_iter, ending=ending.astype(jnp.int32), history=history
    )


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
    certified = jax.lax.cond(
        method.axes.any(state.running & near),
        lambda: certified_decrease(
            newton_line(), model.rows, method.round_length == 0 and method.stops_on_gap
        ),
        lambda: decrease,
    )
    estimate = jnp.where(jnp.isfinite(value + decrease), _relative(decrease, value), jnp.nan)
    gap = _relative(jnp.where(near, jnp.maximum(decrease, certified), decrease), value)
    return Reading(estimate, gap, near & jnp.isinf(certified))


def _relative(decrease: jax.Array, value: jax.Array) -> jax.Array:
    """Return (F - F*) / F*, where F* is F less the decrease still to come."""
    return jnp.where(decrease <= 0, 0, jnp.where(decrease < value, decrease / (value - decrease), jnp.inf))


def _record(
    objective: Objective, state: State, point: Point, step: jax.Array, moves: jax.Array
) -> History | None:
    if state.history is None:
        return None
    gradient = objective.design.unshifted_gradient(objective.gradient(point))
    entry = History(point.value, jnp.linalg.norm(gradient), step)
    slot = jnp.where(moves, state.n_iter, len(state.history.step))
    return jax.tree.map(lambda column, value: column.at[slot].set(value, mode="drop"), state.history, entry)
