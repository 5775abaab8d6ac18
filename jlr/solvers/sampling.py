"""The Gram matrix of an importance sample of the rows."""

import jax
import jax.numpy as jnp

from jlr.maths.arrays import row_sum
from jlr.objective.point import Objective
from jlr.solvers.axes import largest_of_lanes

BLOCK_ROWS = 2048


def inclusion_probability(
    objective: Objective, curvature: jax.Array, row_sizes: jax.Array, n_rows: jax.Array
) -> jax.Array:
    """Return probabilities that favour the rows that add most to the Hessian, about `n_rows` in all.

    Size brings in outliers and the few rows of a rare indicator. Each factor has a floor, so that neither
    a handful of outliers nor the rows at the decision boundary can take the whole sample.
    """
    importance = (curvature + objective.mean(curvature) / 4) * (1 + row_sizes)
    return jnp.minimum(1, objective.weight * importance * (n_rows / row_sum(objective.weight, importance)))


def sampled_gram(objective: Objective, curvature: jax.Array, probability: jax.Array) -> jax.Array:
    """Return an unbiased estimate of the loss's Hessian, gathering one block of rows at a time."""
    n = len(curvature)
    rank = jnp.cumsum(_even_uniforms(n, curvature.dtype) < probability, dtype=jnp.int32)

    def add_block(block: jax.Array, gram: jax.Array) -> jax.Array:
        wanted = block * BLOCK_ROWS + jnp.arange(1, BLOCK_ROWS + 1, dtype=jnp.int32)
        rows = jnp.minimum(jnp.searchsorted(rank, wanted), n - 1)
        row_weight = objective.weight[rows] / probability[rows] * curvature[rows]
        return gram + objective.design.take(rows).gram(jnp.where(wanted <= rank[-1], row_weight, 0))

    n_blocks = -(-largest_of_lanes(rank[-1]) // BLOCK_ROWS)
    empty = jnp.zeros((len(objective.ridge),) * 2, curvature.dtype)
    return jax.lax.fori_loop(jnp.int32(0), n_blocks, add_block, empty)


def _even_uniforms(n: int, dtype: jnp.dtype) -> jax.Array:
    """Return i / phi mod 1: spread evenly over any run or stride of rows, so sorted data does no harm."""
    fraction = jnp.arange(n, dtype=jnp.uint32) * jnp.uint32(2654435769)
    return (fraction >> 8).astype(dtype) / 2**24
