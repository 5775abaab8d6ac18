"""One iteration: measure the gap, choose a direction, search along it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, tree_map
from jlr.model.results import History, Status
from jlr.solvers.certificate import certified_decrease
from jlr.solvers.directions import Iterate
from jlr.solvers.hessians.models import HessianModel
from jlr.solvers.line_search import LineSearchHints
from jlr.solvers.point import Line, Objective, Point
from jlr.solvers.state import Method, State
from jlr.solvers.stopping import PROMISED_GAP, RUNNING, GapEstimate, Stopping, relative_gap

# By how many rounding errors a step may raise the objective and still be taken.
_RISE_ON_THE_WAY = 1000
_RISE_AT_THE_END = 4
_RISE_ONTO_KINKS = 32


class _Move(NamedTuple):
    point: Point
    step: Array
    is_taken: Array
    n_evaluations: Array


def iterate(
    objective: Objective, model: HessianModel, before: State, stopping: Stopping, method: Method
) -> State:
    """A lane that has converged still takes the step already computed, which shrinks its gap further."""
    make_line = _preconditioned_line if method.direction.preconditioned else _plain_line
    line, estimate, state = make_line(objective, model, before, stopping, method)
    state = _judged(state, estimate, stopping)
    steps = state.running
    if method.descends:
        steps = steps | (before.running & ~state.is_final_check & (state.status == Status.CONVERGED.value))
    move = _move_along(line, estimate, steps, state, method)

    stalls = ~move.is_taken
    if method.shortest_step is not None:
        progress = state.progress._replace(gap=xp.where(before.running, estimate.gap, state.progress.gap))
        stalls = stalls | (move.step <= method.shortest_step)
    else:
        progress = state.progress.update(before.running, estimate, line.origin, move.point, move.step)
        stalls = stalls | (method.patience is not None and progress.n_idle >= method.patience)
    n_iter = state.n_iter + move.is_taken.astype(np.int32)
    pending_status = xp.where(
        stalls, Status.STALLED.value, xp.where(n_iter >= stopping.max_iter, Status.MAX_ITER.value, RUNNING)
    )
    return state._replace(
        point=move.point,
        progress=progress,
        n_iter=n_iter,
        pending_status=pending_status.astype(np.int32),
        history=_record(objective, state, move),
    )


def _judged(state: State, estimate: GapEstimate, stopping: Stopping) -> State:
    failure = xp.where(state.n_iter == 0, np.int32(Status.INVALID_INPUT), np.int32(Status.STALLED))
    state = state.finish(xp.isnan(estimate.by_model), failure)
    state = state.finish(stopping.is_met(estimate.gap, state.pending_status), Status.CONVERGED)
    return state.finish(state.is_final_check, state.pending_status)


def _move_along(line: Line, estimate: GapEstimate, steps: Array, state: State, method: Method) -> _Move:
    origin, is_nonsmooth = line.origin, line.objective.l1_box is not None
    first_step = xp.ones_like(estimate.gap) if method.direction.is_scaled else line.newton_step()
    settled = ~steps | (estimate.gap <= origin.eps)
    if is_nonsmooth:  # only the whole step lands on the zeros, so the last is not searched
        settled = settled | ~state.running
    hints = LineSearchHints.of(settled, first_step, line.first_kink(), estimate.escaping, state.n_iter)
    step, value, n_evaluations = method.search(line, hints)
    is_taken = steps & xp.isfinite(value)
    if method.descends:  # a step taken on trust can run into an outlier that the model never saw
        # A provisional fit has float32's rounding errors, but must keep float64's promise.
        at_the_end = _RISE_ONTO_KINKS if is_nonsmooth and not method.provisional else _RISE_AT_THE_END
        rise = xp.where(state.running, _RISE_ON_THE_WAY, at_the_end)
        is_taken = is_taken & (value <= origin.value + rise.astype(value.dtype) * origin.eps * origin.size)
    return _Move(line.point(step, value, is_taken), step, is_taken, n_evaluations)


def _preconditioned_line(
    objective: Objective, model: HessianModel, state: State, stopping: Stopping, method: Method
) -> tuple[Line, GapEstimate, State]:
    point = state.point
    gradient = objective.gradient(point)
    newton, decrease = model.newton(point, gradient)
    here = Iterate(point.theta, point.value, gradient, newton)
    direction, memory = method.direction.propose(state.memory, here, objective)
    # The last step is Newton's, so that the certificate needs no pass over X of its own.
    direction = xp.where(state.is_final_check | (decrease <= stopping.goal * point.size), newton, direction)
    line = Line.through(objective, point, gradient, direction)
    estimate = _estimate_gap(decrease, lambda: line, model, state, stopping, method)
    return line, estimate, state._replace(memory=memory)


def _plain_line(
    objective: Objective, model: HessianModel, state: State, stopping: Stopping, method: Method
) -> tuple[Line, GapEstimate, State]:
    """These directions ignore the Hessian model, which only judges where they have got to."""
    point = state.point
    gradient = objective.gradient(point)
    here = Iterate(point.theta, point.value, gradient, -gradient)
    direction, memory = method.direction.propose(state.memory, here, objective)

    def read() -> GapEstimate:
        newton, decrease = model.newton(point, gradient)
        return _estimate_gap(
            decrease, lambda: Line.through(objective, point, gradient, newton), model, state, stopping, method
        )

    if method.stops_on_gap:
        estimate = read()
    else:
        infinity = xp.full_like(point.value, np.inf)
        unread = GapEstimate(infinity, infinity, np.False_)
        estimate = xp.cond(method.axes.any(state.running & state.is_final_check), read, lambda: unread)
        estimate = xp.choose(state.is_final_check, estimate, unread)
    return Line.through(objective, point, gradient, direction), estimate, state._replace(memory=memory)


def _estimate_gap(
    decrease: Array,
    newton_line: Callable[[], Line],
    model: HessianModel,
    state: State,
    stopping: Stopping,
    method: Method,
) -> GapEstimate:
    """Turn the decrease that the model promises into a gap, and certify it if it is small."""
    value = state.point.size
    small = xp.where(state.is_final_check, PROMISED_GAP[value.dtype], state.point.eps).astype(value.dtype)
    near = decrease <= xp.maximum(stopping.goal, small) * value
    is_fresh = method.round_length == 0 and method.stops_on_gap
    certified = xp.cond(
        method.axes.any(state.running & near),
        lambda: certified_decrease(newton_line(), model.rows, is_fresh, method.axes),
        lambda: decrease,
    )
    estimate = xp.where(xp.isfinite(value + decrease), relative_gap(decrease, value), np.nan)
    gap = relative_gap(xp.where(near, xp.maximum(decrease, certified), decrease), value)
    return GapEstimate(estimate, gap, near & xp.isinf(certified))


def _record(objective: Objective, state: State, move: _Move) -> History | None:
    if (history := state.history) is None:
        return None
    gradient = objective.gradient(move.point)
    # The gradient for the caller's columns, which are not shifted.
    gradient = gradient + xp.append(objective.design.shift * gradient[..., -1:], 0)
    before = xp.where(state.n_iter > 0, xp.take(history.n_evaluations, state.n_iter - 1, axis=0), 1)
    iterate = None if history.params is None else move.point.theta
    count = (before + move.n_evaluations).astype(gradient.dtype)
    entry = History(move.point.value, xp.norm(gradient), move.step, iterate, count)
    slot = xp.where(move.is_taken, state.n_iter, len(history.step) - 1)  # the last slot is spare
    return tree_map(lambda column, value: xp.record(column, slot, value), history, entry)
