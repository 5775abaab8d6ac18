"""Array helpers that let one formula serve NumPy and JAX, with accurate sums over rows."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any
"""A NumPy or JAX array. The two have no common type that carries their operators."""


Tree = TypeVar("Tree")

HIGHEST = jax.lax.Precision.HIGHEST  # without it, NVIDIA GPUs multiply float32 as TF32

BLOCK_ROWS = 512

_SURELY_NOT_JAX = {np.ndarray, np.float64, np.bool_, float, type(None)}  # a small fit asks 50 times


def namespace(*values: object) -> ModuleType:
    """Return `jax.numpy` if any value is a JAX array, dense or sparse, or a tracer; else `numpy`."""
    for value in values:
        if type(value) not in _SURELY_NOT_JAX and isinstance(_cells(value), jax.Array):
            return jnp
    return np


def is_traced(*values: object) -> bool:
    return namespace(*values) is jnp and any(isinstance(_cells(value), jax.core.Tracer) for value in values)


def _cells(value: Any) -> object:
    return value.data if hasattr(type(value), "nse") else value


def matmul(a: Array, b: Array) -> Array:
    return a @ b if namespace(a, b) is np else jnp.matmul(a, b, precision=HIGHEST)


def square(matrix: Array) -> Array:
    return matmul(matrix.T, matrix)


def contract(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """Return an einsum over the rows of the data, in full precision and on the fastest kernel."""
    exact = partial(jnp.einsum, subscripts, precision=HIGHEST)
    if jax.__version_info__ < (0, 11):
        return exact(a, b)
    # A CPU is exact either way, but asking for it makes newer JAX pick a kernel several times slower.
    return jax.lax.platform_dependent(
        a, b, cpu=partial(jnp.einsum, subscripts, precision="default"), default=exact
    )


def blocked(row_values: Array) -> Array:
    """Lay the last axis out in blocks, as the solver keeps every array with one value per row.

    XLA's CPU products add terms one after another, which in float32 loses four digits over half a million
    sorted rows. Adding block by block loses none, and lets the blocks run on several cores.
    """
    *lanes, n_rows = row_values.shape
    return row_values.reshape(*lanes, -1, min(n_rows, BLOCK_ROWS))


def row_sum(values: jax.Array) -> jax.Array:
    """Add up values of shape (..., m), such as one per row in blocks."""
    # As a product, not a reduction: XLA's CPU backend vectorises the terms only when they feed a product.
    return contract("...m,m->...", values, jnp.ones(values.shape[-1], values.dtype)).sum()


def choose_lanes(flags: Array, theta: Array, otherwise: Array) -> Array:
    """Return theta in the flagged lanes, which are its leading axes."""
    flags = flags.reshape(*flags.shape, *[1] * (theta.ndim - flags.ndim))
    return namespace(flags, theta, otherwise).where(flags, theta, otherwise)


def take_lanes(tree: Tree, index: Any) -> Tree:
    """Index every array of a pytree alike."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def join_lanes(trees: Sequence[Tree], axis: int) -> Tree:
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves, axis=axis), *trees)
