"""When to stop, and when to pay for a new Hessian model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jlr.maths.arrays import Array, namespace
from jlr.maths.parts import Parts
from jlr.objective.point import Point
from jlr.solvers.status import Status

SAFETY_FACTOR = 4
"""Between the default tol and the promised gap, since a sampled Hessian may understate the gap twofold.
A bound that holds in the worst case needs no such margin, and may be divided by it."""

STARTING_TOL = 0.03
"""A tol this loose asks only for a start, whose gap is estimated and not proved."""


def promised_gap(dtype: DTypeLike) -> float:
    """Return the true gap that `converged` guarantees by default."""
    return 1e-5 if np.dtype(dtype) == np.float32 else 1e-6


def default_tol(dtype: DTypeLike) -> float:
    return promised_gap(dtype) / SAFETY_FACTOR


def relative_gap(decrease: Array, value: Array) -> Array:
    """Return (F - F*) / F*, where F* is F less the decrease still to come."""
    xp = namespace(decrease, value)
    return xp.where(decrease <= 0, 0, xp.where(decrease < value, decrease / (value - decrease), xp.inf))


class Stopping(NamedTuple):
    """Traced limits: a new value compiles nothing."""

    tol: Array
    max_iter: Array
    stop_flag: Array | None = None
    """Two equal entries, which the host sets while the program runs if it no longer wants the result."""

    def is_wanted(self, count: jax.Array, parts: Parts) -> jax.Array | bool:
        """The count of a loop picks the entry, or XLA would read the flag only once, before that loop."""
        return self.stop_flag is None or ~parts.any(self.stop_flag[count % 2] > 0)

    @property
    def goal(self) -> jax.Array:
        return jnp.where(self.tol > 0, self.tol, (16 * jnp.finfo(self.tol.dtype).eps) ** 2)

    def is_met(self, gap: Array, ending: Array) -> Array:
        """Tell whether the gap is small enough. At tol=0 that is rounding error, wherever it sets in."""
        polished = (self.tol == 0) & (ending == Status.STALLED) & (gap <= default_tol(gap.dtype))
        return (gap <= self.goal) | polished


class Reading(NamedTuple):
    """How far a point is from the optimum, relatively."""

    estimate: jax.Array
    """By the Hessian model alone; NaN if the objective or its derivatives overflow."""
    gap: jax.Array
    """The same, but certified where it is small."""
    escaping: jax.Array
    """Whether the certificate failed on rows that are still on their way out."""


class Progress(NamedTuple):
    """The last reading, taken before the last step, and the trend."""

    gap: jax.Array
    estimate: jax.Array
    rate: jax.Array
    """The factor by which the estimate last shrank."""
    best: jax.Array
    n_idle: jax.Array
    n_blocked: jax.Array
    """How many steps fell far short of the model's, as they do when it misses an outlier in the way."""

    @classmethod
    def unknown(cls, dtype: np.dtype) -> "Progress":
        infinity, zero = jnp.full((), jnp.inf, dtype), jnp.zeros((), dtype)
        return cls(infinity, infinity, infinity, infinity, zero, zero)

    def update(
        self, running: jax.Array, reading: Reading, old: Point, new: Point, step: jax.Array
    ) -> "Progress":
        # Below the objective's rounding error, progress shows only in the gradient, or in an outlier's
        # logit as it escapes or comes to block the way. Outliers are given ten times as long.
        falls = new.value < old.value * (1 - 4 * old.eps)
        estimate, escapes = reading.estimate, reading.escaping & (step > 0)
        blocked = (step > 0) & (step < 0.02)
        busy = falls | (estimate < 0.9 * self.best)
        updated = Progress(
            gap=reading.gap,
            estimate=estimate,
            rate=jnp.where(jnp.isfinite(self.estimate), estimate / self.estimate, 1),
            best=jnp.where(falls, estimate, jnp.minimum(self.best, estimate)),
            n_idle=jnp.where(busy, 0, self.n_idle + jnp.where(escapes | blocked, 0.1, 1)),
            n_blocked=self.n_blocked + blocked.astype(step.dtype),
        )
        return jax.tree.map(lambda new, old: jnp.where(running, new, old), updated, self)

    def wants_new_model(self, age: jax.Array, round_length: jax.Array | int, stopping: Stopping) -> jax.Array:
        """Tell whether the model has earned its cost, and would not finish the fit within another round.

        A round length of 0 asks for a new model at every step.
        """
        finishes = self.gap * self.rate**round_length <= stopping.tol
        is_doubted = jnp.isinf(self.gap) & (self.estimate <= stopping.goal) & (age >= 10)
        return is_doubted | ((age >= round_length) & ((round_length == 0) | ~finishes))
