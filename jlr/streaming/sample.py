"""A sample of the rows, held in memory, which proposes each step towards the optimum of all rows."""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, join_lanes, take_lanes, tree_map
from jlr.engine.executor import Folds
from jlr.engine.lane_counts import sigmas_per_run
from jlr.engine.plan import plan_step
from jlr.engine.problem import Problem
from jlr.engine.starts import lane_chunks
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, pack, unpack
from jlr.penalties.elastic_net import ElasticNet, unit_if_constant
from jlr.runtime.placement import Placement
from jlr.solvers.batching import Lanes
from jlr.solvers.certificate import certified_decrease, jitter_hides_curvature
from jlr.solvers.directions import Iterate
from jlr.solvers.hessians.models import HessianContext
from jlr.solvers.line_search import LineSearchHints
from jlr.solvers.loop import Solution
from jlr.solvers.point import Line, Objective
from jlr.solvers.state import Method
from jlr.solvers.stopping import DEFAULT_TOL, Stopping
from jlr.streaming.source import Survey

_WARY = 0.9  # the sample shortens a step only where it sees a wall, as an outlier makes
_DAMPING = 1e-15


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
    jitter_hides_curvature: Array
    memory: Any


def next_step(objective: Objective, lane: Lanes, tol: Array, method: Method) -> Step:
    """A lane whose `max_iter` is 0 has ended."""
    theta, anchor, value, gradient, memory, damping = lane.start
    own_point, running = objective.at(theta), lane.max_iter > 0
    diagonal = objective.design.gram_diagonal(objective.weight * objective.curvature(own_point))
    lacking = xp.maximum(damping - diagonal.reshape(-1, len(damping)).min(axis=0), 0)
    objective = objective._replace(ridge=objective.ridge + lacking)
    own_point = own_point._replace(value=objective.value(theta, own_point.logits))
    is_anchored, blank = (anchor == theta).all(), method.direction.initial_memory(theta)
    memory = xp.choose(is_anchored, blank, memory)
    point, anchor = own_point._replace(value=value), objective.at(anchor)._replace(value=value)
    context = HessianContext.first(Stopping(tol, lane.max_iter).goal, method.axes, method.data_eps)
    context = context._replace(running=running)
    prepared = method.preconditioner.prepare(objective, method.axes)
    # The caller allows for a sample's error, so a model that iterates must aim below the goal.
    model = method.preconditioner.build(objective, anchor, prepared, context._replace(goal=context.goal / 8))
    newton, decrease = model.newton(point, gradient)
    newton_line = Line.through(objective, point, gradient, newton)
    is_doubted = xp.isinf(certified_decrease(newton_line, model.rows, is_fresh=False))

    direction, memory = method.direction.propose(memory, Iterate(theta, value, gradient, newton), objective)
    line = Line.through(objective, own_point, gradient, direction)
    line = line._replace(slope_correction=((gradient - objective.gradient(own_point)) * direction).sum())
    escapes, one = is_doubted & (decrease <= context.goal * value), xp.ones_like(value)
    settled = ~running | (~escapes & (decrease <= point.eps * value))
    longest = xp.where(escapes, xp.clip(line.first_kink(), 1, 1e3), one)
    length, _, _ = method.search(
        line, LineSearchHints(settled, one, longest, xp.where(escapes, 0.01, _WARY * one))
    )
    return Step(
        length * direction,
        decrease,
        is_doubted,
        jitter_hides_curvature(objective, point, model, context),
        memory,
    )


class Sample:
    def __init__(self, rows: Rows, survey: Survey, options: Options, placement: Placement) -> None:
        offset = None if rows.offset is None else rows.offset.T
        own = replace(
            options, sample_weight=rows.weight, offset=offset, n_classes=rows.loss.n_classes, max_iter=None
        )
        self.problem, self.survey = Problem(rows.X, rows.y, own, placement), survey
        variance = unit_if_constant(survey.variance) if options.standardize else 1.0
        self.penalty = ElasticNet.of(
            np.asarray(self.problem.penalty_factor), np.asarray(self.problem.l1_ratio), variance
        )
        self._folds = Folds(
            self.problem.data.weight[None], take_lanes(self.penalty, None), self.problem.shares[None]
        )

    def optimum(self, sigmas: np.ndarray) -> np.ndarray:
        """Return the sample's own optimum for each sigma. It is only a start, so `tol` does not apply."""
        rough = copy(self.problem)
        rough.executor = replace(rough.executor, tol=np.asarray(DEFAULT_TOL[rough.placement.dtype]))
        return rough.solve_folds(self._folds, sigmas, rough.start(len(sigmas))).theta[0].astype(float)

    def step(self, sigmas: np.ndarray, question: Question, running: np.ndarray, needs_block: bool) -> Step:
        """Answer a question that has no damping yet. A memory of None starts afresh."""
        executor = self.problem.prepare(sigmas)
        # The sample's size says nothing of how firm the ridge is on all rows.
        request = executor.request(sigmas)._replace(is_well_posed=False, is_one_firm_ridge=False)
        request, columns = executor.with_column_facts(request, self._folds, sigmas), executor.columns
        attempt = plan_step(executor.shape, request, self.survey.n_rows, needs_block)
        # An outlier can be all of its column's variance, so the sample's usual size caps that.
        variance = np.minimum(self.survey.variance, np.where(columns.reach > 0, columns.reach**2, np.inf))
        coef, intercept = unpack(question.gradient)
        gradient = Params(
            coef - columns.shift * intercept[..., None], intercept * self.problem.options.fit_intercept
        )
        blank = attempt.method.direction.initial_memory(question.theta[0])
        question = question._replace(
            theta=columns.shifted(question.theta, 1),
            anchor=columns.shifted(question.anchor, 1),
            gradient=pack(gradient),
            memory=question.memory or tree_map(lambda leaf: np.zeros((len(sigmas), *leaf.shape)), blank),
            damping=np.tile(np.append(_DAMPING * variance, 0), (len(sigmas), 1)),
        )
        parts = []
        for chunk in lane_chunks(len(sigmas), *sigmas_per_run(executor.shape, request), executor.is_compiled):
            own, limit = take_lanes((question, running.astype(np.int32)), (None, chunk))
            parts.append(
                executor.launch(next_step, attempt, Lanes(*self._folds[:2], sigmas[chunk], own, limit))
            )
        step = take_lanes(join_lanes(parts, axis=1), np.s_[0, : len(sigmas)])
        return step._replace(move=columns.shifted(step.move, -1))

    def judge(self, solution: Solution, sigmas: np.ndarray) -> Solution:
        """Mark the lanes that the sample shows to be separated, or that the precision cannot hold."""
        executor = self.problem.executor
        lanes = executor.allowing_for_rounding(take_lanes(solution, None))
        return take_lanes(executor.with_separation_marked(lanes, self._folds, sigmas), 0)
