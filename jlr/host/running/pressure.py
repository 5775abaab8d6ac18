"""How hard the columns outside a working set press to leave zero."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jlr.maths.arrays import take_lanes
from jlr.maths.design import unpack
from jlr.maths.matrix import times_rows
from jlr.maths.penalty import Bounds
from jlr.maths.row_blocks import map_row_blocks
from jlr.objective.plain import Rows

_CHECKED_CELLS = 1 << 22  # lanes x rows or columns at a time


class Pressure(NamedTuple):
    of_columns: np.ndarray
    """Each column's largest |gradient| / L1 term, in any lane."""
    is_violated: np.ndarray
    """Whether that exceeds 1 for a column outside the set, for each lane."""


class Gauge(NamedTuple):
    """All columns of one fold. Its arrays are NumPy's or SciPy's, but for an X on an accelerator."""

    data: Rows
    l1: np.ndarray
    bounds: Bounds | None
    fit_intercept: bool

    def read(self, columns: np.ndarray, chosen: Rows, theta: np.ndarray, sigmas: np.ndarray) -> Pressure:
        """`theta` is for the numbered `columns`, which are those of `chosen`."""
        X, (n_rows, n_columns) = self.data.X, self.data.X.shape
        is_outside = np.ones(n_columns, bool)
        is_outside[columns] = False
        in_blocks = isinstance(X, np.ndarray)
        lane_cells = self.data.family.n_classes * (n_rows if in_blocks else n_rows + n_columns)
        size, parts = max(1, _CHECKED_CELLS // lane_cells), []
        for first in range(0, len(sigmas), size):
            pull = self._pull(chosen, theta[first : first + size], sigmas[first : first + size])
            of_block = partial(self._of_block, pull, is_outside)
            column_cells = n_rows + 3 * pull.size // n_rows
            blocks = (
                map_row_blocks(of_block, n_columns, column_cells) if in_blocks else [of_block(slice(None))]
            )
            of_columns, is_violated = zip(*blocks, strict=True)
            parts.append(Pressure(np.concatenate(of_columns), np.any(is_violated, axis=0)))
        of_columns, is_violated = zip(*parts, strict=True)
        return Pressure(np.max(of_columns, axis=0), np.concatenate(is_violated))

    def _pull(self, data: Rows, theta: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
        """Return the row values whose product with X is minus the gradient, over sigma."""
        with np.errstate(all="ignore"):
            logits = np.asarray(data.logits(unpack(theta), slice(None)))
            pull = data.weight * data.family.misfit(logits, data.y)
        if self.fit_intercept:  # or a column's mean would magnify the intercept's rounding error
            pull -= data.weight * pull.sum(axis=-1, keepdims=True)
        return pull / sigmas.reshape(-1, *[1] * (pull.ndim - 1))

    def _of_block(self, pull: np.ndarray, is_outside: np.ndarray, block: slice) -> Pressure:
        X, l1 = self.data.X if block == slice(None) else self.data.X[:, block], self.l1[block]
        push = np.asarray(times_rows(pull, X))
        if self.bounds is not None:
            lower, upper = take_lanes(self.bounds, np.s_[..., block])
            push = push * np.where(push > 0, upper > 0, lower < 0)
        push = push.reshape(len(pull), -1, len(l1))
        inverse_l1 = np.divide(1, l1, np.zeros(len(l1)), where=l1 > 0)
        largest = np.maximum(push.max(axis=(0, 1)), -push.min(axis=(0, 1))) * inverse_l1
        suspects = np.flatnonzero(is_outside[block] & (largest > 1))
        return Pressure(largest, (abs(push[..., suspects]) * inverse_l1[suspects] > 1).any(axis=(1, 2)))
