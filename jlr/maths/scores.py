"""The formulas behind `jlr.metrics`. Rows run along the last axis, and leading axes are kept.

`truth` is each row's share of the positive class, (n,), or of each class, (k, n). Probabilities have the same
last axes. A confusion matrix has the truth in its rows.
"""

import jax
import numpy as np

from jlr.maths.arrays import Array, matmul, namespace


def ratio(numerator: Array, denominator: Array, undefined: float) -> Array:
    xp = namespace(numerator, denominator)
    return xp.where(denominator == 0, undefined, numerator / xp.where(denominator == 0, 1, denominator))


def mean(values: Array, weight: Array) -> Array:
    return (values * weight).sum(axis=-1) / weight.sum(axis=-1)


def confusion(truth: Array, probability: Array, weight: Array) -> Array:
    """Count the likeliest classes against the truth. Of two equally likely ones, the positive wins."""
    xp = namespace(truth, probability, weight)
    if truth.ndim == 1:
        truth, predicted = xp.stack([1 - truth, truth]), (probability >= 0.5)[..., None, :]
    else:
        predicted = probability.argmax(axis=-2, keepdims=True)
    chosen = (predicted == xp.arange(len(truth))[:, None]).astype(probability.dtype)
    return matmul(truth * weight, chosen.swapaxes(-1, -2))


def accuracy(confusion: Array) -> Array:
    return _correct(confusion).sum(axis=-1) / confusion.sum(axis=(-2, -1))


def precision(confusion: Array) -> Array:
    """Return one value per class, 0 where it is undefined; so do `recall` and `f1`."""
    return ratio(_correct(confusion), confusion.sum(axis=-2), 0)


def recall(confusion: Array) -> Array:
    return ratio(_correct(confusion), confusion.sum(axis=-1), 0)


def f1(confusion: Array) -> Array:
    return ratio(2 * _correct(confusion), confusion.sum(axis=-1) + confusion.sum(axis=-2), 0)


def _correct(confusion: Array) -> Array:
    return confusion.diagonal(axis1=-2, axis2=-1)


def surprise(probability: Array) -> Array:
    """Return -log(probability), capped as in scikit-learn: 0 and 1 may be mere rounding."""
    xp = namespace(probability)
    return -xp.log(xp.maximum(probability, xp.finfo(probability.dtype).eps))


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


def average_precision(truth: Array, score: Array, weight: Array) -> Array:
    """Return the mean, over positive rows, of the precision with the threshold at their score."""
    positive, negative, new_score = _ranked(truth, score, weight)
    hits, false_alarms = (_total_from(part, new_score) for part in (positive, negative))
    return ratio((positive * ratio(hits, hits + false_alarms, 0)).sum(axis=-1), positive.sum(axis=-1), np.nan)


def _ranked(truth: Array, score: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Sort by score. Return the rows' positive and negative weights, and where the score changes."""
    xp = namespace(truth, score, weight)
    order = xp.argsort(score, axis=-1)
    positive, negative, score = (
        xp.take_along_axis(xp.broadcast_to(values, score.shape), order, axis=-1)
        for values in (truth * weight, (1 - truth) * weight, score)
    )
    edge = xp.ones((*score.shape[:-1], 1), bool)
    return positive, negative, xp.concatenate([edge, score[..., 1:] != score[..., :-1], edge], axis=-1)


def _total_below(values: Array, new_score: Array) -> Array:
    """Return, for each row, the sum of the values with a strictly lower score."""
    before = values.cumsum(axis=-1) - values
    return _running_max(namespace(values).where(new_score[..., :-1], before, 0))


def _total_above(values: Array, new_score: Array) -> Array:
    return _total_below(values[..., ::-1], new_score[..., ::-1])[..., ::-1]


def _total_from(values: Array, new_score: Array) -> Array:
    """Return, for each row, the sum of the values with at least its score."""
    return values.sum(axis=-1, keepdims=True) - _total_below(values, new_score)


def _running_max(values: Array) -> Array:
    if namespace(values) is np:
        return np.maximum.accumulate(values, axis=-1)
    return jax.lax.cummax(values, axis=values.ndim - 1)
