"""The first pass: it checks the rows, counts the classes, measures the columns, and draws a first sample."""

from typing import NamedTuple

import numpy as np

from jlr.host.inputs.checks import count_classes, family_for
from jlr.host.inputs.matrices import refuse_non_finite
from jlr.host.streaming.reservoir import Reservoir, sample_size
from jlr.host.streaming.source import ChunkSource
from jlr.maths.matrix import column_variance, times_rows
from jlr.objective.plain import Rows

_SURE_ROWS = 32  # of each class: its first so many are in the sample, however rare it is
_MOST_CLASSES = 100_000


class Moments(NamedTuple):
    weight: float
    mean: np.ndarray
    variance: np.ndarray

    def merged(self, other: "Moments") -> "Moments":
        share, step = other.weight / (self.weight + other.weight), other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * step**2
        return Moments(self.weight + other.weight, self.mean + share * step, variance)


class Survey(NamedTuple):
    n_rows: int
    total_weight: float
    mean: np.ndarray
    variance: np.ndarray
    shares: np.ndarray
    """Of the classes."""
    mean_offset: np.ndarray
    sample_size: int
    sample: Rows


def survey(source: ChunkSource, n_classes: int | None) -> Survey:
    """Also sets the source's family."""
    reservoir, moments = Reservoir(0), None
    counts, class_weights, n_cells = np.zeros(2), np.zeros(2), 0
    label_total, offset_total, fraction = 0.0, np.zeros(()), 0.0

    def look(rows: Rows, first: int) -> tuple[Rows, int, Moments | None]:
        weight = rows.weight.sum()
        share = rows.weight / (weight or 1)
        found = Moments(weight, times_rows(share, rows.X), column_variance(rows.X, share))
        if not np.isfinite(found.mean + found.variance).all():
            refuse_non_finite(rows.X, first)
            raise ValueError("X has values whose squares overflow. Rescale its columns.")
        return rows, first, found if weight else None

    for rows, first, found in source.map(look, width=8):
        if rows.y.max() >= (n_classes or _MOST_CLASSES):
            raise ValueError(
                f"y is {rows.y.max():g} in row {first + rows.y.argmax()}, which is no class number."
            )
        labels = np.ceil(rows.y).astype(int)
        fraction = max(fraction, (rows.y * (labels != rows.y)).max())
        counts, class_weights = (
            np.pad(a, (0, max(0, labels.max() + 1 - len(a)))) for a in (counts, class_weights)
        )
        importance = rows.weight.copy()
        for label in np.flatnonzero((counts < _SURE_ROWS) & (np.bincount(labels, minlength=len(counts)) > 0)):
            importance[np.flatnonzero((labels == label) & (importance > 0))[:_SURE_ROWS]] *= 1e30
        counts += np.bincount(labels, minlength=len(counts))
        class_weights += np.bincount(labels, rows.weight, len(counts))
        label_total, n_cells = label_total + rows.weight @ rows.y, n_cells + rows.X.size
        offset_total = offset_total + (0 if rows.offset is None else rows.offset @ rows.weight)
        moments = moments.merged(found) if moments and found else moments or found
        reservoir.size = sample_size(n_cells / counts.sum(), rows.X.shape[1] * (len(counts) - 1))
        reservoir.add(reservoir.candidates(rows, first, importance))

    if moments is None:
        raise ValueError("sample_weight is zero for every row.")
    n_classes = n_classes or (2 if len(counts) == 2 else count_classes(counts, len(counts) - 1))
    if n_classes > 2 and fraction:
        raise ValueError(f"y contains {fraction:g}, which is no class number.")
    source.family, (weight, mean, variance) = family_for(n_classes), moments
    totals = (
        [weight - label_total, label_total]
        if n_classes == 2
        else np.pad(class_weights, (0, n_classes - len(counts)))
    )
    variance = np.where(variance > (1e-13 * mean) ** 2, variance, 0)  # the blocks' means differ by rounding
    sample = reservoir.sample()._replace(family=source.family)
    return Survey(
        int(counts.sum()),
        weight,
        mean,
        variance,
        np.array(totals) / weight,
        offset_total / weight,
        reservoir.size,
        sample,
    )
