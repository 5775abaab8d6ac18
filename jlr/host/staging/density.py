"""A sparse copy of a dense X that is mostly zeros."""

from typing import Any

import numpy as np

from jlr.maths.row_blocks import map_row_blocks

_LEAST_CELLS = 1 << 20  # a smaller X is fitted about as fast as it is converted
_LEAST_COLUMNS = 150
_DENSEST = 0.04


def sparse_if_mostly_zeros(X: Any) -> Any:
    """Return a large NumPy X as a CSR array if few cells are filled, as in `pandas.get_dummies`' result."""
    if not isinstance(X, np.ndarray) or X.size < _LEAST_CELLS or X.shape[1] < _LEAST_COLUMNS:
        return X
    if (X[np.arange(32) * len(X) // 32] != 0).mean() > _DENSEST:
        return X
    from scipy.sparse import csr_array

    def filled(rows: slice) -> np.ndarray | None:
        mask = X[rows] != 0
        is_thin = np.count_nonzero(mask) <= 4 * _DENSEST * mask.size
        return np.flatnonzero(mask) + rows.start * X.shape[1] if is_thin else None

    blocks = map_row_blocks(filled, *X.shape)
    thin = [block for block in blocks if block is not None]
    if len(thin) < len(blocks):  # the sample missed the others
        return X
    rows, columns = np.divmod(np.concatenate(thin), X.shape[1])
    starts = np.searchsorted(rows, np.arange(len(X) + 1))
    return csr_array((X[rows, columns].astype(float), columns, starts), X.shape)
