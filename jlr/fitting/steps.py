"""One step towards the optimum of rows that are elsewhere, given their gradient and a sample of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jlr.fitting.lanes import Lanes
from jlr.maths.arrays import Array
from jlr.objective.line import Line
from jlr.objective.point import Objective
from jlr.solvers.certificate import certified_decrease, is_blind
from jlr.solvers.directions import Iterate
from jlr.solvers.hessians.models import Round
from jlr.solvers.searches import Outlook
from jlr.solvers.state import Method
from jlr.solvers.stopping import Stopping

_WARY = 0.9  # the sample shortens a step only where it sees a wall, as an outlier makes


class Question(NamedTuple):
    """What a lane of `next_step` starts from."""

    theta: Array
    anchor: Array
    """Where the Hessian is modelled. While it stays put, L-BFGS learns what the sample misses."""
    value: Array
    gradient: Array
    memory: Any
    damping: Array
    """The least curvature of each column, so that one that the sample lacks gets no endless step."""


class Step(NamedTuple):
    move: Array
    decrease: Array
    """What is left to gain, by the model."""
    is_doubted: Array
    """Whether a small decrease fails to show that the optimum is near."""
    is_blind: Array
    memory: Any


def next_step(objective: Objective, lane: Lanes, tol: Array, method: Method) -> Step:
    """A lane whose `max_iter` is 0 has ended."""
    theta, anchor, value, gradient, memory, damping = lane.start
    own_point, running = objective.at(theta), lane.max_iter > 0
    diagonal = objective.design.gram_diagonal(objective.weight * objective.curvature(own_point))
    lacking = jnp.maximum(damping - jnp.atleast_2d(diagonal).min(axis=0), 0)
    objective = objective._replace(ridge=objective.ridge + lacking)
    own_point = own_point._replace(value=objective.value(theta, own_point.logits))
    is_anchored, blank = (anchor == theta).all(), method.direction.initial_memory(theta)
    memory = jax.tree.map(lambda new, old: jnp.where(is_anchored, new, old), blank, memory)
    point, anchor = own_point._replace(value=value), objective.at(anchor)._replace(value=value)
    round_ = Round.first(Stopping(tol, lane.max_iter).goal, method.axes, method.data_eps)
    round_ = round_._replace(running=running)
    prepared = method.preconditioner.prepare(objective, method.axes)
    # The caller allows for a sample's error, so a model that iterates must aim below the goal.
    model = method.preconditioner.build(objective, anchor, prepared, round_._replace(goal=round_.goal / 8))
    newton, decrease = model.newton(point, gradient)
    newton_line = Line.through(objective, point, gradient, newton)
    is_doubted = jnp.isinf(certified_decrease(newton_line, model.rows, is_fresh=False))

    direction, memory = method.direction.propose(memory, Iterate(theta, value, gradient, newton), objective)
    line = Line.through(objective, own_point, gradient, direction)
    line = line._replace(tilt=((gradient - objective.gradient(own_point)) * direction).sum())
    escapes, one = is_doubted & (decrease <= round_.goal * value), jnp.ones_like(value)
    settled = ~running | (~escapes & (decrease <= point.eps * value))
    longest = jnp.where(escapes, jnp.clip(line.first_kink(), 1, 1e3), one)
    length, _ = method.search(line, Outlook(settled, one, longest, jnp.where(escapes, 0.01, _WARY * one)))
    return Step(length * direction, decrease, is_doubted, is_blind(objective, point, model, round_), memory)
