"""`cross_validate`."""

from typing import Any

from numpy.typing import ArrayLike

from jlr.fitting.results import CrossValidation
from jlr.fitting.selection import SCORERS, Scorer
from jlr.host.inputs.folds import make_splits
from jlr.host.inputs.options import Options
from jlr.host.running.cross_validation import conclude, held_out_scores, solve_each_fold
from jlr.host.running.problem import Problem
from jlr.host.staging.sharding import on_callers_mesh
from jlr.maths.arrays import Array, namespace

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
        A count means stratified and shuffled folds. An array gives each row's fold id; rows of -1 are
        never held out.
    groups : array of shape (n,), optional
        Rows of one group stay in one fold.
    seed : int
        For the shuffle.
    scoring : str or callable
        "neg_log_loss", "neg_brier_score", "roc_auc", "average_precision", "accuracy", "balanced_accuracy",
        "precision", "recall" or "f1"; with more than two classes these are macro averages. Or a function
        of (y, probability) for which higher is better. With weights, it also gets `sample_weight=`.

    Returns
    -------
    CrossValidation
        With `sigmas`, `scores`, `best_sigma`, `sigma_1se`, `path` and `best`.
    """
    given = Options.from_keywords(options)
    scorer = _scorer(scoring, weighted=given.sample_weight is not None)
    with Problem.open(X, y, sigmas, given) as problem:
        splits = make_splits(cv, problem.data.X, problem.data.y, groups, seed)
        grid = problem.sigmas(sigmas)
        whole = problem.solve(grid)
        folds = []
        for split, lanes in solve_each_fold(problem, splits, grid, whole):
            scores = held_out_scores(problem, split.test, problem.data.weight, lanes.theta, scorer)
            folds.append((lanes._replace(theta=None), scores))  # so that only one fold's models are held
        result = conclude(problem, grid, whole, folds)
    return on_callers_mesh(result, X)


def _scorer(scoring: Any, weighted: bool) -> Scorer:
    if hasattr(scoring, "_score_func"):
        raise ValueError("scoring takes a scorer's name, such as 'roc_auc', and not the scorer object.")
    is_a_metric = getattr(scoring, "__module__", "").startswith(("jlr.metrics", "sklearn.metrics"))
    if callable(scoring) and is_a_metric:
        # As plain functions, some of these want labels, and some would choose the worst model.
        scoring = _METRIC_NAMES.get(scoring.__name__, scoring.__name__.removesuffix("_score"))
    if not callable(scoring):
        if scoring not in SCORERS:
            raise ValueError(f"scoring must be a function or one of {', '.join(SCORERS)}, not {scoring!r}.")
        return SCORERS[scoring]

    def score_each(truth: Array, probabilities: Array, weight: Array) -> Array:
        keywords = {"sample_weight": weight} if weighted else {}
        y = truth if truth.ndim == 1 else truth.argmax(axis=0)
        return namespace(probabilities).asarray(
            [scoring(y, lane.T, **keywords) for lane in probabilities], float
        )

    return score_each
