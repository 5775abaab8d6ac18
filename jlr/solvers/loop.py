"""The one loop behind every solver: rounds of iterations, with a new Hessian model for each round."""

import math
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.model.results import History, Status
from jlr.solvers.certificate import jitter_hides_curvature
from jlr.solvers.hessians.models import HessianContext, HessianModel
from jlr.solvers.iteration import iterate
from jlr.solvers.point import Objective, Point
from jlr.solvers.state import Method, State
from jlr.solvers.stopping import RUNNING, Progress, Stopping

_SLOW_ROUNDS = 8
_HOPELESS_ROUNDS = 60


class Solution(NamedTuple):
    theta: Array
    objective: Array
    gap: Array
    n_iter: Array
    status: Array
    history: History | None
    largest_margin: Array


def solve(objective: Objective, theta: Array, stopping: Stopping, method: Method) -> Solution:
    """Minimise one lane's objective from theta. It must run under the vmap axes that `method` names."""
    axes, prepared = method.axes, method.preconditioner.prepare(objective, method.axes)
    shards, counted = objective.design.shards, objective.weight > 0
    # Below this, no single row can be misclassified, so separation is worth a look.
    separable_below = math.log(2) * -shards.max(-xp.where(counted, objective.weight, 1).min())

    def run_round(given: tuple[Objective, Stopping], state: State, n_round: Array) -> State:
        objective, stopping = given
        if not method.provisional:  # shed the rounding error that the cached logits have gathered
            state = state._replace(point=objective.at(state.point.theta))
        if method.direction.preconditioned:
            state = state._replace(memory=method.direction.initial_memory(state.point.theta))
        state = _look_for_separation(objective, state, separable_below, method)

        n_blocked = axes.largest(xp.where(state.running, state.progress.n_blocked, 0))
        precision = method.data_eps, method.provisional
        context = HessianContext(
            n_round, n_blocked, state.running, state.minimal_jitter, stopping.goal, axes, *precision
        )
        model = method.preconditioner.build(objective, state.point, prepared, context)
        if method.provisional:  # float32 cannot tell collinear columns from nearly collinear ones
            _, hidden = model.flattest_direction()
            state = state.finish(hidden, Status.STALLED)
        state = _iterate_with_model(objective, model, state, n_round, stopping, method)
        if not method.provisional:
            state = _retry_with_less_jitter(objective, model, state, context)
        return state

    def goes_on(_: object, state: State, n_round: Array) -> Array:
        return axes.any(state.running) & stopping.is_wanted(n_round, shards)

    state = xp.while_running(
        goes_on, run_round, (objective, stopping), _start(objective, theta, stopping, method)
    )
    if not method.descends:
        state = _with_divergence_marked(objective, theta, state)
    point, gap = state.point, xp.where(state.status == Status.SEPARATED.value, np.inf, state.progress.gap)
    # Far margins start a search for quasi-separation, which needs a loss with classes.
    margins = (
        0 * point.logits if objective.loss.is_custom else objective.loss.margins(point.logits, objective.y)
    )
    largest_margin = shards.max((xp.where(margins < np.inf, margins, 0) * counted).max())
    return Solution(point.theta, point.value, gap, state.n_iter, state.status, state.history, largest_margin)


def _start(objective: Objective, theta: Array, stopping: Stopping, method: Method) -> State:
    if method.direction.preconditioned:
        theta = objective.centre_classes(theta)
    if method.warm_up:
        theta = method.warm_up.run(objective, theta, method.axes)
    if objective.l1_box is not None:
        theta = objective.l1_box.clip(theta)
    if method.provisional:
        point = objective.at(theta, has_coef=method.axes.any(theta[..., :-1].any()))
    else:  # the first round evaluates it
        point = Point(
            theta,
            xp.zeros((*objective.loss.logit_shape, *objective.weight.shape), theta.dtype, like=theta),
            theta.dtype.type(0),
        )
    return State(
        point=point,
        memory=method.direction.initial_memory(theta),
        progress=Progress.unknown(theta.dtype),
        n_iter=np.int32(0),
        status=np.int32(RUNNING),
        pending_status=xp.where(stopping.max_iter > 0, RUNNING, Status.MAX_ITER.value).astype(np.int32),
        minimal_jitter=np.False_,
        history=_blank_history(theta, method) if method.history_length else None,
    )


