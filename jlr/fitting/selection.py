"""Scoring held-out rows, and choosing sigma from the scores."""

from collections.abc import Callable
from typing import TypeAlias

from jlr.maths import scores
from jlr.maths.arrays import Array, namespace

Scorer: TypeAlias = Callable[[Array, Array, Array], Array]
"""Maps y (n,), probabilities (lanes, n) and weights (n,) to scores (lanes,). Higher is better."""


def _on_labels(formula: Callable[[Array], Array]) -> Scorer:
    return lambda y, probability, weight: formula(scores.binary_confusion(y, probability >= 0.5, weight))


SCORERS: dict[str, Scorer] = {
    "neg_log_loss": lambda *held_out: -scores.log_loss(*held_out),
    "neg_brier_score": lambda *held_out: -scores.brier(*held_out),
    "roc_auc": scores.roc_auc,
    "average_precision": scores.average_precision,
    "accuracy": _on_labels(scores.accuracy),
    "balanced_accuracy": _on_labels(lambda confusion: scores.recall(confusion).mean(axis=-1)),
    "precision": _on_labels(lambda confusion: scores.precision(confusion)[..., 1]),
    "recall": _on_labels(lambda confusion: scores.recall(confusion)[..., 1]),
    "f1": _on_labels(lambda confusion: scores.f1(confusion)[..., 1]),
}


def choose(sigmas: Array, fold_scores: Array) -> tuple[Array, Array]:
    """Return the positions of the best sigma, and of the largest within one standard error of it.

    Folds whose score is undefined (NaN) are left out.
    """
    xp = namespace(sigmas, fold_scores)
    defined = ~xp.isnan(fold_scores)
    count = defined.sum(axis=0)
    mean = scores.ratio(xp.where(defined, fold_scores, 0).sum(axis=0), count, -xp.inf)
    squares = xp.where(defined, fold_scores - mean, 0) ** 2
    standard_error = xp.sqrt(scores.ratio(squares.sum(axis=0), count * (count - 1), 0))

    def largest_reaching(level: Array) -> Array:
        return xp.argmax(xp.where(mean >= level, sigmas, -1))

    best = largest_reaching(mean.max())
    return best, largest_reaching(mean[best] - standard_error[best])
