"""Steps of the compiled solver that work around XLA's habits on a CPU. docs/architecture.md lists those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve as cho_solve
from jax.scipy.linalg import solve_triangular as solve_triangular

from jlr.backend.arrays import Array


def contract(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """Return an einsum over the rows of the data, in full precision and on the fastest kernel."""
    exact = partial(jnp.einsum, subscripts, precision="highest")
    if jax.__version_info__ < (0, 11):
        return exact(a, b)
    # A CPU is exact either way, but asking for it makes newer JAX pick a kernel several times slower.
    return jax.lax.platform_dependent(
        a, b, cpu=partial(jnp.einsum, subscripts, precision="default"), default=exact
    )


def row_sum(values: jax.Array) -> jax.Array:
    """Add up as a product with ones: XLA vectorises the terms of a product, but not those of a reduction."""
    return contract("...m,m->...", values, jnp.ones(values.shape[-1], values.dtype)).sum()


def class_sum(values: jax.Array, n_row_axes: int) -> jax.Array:
    """Add up over the axis before the rows' own, as a product too, and keep that axis."""
    # Ones that depend on the values are vmapped with them, so that XLA need not transpose lanes and classes.
    corner = values[..., *[0] * n_row_axes]
    ones, rows = jnp.where(corner > 0, 1, 1).astype(values.dtype), "bm"[:n_row_axes]
    return jnp.expand_dims(contract(f"...k,...k{rows}->...{rows}", ones, values), -1 - n_row_axes)


@jax.custom_jvp
def log1p_of_fraction(x: jax.Array) -> jax.Array:
    """Return log(1 + x) for x in [0, 1], to rounding error, as 2 atanh(s) with s = x / (2 + x) <= 1/3.

    It is a few times faster than XLA's general log1p, which line searches would spend most of their time in.
    """
    s = x / (2 + x)
    highest_power = 33 if x.dtype == np.float64 else 13
    series: Array = 2 / highest_power
    for power in range(highest_power - 2, 0, -2):
        series = series * (s * s) + 2 / power
    return s * series


log1p_of_fraction.defjvps(lambda tangent, _, x: tangent / (1 + x))


def lapack(function: Callable[..., Any], *arguments: jax.Array) -> Any:
    """On several CPU devices, factor the lanes one by one: batched factorisations can hang XLA's threads."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return function(*arguments)
    in_turn = jax.custom_batching.sequential_vmap(function)
    return jax.lax.platform_dependent(*arguments, cpu=in_turn, default=function)


def map_needed(function: Callable[[Any], Any], tree: Any, needed: jax.Array) -> Any:
    def if_needed(entry: tuple[Any, jax.Array]) -> Any:
        own, is_needed = entry
        blank = jax.eval_shape(function, own)
        return jax.lax.cond(is_needed, function, lambda _: jax.tree.map(jnp.zeros_like, blank), own)

    return jax.lax.map(if_needed, (tree, needed))
