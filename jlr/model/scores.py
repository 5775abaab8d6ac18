"""The formulas behind `jlr.metrics`, and choosing sigma by them.

Rows run along the last axis, and leading axes are kept.

`truth` is each row's share of the positive class, (n,), or of each class, (k, n). Probabilities have the same
last axes. A confusion matrix has the truth in its rows.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, jax, namespace

Scorer: TypeAlias = Callable[[Array, Array, Array], Array]
"""Maps the truth ([k,] n), probabilities (lanes, [k,] n) and weights to scores (lanes,). Higher is better."""


def ratio(numerator: Array, denominator: Array, undefined: float) -> Array:
    return xp.where(denominator == 0, undefined, numerator / xp.where(denominator == 0, 1, denominator))


def mean(values: Array, weight: Array) -> Array:
    return (values * weight).sum(axis=-1) / weight.sum(axis=-1)


def confusion(truth: Array, probability: Array, weight: Array) -> Array:
    """Count the likeliest classes against the truth. Of two equally likely ones, the positive wins."""
    if truth.ndim == 1:
        truth, predicted = xp.stack([1 - truth, truth]), (probability >= 0.5)[..., None, :]
    else:
        predicted = probability.argmax(axis=-2, keepdims=True)
    chosen = (predicted == xp.arange(len(truth))[:, None]).astype(probability.dtype)
    return xp.matmul(truth * weight, chosen.swapaxes(-1, -2))


def accuracy(confusion: Array) -> Array:
    return _correct(confusion).sum(axis=-1) / confusion.sum(axis=(-2, -1))


def precision(confusion: Array) -> Array:
    """Return one value per class, 0 where it is undefined; so do `recall` and `f1`."""
    return ratio(_correct(confusion), confusion.sum(axis=-2), 0)


def recall(confusion: Array) -> Array:
    return ratio(_correct(confusion), confusion.sum(axis=-1), 0)


def specificity(confusion: Array) -> Array:
    others = confusion.sum(axis=(-2, -1))[..., None] - confusion.sum(axis=-1)
    return ratio(others - (confusion.sum(axis=-2) - _correct(confusion)), others, 0)


def f1(confusion: Array) -> Array:
    return ratio(2 * _correct(confusion), confusion.sum(axis=-1) + confusion.sum(axis=-2), 0)


def _correct(confusion: Array) -> Array:
    return confusion.diagonal(axis1=-2, axis2=-1)


def surprise(probability: Array) -> Array:
    """Return -log(probability), capped as in scikit-learn: 0 and 1 may be mere rounding."""
    return -xp.log(xp.maximum(probability, namespace(probability).finfo(probability.dtype).eps))


def log_loss(truth: Array, probability: Array, weight: Array) -> Array:
    terms = truth * surprise(probability)
    return mean(
        terms.sum(axis=-2) if truth.ndim > 1 else terms + (1 - truth) * surprise(1 - probability), weight
    )


def brier(truth: Array, probability: Array, weight: Array) -> Array:
    """Return the squared error of the positive class's probability, or its sum over more than two classes."""
    errors = mean(truth * (1 - probability) ** 2 + (1 - truth) * probability**2, weight)
    return errors if truth.ndim == 1 else errors.sum(axis=-1) / (2 if len(truth) == 2 else 1)


def roc_auc(truth: Array, score: Array, weight: Array) -> Array:
    """Return the chance that a positive row outscores a negative one, a tie counting half."""
    positive, negative, new_score = _ranked(truth, score, weight)
    not_above = negative.sum(axis=-1, keepdims=True) - _total_above(negative, new_score)
    outscored = (_total_below(negative, new_score) + not_above) / 2
    return ratio((positive * outscored).sum(axis=-1), positive.sum(axis=-1) * negative.sum(axis=-1), np.nan)


def roc_auc_variance(truth: Array, score: Array, weight: Array, are_counts: Array) -> Array:
    """Return the variance of DeLong, DeLong and Clarke-Pearson (1988), from the rows' ranks."""
    positive, negative, new_score = _ranked(truth, score, weight)
    unit = xp.where(are_counts, 1, positive + negative)  # the weight of one independent row

    def of_class(own: Array, others: Array) -> Array:
        total, n_rows = own.sum(axis=-1), ratio(own, unit, 0).sum(axis=-1)
        lead = _total_below(others, new_score) - _total_above(others, new_score)
        share = lead / (2 * others.sum(axis=-1, keepdims=True))
        return mean(unit * (share - mean(share, own)[..., None]) ** 2, own) / total * n_rows / (n_rows - 1)

    return of_class(positive, negative) + of_class(negative, positive)


