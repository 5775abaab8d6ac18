"""Rows that are read a chunk at a time, and the first pass, which surveys and samples them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jlr.backend.threads import iterate_row_blocks
from jlr.designs.matrix import column_variance, is_sparse, times_rows
from jlr.inputs.checks import Checks, count_classes, loss_for
from jlr.inputs.conversion import (
    Names,
    as_matrix,
    as_numbers,
    column_names,
    in_order,
    on_host_if_sparse,
    refuse_non_finite,
)
from jlr.inputs.options import Options
from jlr.losses.binary import Binary
from jlr.losses.loss import Loss
from jlr.model.objective import Rows
from jlr.runtime.placement import FLOAT64
from jlr.runtime.process import with_progress
from jlr.streaming.reservoir import Reservoir, sample_size

Result = TypeVar("Result")

_CHUNK_CELLS = 1 << 23
_RULE = (
    "Without y, X must be a source of (X, y) chunks: a list, an object with __iter__, or a function that "
    "starts anew"
)
_SURE_ROWS = 32  # of each class: its first so many are in the sample, however rare it is
_MOST_CLASSES = 100_000


@dataclass
class ChunkSource:
    read: Callable[[], Iterable[Any]]
    """Returns (X, y), (X, y, weight) or (X, y, weight, offset) chunks, the same each time."""
    n_chunks: int | None = None
    loss: Loss = Binary()  # noqa: RUF009
    """It means nothing until the first pass has counted the classes."""
    dtype: np.dtype | None = None
    names: Names = None
    """The columns of the first chunk that is a frame. Later frames are matched to them."""
    n_passes: int = 0
    _extent: tuple[int, float] | None = None

    @classmethod
    def of(cls, X: Any, y: Any, options: Options) -> "ChunkSource":
        if y is not None:
            return cls._of_arrays(X, y, options.sample_weight, options.offset)
        if isinstance(X, Iterator):
            raise ValueError(
                "X is an iterator, which can be read only once, and a fit needs several passes. "
                "Pass the generator function itself, a list, or an object whose __iter__ starts anew."
            )
        if hasattr(X, "shape") or isinstance(X, str) or not (callable(X) or isinstance(X, Iterable)):
            raise ValueError(f"y is missing. {_RULE}.")
        if options.sample_weight is not None or options.offset is not None:
            raise ValueError("With chunks, weights and offsets go in the chunks: (X, y, weight, offset).")
        return cls(
            lambda: X if isinstance(X, Iterable) else X(), len(X) if isinstance(X, list | tuple) else None
        )

    @classmethod
    def _of_arrays(cls, X: np.ndarray, *per_row: Any) -> "ChunkSource":
        arrays: list[Any] = [X]
        for name, values in zip(("y", "sample_weight", "offset"), per_row, strict=True):
            arrays.append(None if values is None else as_numbers(name, values))
            if values is not None and arrays[-1].shape[:1] != X.shape[:1]:
                raise ValueError(
                    f"{name} must have one entry for each of the {len(X)} rows, but its shape is "
                    f"{arrays[-1].shape}."
                )
        size = max(1, _CHUNK_CELLS // X.shape[1])
        starts = range(0, len(X), size)
        return cls(
            lambda: ([None if a is None else a[start : start + size] for a in arrays] for start in starts),
            len(starts),
        )

    def map(self, function: Callable[[Rows, int], Result], width: int = 0) -> Iterator[Result]:
        """Make a pass: yield `function(rows, their first row's number)` for blocks that fit the cache.

        Weights are as given. `width` is the number of cells a row that the function makes.
        """
        self.n_passes += 1
        first, label_total, n_columns = 0, 0.0, None
        for chunk in with_progress(self.read(), f"Pass {self.n_passes} over the data", self.n_chunks):
            if not isinstance(chunk, tuple | list) or not 2 <= len(chunk) <= 4 or not np.shape(chunk[0]):
                raise ValueError(f"{_RULE}. It gave {chunk!r:.60}.")
            if np.shape(chunk[0])[0] == 0:
                continue
            try:
                rows = self._checked(*chunk)
                if rows.X.shape[1] != (n_columns := n_columns or rows.X.shape[1]):
                    raise ValueError(f"X has {rows.X.shape[1]} columns, and earlier chunks had {n_columns}.")
            except ValueError as error:
                raise ValueError(f"In the chunk that starts at row {first}: {error}") from None

            def of_block(block: slice, rows: Rows = rows, first: int = first) -> Result:
                own = rows.take(block)
                return function(own._replace(X=own.X.astype(float, copy=False)), first + block.start)

            yield from iterate_row_blocks(of_block, len(rows.y), rows.X.size // len(rows.y) + 1 + width)
            first, label_total = first + len(rows.y), label_total + rows.y.sum()
        self._expect(first, label_total)

    def _checked(self, X: Any, y: Any, weight: Any = None, offset: Any = None) -> Rows:
        self.names = self.names or column_names(X)
        X = on_host_if_sparse(as_matrix(in_order("X", X, "earlier chunks", self.names)))
        X = X if is_sparse(X) else np.asarray(X)
        self.dtype = X.dtype if self.dtype is None else np.promote_types(self.dtype, X.dtype)
        y, weight, offset = Checks(FLOAT64).part_of_rows(X.shape[0], y, weight, offset)
        return Rows(X, y, weight, None if offset is None else offset.T, self.loss)

    def _expect(self, n_rows: int, label_total: float) -> None:
        if self._extent is None and not n_rows:
            raise ValueError("The source gave no rows.")
        self._extent = self._extent or (n_rows, label_total)
        if n_rows != self._extent[0] or not np.isclose(label_total, self._extent[1], rtol=1e-12):
            raise ValueError(
                f"The source must give the same rows on every pass, but pass {self.n_passes} differs from "
                f"the first ({n_rows:,} rows against {self._extent[0]:,}). Can it be read only once?"
            )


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
    """The loss of its sample is the one that later passes need."""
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
    sample = reservoir.sample()._replace(loss=loss_for(len(shares)))
    return Survey(n_rows, weight, mean, variance, shares, offset_total / weight, reservoir.size, sample)


def _with_moments(rows: Rows, first: int) -> tuple[Rows, int, Moments | None]:
    weight = rows.weight.sum()
    share = rows.weight / (weight or 1)
    found = Moments(weight, times_rows(share, rows.X), column_variance(rows.X, share))
    if not np.isfinite(found.mean + found.variance).all():
        refuse_non_finite(rows.X, first)
        raise ValueError("X has values whose squares overflow. Rescale its columns.")
    return rows, first, found if weight else None
