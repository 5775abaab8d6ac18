"""An importance sample of the rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jlr.maths.arrays import row_sum
from jlr.maths.parts import Parts
from jlr.solvers.axes import Axes

BATCH_ROWS = 2048


def row_copies(
    weight: jax.Array, curvature: jax.Array, row_sizes: jax.Array, n_rows: jax.Array, parts: Parts
) -> jax.Array:
    """Draw about `n_rows` rows a part. Return how many each stands for: 1 / its probability, or else 0.

    The draw favours rows that add most to the Hessian. Size brings in outliers and the few rows of a
    rare indicator. Each factor has a floor, so that neither a handful of outliers nor the rows at the
    decision boundary can take the whole sample.
    """
    importance = weight * (curvature + parts.sum(row_sum(weight * curvature)) / 4) * (1 + row_sizes)
    probability = jnp.minimum(1, importance * (n_rows / parts.mean(row_sum(importance))))
    uniform = _even_uniforms(probability.size, probability.dtype).reshape(probability.shape)
    return jnp.where(uniform < probability, 1 / probability, 0)


def sum_batches(
    term: Callable[[jax.Array, jax.Array], jax.Array], weight: jax.Array, copies: jax.Array, axes: Axes
) -> jax.Array:
    """Add up `term(row numbers, their weights)` over batches of the rows, each counted `copies` times."""
    n = weight.size
    row_weight = (weight * copies).ravel()
    chosen = copies.ravel() > 0
    rank = jnp.cumsum(chosen, dtype=jnp.int32)
    # The chosen rows' numbers, then n for "none". One more slot takes the rows that were not chosen.
    spare = n + BATCH_ROWS
    sample = jnp.full(spare + 1, n, jnp.int32)
    sample = sample.at[jnp.where(chosen, rank - 1, spare)].set(
        jnp.arange(n, dtype=jnp.int32), mode="promise_in_bounds"
    )

    def of_batch(batch: jax.Array) -> jax.Array:
        rows = jax.lax.dynamic_slice_in_dim(sample, batch * BATCH_ROWS, BATCH_ROWS)
        real_rows = jnp.minimum(rows, n - 1)
        return term(real_rows, jnp.where(rows < n, row_weight[real_rows], 0))

    n_batches, first = -(-axes.largest(rank[-1]) // BATCH_ROWS), jnp.int32(0)
    empty = jnp.zeros_like(jax.eval_shape(of_batch, first))
    return jax.lax.fori_loop(first, n_batches, lambda batch, total: total + of_batch(batch), empty)


def sum_all(term: Callable[[jax.Array, jax.Array], jax.Array], weight: jax.Array) -> jax.Array:
    """Like `sum_batches` with every row once. The batches are then the same in all lanes."""
    n = weight.size
    batches = jnp.pad(weight.ravel(), (0, -n % BATCH_ROWS)).reshape(-1, BATCH_ROWS)
    rows = jnp.minimum(jnp.arange(batches.size, dtype=jnp.int32), n - 1).reshape(batches.shape)
    empty = jnp.zeros_like(jax.eval_shape(term, rows[0], batches[0]))
    return jax.lax.scan(lambda total, batch: (total + term(*batch), None), empty, (rows, batches))[0]


def _even_uniforms(n: int, dtype: jnp.dtype) -> jax.Array:
    """Return i / phi mod 1: spread evenly over any run or stride of rows, so sorted data does no harm."""
    fraction = jnp.arange(n, dtype=jnp.uint32) * jnp.uint32(2654435769)
    return ((fraction >> 9).astype(dtype) + 0.5) / 2**23
