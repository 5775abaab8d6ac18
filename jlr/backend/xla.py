"""Steps of the compiled solver that work around XLA's habits. docs/architecture.md lists those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve as cho_solve
from jax.scipy.linalg import solve_triangular as solve_triangular

from jlr.backend.arrays import Array, may_have_accelerator

_MOST_BLOCKS, _LEAST_BLOCK_ROWS = 16, 1 << 15
_LEAST_BLOCKED_CELLS = 1 << 28
_BLOCK_STEP = 4096  # rows, so that XLA can split a block evenly


def by_platform(*arguments: Any, cpu: Callable[..., Any], accelerator: Callable[..., Any]) -> Any:
    """Call the function that suits the device which the program is compiled for."""
    if not may_have_accelerator():  # which saves tracing both
        return cpu(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=accelerator)


def over_blocks(advance: Callable[[Any, jax.Array, jax.Array], Any], n_rows: int, state: Any) -> Any:
    """Call `advance(state, first row, which rows are new)` on a few large blocks, for an accelerator.

    The last overlaps the one before it, since XLA tunes a product for seconds for each shape.
    """
    size = min(n_rows, max(_LEAST_BLOCK_ROWS, -(-n_rows // (_MOST_BLOCKS * _BLOCK_STEP)) * _BLOCK_STEP))

    def of_block(block: jax.Array, state: Any) -> Any:
        first = jnp.minimum(block * size, n_rows - size)
        return advance(state, first, first + jnp.arange(size, dtype=first.dtype) >= block * size)

    return jax.lax.fori_loop(np.int32(0), np.int32(-(-n_rows // size)), of_block, state)


def by_row_blocks(function: Callable[..., Any], arrays: tuple[Any, ...], is_sum: bool) -> Any:
    """See `xp.map_rows` and `xp.sum_rows`.

    XLA stores what several sums share, such as exponentials. For many classes each such array takes
    gigabytes, so an accelerator goes by blocks of rows there.
    """
    n_rows = arrays[0].shape[-1]
    if max(map(np.size, arrays)) < _LEAST_BLOCKED_CELLS or n_rows < _MOST_BLOCKS:
        return function(*arrays)

    def of_rows(first: Any, size: int) -> Any:
        cut = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=size, axis=-1)
        return function(*(array if type(array) is float else cut(array) for array in arrays))

    def joined(state: Any, first: Any, size: int) -> Any:
        if is_sum:
            return jax.tree.map(jnp.add, state, of_rows(first, size))
        return jax.lax.dynamic_update_slice_in_dim(state, of_rows(first, size), first, axis=-1)

    def in_blocks() -> Any:
        size, like = n_rows // _MOST_BLOCKS, jax.eval_shape(function, *arrays)
        state = jax.tree.map(jnp.zeros_like, like) if is_sum else jax.lax.empty(like.shape, like.dtype)
        state = jax.lax.fori_loop(
            0, _MOST_BLOCKS, lambda block, state: joined(state, block * size, size), state
        )
        return joined(state, _MOST_BLOCKS * size, n_rows % _MOST_BLOCKS) if n_rows % _MOST_BLOCKS else state

    return by_platform(cpu=lambda: function(*arrays), accelerator=in_blocks)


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
    """A CPU adds up by a product with ones: XLA vectorises a product's terms, but not a reduction's."""

    def as_product(values: jax.Array) -> jax.Array:
        return contract("...m,m->...", values, jnp.ones(values.shape[-1], values.dtype)).sum()

    return by_platform(values, cpu=as_product, accelerator=jnp.sum)


def class_sum(values: jax.Array, n_row_axes: int) -> jax.Array:
    """Add up over the axis before the rows' own, on a CPU as a product too, and keep that axis."""
    axis, rows = -1 - n_row_axes, "bm"[:n_row_axes]

    def as_product(values: jax.Array) -> jax.Array:
        # Ones that depend on the values are vmapped with them, so XLA need not transpose lanes and classes.
        ones = jnp.where(values[..., *[0] * n_row_axes] > 0, 1, 1).astype(values.dtype)
        return contract(f"...k,...k{rows}->...{rows}", ones, values)

    return jnp.expand_dims(by_platform(values, cpu=as_product, accelerator=partial(jnp.sum, axis=axis)), axis)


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
    """A CPU skips the entries that are not needed. An accelerator takes all at once in less time."""

    def if_needed(entry: tuple[Any, jax.Array]) -> Any:
        own, is_needed = entry
        blank = jax.eval_shape(function, own)
        return jax.lax.cond(is_needed, function, lambda _: jax.tree.map(jnp.zeros_like, blank), own)

    def masked(entry: tuple[Any, jax.Array]) -> Any:
        own, is_needed = entry
        return jax.tree.map(lambda leaf: jnp.where(is_needed, leaf, jnp.zeros_like(leaf)), function(own))

    return by_platform((tree, needed), cpu=partial(jax.lax.map, if_needed), accelerator=jax.vmap(masked))
