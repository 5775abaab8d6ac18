"""Turning labels of any kind into class numbers."""

from typing import Any

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_traced, jnp
from jlr.inputs.checks import Checks
from jlr.inputs.conversion import as_numbers, declared_categories, is_frame
from jlr.runtime.placement import callers_float

_NAME_THE_CLASSES = (
    "Pass labels=, the classes in the order of prediction's columns, such as an estimator's classes_. "
    "A single column is that of the last of two."
)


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
        return arrays, n_classes or _count_numbered(dict(zip(named, arrays, strict=True)))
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


def _count_numbered(named: dict[str, Array]) -> int:
    """Return the number of classes that the concrete labels among traced ones show."""
    largest = 1
    for name, array in named.items():
        if array.dtype.kind not in "biuf" and not is_traced(array):
            raise ValueError(f"Beside traced labels, {name} must hold the class numbers 0 to k - 1.")
        largest = largest if is_traced(array) else max(largest, int(_distinct(name, array).max()))
    return largest + 1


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
    categories = declared_categories(truth)
    if present <= set(categories):
        return categories if len(categories) == 2 else [label for label in categories if label in present]
    if present <= {0, 1}:
        return [0, 1]
    try:
        return sorted(present)
    except TypeError:
        raise ValueError("The labels mix text and numbers.") from None


def aligned(
    y: Any, prediction: Any, sample_weight: Any, labels: Any, **limits: float
) -> tuple[Array, Array, Array]:
    """Return the truth, the predictions and the weights: (n,) for the positive class, or else (k, n)."""
    checks = Checks(callers_float())
    predicted, truth = checks.numbers("prediction", prediction, None, **limits), as_labels("y", y)
    if predicted.shape[:1] != truth.shape or predicted.ndim > 2 or predicted.shape[1:] in ((0,), (1,)):
        raise ValueError(
            f"prediction must have shape ({len(truth)},) or ({len(truth)}, classes), not {predicted.shape}."
        )
    k = predicted.shape[1] if predicted.ndim == 2 else 2
    weight = checks.raw_weights(sample_weight, len(truth))
    codes = _column_numbers(truth, classes_of_columns(y, prediction, labels))
    if is_traced(codes):
        predicted = xp.where((codes.min() >= 0) & (codes.max() <= k - 1), predicted, np.nan)
    if predicted.ndim == 1:
        return codes * 1.0, predicted, weight
    truth = xp.stack([1.0 - codes, 1.0 * codes]) if k == 2 else 1.0 * (codes == xp.arange(k)[:, None])
    return truth, predicted.T, weight


def classes_of_columns(y: Any, prediction: Any, labels: Any) -> Any:
    """Return the class of each column of probabilities. A single column is that of the second of two."""
    has_columns = np.ndim(prediction) == 2
    k = np.shape(prediction)[1] if has_columns else 2
    if labels is not None:
        return _given_classes(labels, k)
    truth, categories = as_labels("y", y), declared_categories(y)
    if is_traced(truth):
        return list(range(k))
    if is_frame(prediction) and set(prediction.columns) == set(truth.tolist()):
        return _given_classes(list(prediction.columns), k)
    if k == 2 and not categories and _are_of_class_1(truth, has_columns):
        return [0, 1]
    present = _distinct("y", truth).tolist()
    classes = categories if len(categories) == k else [c for c in categories if c in present] or present
    if len(classes) != k:
        fault = f"y has {len(present)} distinct labels, but prediction is for {k} classes."
        raise ValueError(f"{fault} {_NAME_THE_CLASSES}" if len(classes) < k else fault)
    if categories and not _is_sorted(classes):
        raise ValueError(
            f"y is a categorical in the order {classes}, and an estimator's classes are sorted, so "
            f"prediction could follow either. {_NAME_THE_CLASSES}"
        )
    return classes


def _given_classes(labels: Any, k: int) -> Any:
    if np.shape(labels) != (k,):
        raise ValueError(f"labels must list the {k} classes that prediction is for, but it is {labels!r}.")
    if is_traced(labels):
        return labels
    classes = np.asarray(labels, object).tolist()
    if len(set(classes)) < k:
        raise ValueError(f"labels names a class twice: {classes}.")
    return classes


def _is_sorted(classes: list[Any]) -> bool:
    return len(set(map(type, classes))) == 1 and classes == sorted(classes)


def _are_of_class_1(truth: np.ndarray, has_columns: bool) -> bool:
    """Tell whether y says how much of each row is class 1 and how much class 0."""
    if not _are_fractions(truth):
        return False
    # If all are 1, two columns might as well be those of the classes 1 and 2.
    return not (has_columns and truth.dtype.kind != "b" and truth.min() == truth.max() in (0, 1))


def _are_fractions(truth: np.ndarray) -> bool:
    return truth.dtype.kind in "biuf" and bool(truth.min() >= 0 and truth.max() <= 1)


def _column_numbers(truth: Array, classes: Any) -> Array:
    """Return each row's place among the classes. A traced label that has none gets one out of range."""
    are_numbered = not is_traced(classes) and classes == list(range(len(classes)))
    if are_numbered and (is_traced(truth) or (_are_fractions(truth) and len(classes) == 2)):
        return truth
    if is_traced(truth, classes):
        matches = jnp.asarray(as_numbers("y", truth))[:, None] == jnp.asarray(as_numbers("labels", classes))
        return xp.where(matches.any(axis=1), matches.argmax(axis=1), -1)
    present = _distinct("y", truth)
    if unknown := [label for label in present.tolist() if label not in classes]:
        raise ValueError(f"y has the label {unknown[0]!r}, which is not among the labels {classes}.")
    return np.array([classes.index(label) for label in present.tolist()])[np.searchsorted(present, truth)]
