"""What a plot's `labels` say of the classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jlr.plots.canvas import text


def order_or_names(labels: Sequence[Any] | None, *arrays: Any) -> tuple[Any, Any]:
    """Return (labels, None) if they are the classes that the arrays hold, or else (None, labels)."""
    if labels is None:
        return None, None
    given = np.asarray(labels, object).tolist()
    are_classes = any(not set(given).isdisjoint(np.asarray(array).ravel().tolist()) for array in arrays)
    return (given, None) if are_classes else (None, given)


def class_names(names: Sequence[Any] | None, classes: Sequence[Any]) -> list[str]:
    if names is not None and len(names) != len(classes):
        raise ValueError(f"labels has {len(names)} names, but there are {len(classes)} classes.")
    return list(map(text, classes if names is None else names))
