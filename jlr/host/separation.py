"""Quasi-separation: a direction that widens some rows' margins and leaves all others as they are.

A row has a margin over each class but its own. The solver drives the separated ones far out. So any such
direction is in the null space of the margins that stayed near, which is usually empty, and a small sample of
rows usually shows that.
"""

import jax
import numpy as np

from jlr.host.columns import Columns
from jlr.maths.arrays import map_row_blocks
from jlr.maths.design import Params
from jlr.maths.matrix import dense, is_sparse
from jlr.maths.penalty import Bounds
from jlr.objective.plain import Rows

FAR_MARGIN = 12.0
MAX_FREE_PARAMETERS = 2048
_ZERO = 1e-7  # relative to a row's norm


def is_quasi_separated(
    params: Params, data: Rows, free: np.ndarray, fit_intercept: bool, bounds: Bounds | None
) -> bool:
    """Tell whether the unpenalised columns, numbered in `free`, separate some rows. `params` is the fit."""
    k = data.family.n_classes
    if (k - 1) * len(free) > MAX_FREE_PARAMETERS:
        return False
    X, shift = data.X, Columns.of(data, fit_intercept).shift[free]
    data = Rows(X, *jax.tree.map(np.asarray, tuple(data[1:])))
    counted = np.flatnonzero(data.weight > 0)
    # Only differences between classes matter, so the first stays put, unless it has bounds of its own.
    moving = np.eye(k)[:, int(bounds is None or k == 2) :]

    def gradients_and_far(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each margin's gradient in the free parameters, and whether it is far."""
        y = data.y[rows]
        margins = np.broadcast_to(data.family.margins(np.asarray(data.logits(params, rows)), y), (k, len(y)))
        rival, row = np.nonzero(np.arange(k)[:, None] != y.round())
        columns = np.pad(
            dense(data.X[rows][:, free]) - shift, ((0, 0), (0, int(fit_intercept))), constant_values=1
        )
        contrast = moving[y.round().astype(int)[row]] - moving[rival]
        return (contrast[:, :, None] * columns[row, None]).reshape(len(row), -1), margins[
            rival, row
        ] > FAR_MARGIN

    n_sampled = min(len(counted), 1024 + 2 * len(free))
    gradients, far = gradients_and_far(counted[np.arange(n_sampled) * len(counted) // n_sampled])
    scale = np.abs(gradients[~far]).max(axis=0, initial=0)
    null = _null_space(gradients[~far] / np.where(scale > 0, scale, 1))
    if not null.size:
        return False

    data = data._replace(X=X if is_sparse(X) else np.asarray(X))
    ends = [dense(end(axis=0)).ravel()[free] - shift for end in (data.X.min, data.X.max)]
    reach = np.append(np.abs(ends).max(axis=0), [1] * fit_intercept)
    scale = np.where(scale > 0, scale, np.tile(np.where(reach > 0, reach, 1), moving.shape[1]))

    def movable_margins(block: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return how the null space widens the margins, and which of them are far."""
        gradients, far = gradients_and_far(counted[block])
        gradients /= scale
        moves = gradients @ null
        sizes = np.linalg.norm(moves, axis=1)
        movable = sizes > _ZERO * np.linalg.norm(gradients, axis=1)
        return moves[movable] / sizes[movable, None], far[movable]

    row_cells = (k - 1) * len(scale) + (0 if is_sparse(X) else X.shape[1])
    moves, far = map(
        np.concatenate, zip(*map_row_blocks(movable_margins, len(counted), row_cells), strict=True)
    )
    allowed = _null_space(moves[~far])
    walls = np.empty((0, null.shape[1])) if bounds is None else _walls(bounds, free, fit_intercept, null)
    return _some_can_gain(moves[far] @ allowed, walls @ allowed)


def _walls(bounds: Bounds, free: np.ndarray, fit_intercept: bool, basis: np.ndarray) -> np.ndarray:
    """Return how the basis moves each bounded coefficient away from its bound."""
    has_lower, has_upper = (
        np.pad(np.isfinite(np.atleast_2d(side)[:, free]), ((0, 0), (0, int(fit_intercept)))).ravel()
        for side in bounds
    )
    return np.concatenate([basis[has_lower], -basis[has_upper]])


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


def _some_can_gain(moves: np.ndarray, walls: np.ndarray) -> bool:
    """Tell whether some v has moves @ v >= 0 in every row and > 0 in at least one, and walls @ v >= 0."""
    moves = moves[np.linalg.norm(moves, axis=1) > _ZERO]
    if not moves.size:
        return False
    from scipy.optimize import linprog  # slow to import

    rules = np.concatenate([moves, walls])
    result = linprog(-moves.sum(axis=0), A_ub=-rules, b_ub=np.zeros(len(rules)), bounds=(-1, 1))
    return bool(result.success and (moves @ result.x).max() > 1e3 * _ZERO)
