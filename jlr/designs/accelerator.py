"""The cells of a dense X on an accelerator. They are read where they lie, and never copied or padded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jlr.backend import masking, xla, xp
from jlr.backend.arrays import pytree


@pytree
@dataclass(frozen=True)
class DeviceCells:
    """X - shift, in the precision `dtype`.

    XLA fuses the shift and the cast into a product with one vector, at no cost. A product with several
    vectors goes to a matrix kernel, whose operand must be stored, so it takes a block of rows at a time.
    """

    X: jax.Array
    shift: jax.Array | None
    dtype: np.dtype = field(metadata={"static": True})
    is_checked: bool = field(default=True, metadata={"static": True})
    """If not, cells that are not finite count as 1; see `Checks`."""

    def values(self) -> jax.Array:
        X = self.X if self.is_checked else masking.stand_in(jnp.isfinite(self.X), self.X, 1.0)
        return (X if self.shift is None else X - self.shift[..., None, :]).astype(self.dtype)

    def block(self, first: jax.Array, size: int) -> "DeviceCells":
        return replace(self, X=jax.lax.dynamic_slice_in_dim(self.X, first, size))

    def times_columns(self, coef: jax.Array, intercept: jax.Array | float = 0.0) -> jax.Array:
        """Adding the intercept afterwards would take a second array of logits."""
        return _times_columns(jnp.append(coef, intercept)[None], self)[0]

    def plainly_times_columns(self, coef: jax.Array) -> jax.Array:
        """Autodiff can transpose this one."""
        return _in_blocks(jnp.append(coef, 0)[None], self)[0]

    def times_rows(self, row_values: jax.Array) -> jax.Array:
        return _times_rows(row_values.reshape(1, -1), self)[0]

    def squares_times_rows(self, row_values: jax.Array) -> jax.Array:
        return _squares_times_rows(row_values.reshape(1, -1), self)[0]

    def take(self, rows: jax.Array | None) -> jax.Array:
        X = self.X if rows is None else self.X.at[rows].get(mode="promise_in_bounds")
        return replace(self, X=X).values()

    def count_cells(self, test: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return test(self.values()).sum(axis=0, dtype=self.dtype)

    def column_mean_squares(self) -> jax.Array:
        return jnp.square(self.values()).mean(axis=0)

    def row_squares(self, column_scale: jax.Array) -> jax.Array:
        return jnp.square(self.values() * column_scale).sum(axis=-1)[None]


Product = Callable[[jax.Array, DeviceCells], jax.Array]
"""Maps vectors, as the rows of a matrix, to their products with the cells."""


def _for_all_lanes(plain: Product, by_blocks: Product) -> Product:
    """Return a product in which all lanes and classes over the same cells join one matrix of vectors."""

    @jax.custom_batching.custom_vmap
    def product(vectors: jax.Array, cells: DeviceCells) -> jax.Array:
        return (plain if len(vectors) == 1 else by_blocks)(vectors, cells)

    @product.def_vmap
    def joined(size: int, batched: list, vectors: jax.Array, cells: DeviceCells) -> tuple[jax.Array, bool]:
        if any(jax.tree.leaves(batched[1])):
            in_axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
            return jax.vmap(plain, in_axes)(vectors, cells), True
        return product(vectors.reshape(-1, vectors.shape[-1]), cells).reshape(*vectors.shape[:2], -1), True

    return product


def _as_matrix_product(thetas: jax.Array, cells: DeviceCells) -> jax.Array:
    return jnp.einsum("md,nd->mn", thetas[:, :-1], cells.values(), precision="highest") + thetas[:, -1:]


def _plain_times_columns(thetas: jax.Array, cells: DeviceCells) -> jax.Array:
    if len(thetas) == 1:  # written as a sum, it never goes to a matrix kernel
        return (cells.values() * thetas[:, :-1]).sum(axis=1) + thetas[:, -1:]
    return _as_matrix_product(thetas, cells)


def _times_columns_by_blocks(thetas: jax.Array, cells: DeviceCells) -> jax.Array:
    is_stored = cells.shift is None and cells.is_checked and cells.X.dtype == cells.dtype
    return _as_matrix_product(thetas, cells) if is_stored else _in_blocks(thetas, cells)


def _in_blocks(thetas: jax.Array, cells: DeviceCells) -> jax.Array:
    # Autodiff would keep each shifted block. A Hessian differentiates twice, so it takes two checkpoints.
    recomputed = partial(jax.checkpoint, prevent_cse=False)

    def write(logits: jax.Array, first: jax.Array, is_new: jax.Array) -> jax.Array:
        def of_block(thetas: jax.Array, cells: DeviceCells, first: jax.Array) -> jax.Array:
            return _as_matrix_product(thetas, cells.block(first, len(is_new)))

        part = recomputed(recomputed(of_block))(thetas, cells, first)
        return jax.lax.dynamic_update_slice_in_dim(logits, part, first, axis=1)

    return xla.over_blocks(write, len(cells.X), jax.lax.empty((len(thetas), len(cells.X)), cells.dtype))


def _plain_times_rows(vectors: jax.Array, cells: DeviceCells, power: int) -> jax.Array:
    if len(vectors) == 1:
        return (cells.values() ** power * vectors.T).sum(axis=0)[None]
    return xp.matmul(vectors, cells.values() ** power)


def _times_rows_by_blocks(vectors: jax.Array, cells: DeviceCells, power: int) -> jax.Array:
    """Blocks are needed without a shift too: to split so long a sum, XLA would make a padded copy of X."""

    def add(total: jax.Array, first: jax.Array, is_new: jax.Array) -> jax.Array:
        part = jnp.where(is_new, jax.lax.dynamic_slice_in_dim(vectors, first, len(is_new), axis=1), 0)
        return total + _plain_times_rows(part, cells.block(first, len(is_new)), power)

    return xla.over_blocks(add, len(cells.X), jnp.zeros((len(vectors), cells.X.shape[1]), cells.dtype))


_times_columns = _for_all_lanes(_plain_times_columns, _times_columns_by_blocks)
_times_rows, _squares_times_rows = (
    _for_all_lanes(partial(_plain_times_rows, power=power), partial(_times_rows_by_blocks, power=power))
    for power in (1, 2)
)
