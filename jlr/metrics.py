"""Classification metrics, each called as `(y, prediction, *, sample_weight=None)`.

Labels may be of any kind. They sort as in `np.unique`, a categorical keeps its order, and of two the last is
positive. Under `jit` or `vmap`, labels must be 0 to k - 1, with `n_classes=k` where k is above 2.

The metrics of probabilities take `labels`, the classes in the order of the columns, such as an estimator's
`classes_`. Without it the columns are those of the sorted labels, and where that is in doubt they raise: if
y lacks a class, or is a categorical in another order.

`average` is "auto" (the positive class of two, else "macro"), "macro", "weighted", "micro", or None for
one value per class.

A prediction may have leading axes of lanes, as `predict_proba` gives for a path. The result keeps them. Where
probabilities are square, (n, n), they are read as n rows of n classes.
"""

from collections.abc import Callable
from functools import wraps
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_traced, jax, jnp, namespace
from jlr.inputs.checks import Checks
from jlr.inputs.labels import aligned, encode
from jlr.model import scores
from jlr.runtime.placement import callers_float, standard_promotion

__all__ = [
    "accuracy",
    "average_precision",
    "brier",
    "confusion_matrix",
    "error_rate",
    "f1",
    "log_loss",
    "precision",
    "recall",
    "roc_auc",
    "roc_auc_interval",
    "specificity",
]

_AVERAGES = ("auto", "binary", "macro", "weighted", "micro", None)

Metric = TypeVar("Metric", bound=Callable[..., Array])


def _over_lanes(has_columns: bool) -> Callable[[Metric], Metric]:
    """Let a metric take leading axes of lanes. With `has_columns`, classes may have a column each."""

    def decorate(metric: Any) -> Any:
        @wraps(metric)
        def in_lanes(y: Any, prediction: Any, **keywords: Any) -> Array:
            shape, rows = np.shape(prediction), np.shape(y)[:1]
            is_one = len(shape) < 2 or (
                len(shape) == 2 and shape[:1] == rows and (has_columns or shape[1] == 1)
            )
            if is_one or not (shape[-1:] == rows or (has_columns and shape[-2:-1] == rows)):
                with standard_promotion():
                    return metric(y, prediction, **keywords)
            if is_traced(prediction):
                return jax.vmap(lambda lane: in_lanes(y, lane, **keywords))(prediction)
            values = [in_lanes(y, lane, **keywords) for lane in namespace(prediction).asarray(prediction)]
            return namespace(values).stack(values)

        return in_lanes

    return decorate


