"""Derivatives that do not exist: refusing them, or giving a NaN that a caller can mask out.

Masking a result gives it a cotangent of 0, and autodiff makes NaN of 0 times NaN, which then spreads to the
gradient of all that its lane shares with others. So jlr computes on finite stand-ins, and adds NaN last.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from jlr.backend.arrays import Array, tree_leaves, tree_map


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def without_derivative(refusal: str, values: Any) -> Any:
    return values


@without_derivative.defjvp
def _refuse(refusal: str, primals: Any, tangents: Any) -> NoReturn:
    raise NotImplementedError(refusal)


@jax.jit  # which also turns NumPy arrays under a vmap into JAX's, as a custom rule needs
def stand_in(is_kept: Array, values: Array, substitute: Array) -> jax.Array:
    """Like `where`, but derivatives pass through, so that those of a result that is not masked stay NaN."""
    return _stand_in(is_kept, values, substitute)


@jax.custom_jvp
def _stand_in(is_kept: Array, values: Array, substitute: Array) -> jax.Array:
    return jnp.where(is_kept, values, substitute)


_stand_in.defjvp(lambda primals, tangents: (_stand_in(*primals), tangents[1]))


@jax.custom_jvp
def nan_unless(is_valid: Array, values: Array) -> jax.Array:
    """Make the invalid lanes, along the leading axes, NaN. So are their derivatives, unless masked."""
    return jnp.where(_by_lane(is_valid, values), values, jnp.nan)


@nan_unless.defjvp
def _nan_unless_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    def spoil(_: Any, change: jax.Array) -> jax.Array:
        return jnp.where(_by_lane(primals[0], change) | (change == 0), change, jnp.nan)

    # This is JAX's one way to declare a function linear, so that it serves reverse mode too.
    return nan_unless(*primals), jax.lax.custom_linear_solve(lambda x: x, tangents[1], spoil, symmetric=True)


def maskable(function: Callable[[Any], Array], inputs: Any, n_lane_axes: int) -> Array:
    """See `xp.maskable`."""
    leaves = tree_leaves(inputs)
    by_leaf = [jnp.isfinite(leaf).all(axis=range(n_lane_axes, leaf.ndim)) for leaf in leaves]
    finite = tree_map(lambda leaf: stand_in(jnp.isfinite(leaf), leaf, 0.5), inputs)
    return nan_unless(jnp.stack(by_leaf).all(axis=0), function(finite))


def _by_lane(flags: Array, values: Array) -> jax.Array:
    return jnp.expand_dims(flags, tuple(range(jnp.ndim(flags), values.ndim)))
