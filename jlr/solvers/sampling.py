"""The Gram matrix of an importance sample of the rows."""

import jax
import jax.numpy as jnp

from jlr.maths.arrays import row_sum
from jlr.objective.point import Objective
from jlr.solvers.axes import Axes

BATCH_ROWS = 2048


def row_copies(
    objective: Objective, curvature: jax.Array, row_sizes: jax.Array, n_rows: jax.Array
) -> jax.Array:
    """Draw about `n_rows` rows. Return how many rows each stands for: 1 / its probability, or 0 if left out.

    The draw favours rows that add most to the Hessian. Size brings in outliers and the few rows of a
    rare indicator. Each factor has a floor, so that neither a handful of outliers nor the rows at the
    decision boundary can take the whole sample.
    """
    importance = objective.weight * (curvature + objective.mean(curvature) / 4) * (1 + row_sizes)
    probability = jnp.minimum(1, importance * (n_rows / row_sum(importance)))
    uniform = _even_uniforms(probability.size, probability.dtype).reshape(probability.shape)
    return jnp.where(uniform < probability, 1 / probability, 0)


def sampled_gram(objective: Objective, curvature: jax.Array, copies: jax.Array, axes: Axes) -> jax.Array:
    """Return the loss's Hessian with each row counted `copies` times, gathering a batch of rows at a time."""
    n = curvature.size
    row_weight = (objective.weight * copies * curvature).ravel()
    chosen = copies.ravel() > 0
    rank = jnp.cumsum(chosen, dtype=jnp.int32)
    # The chosen rows' numbers, then n for "none". One more slot takes the rows that were not chosen.
    spare = n + BATCH_ROWS
    sample = jnp.full(spare + 1, n, jnp.int32)
    sample = sample.at[jnp.where(chosen, rank - 1, spare)].set(
        jnp.arange(n, dtype=jnp.int32), mode="promise_in_bounds"
    )

    def add_batch(batch: jax.Array, gram: jax.Array) -> jax.Array:
        rows = jax.lax.dynamic_slice_in_dim(sample, batch * BATCH_ROWS, BATCH_ROWS)
        real_rows = jnp.minimum(rows, n - 1)
        return gram + objective.design.gram(jnp.where(rows < n, row_weight[real_rows], 0), real_rows)

    n_batches = -(-axes.largest(rank[-1]) // BATCH_ROWS)
    empty = jnp.zeros((len(objective.ridge),) * 2, curvature.dtype)
    return jax.lax.fori_loop(jnp.int32(0), n_batches, add_batch, empty)


def _even_uniforms(n: int, dtype: jnp.dtype) -> jax.Array:
    """Return i / phi mod 1: spread evenly over any run or stride of rows, so sorted data does no harm."""
    fraction = jnp.arange(n, dtype=jnp.uint32) * jnp.uint32(2654435769)
    return ((fraction >> 9).astype(dtype) + 0.5) / 2**23