@_over_lanes(has_columns=False)
def accuracy(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Array:
    """Return the share of rows whose predicted label is right."""
    (truth, predicted), _ = encode({"y": y, "prediction": prediction}, None)
    return _result(
        scores.mean(truth == predicted, _weights(sample_weight, len(truth))), y, prediction, sample_weight
    )


def error_rate(y: ArrayLike, prediction: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Array:
    """Return 1 - accuracy."""
    return 1 - accuracy(y, prediction, sample_weight=sample_weight)


@_over_lanes(has_columns=False)
def confusion_matrix(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    n_classes: int | None = None,
) -> Array:
    """Return the count, or total weight, of each true class (rows) and predicted class (columns).

    Examples
    --------
    >>> confusion_matrix(["no", "yes", "yes"], ["no", "no", "yes"])
    array([[1, 0],
           [1, 1]])
    """
    totals = _confusion(y, prediction, sample_weight, n_classes)
    if sample_weight is None:
        totals = xp.nan_to_num(totals, nan=-1).astype(int)
    return _result(totals, y, prediction, sample_weight)


def _per_class_metric(formula: Callable[[Array], Array], meaning: str) -> Callable[..., Array]:
    @_over_lanes(has_columns=False)
    def metric(
        y: ArrayLike,
        prediction: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        average: str | None = "auto",
        n_classes: int | None = None,
    ) -> Array:
        _refuse_unknown(average)
        confusion = _confusion(y, prediction, sample_weight, n_classes)
        if average == "micro":  # with one label a row, each error is one false alarm and one miss
            value = scores.accuracy(confusion)
            value = 1 - (1 - value) / (len(confusion) - 1) if formula is scores.specificity else value
        else:
            value = _averaged(formula(confusion), confusion.sum(axis=-1), average)
        return _result(value, y, prediction, sample_weight)

    metric.__name__ = metric.__qualname__ = formula.__name__
    metric.__doc__ = f"Return {meaning}, or 0 where that is undefined."
    return metric


precision = _per_class_metric(scores.precision, "the share of a class's predictions that are right")
recall = _per_class_metric(scores.recall, "the share of a class's rows that are found")
specificity = _per_class_metric(
    scores.specificity, "the share of the other classes' rows that are not taken for a class"
)
f1 = _per_class_metric(scores.f1, "the harmonic mean of precision and recall")


@_over_lanes(has_columns=True)
def log_loss(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Array:
    """Return the mean of -log(the true class's probability), for probabilities of shape (n,) or (n, k)."""
    return _of_probabilities(scores.log_loss, y, prediction, sample_weight, labels)


@_over_lanes(has_columns=True)
def brier(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Array:
    """Return the mean squared error of the probabilities, summed over the classes if more than two."""
    return _of_probabilities(scores.brier, y, prediction, sample_weight, labels)


def _of_probabilities(
    formula: Callable[[Array, Array, Array], Array], y: Any, prediction: Any, sample_weight: Any, labels: Any
) -> Array:
    truth, probability, weight = aligned(y, prediction, sample_weight, labels, least=0, most=1)
    value = xp.maskable(lambda probability: formula(truth, probability, weight), probability)
    return _result(value, y, prediction, sample_weight)


def _ranking_metric(formula: Callable[[Array, Array, Array], Array]) -> Callable[..., Array]:
    @_over_lanes(has_columns=True)
    def metric(
        y: ArrayLike,
        prediction: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        average: str | None = "auto",
        labels: ArrayLike | None = None,
    ) -> Array:
        _refuse_unknown(average)
        truth, score, weight = aligned(y, prediction, sample_weight, labels)
        if truth.ndim == 1:
            value = formula(truth, score, weight)
        elif average == "micro":
            value = formula(truth.ravel(), score.ravel(), xp.tile(weight, len(truth)))
        else:
            value = _averaged(formula(truth, score, weight), (truth * weight).sum(axis=-1), average)
        if not is_traced(value) and np.isnan(value).any():
            raise ValueError(f"{formula.__name__} is undefined, because a class is missing from y.")
        return _result(value, y, prediction, sample_weight)

    metric.__name__ = metric.__qualname__ = formula.__name__
    metric.__doc__ = (
        f"{formula.__doc__}\n\nScores have shape (n,), or (n, k) for each class against the rest."
    )
    return metric


roc_auc = _ranking_metric(scores.roc_auc)
average_precision = _ranking_metric(scores.average_precision)


@_over_lanes(has_columns=True)
def roc_auc_interval(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Array:
    """Return the limits (low, high) of the AUC of two classes, by DeLong's method.

    Whole-number weights are counts, and others are sampling weights.
    """
    truth, score, weight = aligned(y, prediction, sample_weight, labels)
    if truth.ndim > 1 and len(truth) > 2:
        raise ValueError(f"roc_auc_interval needs two classes, but there are {len(truth)}.")
    truth, score = (truth, score) if truth.ndim == 1 else (truth[1], score[1])
    with np.errstate(all="ignore"):
        error = xp.sqrt(scores.roc_auc_variance(truth, score, weight, (weight % 1 == 0).all()))
    if not is_traced(error) and np.isnan(error):
        raise ValueError("roc_auc_interval needs at least two rows of each class.")
    reach = NormalDist().inv_cdf((1 + level) / 2) * np.array([-1, 1])
    return _result(
        xp.clip(scores.roc_auc(truth, score, weight) + reach * error, 0, 1), y, prediction, sample_weight
    )


def _result(value: Array, *inputs: Any) -> Array:
    return namespace(value, *inputs).asarray(value)[()]


def _weights(sample_weight: Any, n_rows: int) -> Array:
    return Checks(callers_float()).raw_weights(sample_weight, n_rows)


def _confusion(y: Any, prediction: Any, sample_weight: Any, n_classes: int | None) -> Array:
    """Return the matrix in floats, all NaN if a traced label is out of range."""
    (truth, predicted), k = encode({"y": y, "prediction": prediction}, n_classes)
    weight = _weights(sample_weight, len(truth))
    cells = truth.astype(int) * k + predicted.astype(int)
    if not is_jax(truth, predicted, weight):
        return np.bincount(cells, weight, minlength=k * k).reshape(k, k)
    in_range = xp.isin(xp.stack([truth, predicted]), xp.arange(k)).all()
    return xp.where(in_range, jnp.bincount(cells, jnp.asarray(weight), length=k * k).reshape(k, k), np.nan)


def _refuse_unknown(average: str | None) -> None:
    if average not in _AVERAGES:
        raise ValueError(f"average must be one of {_AVERAGES}, not {average!r}.")


def _averaged(per_class: Array, support: Array, average: str | None) -> Array:
    if average == "binary" and len(per_class) > 2:
        raise ValueError(f"average='binary' needs two classes, but there are {len(per_class)}.")
    if average in ("auto", "binary") and len(per_class) <= 2:
        return per_class[-1]
    if average == "weighted":
        return scores.mean(per_class, support)
    return per_class if average is None else per_class.mean()
