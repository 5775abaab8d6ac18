"""How the solver, which is written for one lane on one device, exchanges values with the others."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jlr.backend.arrays import Array, is_jax, jax, pytree
from jlr.backend.lanes import HIDDEN_AXIS, SIGMA, LaneArray


class Axes(NamedTuple):
    """The axes of lanes to combine values over; none for a lone fit."""

    names: tuple[str, ...] = ()

    def largest(self, value: Array) -> Array:
        return self._combined(value, "max")

    def smallest(self, value: Array) -> Array:
        return self._combined(value, "min")

    def mean(self, value: Array) -> Array:
        return self._combined(value, "mean")

    def any(self, flag: Array) -> Array:
        """Return one flag for all lanes, on which a `cond` runs one branch and a loop copies no state."""
        return self.largest(flag.astype(np.int32)) > 0 if self.names and is_jax(flag) else self.largest(flag)

    def _combined(self, value: Array, how: str) -> Array:
        if type(value) is LaneArray and self.names:
            data = getattr(value.data, how)(tuple(HIDDEN_AXIS[name] for name in self.names), keepdims=True)
            return data[0, 0] if data.shape[:2] == (1, 1) else LaneArray(data)
        return getattr(jax.lax, f"p{how}")(value, self.names) if self.names and is_jax(value) else value


SIGMAS = Axes((SIGMA,))


@pytree
@dataclass(frozen=True)
class RowShards:
    """Each device runs the whole solver on its own rows, and these are all that the devices exchange.

    They all receive the same totals, so they all take the same branches and steps.
    """

    axes: tuple[str, ...] = field(default=(), metadata={"static": True})
    """Of the device mesh; none on one device."""

    def sum(self, value: Array) -> Array:
        return jax.lax.psum(value, self.axes) if self.axes else value

    def mean(self, value: Array) -> Array:
        """On a value that all shards share it changes nothing, but makes autodiff collect their gradients."""
        return jax.lax.pmean(value, self.axes) if self.axes else value

    def max(self, value: Array) -> Array:
        return jax.lax.pmax(value, self.axes) if self.axes else value

    def any(self, flag: Array) -> Array:
        return self.max(flag.astype(np.int32)) > 0 if self.axes else flag
