"""Cross-validation in which each fold has its own matrix, made from what its training rows taught."""

from typing import Any, NamedTuple

import numpy as np

from jlr.engine.cross_validation import conclude, fit_folds, held_out_scores
from jlr.engine.problem import Problem, with_weightless_rows
from jlr.inputs.folds import Split
from jlr.inputs.options import Options
from jlr.model.objective import linear_logits, unpack
from jlr.model.results import CrossValidation
from jlr.model.scores import SCORERS
from jlr.tabular.table_model import class_probabilities


class Matrices(NamedTuple):
    whole: Any
    of_fold: Any = None
    """Maps the training rows' weights to the matrix of all rows, if that is not `whole` itself."""
    share_columns: bool = True
    """Whether a column means the same in all of them, so that folds can start from the whole fit."""


class Tuning(NamedTuple):
    search: CrossValidation
    held_out: np.ndarray
    """Each row's probabilities (n, k) at the best sigma, from the fold that did not train on it."""


def tune(matrices: Matrices, y: np.ndarray, sigmas: Any, splits: list[Split], options: Options) -> Tuning:
    weight, test_rows = options.sample_weight, []

    def open_fold(split: Split) -> Any:
        return open_problem(matrices.of_fold(weight * split.train_counts(len(y))), y, options)

    def score(problem: Problem, split: Split, theta: np.ndarray) -> np.ndarray:
        test_rows.append(problem.data.X[split.test])
        return held_out_scores(SCORERS["neg_log_loss"], weight, problem, split, theta)

    with open_problem(matrices.whole, y, options) as problem:
        grid, own = problem.sigmas(sigmas), open_fold if matrices.of_fold else None
        fits = fit_folds(
            problem, splits, grid, score, keep_theta=True, open_fold=own, share_columns=matrices.share_columns
        )
        search = conclude(problem, grid, fits)
    held_out, best = np.empty((len(y), search.best.n_classes)), np.argmax(search.sigmas == search.best_sigma)
    for split, theta, rows in zip(splits, fits.folds.theta[:, best], test_rows, strict=True):
        held_out[split.test] = class_probabilities(linear_logits(unpack(theta.astype(float)), rows))
    return Tuning(search, held_out)


def open_problem(X: Any, y: np.ndarray, options: Options) -> Any:
    y, options = with_weightless_rows(X.shape[0], y, options)  # kernel features come padded
    return Problem.open(X, y, None, options)
