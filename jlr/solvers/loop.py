"""The one loop behind every solver: rounds of iterations, with a new Hessian model for each round."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import Array
from jlr.objective.point import Objective, Point
from jlr.solvers.certificate import is_blind
from jlr.solvers.hessians.models import HessianModel, Round
from jlr.solvers.iteration import iterate
from jlr.solvers.state import History, Method, State
from jlr.solvers.status import RUNNING, Status
from jlr.solvers.stopping import Progress, Stopping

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


def solve(objective: Objective, theta: jax.Array, stopping: Stopping, method: Method) -> Solution:
    """Minimise one lane's objective from theta. It must run under the vmap axes that `method` names."""
    axes, prepared = method.axes, method.preconditioner.prepare(objective, method.axes)
    parts, counted = objective.design.parts, objective.weight > 0
    # Below this, no single row can be misclassified, so separation is worth a look.
    separable_below = math.log(2) * -parts.max(-jnp.where(counted, objective.weight, 1).min())

    def run_round(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, n_round = carry
        if not method.provisional:  # shed the rounding error that the cached logits have gathered
            state = state._replace(point=objective.at(state.point.theta))
        if method.direction.preconditioned:
            state = state._replace(memory=method.direction.initial_memory(state.point.theta))
        state = _look_for_separation(objective, state, separable_below, method)

        n_blocked = axes.largest(jnp.where(state.running, state.progress.n_blocked, 0))
        precision = method.data_eps, method.provisional
        round_ = Round(n_round, n_blocked, state.running, state.sharp, stopping.goal, axes, *precision)
        model = method.preconditioner.build(objective, state.point, prepared, round_)
        if method.provisional:  # float32 cannot tell collinear columns from nearly collinear ones
            _, hidden = model.flattest_direction()
            state = state.finish(hidden, Status.STALLED)
        state = _use_up(objective, model, state, n_round, stopping, method)
        if not method.provisional:
            state = _doubt_if_blind(objective, model, state, round_)
        return state, n_round + 1

    def goes_on(carry: tuple[State, jax.Array]) -> jax.Array:
        state, n_round = carry
        return axes.any(state.running) & stopping.is_wanted(n_round, parts)

    state, _ = jax.lax.while_loop(
        goes_on, run_round, (_start(objective, theta, stopping, method), jnp.int32(0))
    )
    point, gap = state.point, jnp.where(state.status == Status.SEPARATED, jnp.inf, state.progress.gap)
    margins = objective.family.margins(point.logits, objective.y)
    largest_margin = parts.max((jnp.where(margins < jnp.inf, margins, 0) * jnp.sign(objective.weight)).max())
    return Solution(point.theta, point.value, gap, state.n_iter, state.status, state.history, largest_margin)


def _start(objective: Objective, theta: jax.Array, stopping: Stopping, method: Method) -> State:
    if method.direction.preconditioned:
        theta = objective.balance(theta)
    if method.warm_up:
        theta = method.warm_up.run(objective, theta, method.axes)
    if objective.kinks is not None:
        theta = objective.kinks.clip(theta)
    if method.provisional:
        point = objective.at(theta, has_coef=method.axes.any(theta[..., :-1].any()))
    else:  # the first round evaluates it
        point = Point(theta, objective.offset, jnp.zeros((), theta.dtype))
    blank = jnp.full(method.history_length, jnp.nan, theta.dtype)
    return State(
        point=point,
        memory=method.direction.initial_memory(theta),
        progress=Progress.unknown(theta.dtype),
        n_iter=jnp.int32(0),
        status=jnp.int32(RUNNING),
        ending=jnp.where(stopping.max_iter > 0, RUNNING, Status.MAX_ITER).astype(jnp.int32),
        sharp=jnp.array(False),
        history=History(blank, blank, blank) if method.history_length else None,
    )


def _use_up(
    objective: Objective,
    model: HessianModel,
    state: State,
    n_round: jax.Array,
    stopping: Stopping,
    method: Method,
) -> State:
    """Iterate until every lane has ended, or some lane wants a new model. A last look always does."""
    lengths = (*method.early_rounds, method.round_length)
    length = jnp.array(lengths)[jnp.minimum(n_round, len(lengths) - 1)] if method.early_rounds else lengths[0]

    def goes_on(carry: tuple[State, jax.Array]) -> jax.Array:
        state, age = carry
        wants_new = state.last_look
        if method.stops_on_gap:
            wants_new |= state.progress.wants_new_model(age, length, stopping)
            if method.patience is not None:  # a stale model must not be the reason for a stall
                wants_new |= state.progress.n_idle >= method.patience - 1
        keeps_model = (age == 0) | ~method.axes.any(state.running & wants_new)
        return method.axes.any(state.running) & keeps_model & stopping.is_wanted(age, objective.design.parts)

    def advance(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, age = carry
        return iterate(objective, model, state, stopping, method), age + 1

    return jax.lax.while_loop(goes_on, advance, (state, jnp.int32(0)))[0]


def _look_for_separation(
    objective: Objective, state: State, separable_below: jax.Array, method: Method
) -> State:
    suspect = state.running & (
        state.last_look | (method.stops_on_gap and state.point.value < separable_below)
    )
    separated = jax.lax.cond(
        method.axes.any(suspect), objective.is_separated_by, lambda _: jnp.array(False), state.point.theta
    )
    return state.finish(suspect & separated, Status.SEPARATED)


def _doubt_if_blind(objective: Objective, model: HessianModel, state: State, round_: Round) -> State:
    """Where the model cannot see every direction, go on with a sharper one, or else give up."""
    claims = round_.running & (state.status == Status.CONVERGED)
    crawls = state.running & (round_.number >= jnp.where(state.sharp, _HOPELESS_ROUNDS, _SLOW_ROUNDS))
    blind = (claims | crawls) & jax.lax.cond(
        round_.axes.any(claims | crawls),
        lambda: is_blind(objective, state.point, model, round_),
        lambda: jnp.array(False),
    )
    verdict = jnp.where(state.sharp, Status.STALLED, RUNNING).astype(jnp.int32)
    return state._replace(
        progress=state.progress._replace(gap=jnp.where(blind, jnp.inf, state.progress.gap)),
        status=jnp.where(blind, verdict, state.status),
        sharp=state.sharp | blind,
    )