def _blank_history(theta: Array, method: Method) -> History:
    def blank(*shape: int) -> Array:
        return xp.full((method.history_length, *shape), np.nan, theta.dtype, like=theta)

    return History(
        blank(), blank(), blank(), blank(*theta.shape) if method.records_iterates else None, blank()
    )


def _with_divergence_marked(objective: Objective, start: Array, state: State) -> State:
    """An optimiser has diverged if its step overflowed, or if it ended above both its start and zero."""
    worst = xp.maximum(objective.at(start).value, objective.at(xp.zeros_like(start)).value)
    is_stalled = state.status == Status.STALLED.value
    is_above = (is_stalled | (state.status == Status.MAX_ITER.value)) & (state.point.value > worst)
    diverged = is_above | (is_stalled & ~state.minimal_jitter)
    return state._replace(status=xp.where(diverged, np.int32(Status.DIVERGED), state.status))


def _iterate_with_model(
    objective: Objective,
    model: HessianModel,
    state: State,
    n_round: Array,
    stopping: Stopping,
    method: Method,
) -> State:
    """Iterate until every lane has ended, or some lane wants a new model.

    A lane that has stopped stepping wants one, for a final check of its convergence.
    """
    lengths = (*method.early_rounds, method.round_length)
    length = (
        xp.take(np.array(lengths, np.int32), xp.minimum(n_round, len(lengths) - 1), axis=0)
        if method.early_rounds
        else lengths[0]
    )

    def goes_on(given: tuple[Objective, HessianModel, Stopping], state: State, age: Array) -> Array:
        stopping = given[2]
        wants_new = state.is_final_check
        if method.stops_on_gap:
            wants_new = wants_new | state.progress.wants_new_model(age, length, stopping)
            if method.patience is not None:  # a stale model must not be the reason for a stall
                wants_new = wants_new | (state.progress.n_idle >= method.patience - 1)
        keeps_model = (age == 0) | ~method.axes.any(state.running & wants_new)
        return method.axes.any(state.running) & keeps_model & stopping.is_wanted(age, objective.design.shards)

    def advance(given: tuple[Objective, HessianModel, Stopping], state: State, _: Array) -> State:
        objective, model, stopping = given
        return iterate(objective, model, state, stopping, method)

    with xp.named("iterations", like=state.point.theta):
        return xp.while_running(goes_on, advance, (objective, model, stopping), state)


def _look_for_separation(objective: Objective, state: State, separable_below: Array, method: Method) -> State:
    suspect = state.running & (
        state.is_final_check | (method.stops_on_gap and state.point.value < separable_below)
    )
    separated = xp.cond(
        method.axes.any(suspect), objective.is_separated_by, lambda _: np.False_, state.point.theta
    )
    return state.finish(suspect & separated, Status.SEPARATED)


def _retry_with_less_jitter(
    objective: Objective, model: HessianModel, state: State, context: HessianContext
) -> State:
    """Where the model cannot see every direction, go on with a sharper one, or else give up."""
    claims = context.running & (state.status == Status.CONVERGED.value)
    crawls = state.running & (
        context.n_round >= xp.where(state.minimal_jitter, _HOPELESS_ROUNDS, _SLOW_ROUNDS)
    )
    is_hidden = (claims | crawls) & xp.cond(
        context.axes.any(claims | crawls),
        lambda: jitter_hides_curvature(objective, state.point, model, context),
        lambda: np.False_,
    )
    verdict = xp.where(state.minimal_jitter, Status.STALLED.value, RUNNING).astype(np.int32)
    return state._replace(
        progress=state.progress._replace(gap=xp.where(is_hidden, np.inf, state.progress.gap)),
        status=xp.where(is_hidden, verdict, state.status),
        minimal_jitter=state.minimal_jitter | is_hidden,
    )
