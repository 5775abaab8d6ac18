"""Quasi-separation: a direction that widens some rows' margins and leaves all others as they are.

The solver drives the separated margins far out. So any such direction is in the null space of the margins
that stayed near, which is usually empty, and a small sample of rows usually shows that.
"""

from typing import NamedTuple

import numpy as np

from jlr.backend.arrays import Array, tree_map
from jlr.backend.threads import map_row_blocks
from jlr.designs.matrix import dense, is_sparse, sum_over_blocks, take_rows, times_rows
from jlr.designs.staging import Columns
from jlr.model.objective import Params, Rows
from jlr.penalties.l1_box import Bounds

MAX_FREE_PARAMETERS = 2048

_GAIN = 1e-6  # above the linear programme's own tolerance
FAR_MARGIN = 12.0
NEGLIGIBLE_MOVE = 1e-7  # relative to a row's norm


class Margins(NamedTuple):
    """The margins of a fit, as linear functions of the free parameters."""

    params: Params
    data: Rows
    free: np.ndarray
    shift: np.ndarray
    fit_intercept: bool
    moving: np.ndarray
    """(k, classes whose parameters move)"""

    def of_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each margin's gradient in the free parameters, whether it is far, and its place."""
        data, k = self.data, self.data.loss.n_classes
        logits, labels = (
            np.asarray(data.logits(self.params, rows)),
            data.loss.labels(data.y)[rows].round().astype(int),
        )
        margins = np.broadcast_to(data.loss.margins(logits, data.y[..., rows]), (k, len(rows)))
        rival, row = np.nonzero(np.arange(k)[:, None] != labels)
        columns = dense(data.X[rows][:, self.free]) - self.shift
        columns = np.pad(columns, ((0, 0), (0, int(self.fit_intercept))), constant_values=1)
        contrast = self.moving[labels[row]] - self.moving[rival]
        gradients = (contrast[:, :, None] * columns[row, None]).reshape(len(row), -1)
        return gradients, margins[rival, row] > FAR_MARGIN, np.column_stack([rival, rows[row]])

    def sampled_null_space(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the directions that leave a sample's near margins as they are, and the scale they are at."""
        n_sampled = min(len(rows), 1024 + 2 * len(self.free))
        gradients, far, _ = self.of_rows(rows[np.arange(n_sampled) * len(rows) // n_sampled])
        scale = np.abs(gradients[~far]).max(axis=0, initial=0)
        return null_space(gradients[~far] / np.where(scale > 0, scale, 1)), scale

    def affected(self, rows: np.ndarray, null: np.ndarray) -> np.ndarray:
        """Most often the sample has only missed some rare levels, and just their rows need a look."""
        is_moved: Array = (
            (abs(null) > 1e-12).reshape(self.moving.shape[1], -1, null.shape[1]).any(axis=(0, 2))
        )
        of_columns, of_intercept = np.split(is_moved, [len(self.free)])
        if of_intercept.any() or self.shift[of_columns].any():
            return rows
        return rows[dense((self.data.X[:, self.free[of_columns]] != 0).sum(axis=1))[rows] > 0]

    def reach(self, rows: np.ndarray) -> np.ndarray:
        """Return the largest cell for each free parameter, or 1 where that is 0."""
        X = self.data.X if len(rows) > len(self.data.weight) / 2 else self.data.X[rows]
        ends = [dense(end(axis=0)).ravel()[self.free] - self.shift for end in (X.min, X.max)]
        reach = np.append(np.abs(ends).max(axis=0), [1] * self.fit_intercept)
        return np.tile(np.where(reach > 0, reach, 1), self.moving.shape[1])

    def moves(self, rows: np.ndarray, null: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
        """Return the unit move of each margin that the directions move, whether it is far, and its place."""

        def of_block(block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            gradients, far, places = self.of_rows(rows[block])
            gradients /= scale
            moves = gradients @ null
            sizes = np.linalg.norm(moves, axis=1)
            movable = sizes > NEGLIGIBLE_MOVE * np.linalg.norm(gradients, axis=1)
            return moves[movable] / sizes[movable, None], far[movable], places[movable]

        X = self.data.X
        row_cells = (self.data.loss.n_classes - 1) * len(scale) + (0 if is_sparse(X) else X.shape[1])
        return list(map(np.concatenate, zip(*map_row_blocks(of_block, len(rows), row_cells), strict=True)))


class Separation(NamedTuple):
    """Directions are over the parameters of each class but the first, times `scale`."""

    margins: np.ndarray
    """(k, n): which rivals each row beats without limit."""
    direction: np.ndarray
    """One that widens all of those."""
    flat: np.ndarray
    """An orthonormal basis of all directions that leave the other margins as they are."""
    scale: np.ndarray


class _Candidates(NamedTuple):
    """The directions that leave the near margins as they are, and how they move the far ones."""

    basis: np.ndarray
    scale: np.ndarray
    moves: np.ndarray
    places: np.ndarray
    """The rival and the row of each move."""
    walls: np.ndarray


def is_quasi_separated(
    params: Params, data: Rows, free: np.ndarray, fit_intercept: bool, bounds: Bounds | None
) -> bool:
    """Tell whether the unpenalised columns, numbered in `free`, separate some rows. `params` is the fit."""
    found = _candidates(params, data, free, fit_intercept, bounds)
    return found is not None and _widening(found.moves, found.walls) is not None


def find_separation(params: Params, data: Rows) -> Separation | None:
    """Find every margin that can grow without limit, given an unpenalised fit with no separate intercept."""
    least = data.loss.margins(data._replace(offset=None).logits(params, slice(None)), data.y).min()
    if least > 0:  # the solver stops as soon as it has classified every row
        far = 2 * FAR_MARGIN + (0 if data.offset is None else 2 * abs(data.offset).max())
        params = params._replace(coef=params.coef * max(1, far / least))
    found = _candidates(params, data, np.arange(data.X.shape[1]), False, None)
    if found is None:
        return None
    contrasts = params.coef[1:] - params.coef[0] if params.coef.ndim > 1 else params.coef
    direction = found.scale * contrasts.ravel() @ found.basis
    stuck = np.zeros(len(found.moves), bool)
    # Nearly always, the fit's own direction widens them all.
    if not (found.moves @ direction > NEGLIGIBLE_MOVE * np.linalg.norm(direction)).all():
        direction, stuck = np.zeros_like(direction), ~stuck
        while (more := _widening(found.moves[stuck], found.walls)) is not None:
            # So little of it that the margins won earlier stay won.
            won, change = found.moves[~stuck] @ direction, abs(found.moves[~stuck] @ more)
            direction = direction + more * (won / (won + 2 * change)).min(initial=1)
            stuck &= found.moves @ more <= _GAIN
    if stuck.all():
        return None
    margins = np.zeros((data.loss.n_classes, len(data.weight)), bool)
    margins[tuple(found.places[~stuck].T)] = True
    return Separation(
        margins, found.basis @ direction, found.basis @ null_space(found.moves[stuck]), found.scale
    )


def _candidates(
    params: Params, data: Rows, free: np.ndarray, fit_intercept: bool, bounds: Bounds | None
) -> _Candidates | None:
    k = data.loss.n_classes
    if (k - 1) * len(free) > MAX_FREE_PARAMETERS:
        free = _only_in_far_rows(params, data, free)[: MAX_FREE_PARAMETERS // k]
        if not free.size:
            return None
    shift = Columns.of(data.X, data.weight, fit_intercept).shift[free]
    data = Rows(data.X, *tree_map(np.asarray, tuple(data[1:])))
    # Only differences between classes matter, so the first stays put, unless it has bounds of its own.
    moving = np.eye(k)[:, int(bounds is None or k == 2) :]
    margins, rows = Margins(params, data, free, shift, fit_intercept, moving), np.flatnonzero(data.weight > 0)
    null, scale = margins.sampled_null_space(rows)
    if not null.size:
        return None

    if not is_sparse(data.X):
        margins = margins._replace(data=data._replace(X=np.asarray(data.X)))
    rows = margins.affected(rows, null)
    if not rows.size:
        return None
    scale = np.where(scale > 0, scale, margins.reach(rows))
    moves, far, places = margins.moves(rows, null, scale)
    allowed = null_space(moves[~far])
    moves, basis = moves[far] @ allowed, null @ allowed
    sizes = np.linalg.norm(moves, axis=1)
    movable = sizes > NEGLIGIBLE_MOVE
    walls = basis[:0] if bounds is None else _walls(bounds, free, fit_intercept, basis)
    return _Candidates(basis, scale, moves[movable] / sizes[movable, None], places[far][movable], walls)


def _only_in_far_rows(params: Params, data: Rows, columns: np.ndarray) -> np.ndarray:
    """Narrow too many columns down to the likely ones: levels that occur only in rows with a far margin."""
    margins = np.atleast_2d(
        data.loss.margins(np.asarray(data.logits(params, slice(None))), np.asarray(data.y))
    )
    is_far, counted = ((margins > FAR_MARGIN) & (margins < np.inf)).any(axis=0), np.asarray(data.weight) > 0
    kinds = np.stack([counted & is_far, counted & ~is_far]).astype(np.float32)
    in_far, in_near = np.asarray(
        sum_over_blocks(lambda rows: times_rows(kinds[:, rows], abs(take_rows(data.X, rows))), data.X)
    )
    return columns[(in_far[columns] > 0) & (in_near[columns] == 0)]


def _walls(bounds: Bounds, free: np.ndarray, fit_intercept: bool, basis: np.ndarray) -> np.ndarray:
    """Return how the basis moves each bounded coefficient away from its bound."""
    has_lower, has_upper = (
        np.pad(np.isfinite(np.atleast_2d(side)[:, free]), ((0, 0), (0, int(fit_intercept)))).ravel()
        for side in bounds
    )
    return np.concatenate([basis[has_lower], -basis[has_upper]])


def _widening(moves: np.ndarray, walls: np.ndarray) -> np.ndarray | None:
    """Return a v with moves @ v >= 0 in every row and > 0 in at least one, and walls @ v >= 0."""
    if not moves.size:
        return None
    from scipy.optimize import linprog  # slow to import

    rules = np.concatenate([moves, walls])
    result = linprog(-moves.sum(axis=0), A_ub=-rules, b_ub=np.zeros(len(rules)), bounds=(-1, 1))
    return result.x if result.success and (moves @ result.x).max() > 100 * _GAIN else None


def null_space(rows: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis, one vector per column."""
    n_columns = rows.shape[1]
    gram = rows.T @ rows
    try:  # far cheaper than the decomposition below, and nearly always enough
        np.linalg.cholesky(gram - 1e-10 * (gram.diagonal().max() or 1) * np.eye(n_columns))
        return np.empty((n_columns, 0))
    except np.linalg.LinAlgError:
        _, singular, basis = np.linalg.svd(np.linalg.qr(np.pad(rows, ((0, n_columns), (0, 0))), mode="r"))
        return basis[singular <= 1e-10 * singular[0]].T
