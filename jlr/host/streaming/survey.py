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


class _Tally:
    """The labels so far. Until the last chunk it is open how many classes there are."""

    def __init__(self, n_classes: int | None) -> None:
        self.n_classes = n_classes
        self.counts, self.weights = np.zeros(2), np.zeros(2)
        self.label_total, self.largest_fraction = 0.0, 0.0

    def add(self, rows: Rows, first: int) -> np.ndarray:
        """Count a block. Return its rows' importance, which is huge for the first few of each class."""
        if rows.y.max() >= (self.n_classes or _MOST_CLASSES):
            raise ValueError(
                f"y is {rows.y.max():g} in row {first + rows.y.argmax()}, which is no class number."
            )
        labels = np.ceil(rows.y).astype(int)
        counts = np.bincount(labels, minlength=len(self.counts))
        self.counts, self.weights = (
            np.pad(a, (0, len(counts) - len(a))) for a in (self.counts, self.weights)
        )
        importance = rows.weight.copy()
        for label in np.flatnonzero((self.counts < _SURE_ROWS) & (counts > 0)):
            importance[np.flatnonzero((labels == label) & (importance > 0))[:_SURE_ROWS]] *= 1e30
        self.counts += counts
        self.weights += np.bincount(labels, rows.weight, len(counts))
        self.label_total += rows.weight @ rows.y
        self.largest_fraction = max(self.largest_fraction, (rows.y * (labels != rows.y)).max())
        return importance

    def shares(self) -> np.ndarray:
        n_seen = len(self.counts)
        n_classes = self.n_classes or (2 if n_seen == 2 else count_classes(self.counts, n_seen - 1))
        if n_classes == 2:
            return np.array([self.weights.sum() - self.label_total, self.label_total]) / self.weights.sum()
        if self.largest_fraction:
            raise ValueError(f"y contains {self.largest_fraction:g}, which is no class number.")
        return np.pad(self.weights, (0, n_classes - n_seen)) / self.weights.sum()


def survey(source: ChunkSource, n_classes: int | None) -> Survey:
    """The family of its sample is the one that later passes need."""
    tally, reservoir, moments = _Tally(n_classes), Reservoir(0), None
    n_rows, n_cells, offset_total = 0, 0, np.zeros(())
    for rows, first, found in source.map(_with_moments, width=8):
        importance = tally.add(rows, first)
        n_rows, n_cells = n_rows + len(rows.y), n_cells + rows.X.size
        if rows.offset is not None:
            offset_total = offset_total + rows.offset @ rows.weight
        moments = moments.merged(found) if moments and found else moments or found
        reservoir.size = sample_size(n_cells / n_rows, rows.X.shape[1] * (len(tally.counts) - 1))
        reservoir.add(reservoir.candidates(rows, first, importance))

    if moments is None:
        raise ValueError("sample_weight is zero for every row.")
    shares, (weight, mean, variance) = tally.shares(), moments
    variance = np.where(variance > (1e-13 * mean) ** 2, variance, 0)  # the blocks' means differ by rounding
    sample = reservoir.sample()._replace(family=family_for(len(shares)))
    return Survey(n_rows, weight, mean, variance, shares, offset_total / weight, reservoir.size, sample)


def _with_moments(rows: Rows, first: int) -> tuple[Rows, int, Moments | None]:
    weight = rows.weight.sum()
    share = rows.weight / (weight or 1)
    found = Moments(weight, times_rows(share, rows.X), column_variance(rows.X, share))
    if not np.isfinite(found.mean + found.variance).all():
        refuse_non_finite(rows.X, first)
        raise ValueError("X has values whose squares overflow. Rescale its columns.")
    return rows, first, found if weight else None
