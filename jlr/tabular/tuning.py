"""Cross-validation in which each fold has its own matrix, made from what its training rows taught."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from jlr.fitting.results import CrossValidation
from jlr.fitting.selection import SCORERS
from jlr.host.inputs.folds import Split
from jlr.host.inputs.options import Options
from jlr.host.running.cross_validation import conclude, held_out_scores, solve_each_fold
from jlr.host.running.problem import Problem
from jlr.host.runtime.progress import with_progress
from jlr.host.staging.padding import with_weightless_rows
from jlr.maths.design import linear_logits, unpack
from jlr.tabular.table_model import class_probabilities


class Matrices(NamedTuple):
    whole: Any
    of_fold: Callable[[np.ndarray], Any]
    """Maps the training rows' weights to the matrix of all rows, which may be `whole` itself."""
    share_columns: bool = True
    """Whether a column means the same in all of them, so that folds can start from the whole fit."""


class Tuning(NamedTuple):
    search: CrossValidation
    held_out: np.ndarray
    """Each row's probabilities (n, k) at the best sigma, from the fold that did not train on it."""


def tune(matrices: Matrices, y: np.ndarray, sigmas: Any, splits: list[Split], options: Options) -> Tuning:
    weight, folds, test_rows = options.sample_weight, [], []
    with open_problem(matrices.whole, y, options) as problem:
        grid = problem.sigmas(sigmas)
        whole = problem.solve(grid)
        for split in with_progress(splits, "Cross-validating"):
            X = matrices.of_fold(weight * split.train_counts(len(y)))
            with nullcontext(problem) if X is matrices.whole else open_problem(X, y, options) as own:
                ((_, lanes),) = solve_each_fold(own, [split], grid, whole if matrices.share_columns else None)
                scores = held_out_scores(own, split.test, weight, lanes.theta, SCORERS["neg_log_loss"])
            folds.append((lanes, scores))
            test_rows.append(X[split.test])
        search = conclude(problem, grid, whole, folds)
    held_out, best = np.empty((len(y), search.best.n_classes)), np.argmax(search.sigmas == search.best_sigma)
    for split, (lanes, _), rows in zip(splits, folds, test_rows, strict=True):
        params = unpack(lanes.theta[best].astype(float))
        held_out[split.test] = class_probabilities(linear_logits(params, rows))
    return Tuning(search, held_out)


def open_problem(X: Any, y: np.ndarray, options: Options) -> Any:
    y, options = with_weightless_rows(X.shape[0], y, options)  # kernel features come padded
    return Problem.open(X, y, None, options)
