"""A sample of the rows as a problem in memory, under the penalty that all rows give."""

from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from jlr.fitting.steps import Question, Step, next_step
from jlr.host.inputs.options import Options
from jlr.host.planning.chunks import sigmas_per_call
from jlr.host.planning.methods import choose_step_method
from jlr.host.running.problem import Problem
from jlr.host.running.program import Program
from jlr.host.running.separated_lanes import mark_separation
from jlr.host.running.settings import Folds
from jlr.host.runtime.precision import Precision
from jlr.host.streaming.survey import Survey
from jlr.maths.design import Params, pack, unpack
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution

_DAMPING = 1e-15


class Sample:
    def __init__(self, rows: Rows, survey: Survey, options: Options, precision: Precision) -> None:
        offset = None if rows.offset is None else rows.offset.T
        own = replace(
            options, sample_weight=rows.weight, offset=offset, n_classes=rows.family.n_classes, max_iter=None
        )
        self.problem, self.survey = Problem(rows.X, rows.y, own, precision), survey
        variance = np.where(options.standardize & (survey.variance > 0), survey.variance, 1)
        self.penalty = ElasticNet.of(
            np.asarray(self.problem.penalty_factor), np.asarray(self.problem.l1_ratio), variance
        )
        self._folds = Folds(
            self.problem.data.weight[None], ElasticNet(*(part[None] for part in self.penalty))
        )

    @cached_property
    def program(self) -> Program:
        problem = self.problem
        return Program.cheapest(problem.data, problem.settings, problem.shape).in_float64()

    def optimum(self, sigmas: np.ndarray) -> np.ndarray:
        """Return the sample's own optimum for each sigma. It is only a start, so `tol` does not apply."""
        problem = self.problem
        rough = Problem(problem.data.X, problem.data.y, replace(problem.options, tol=None), problem.precision)
        return (
            rough.solve_folds(self._folds, sigmas, rough.start(self._folds.weight, len(sigmas)))
            .theta[0]
            .astype(float)
        )

    def step(self, sigmas: np.ndarray, question: Question, running: np.ndarray) -> Step:
        """Answer a question that has no damping yet. A memory of None starts afresh."""
        program, options = self.program, self.problem.options
        method, (shift, _, reach) = (
            choose_step_method(program.shape, options, self.survey.n_rows),
            program.columns,
        )
        # An outlier can be all of its column's variance, so the sample's usual size caps that.
        damping = _DAMPING * np.minimum(self.survey.variance, np.where(reach > 0, reach**2, np.inf))
        coef, intercept = unpack(question.gradient)
        blank = jax.eval_shape(jax.vmap(method.direction.initial_memory), question.theta)
        question = question._replace(
            theta=program.shifted(question.theta, 1),
            anchor=program.shifted(question.anchor, 1),
            gradient=pack(Params(coef - shift * intercept[..., None], intercept * options.fit_intercept)),
            memory=question.memory or jax.tree.map(lambda leaf: np.zeros(leaf.shape), blank),
            damping=np.tile(np.append(damping, 0), (len(sigmas), 1)),
        )
        size, parts = sigmas_per_call(program.shape, options, len(sigmas)), []
        for first in range(0, len(sigmas), size):
            lanes = np.minimum(np.arange(first, first + size), len(sigmas) - 1)  # repeats fill the last chunk
            own, limit = jax.tree.map(lambda leaf: leaf[None, lanes], (question, running.astype(np.int32)))  # noqa: B023
            parts.append(program.launch(next_step, method, self._folds, sigmas[lanes], own, limit))
        step = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1)[0, : len(sigmas)], *parts)
        return step._replace(move=program.shifted(step.move, -1))

    def judge(self, solution: Solution, sigmas: np.ndarray) -> Solution:
        """Mark the lanes that the sample shows to be separated, or that the precision cannot hold."""
        problem, lanes = self.problem, jax.tree.map(lambda leaf: leaf[None], solution)
        lanes = self.program.allow_for_rounding(lanes)
        lanes = mark_separation(
            lanes, problem.data, self._folds.weight, sigmas, problem.penalty_factor, problem.settings
        )
        return jax.tree.map(lambda leaf: leaf[0], lanes)
