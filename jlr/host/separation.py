"""Quasi-separation: a direction that sends some rows to their labels and leaves all others where they are.

The solver drives such rows far out. So any such direction is in the null space of the rows that stayed near,
which is usually empty, and a small sample of rows usually shows that.
"""

import numpy as np

from jlr.maths import sigmoid
from jlr.maths.arrays import map_row_blocks
from jlr.maths.design import Params
from jlr.objective.plain import Rows

FAR_LOGIT = 12.0
MAX_FREE_COLUMNS = 2048
_ZERO = 1e-7  # relative to a row's norm


def is_quasi_separated(
    params: Params, data: Rows, free: np.ndarray, fit_intercept: bool, shift: np.ndarray
) -> bool:
    """Tell whether the unpenalised columns, numbered in `free`, separate some rows. `params` is the fit."""
    if not 0 < len(free) <= MAX_FREE_COLUMNS:
        return False
    y, counted = np.asarray(data.y), np.flatnonzero(np.asarray(data.weight) > 0)

    def columns_and_far(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = np.asarray(data.logits(params, rows))
        columns = np.asarray(data.X[rows])[:, free] - shift[free].astype(float)
        far = sigmoid.classifies(logits, y[rows]) & (np.abs(logits) > FAR_LOGIT)
        return np.pad(columns, ((0, 0), (0, int(fit_intercept))), constant_values=1), far

    n_sampled = min(len(counted), 1024 + 2 * len(free))
    columns, far = columns_and_far(counted[np.arange(n_sampled) * len(counted) // n_sampled])
    scale = np.abs(columns[~far]).max(axis=0, initial=0)
    null = _null_space(columns[~far] / np.where(scale > 0, scale, 1))
    if not null.size:
        return False

    data = data._replace(X=np.asarray(data.X))
    unseen = free[scale[: len(free)] == 0]
    scale[: len(free)][scale[: len(free)] == 0] = np.abs(data.X[:, unseen] - shift[unseen]).max(axis=0)
    scale[scale == 0] = 1

    def movable_rows(block: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return how the null space moves the rows towards their labels, and which rows are far."""
        columns, far = columns_and_far(counted[block])
        columns /= scale
        moves = columns @ null * np.where(y[counted[block]] > 0.5, 1, -1)[:, None]
        sizes = np.linalg.norm(moves, axis=1)
        movable = sizes > _ZERO * np.linalg.norm(columns, axis=1)
        return moves[movable] / sizes[movable, None], far[movable]

    moves, far = map(
        np.concatenate, zip(*map_row_blocks(movable_rows, len(counted), data.X.shape[1]), strict=True)
    )
    return _all_can_gain(moves[far] @ _null_space(moves[~far]))


def _null_space(rows: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis, one vector per column."""
    n_columns = rows.shape[1]
    gram = rows.T @ rows
    try:  # far cheaper than the decomposition below, and nearly always enough
        np.linalg.cholesky(gram - 1e-10 * (gram.diagonal().max() or 1) * np.eye(n_columns))
        return np.empty((n_columns, 0))
    except np.linalg.LinAlgError:
        _, singular, basis = np.linalg.svd(np.linalg.qr(np.pad(rows, ((0, n_columns), (0, 0))), mode="r"))
        return basis[singular <= 1e-10 * singular[0]].T


def _all_can_gain(moves: np.ndarray) -> bool:
    """Tell whether some v has moves @ v >= 0 in every row, and > 0 in at least one."""
    moves = moves[np.linalg.norm(moves, axis=1) > _ZERO]
    if not moves.size:
        return False
    from scipy.optimize import linprog  # slow to import

    result = linprog(-moves.sum(axis=0), A_ub=-moves, b_ub=np.zeros(len(moves)), bounds=(-1, 1))
    return bool(result.success and (moves @ result.x).max() > 1e3 * _ZERO)
