"""`cross_validate`."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jlr.fitting.results import CrossValidation
from jlr.fitting.selection import SCORERS, Scorer, choose
from jlr.host.folds import Split, make_splits
from jlr.host.options import Options
from jlr.host.problem import Problem
from jlr.host.reporting import caller_level, warn_of
from jlr.maths import sigmoid
from jlr.maths.arrays import Array, is_traced, map_row_blocks, namespace
from jlr.maths.design import unpack
from jlr.objective.plain import Rows
from jlr.solvers.status import Status

_SCORED_CELLS = 1 << 22  # lanes x held-out rows at a time
_METRIC_NAMES = {
    "log_loss": "neg_log_loss",
    "brier": "neg_brier_score",
    "brier_score_loss": "neg_brier_score",
    "error_rate": "accuracy",
    "zero_one_loss": "accuracy",
}


def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    sigmas: int | ArrayLike = 100,
    *,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    seed: int = 0,
    scoring: Any = "neg_log_loss",
    **options: Any,
) -> CrossValidation:
    """Score a grid of penalties on held-out rows. Folds are weights over one copy of X.

    Parameters
    ----------
    X, y, sigmas, **options
        As for `fit_path`. Weights count in the scores too, and standardising happens inside each fold.
    cv : int, splitter, array of shape (n,) or (train, test) pairs
        A count means stratified and shuffled folds. An array gives each row's fold id.
    groups : array of shape (n,), optional
        Rows of one group stay in one fold.
    seed : int
        For the shuffle.
    scoring : str or callable
        "neg_log_loss", "neg_brier_score", "roc_auc", "average_precision", "accuracy", "balanced_accuracy",
        "precision", "recall", "f1", or a function of (y, probability) for which higher is better. With
        weights, that function also gets `sample_weight=`.

    Returns
    -------
    CrossValidation
        With `sigmas`, `scores`, `best_sigma`, `sigma_1se`, `path` and `best`.
    """
    settings = Options.from_keywords(options)
    scorer = _scorer(scoring, weighted=settings.sample_weight is not None)
    with Problem.open(X, y, sigmas, settings) as problem:
        splits = make_splits(cv, problem.data.X, problem.data.y, groups, seed)
        grid = problem.sigmas(sigmas)
        whole = problem.solve(grid)
        path = problem.report(whole, grid)

        # Each fold's optimum is close to that of all rows. Where it is unique, the start leaves no trace.
        reusable = (whole.status == Status.CONVERGED) & (grid > 0) & (problem.penalty_factor > 0).all()
        reusable &= problem.may_start_warm
        statuses, gaps, scores = [path.status], [path.gap], []
        size, _ = problem.chunk_size(len(splits), len(grid))
        for first in range(0, len(splits), size):
            chunk = splits[first : first + size]
            weights = [_training_weight(problem, split) for split in chunk]
            weight = namespace(*weights).stack(weights + weights[-1:] * (size - len(chunk)))
            start = namespace(reusable, weight).where(
                reusable[:, None], whole.theta, problem.start(weight, len(grid))
            )
            solution = problem.solve_folds(problem.folds(weight), grid, start)
            for fold, split in enumerate(chunk):
                statuses.append(solution.status[fold])
                gaps.append(solution.gap[fold])
                scores.append(_held_out_scores(problem.data, split.test, solution.theta[fold], scorer))

        fold_scores = namespace(*scores).stack(scores)
        if not problem.precision.traced:
            warn_of(np.stack(statuses), np.stack(gaps))
            _warn_of_undefined(np.asarray(fold_scores))
        best, within_one_se = choose(grid, fold_scores)
        fold_scores = problem.precision.output(fold_scores)
        return CrossValidation(
            path.sigma, fold_scores, path.sigma[best], path.sigma[within_one_se], path, path[best]
        )


def _scorer(scoring: Any, weighted: bool) -> Scorer:
    if hasattr(scoring, "_score_func"):
        raise ValueError("scoring takes a scorer's name, such as 'roc_auc', and not the scorer object.")
    if callable(scoring) and getattr(scoring, "__module__", "").startswith(
        ("jlr.metrics", "sklearn.metrics")
    ):
        # As plain functions, some of these want labels, and some would choose the worst model.
        scoring = _METRIC_NAMES.get(scoring.__name__, scoring.__name__.removesuffix("_score"))
    if not callable(scoring):
        if scoring not in SCORERS:
            raise ValueError(f"scoring must be a function or one of {', '.join(SCORERS)}, not {scoring!r}.")
        return SCORERS[scoring]

    def score_each(y: Array, probabilities: Array, weight: Array) -> Array:
        keywords = {"sample_weight": weight} if weighted else {}
        return namespace(probabilities).asarray(
            [scoring(y, lane, **keywords) for lane in probabilities], float
        )

    return score_each


def _training_weight(problem: Problem, split: Split) -> Array:
    data = problem.data
    weight = data.weight * split.train_counts(len(data.y))
    problem.checks.require(weight.max() > 0, lambda: "A fold has no training rows with positive weight.")
    weight = weight / weight.sum()
    has_both_classes = data._replace(weight=weight).has_both_classes()
    if not is_traced(has_both_classes) and not has_both_classes:
        message = "A fold's training rows hold only one class, so its scores say little. Use fewer folds."
        warnings.warn(message, stacklevel=caller_level())
    return weight


def _held_out_scores(data: Rows, test: np.ndarray, theta: Array, scorer: Scorer) -> Array:
    xp = namespace(theta, *data)
    n_lanes = max(1, _SCORED_CELLS // len(test))
    parts = []
    for first in range(0, len(theta), n_lanes):
        params = unpack(theta[first : first + n_lanes])
        if xp is np:
            blocks = map_row_blocks(lambda rows: data.logits(params, test[rows]), len(test), data.X.shape[1])  # noqa: B023
        else:
            blocks = [data.logits(params, test)]
        with np.errstate(invalid="ignore"):  # a fold without weight scores NaN
            parts.append(
                scorer(data.y[test], sigmoid.probability(xp.concatenate(blocks, axis=-1)), data.weight[test])
            )
    return xp.concatenate(parts)


def _warn_of_undefined(scores: np.ndarray) -> None:
    undefined = np.isnan(scores)
    cause = "their test rows hold only one class, or have no weight"
    if undefined.all():
        raise ValueError(f"The score is undefined in all folds: {cause}.")
    if undefined.any():
        count = undefined.any(axis=1).sum()
        message = f"The score is undefined in {count} of the folds, which are left out: {cause}."
        warnings.warn(message, stacklevel=caller_level())
