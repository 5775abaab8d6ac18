"""A sample of the rows as a problem in memory, under the penalty that all rows give."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from jlr.fitting.lanes import Lanes
from jlr.fitting.steps import Question, Step, next_step
from jlr.host.inputs.options import Options
from jlr.host.planning.chunks import lane_chunks, sigmas_per_call
from jlr.host.planning.methods import choose_step_method, with_largest_block
from jlr.host.running.problem import Problem
from jlr.host.running.program import Program
from jlr.host.running.rounding import allowing_for_rounding
from jlr.host.running.settings import Folds
from jlr.host.runtime.precision import Precision
from jlr.host.streaming.survey import Survey
from jlr.maths.arrays import join_lanes, take_lanes
from jlr.maths.design import Params, pack, unpack
from jlr.maths.penalty import ElasticNet, unit_if_constant
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.stopping import default_tol

_DAMPING = 1e-15


class Sample:
    def __init__(self, rows: Rows, survey: Survey, options: Options, precision: Precision) -> None:
        offset = None if rows.offset is None else rows.offset.T
        own = replace(
            options, sample_weight=rows.weight, offset=offset, n_classes=rows.family.n_classes, max_iter=None
        )
        self.problem, self.survey = Problem(rows.X, rows.y, own, precision), survey
        variance = unit_if_constant(survey.variance) if options.standardize else 1.0
        self.penalty = ElasticNet.of(
            np.asarray(self.problem.penalty_factor), np.asarray(self.problem.l1_ratio), variance
        )
        self._folds = Folds(self.problem.data.weight[None], take_lanes(self.penalty, None))

    @cached_property
    def program(self) -> Program:
        problem = self.problem
        return Program.cheapest(problem.data, problem.settings, problem.shape).in_float64()

    def optimum(self, sigmas: np.ndarray) -> np.ndarray:
        """Return the sample's own optimum for each sigma. It is only a start, so `tol` does not apply."""
        rough = copy(self.problem)
        rough.settings = rough.settings._replace(tol=np.asarray(default_tol(rough.precision.dtype)))
        return rough.solve_folds(self._folds, sigmas, rough.start(len(sigmas))).theta[0].astype(float)

    def step(self, sigmas: np.ndarray, question: Question, running: np.ndarray, needs_block: bool) -> Step:
        """Answer a question that has no damping yet. A memory of None starts afresh."""
        shape, columns = self.problem.shape, self.program.matrix.columns
        request = self.program.for_penalties(self._folds, sigmas).settings.request
        request = with_largest_block(shape, request) if needs_block else request
        method = choose_step_method(shape, request, self.survey.n_rows)
        # An outlier can be all of its column's variance, so the sample's usual size caps that.
        variance = np.minimum(self.survey.variance, np.where(columns.reach > 0, columns.reach**2, np.inf))
        coef, intercept = unpack(question.gradient)
        gradient = Params(
            coef - columns.shift * intercept[..., None], intercept * self.problem.options.fit_intercept
        )
        blank = jax.eval_shape(jax.vmap(method.direction.initial_memory), question.theta)
        question = question._replace(
            theta=columns.shifted(question.theta, 1),
            anchor=columns.shifted(question.anchor, 1),
            gradient=pack(gradient),
            memory=question.memory or jax.tree.map(lambda leaf: np.zeros(leaf.shape), blank),
            damping=np.tile(np.append(_DAMPING * variance, 0), (len(sigmas), 1)),
        )
        parts = []
        for chunk in lane_chunks(len(sigmas), sigmas_per_call(shape, request, len(sigmas))):
            own, limit = take_lanes((question, running.astype(np.int32)), (None, chunk))
            parts.append(
                self.program.launch(next_step, method, Lanes(*self._folds, sigmas[chunk], own, limit))
            )
        step = take_lanes(join_lanes(parts, axis=1), np.s_[0, : len(sigmas)])
        return step._replace(move=columns.shifted(step.move, -1))

    def judge(self, solution: Solution, sigmas: np.ndarray) -> Solution:
        """Mark the lanes that the sample shows to be separated, or that the precision cannot hold."""
        problem, lanes = self.problem, take_lanes(solution, None)
        lanes = allowing_for_rounding(lanes, self.program.matrix.columns, problem.settings)
        lanes = problem.with_separation_marked(lanes, self._folds.weight, sigmas)
        return take_lanes(lanes, 0)
