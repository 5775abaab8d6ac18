"""Rows that can be read again and again, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from jlr.host.inputs.checks import Checks
from jlr.host.inputs.frames import Names, column_names, in_order
from jlr.host.inputs.matrices import as_matrix, as_numbers, on_host_if_sparse
from jlr.host.inputs.options import Options
from jlr.host.runtime.precision import FLOAT64
from jlr.host.runtime.progress import with_progress
from jlr.maths.family import Family
from jlr.maths.matrix import is_sparse
from jlr.maths.row_blocks import iterate_row_blocks
from jlr.maths.sigmoid import Sigmoid
from jlr.objective.plain import Rows

Result = TypeVar("Result")

_CHUNK_CELLS = 1 << 23
_RULE = (
    "Without y, X must be a source of (X, y) chunks: a list, an object with __iter__, or a function that "
    "starts anew"
)


@dataclass
class ChunkSource:
    read: Callable[[], Iterable[Any]]
    """Returns (X, y), (X, y, weight) or (X, y, weight, offset) chunks, the same each time."""
    n_chunks: int | None = None
    family: Family = Sigmoid()  # noqa: RUF009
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
        return Rows(X, y, weight, None if offset is None else offset.T, self.family)

    def _expect(self, n_rows: int, label_total: float) -> None:
        if self._extent is None and not n_rows:
            raise ValueError("The source gave no rows.")
        self._extent = self._extent or (n_rows, label_total)
        if n_rows != self._extent[0] or not np.isclose(label_total, self._extent[1], rtol=1e-12):
            raise ValueError(
                f"The source must give the same rows on every pass, but pass {self.n_passes} differs from "
                f"the first ({n_rows:,} rows against {self._extent[0]:,}). Can it be read only once?"
            )
