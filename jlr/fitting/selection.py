"""Scoring held-out rows, and choosing sigma from the scores."""

from collections.abc import Callable
from typing import TypeAlias

from jlr.maths import scores
from jlr.maths.arrays import Array, namespace

Scorer: TypeAlias = Callable[[Array, Array, Array], Array]
"""Maps the truth ([k,] n), probabilities (lanes, [k,] n) and weights to scores (lanes,). Higher is better."""


def _on_labels(formula: Callable[[Array], Array], macro: bool = False) -> Scorer:
    """Score the positive class of two, or else average over the classes that occur or are predicted."""

    def score(truth: Array, probability: Array, weight: Array) -> Array:
        confusion = scores.confusion(truth, probability, weight)
        if truth.ndim == 1 and not macro:
            return formula(confusion)[..., 1]
        return scores.mean(formula(confusion), confusion.sum(axis=-1) + confusion.sum(axis=-2) > 0)

    return score


def _balanced_accuracy(*held_out: Array) -> Array:
    confusion = scores.confusion(*held_out)
    return scores.mean(scores.recall(confusion), confusion.sum(axis=-1) > 0)


def _on_ranks(formula: Scorer) -> Scorer:
    """Score the positive class of two, or else average over each class against the rest."""

    def score(truth: Array, probability: Array, weight: Array) -> Array:
        values = formula(truth, probability, weight)
        return values if truth.ndim == 1 else values.mean(axis=-1)

    return score


_BY_CLASS = (scores.precision, scores.recall, scores.f1)

SCORERS: dict[str, Scorer] = {
    "neg_log_loss": lambda *held_out: -scores.log_loss(*held_out),
    "neg_brier_score": lambda *held_out: -scores.brier(*held_out),
    "roc_auc": _on_ranks(scores.roc_auc),
    "roc_auc_ovr": _on_ranks(scores.roc_auc),
    "average_precision": _on_ranks(scores.average_precision),
    "accuracy": lambda *held_out: scores.accuracy(scores.confusion(*held_out)),
    "balanced_accuracy": _balanced_accuracy,
    **{formula.__name__: _on_labels(formula) for formula in _BY_CLASS},
    **{f"{formula.__name__}_macro": _on_labels(formula, macro=True) for formula in _BY_CLASS},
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
