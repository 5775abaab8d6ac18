"""What the zeros of X allow: a sparse copy of a dense X, and a fit without a matrix."""

from typing import Any

import numpy as np

from jlr.maths.row_blocks import map_row_blocks

_SAMPLE_ROWS = 512
_LEAST_CELLS = 1 << 20  # a smaller X is fitted about as fast as it is converted
_LEAST_COLUMNS = 150
_DENSEST = 0.04
_COMMON = 0.1  # of the rows
_LEAST_EIGENVALUE = 1e-4  # of correlations: ten times what a fit without a matrix assumes


def sparse_if_mostly_zeros(X: Any) -> Any:
    """Return a large NumPy X as a CSR array if few cells are filled, as in `pandas.get_dummies`' result."""
    if not isinstance(X, np.ndarray) or X.size < _LEAST_CELLS or X.shape[1] < _LEAST_COLUMNS:
        return X
    if (_some_rows(X, 32) != 0).mean() > _DENSEST:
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


def has_twin_columns(X: Any) -> bool:
    """Tell whether common columns of a CSR array are nearly collinear, as two timestamps may be.

    Indicators are left out: they are collinear exactly, which does no harm, or else far from it.
    """
    sample = _some_rows(X, _SAMPLE_ROWS)
    is_common = np.bincount(sample.indices, minlength=X.shape[1]) > _COMMON * sample.shape[0]
    if is_common.sum() >= sample.shape[0]:
        return True
    cells = sample[:, is_common].toarray().astype(float)
    has_other_values = ((cells != 0) & (cells != cells.max(axis=0))).any(axis=0)
    measured = cells[:, has_other_values]
    if measured.shape[1] < 2:
        return False
    with np.errstate(all="ignore"):
        correlations = np.nan_to_num(np.corrcoef(measured, rowvar=False))
    return bool(np.linalg.eigvalsh(correlations)[0] < _LEAST_EIGENVALUE)


def _some_rows(X: Any, count: int) -> Any:
    return X[np.unique(np.arange(count) * X.shape[0] // count)]
