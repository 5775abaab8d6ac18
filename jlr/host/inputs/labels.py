"""Turning labels of any kind into class numbers, for the metrics."""

from typing import Any

import numpy as np

from jlr.maths.arrays import Array, is_traced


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


def _distinct(name: str, array: np.ndarray) -> np.ndarray:
    try:
        labels = np.unique(array)
    except TypeError:
        raise ValueError(f"{name} has missing labels, or mixes text and numbers.") from None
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
