"""When to stop, and when to pay for a new model of the Hessian."""

from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import RowShards
from jlr.model.results import Status
from jlr.solvers.point import Point

RUNNING = -1  # seen only inside the loop
SAFETY_FACTOR = 4
"""Between the default tol and the promised gap, since a sampled Hessian may understate the gap twofold.
A bound that holds in the worst case needs no such margin, and may be divided by it."""

STARTING_TOL = 0.03
"""A tol this loose asks only for a start, whose gap is estimated and not proved."""


PROMISED_GAP = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-6}
"""The true gap that `converged` guarantees by default."""


DEFAULT_TOL = {dtype: gap / SAFETY_FACTOR for dtype, gap in PROMISED_GAP.items()}


def relative_gap(decrease: Array, value: Array) -> Array:
    """Return (F - F*) / F*, where F* is F less the decrease still to come."""
    return xp.where(decrease <= 0, 0, xp.where(decrease < value, decrease / (value - decrease), np.inf))


class Stopping(NamedTuple):
    """Traced limits: a new value compiles nothing."""

    tol: Array
    max_iter: Array
    stop_flag: Array | None = None
    """Two equal entries, which the host sets while the program runs if it no longer wants the result."""

    def is_wanted(self, count: Array, shards: RowShards) -> Array | bool:
        """Indexing by a loop's counter keeps XLA from moving the read of the flag out of that loop."""
        return self.stop_flag is None or ~shards.any(self.stop_flag[count % 2] > 0)

    @property
    def goal(self) -> Array:
        return xp.where(self.tol > 0, self.tol, (16 * float(np.finfo(self.tol.dtype).eps)) ** 2)

    def is_met(self, gap: Array, pending_status: Array) -> Array:
        """Tell whether the gap is small enough. At tol=0 that is rounding error, wherever it sets in."""
        polished = (
            (self.tol == 0) & (pending_status == Status.STALLED.value) & (gap <= DEFAULT_TOL[gap.dtype])
        )
        return (gap <= self.goal) | polished


class GapEstimate(NamedTuple):
    """How far a point is from the optimum, relatively."""

    by_model: Array
    """By the Hessian model alone; NaN if the objective or its derivatives overflow."""
    gap: Array
    """The same, but certified where it is small."""
    escaping: Array
    """Whether the certificate failed on rows whose margins still grow, as an outlier's does."""


class Progress(NamedTuple):
    """The last estimate of the gap, taken before the last step, and the trend."""

    gap: Array
    estimate: Array
    rate: Array
    """The factor by which the estimate last shrank."""
    best: Array
    n_idle: Array
    n_blocked: Array
    """How many steps fell far short of the model's, as they do when it misses an outlier in the way."""

    @classmethod
    def unknown(cls, dtype: np.dtype) -> "Progress":
        infinity, zero = dtype.type(np.inf), dtype.type(0)
        return cls(infinity, infinity, infinity, infinity, zero, zero)

    def update(self, running: Array, found: GapEstimate, old: Point, new: Point, step: Array) -> "Progress":
        # Below the objective's rounding error, progress shows only in the gradient, or in an outlier's
        # logit as it escapes or comes to block the way. Outliers are given ten times as long.
        falls = new.value < old.value - 4 * old.eps * old.size
        estimate, escapes = found.by_model, found.escaping & (step > 0)
        blocked = (step > 0) & (step < 0.02)
        busy = falls | (estimate < 0.9 * self.best)
        updated = Progress(
            gap=found.gap,
            estimate=estimate,
            rate=xp.where(xp.isfinite(self.estimate), estimate / self.estimate, 1),
            best=xp.where(falls, estimate, xp.minimum(self.best, estimate)),
            n_idle=xp.where(busy, 0, self.n_idle + xp.where(escapes | blocked, 0.1, 1)).astype(step.dtype),
            n_blocked=self.n_blocked + blocked.astype(step.dtype),
        )
        return xp.choose(running, updated, self)

    def wants_new_model(self, age: Array, round_length: Array | int, stopping: Stopping) -> Array:
        """Tell whether the model has earned its cost, and would not finish the fit within another round.

        A round length of 0 asks for a new model at every step.
        """
        finishes = self.gap * self.rate**round_length <= stopping.tol
        is_doubted = xp.isinf(self.gap) & (self.estimate <= stopping.goal) & (age >= 10)
        return is_doubted | ((age >= round_length) & ((round_length == 0) | ~finishes))
