"""The parts into which several devices split the rows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp


@jax.tree_util.register_static
@dataclass(frozen=True)
class Parts:
    """Each device runs the whole solver on its own rows, and these are all that the devices exchange.

    They all receive the same totals, so they all take the same branches and steps.
    """

    axes: tuple[str, ...] = ()
    """Of the device mesh; none on one device."""

    def sum(self, value: jax.Array) -> jax.Array:
        return jax.lax.psum(value, self.axes) if self.axes else value

    def mean(self, value: jax.Array) -> jax.Array:
        """On a value that all parts share it changes nothing, but makes autodiff collect their gradients."""
        return jax.lax.pmean(value, self.axes) if self.axes else value

    def max(self, value: jax.Array) -> jax.Array:
        return jax.lax.pmax(value, self.axes) if self.axes else value

    def any(self, flag: jax.Array) -> jax.Array:
        return self.max(flag.astype(jnp.int32)) > 0 if self.axes else flag
