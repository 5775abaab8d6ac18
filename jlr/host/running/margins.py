"""How a fit's margins move with its unpenalised parameters. A row has one over each class but its own."""

from typing import NamedTuple

import numpy as np

from jlr.maths.arrays import Array
from jlr.maths.design import Params
from jlr.maths.matrix import dense, is_sparse
from jlr.maths.row_blocks import map_row_blocks
from jlr.objective.plain import Rows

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
        data, k = self.data, self.data.family.n_classes
        logits, labels = np.asarray(data.logits(self.params, rows)), data.y[rows].round().astype(int)
        margins = np.broadcast_to(data.family.margins(logits, data.y[rows]), (k, len(rows)))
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
        X = self.data.X if len(rows) > len(self.data.y) / 2 else self.data.X[rows]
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
        row_cells = (self.data.family.n_classes - 1) * len(scale) + (0 if is_sparse(X) else X.shape[1])
        return list(map(np.concatenate, zip(*map_row_blocks(of_block, len(rows), row_cells), strict=True)))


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
