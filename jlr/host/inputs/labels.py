"""Turning labels of any kind into class numbers."""

import warnings
from typing import Any

import numpy as np

from jlr.host.inputs.checks import Checks
from jlr.host.inputs.matrices import as_numbers
from jlr.host.runtime.precision import callers_float
from jlr.host.runtime.reporting import caller_level
from jlr.maths.arrays import Array, is_traced, namespace


def as_labels(name: str, labels: Any) -> Array:
    array = labels if is_traced(labels) else np.asarray(labels)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must be a non-empty 1-D array of labels, but its shape is {array.shape}.")
    return array


def encode(named: dict[str, Any], n_classes: int | None) -> tuple[list[Array], int]:
    """Number the labels of several arrays alike, and count the classes.

    Labels sort as in `np.unique`, and a categorical keeps its order. Labels 0 and 1 are always two classes,
    so that 1 is positive even where only one of them occurs. Traced labels must be numbered already.
    """
    arrays = [as_labels(name, labels) for name, labels in named.items()]
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(" and ".join(named) + f" differ in length: {[len(array) for array in arrays]}.")
    if is_traced(*arrays):
        return arrays, n_classes or 2
    found = [_distinct(name, array) for name, array in zip(named, arrays, strict=True)]
    if sorted(labels.tolist() for labels in found if labels.dtype.kind in "biuf") == [[-1, 1], [0, 1]]:
        raise ValueError("One of y and prediction is coded -1 and 1, and the other 0 and 1.")
    classes = _classes(
        set().union(*(labels.tolist() for labels in found)), next(iter(named.values())), n_classes
    )
    number = {label: position for position, label in enumerate(classes)}
    numbers = [np.array([number[label] for label in labels.tolist()]) for labels in found]
    codes = [
        table[np.searchsorted(labels, array)]
        for table, labels, array in zip(numbers, found, arrays, strict=True)
    ]
    return codes, len(classes)


def classes_of(*arrays: Any) -> list[Any]:
    """Return the labels in the order in which `encode` numbers them."""
    present = set().union(*(_distinct("y", as_labels("y", labels)).tolist() for labels in arrays))
    return _classes(present, arrays[0], None)


def sorted_labels(name: str, array: np.ndarray) -> np.ndarray:
    try:
        return np.unique(array)
    except TypeError:
        raise ValueError(f"{name} has missing labels, or mixes text and numbers.") from None


def _distinct(name: str, array: np.ndarray) -> np.ndarray:
    labels = sorted_labels(name, array)
    for label in labels.tolist():
        if isinstance(label, float) and not label.is_integer():
            raise ValueError(
                f"{name} must hold labels, but it contains {label}. Probabilities need a threshold first."
            )
    return labels


def _classes(present: set[Any], truth: Any, n_classes: int | None) -> list[Any]:
    if n_classes is not None:
        if not present <= set(range(n_classes)):
            raise ValueError(f"With {n_classes} classes, the labels must be 0 to {n_classes - 1}.")
        return list(range(n_classes))
    categories = list(getattr(getattr(truth, "dtype", None), "categories", ()))
    if present <= set(categories):
        return categories if len(categories) == 2 else [label for label in categories if label in present]
    if present <= {0, 1}:
        return [0, 1]
    try:
        return sorted(present)
    except TypeError:
        raise ValueError("The labels mix text and numbers.") from None


def aligned(y: Any, prediction: Any, sample_weight: Any, **limits: float) -> tuple[Array, Array, Array]:
    """Return the truth, the predictions and the weights: (n,) for the positive class, or else (k, n)."""
    checks = Checks(callers_float())
    predicted, labels = checks.numbers("prediction", prediction, None, **limits), as_labels("y", y)
    if predicted.shape[:1] != labels.shape or predicted.ndim > 2 or predicted.shape[1:] in ((0,), (1,)):
        raise ValueError(
            f"prediction must have shape ({len(labels)},) or ({len(labels)}, classes), not {predicted.shape}."
        )
    k = predicted.shape[1] if predicted.ndim == 2 else 2
    weight = checks.raw_weights(sample_weight, len(labels))
    is_plain = labels.dtype.kind in "biuf" and not hasattr(getattr(y, "dtype", None), "categories")
    if is_traced(labels) or (is_plain and _are_class_numbers(labels, k)):
        codes = as_numbers("y", labels)
    else:
        (codes,), n_found = encode({"y": y}, None)
        if n_found != k:
            raise ValueError(f"y has {n_found} distinct labels, but prediction is for {k} classes.")
        if hasattr(getattr(y, "dtype", None), "categories") and not is_traced(predicted):
            _doubt_the_order(classes_of(y), codes, np.asarray(predicted))
    xp = namespace(codes)
    if is_traced(codes):
        predicted = xp.where((codes.min() >= 0) & (codes.max() <= k - 1), predicted, xp.nan)
    if predicted.ndim == 1:
        return codes * 1.0, predicted, weight
    truth = xp.stack([1.0 - codes, 1.0 * codes]) if k == 2 else 1.0 * (codes == xp.arange(k)[:, None])
    return truth, predicted.T, weight


def _doubt_the_order(classes: list[Any], codes: np.ndarray, predicted: np.ndarray) -> None:
    """Estimators sort their classes, as scikit-learn's must, and their probabilities carry no names."""
    if len({type(label) for label in classes}) > 1:
        return
    scores = np.column_stack([-predicted, predicted]) if predicted.ndim == 1 else predicted
    scores, rows = scores - scores.mean(axis=0), np.arange(len(codes))
    if scores[rows, np.argsort(np.argsort(classes))[codes]].sum() > scores[rows, codes].sum():
        warnings.warn(
            f"y is a categorical, so prediction is taken to follow its order, {classes}. It fits the sorted "
            "order better, which is that of an estimator's classes_. If it is one's, pass np.asarray(y).",
            stacklevel=caller_level(),
        )


def _are_class_numbers(labels: np.ndarray, k: int) -> bool:
    """Tell whether labels are 0 to k - 1, or for two classes any fractions between."""
    return bool(labels.min() >= 0 and labels.max() <= k - 1 and (k == 2 or (labels % 1 == 0).all()))
