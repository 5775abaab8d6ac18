"""The vmap axes that the solver, written for one lane, runs under."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

FOLD = "jlr_fold"  # lanes that weigh the rows differently
SIGMA = "jlr_sigma"  # lanes that differ only in the penalty


class Axes(NamedTuple):
    """The axes in use; none for a lone fit."""

    names: tuple[str, ...] = ()

    def largest(self, value: jax.Array) -> jax.Array:
        return jax.lax.pmax(value, self.names) if self.names else value

    def smallest(self, value: jax.Array) -> jax.Array:
        return jax.lax.pmin(value, self.names) if self.names else value

    def mean(self, value: jax.Array) -> jax.Array:
        return jax.lax.pmean(value, self.names) if self.names else value

    def any(self, flag: jax.Array) -> jax.Array:
        """Return one flag for all lanes.

        On such a flag a `cond` runs one branch, not both, and a `while_loop` does not copy its state.
        """
        return self.largest(flag.astype(jnp.int32)) > 0 if self.names else flag


SIGMAS = Axes((SIGMA,))
