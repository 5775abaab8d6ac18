"""The vmap axes that the solver, written for one lane, runs under."""

import jax
import jax.numpy as jnp

FOLD = "jlr_fold"  # lanes that weigh the rows differently
SIGMA = "jlr_sigma"  # lanes that differ only in the penalty


def largest_of_lanes(value: jax.Array) -> jax.Array:
    return jax.lax.pmax(value, (FOLD, SIGMA))


def any_lane(flag: jax.Array) -> jax.Array:
    """Return one flag for all lanes.

    On such a flag a `cond` runs one branch, not both, and a `while_loop` does not copy its state.
    """
    return largest_of_lanes(flag.astype(jnp.int32)) > 0
