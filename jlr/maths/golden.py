"""Golden-section search for the minimum of a unimodal function."""

import math
from collections.abc import Callable

import jax
import numpy as np

from jlr.maths.arrays import Array, namespace

_SECTION = (3 - math.sqrt(5)) / 2  # 0.382: the cut that leaves the same proportions each time


def minimise(
    f: Callable[[Array], Array], lower: Array, upper: Array, atol: Array, rtol: float = 0.0
) -> Array:
    """Shrink [lower, upper] until it is narrower than atol + rtol * |x|, and return the best point tried.

    JAX bounds run as a `while_loop`; NumPy bounds run in Python, so that f need not be traceable.
    """
    xp = namespace(lower, upper)
    precision = np.finfo(lower.dtype)
    rtol = max(rtol, 4 * float(precision.eps))

    # A bracket is (lower, upper, best point, best value). As one array it is one kernel to update, and on
    # small data launching kernels is most of the cost.
    slot = xp.arange(4)

    def is_wide(bracket: Array) -> Array:
        return bracket[1] - bracket[0] > atol + rtol * abs(bracket[2]) + precision.tiny

    def shrink(bracket: Array) -> Array:
        lower, upper, best, best_value = bracket
        rightwards = upper - best > best - lower
        probe = best + _SECTION * (xp.where(rightwards, upper, lower) - best)
        value = xp.asarray(f(probe), probe.dtype)
        # A tie goes to the left point, so that a flat line search ends at the shortest step.
        better = xp.where(rightwards, value < best_value, value <= best_value)
        # The worse of the two points becomes the end on its side.
        cut = xp.where(
            slot == (rightwards != better).astype(slot.dtype), xp.where(better, best, probe), bracket
        )
        return xp.where(better & (slot >= 2), xp.where(slot == 2, probe, value), cut)

    first = lower + _SECTION * (upper - lower)
    bracket = xp.stack([lower, upper, first, xp.asarray(f(first), first.dtype)])
    if xp is not np:
        return jax.lax.while_loop(is_wide, shrink, bracket)[2]
    while is_wide(bracket):
        bracket = shrink(bracket)
    return bracket[2]
