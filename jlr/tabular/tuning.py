"""Cross-validation in which each fold has its own matrix, made from what its training rows taught."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jlr.fitting.results import CrossValidation
from jlr.fitting.selection import SCORERS
from jlr.host.inputs.folds import Split
from jlr.host.inputs.options import Options
from jlr.host.running.cross_validation import conclude, held_out_scores, solve_each_fold
from jlr.host.running.problem import Problem
from jlr.host.runtime.precision import FLOAT64
from jlr.host.runtime.progress import with_progress
from jlr.host.staging.padding import padded
from jlr.maths.design import linear_logits, unpack
from jlr.tabular.model import class_probabilities


class Tuning(NamedTuple):
    search: CrossValidation
    held_out: np.ndarray
    """Each row's probabilities (n, k) at the best sigma, from the fold that did not train on it."""


def tune(
    X: Any,
    fold_matrix: Callable[[np.ndarray], Any],
    y: np.ndarray,
    sigmas: Any,
    splits: list[Split],
    options: Options,
    shares_columns: bool,
) -> Tuning:
    """`fold_matrix` maps the training rows' weights to the matrix of all rows, which may be X itself."""
    weight, folds = options.sample_weight, []
    with open_problem(X, y, options) as problem:
        grid = problem.sigmas(sigmas)
        whole = problem.solve(grid)
        for split in with_progress(splits, "Cross-validating"):
            own_X = fold_matrix(weight * split.train_counts(len(y)))
            with nullcontext(problem) if own_X is X else open_problem(own_X, y, options) as own:
                ((_, lanes),) = solve_each_fold(own, [split], grid, whole if shares_columns else None)
                scores = held_out_scores(own, split.test, weight, lanes.theta, SCORERS["neg_log_loss"])
            folds.append((lanes, scores, own_X[split.test]))
        search = conclude(problem, grid, whole, [(lanes, scores) for lanes, scores, _ in folds])
    held_out = np.empty((len(y), search.best.n_classes))
    for split, (lanes, _, rows) in zip(splits, folds, strict=True):
        params = unpack(lanes.theta[np.argmax(search.sigmas == search.best_sigma)].astype(float))
        held_out[split.test] = class_probabilities(linear_logits(params, rows))
    return Tuning(search, held_out)


def open_problem(X: Any, y: np.ndarray, options: Options) -> Any:
    """Kernel features come with rows of padding, which get a weight of 0."""
    y, weight = (padded(values, X.shape[0], FLOAT64) for values in (y, options.sample_weight))
    return Problem.open(X, y, None, replace(options, sample_weight=weight))
