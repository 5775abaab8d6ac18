"""Golden-section search for the minimum of a unimodal function."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jlr.maths.arrays import Array, namespace

_SECTION = (3 - math.sqrt(5)) / 2  # 0.382: the cut that leaves the same proportions each time


class _Bracket(NamedTuple):
    lower: Array
    upper: Array
    best: Array
    best_value: Array


def minimise(
    f: Callable[[Array], Array], lower: Array, upper: Array, atol: Array, rtol: float = 0.0
) -> Array:
    """Shrink [lower, upper] until it is narrower than atol + rtol * |x|, and return the best point tried.

    JAX bounds run as a `while_loop`; NumPy bounds run in Python, so that f need not be traceable.
    """
    xp = namespace(lower, upper)
    precision = np.finfo(lower.dtype)
    rtol = max(rtol, 4 * float(precision.eps))

    def is_wide(bracket: _Bracket) -> Array:
        return bracket.upper - bracket.lower > atol + rtol * abs(bracket.best) + precision.tiny

    def shrink(bracket: _Bracket) -> _Bracket:
        lower, upper, best, best_value = bracket
        rightwards = upper - best > best - lower
        probe = best + _SECTION * (xp.where(rightwards, upper, lower) - best)
        value = f(probe)
        # A tie goes to the left point, so that a flat line search ends at the shortest step.
        better = xp.where(rightwards, value < best_value, value <= best_value)
        worse_point = xp.where(better, best, probe)
        cuts_left = rightwards == better
        return _Bracket(
            xp.where(cuts_left, worse_point, lower),
            xp.where(cuts_left, upper, worse_point),
            xp.where(better, probe, best),
            xp.where(better, value, best_value),
        )

    first = lower + _SECTION * (upper - lower)
    bracket = _Bracket(lower, upper, first, f(first))
    if xp is np:
        while is_wide(bracket):
            bracket = shrink(bracket)
    else:
        bracket = jax.lax.while_loop(is_wide, shrink, bracket)
    return bracket.best[()]