def average_precision(truth: Array, score: Array, weight: Array) -> Array:
    """Return the mean, over positive rows, of the precision with the threshold at their score."""
    positive, negative, new_score = _ranked(truth, score, weight)
    hits, false_alarms = (_total_from(part, new_score) for part in (positive, negative))
    return ratio((positive * ratio(hits, hits + false_alarms, 0)).sum(axis=-1), positive.sum(axis=-1), np.nan)


def _ranked(truth: Array, score: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Sort by score. Return the rows' positive and negative weights, and where the score changes."""
    order = xp.argsort(score, axis=-1)
    positive, negative, score = (
        xp.take_along_axis(xp.broadcast_to(values, score.shape), order, axis=-1)
        for values in (truth * weight, (1 - truth) * weight, score)
    )
    edge = xp.ones((*score.shape[:-1], 1), bool, like=score)
    return positive, negative, xp.concatenate([edge, score[..., 1:] != score[..., :-1], edge], axis=-1)


def _total_below(values: Array, new_score: Array) -> Array:
    """Return, for each row, the sum of the values with a strictly lower score."""
    before = values.cumsum(axis=-1) - values
    return _running_max(xp.where(new_score[..., :-1], before, 0))


def _total_above(values: Array, new_score: Array) -> Array:
    return _total_below(values[..., ::-1], new_score[..., ::-1])[..., ::-1]


def _total_from(values: Array, new_score: Array) -> Array:
    """Return, for each row, the sum of the values with at least its score."""
    return values.sum(axis=-1, keepdims=True) - _total_below(values, new_score)


def _running_max(values: Array) -> Array:
    if not is_jax(values):
        return np.maximum.accumulate(values, axis=-1)
    return jax.lax.cummax(values, axis=values.ndim - 1)


def _on_labels(formula: Callable[[Array], Array], macro: bool = False) -> Scorer:
    """Score the positive class of two, or else average over the classes that occur or are predicted."""

    def score(truth: Array, probability: Array, weight: Array) -> Array:
        counts = confusion(truth, probability, weight)
        if truth.ndim == 1 and not macro:
            return formula(counts)[..., 1]
        return mean(formula(counts), counts.sum(axis=-1) + counts.sum(axis=-2) > 0)

    return score


def _balanced_accuracy(*held_out: Array) -> Array:
    counts = confusion(*held_out)
    return mean(recall(counts), counts.sum(axis=-1) > 0)


def _on_ranks(formula: Scorer) -> Scorer:
    """Score the positive class of two, or else average over each class against the rest."""

    def score(truth: Array, probability: Array, weight: Array) -> Array:
        values = formula(truth, probability, weight)
        return values if truth.ndim == 1 else values.mean(axis=-1)

    return score


_BY_CLASS = (precision, recall, f1)

SCORERS: dict[str, Scorer] = {
    "neg_log_loss": lambda *held_out: -log_loss(*held_out),
    "neg_brier_score": lambda *held_out: -brier(*held_out),
    "roc_auc": _on_ranks(roc_auc),
    "roc_auc_ovr": _on_ranks(roc_auc),
    "average_precision": _on_ranks(average_precision),
    "accuracy": lambda *held_out: accuracy(confusion(*held_out)),
    "balanced_accuracy": _balanced_accuracy,
    **{formula.__name__: _on_labels(formula) for formula in _BY_CLASS},
    **{f"{formula.__name__}_macro": _on_labels(formula, macro=True) for formula in _BY_CLASS},
}


def choose(sigmas: Array, fold_scores: Array) -> tuple[Array, Array]:
    """Return the positions of the best sigma, and of the largest within one standard error of it.

    Folds whose score is undefined (NaN) are left out.
    """
    defined = ~xp.isnan(fold_scores)
    count = defined.sum(axis=0)
    mean = ratio(xp.where(defined, fold_scores, 0).sum(axis=0), count, -np.inf)
    squares = xp.where(defined, fold_scores - mean, 0) ** 2
    standard_error = xp.sqrt(ratio(squares.sum(axis=0), count * (count - 1), 0))

    def largest_reaching(level: Array) -> Array:
        return xp.argmax(xp.where(mean >= level, sigmas, -1))

    best = largest_reaching(mean.max())
    return best, largest_reaching(mean[best] - standard_error[best])
