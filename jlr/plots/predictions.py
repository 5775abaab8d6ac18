"""Plots of predictions against the truth.

`y` holds labels as for `jlr.metrics`. `probability` is the positive class's, (n,), or each class's, (n, k).
`labels` lists the classes in the columns' order, or if y holds none of them, gives the classes other names.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jlr import metrics
from jlr.inputs.labels import aligned, classes_of, classes_of_columns
from jlr.model import scores
from jlr.plots.canvas import GREY, axes, fonts, legend
from jlr.plots.classes import class_names, order_or_names

_UNIT_SQUARE: dict[str, Any] = {"xlim": (-0.01, 1.01), "ylim": (-0.01, 1.01)}
_NUMBERED_CLASSES = 12


def roc(
    y: ArrayLike,
    probability: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the ROC curve of the positive class, or of each class against the rest."""
    ax, entries = axes(ax, "false positive rate", "true positive rate", **_UNIT_SQUARE), []
    for name, rows in _each_class(y, probability, sample_weight, labels):
        hits, false_alarms = _alarms(*rows)
        (line,) = ax.plot(np.append(0, false_alarms / false_alarms[-1]), np.append(0, hits / hits[-1]))
        entries.append((line, f"{name}: AUC {scores.roc_auc(*rows):.3f}"))
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    legend(ax, entries, loc="lower right")
    return ax


def precision_recall(
    y: ArrayLike,
    probability: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot precision against recall, for the positive class or for each."""
    ax, entries = axes(ax, "recall", "precision", **_UNIT_SQUARE), []
    for name, rows in _each_class(y, probability, sample_weight, labels):
        hits, false_alarms = _alarms(*rows)
        precision = hits / (hits + false_alarms)
        (line,) = ax.plot(
            np.append(0, hits / hits[-1]), np.append(precision[0], precision), drawstyle="steps-pre"
        )
        entries.append((line, f"{name}: average precision {scores.average_precision(*rows):.3f}"))
    legend(ax, entries, loc="lower left")
    return ax


def calibration(
    y: ArrayLike,
    probability: ArrayLike,
    *,
    n_bins: int | None = None,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot how often a class occurs against its predicted probability, in bins of equal weight.

    By default there are 10 bins, or fewer where each would have under 20 rows.
    """
    ax, entries = axes(ax, "predicted probability", "observed share", **_UNIT_SQUARE), []
    for name, (truth, predicted, weight) in _each_class(y, probability, sample_weight, labels):
        count = n_bins or min(10, max(2, len(truth) // 20))
        edges = np.quantile(predicted, np.arange(1, count) / count, weights=weight, method="inverted_cdf")
        bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
        means = (
            np.bincount(bins, weight * values) / np.bincount(bins, weight) for values in (predicted, truth)
        )
        entries.append((ax.plot(*means, "o-", markersize=4)[0], name))
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    legend(ax, entries, loc="upper left")
    return ax


def confusion_matrix(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the counts of true (rows) and predicted labels, shaded by their share of the row."""
    counts = np.asarray(metrics.confusion_matrix(y, prediction, sample_weight=sample_weight))
    classes = classes_of(y, prediction)
    order, names = order_or_names(labels, y, prediction)
    if order is not None:
        if unknown := [label for label in classes if label not in order]:
            raise ValueError(f"labels must list every class, but it lacks {unknown[0]!r}.")
        places = np.array([[label == own for own in classes] for label in order], int)
        counts, classes = places @ counts @ places.T, order
    names = class_names(names, classes)
    shares = scores.ratio(counts, counts.sum(axis=1, keepdims=True), 0)
    ax, ticks = axes(ax, "predicted", "true"), np.arange(len(counts))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(names)) > 30 else {}
    ax.set_xticks(ticks, names, fontfamily=fonts(), **slant)
    ax.set_yticks(ticks, names, fontfamily=fonts())
    if len(counts) <= _NUMBERED_CLASSES:
        size = min(11, 55 / len(counts))
        for (row, column), count in np.ndenumerate(counts):
            shown = f"{count:,.{4 if count % 1 else 10}g}"
            colour = "white" if shares[row, column] > 0.55 else "black"
            ax.text(column, row, shown, ha="center", va="center", color=colour, size=size)
    return ax


def _each_class(
    y: Any, probability: Any, sample_weight: Any, labels: Sequence[Any] | None
) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """Yield the name, and the truth, scores and weights, of each class that has rows in it and outside it."""
    order, names = order_or_names(labels, y)
    truth, predicted, weight = map(np.asarray, aligned(y, probability, sample_weight, order))
    truth, predicted, rows = np.atleast_2d(truth), np.atleast_2d(predicted), weight > 0
    names = class_names(names, classes_of_columns(y, probability, order))
    for position in [-1] if len(names) == 2 else range(len(names)):
        if np.ptp(truth[position, rows]) > 0:
            yield names[position], (truth[position, rows], predicted[position, rows], weight[rows])


def _alarms(truth: np.ndarray, score: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of right and of false alarms, as the threshold falls past each score."""
    rank = np.unique(-score, return_inverse=True)[1]
    return np.bincount(rank, weight * truth).cumsum(), np.bincount(rank, weight * (1 - truth)).cumsum()
