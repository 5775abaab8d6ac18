"""The design matrix [X, 1] as an operator: all that the solver knows of how X is stored."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes, RowShards

BLOCK_ROWS = 512  # see `CompiledDesign`
BATCH_ROWS = 2048  # of a Gram matrix's terms, so that no copy of X is made for it
WIDEST_OUTER_PRODUCT = 64

BatchTerm: TypeAlias = Callable[[Array | None, Array], Array]
"""Maps flat row numbers (None for all) and their weights to a sum over those rows."""


class Sizes(NamedTuple):
    columns: Array
    """Each column's mean square."""
    rows: Array
    """Each row's mean square, with the columns scaled to a mean square of 1."""


class Design(Protocol):
    """A matrix with an implicit last column for the intercept.

    An array with a value for each row has two axes for the rows, (blocks, rows of a block). Products keep a
    leading axis of logits. Where devices split the rows, sums over rows are over all devices.
    """

    @property
    def shift(self) -> Array:
        """What has been subtracted from each of the caller's columns."""

    @property
    def ones(self) -> Array:
        """The value of the last column: 1, or 0 for a model without an intercept."""

    @property
    def shards(self) -> RowShards: ...

    def matvec(self, theta: Array) -> Array:
        """Return [X, 1] theta."""

    def rmatvec(self, row_values: Array) -> Array:
        """Return [X, 1]' row_values."""

    def gram(self, weight: Array, rows: Array | None) -> Array:
        """Return [X, 1]' diag(weight) [X, 1], over the rows that `take_rows` gives, on this device."""

    def gram_diagonal(self, row_weight: Array) -> Array: ...

    def take_rows(self, rows: Array | None) -> Array:
        """Return the rows of [X, 1] with the given flat numbers, or all of them, as a dense matrix."""

    def take_columns(self, positions: Array) -> Array:
        """Return a few of X's columns, as the rows of a dense matrix."""

    def with_matrix(self, X: Array) -> "Design":
        """Return the design of another, dense X with the same rows."""

    def sum_batches(self, term: BatchTerm, weight: Array, copies: Array | None, axes: Axes) -> Array:
        """Add up a term over batches of this device's rows, each counted `copies` times, or else once."""

    def count_cells(self, test: Callable[[Array], Array]) -> Array:
        """Return how many cells of each of X's columns pass a test, which zeros must fail."""

    def sizes(self) -> Sizes: ...


def unit_scale(mean_squares: Array) -> Array:
    """Return the factors on the columns that give the rows a mean sum of squares of 1."""
    return xp.where(mean_squares > 0, xp.rsqrt(mean_squares * len(mean_squares)), 0)


def prefers_outer_products(n_lanes: int, width: int) -> bool:
    """Tell whether lanes on the same columns get their Gram matrices fastest from rows' outer products."""
    return width <= min(2 * n_lanes, WIDEST_OUTER_PRODUCT)


@cache
def upper_triangle(width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs of columns in a symmetric matrix, and each cell's place among those pairs."""
    # In 32 bits, since JAX remembers an array's type from one precision mode to the next.
    first, second = np.array(np.triu_indices(width), np.int32)
    position = np.zeros((width, width), np.int32)
    position[first, second] = position[second, first] = np.arange(len(first))
    return first, second, position
