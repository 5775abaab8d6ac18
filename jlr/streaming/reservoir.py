"""An importance sample of bounded size, drawn in one pass."""

from typing import Any

import numpy as np

from jlr.designs.matrix import is_sparse
from jlr.model.objective import Rows

_ROWS_A_PARAMETER = 500  # a pass shrinks the gap by about parameters / rows
_LEAST_ROWS = 8192
_MOST_CELLS = 1 << 24
_GOLDEN = (5**0.5 - 1) / 2


def sample_size(row_cells: float, n_parameters: int) -> int:
    return int(
        max(256, min(max(_LEAST_ROWS, _ROWS_A_PARAMETER * n_parameters), _MOST_CELLS / max(row_cells, 8)))
    )


class Reservoir:
    """Priority sampling: the rows of largest importance / uniform stay, and the next sets their weights.

    Weighted sums over the sample are then unbiased, and the total importance need not be known beforehand.
    """

    def __init__(self, size: int) -> None:
        self.size, self.threshold = size, 0.0
        self._parts: list[tuple[Rows, np.ndarray, np.ndarray]] = []
        self._n_held = 0

    def candidates(
        self, rows: Rows, first: int, importance: np.ndarray
    ) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Return the rows of a block that may stay. Several threads may call this."""
        # Multiples of the golden ratio are spread evenly over any run of rows, however those are chunked.
        turns = np.arange(first + 1, first + 1 + len(importance)) * _GOLDEN
        priority = importance / (np.ceil(turns) - turns + 1e-12)
        kept = np.flatnonzero(priority > self.threshold)
        return rows.take(kept), importance[kept], priority[kept]

    def add(self, candidates: tuple[Rows, np.ndarray, np.ndarray]) -> None:
        self._parts.append(candidates)
        self._n_held += len(candidates[1])
        if self._n_held > 1.5 * self.size:
            self._shrink()

    def sample(self) -> Rows:
        self._shrink()
        ((rows, importance, _),) = self._parts
        return rows._replace(weight=rows.weight * np.maximum(1, self.threshold / importance))

    def _shrink(self) -> None:
        importance, priority = (np.concatenate([part[field] for part in self._parts]) for field in (1, 2))
        if len(priority) > self.size:
            self.threshold = max(self.threshold, np.partition(priority, -self.size - 1)[-self.size - 1])
        pieces = [rows.take(np.flatnonzero(own > self.threshold)) for rows, _, own in self._parts]
        kept, self._parts = priority > self.threshold, []
        self._parts, self._n_held = [(_joined(pieces), importance[kept], priority[kept])], int(kept.sum())


def _joined(pieces: list[Rows]) -> Rows:
    X, y, weight, offsets, _ = zip(*pieces, strict=True)
    stack: Any = np.vstack
    if any(map(is_sparse, X)):
        from scipy import sparse

        def stack(parts: Any) -> Any:
            return sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")

    if len({None if offset is None else offset.shape[:-1] for offset in offsets}) > 1:
        raise ValueError("Every chunk must have offsets of the same kind, or none may.")
    offset = None if offsets[0] is None else np.concatenate(offsets, axis=-1)
    return Rows(stack(X), np.concatenate(y), np.concatenate(weight), offset, pieces[0].loss)
