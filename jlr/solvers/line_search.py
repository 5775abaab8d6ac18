"""Line searches. Each takes a `Line` and returns a step, the objective there, and its evaluations."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.solvers.point import Line

_SECTION = (3 - math.sqrt(5)) / 2  # 0.382: the cut that leaves the same proportions each time


class LineSearchHints(NamedTuple):
    """What the loop knows of a lane's line."""

    settled: Array
    """Nothing is left to gain above rounding error. A search would chase noise, without bound along
    collinear columns, so the lane takes a short Newton step on trust."""
    first_step: Array
    longest_step: Array
    """1 for a proximal step that meets a kink. It is taken whole if it gains enough, to land on zeros."""
    flatness: Array
    """The share of the initial slope that is flat enough to stop at."""

    @classmethod
    def of(
        cls,
        settled: Array,
        first_step: Array,
        first_kink: Array,
        escaping: Array,
        n_iter: Array,
    ) -> "LineSearchHints":
        """`escaping` means that only well-classified rows still move, by 1 logit for each Newton step.

        Long steps speed them up, but overshoot all other directions, so they alternate with plain ones.
        """
        first_step = xp.where(settled, xp.minimum(first_step, _LONGEST_TRUSTED_STEP), first_step)
        flatness = xp.where(escaping, xp.where(n_iter % 2 == 0, 1e-6, 0.9), _FLAT_ENOUGH)
        return cls(settled, first_step, xp.maximum(first_kink, 1), flatness)


Search: TypeAlias = Callable[[Line, LineSearchHints], tuple[Array, Array, Array]]

TEXTBOOK_LONGEST_STEP = 10.0
TEXTBOOK_SHORTEST_STEP = 1e-5

_SUFFICIENT_DECREASE = 1e-4
_FLAT_ENOUGH = 0.1  # tight, as conjugate gradients need; a trial costs far less than a pass over X
_GOLDEN_RTOL = 0.05  # a step 2.5% off forgoes under 0.1% of the decrease
_MAX_TRIALS = 60
_LONGEST_TRUSTED_STEP = 2.0


def unit_step(line: Line, hints: LineSearchHints) -> tuple[Array, Array, Array]:
    """Take the direction as it comes."""
    step = xp.ones_like(line.initial_slope)
    return step, line.value(step), np.int32(1)


def textbook_golden(line: Line, hints: LineSearchHints) -> tuple[Array, Array, Array]:
    """Golden section on [0, 10], down to 1e-5."""
    zero = xp.zeros_like(line.initial_slope)
    step, count = golden_minimum(line.rise(), zero, zero + TEXTBOOK_LONGEST_STEP, TEXTBOOK_SHORTEST_STEP)
    return step, line.value(step), count + 1


def bracketed_golden(line: Line, hints: LineSearchHints) -> tuple[Array, Array, Array]:
    """Golden section on an interval that starts around Newton's step and grows to hold the minimum."""
    settled, first, longest, flatness = hints
    flat = flatness * line.initial_slope / 10

    def still_falls(bracket: tuple[Array, Array]) -> Array:
        # Not "slope < 0": on separable data that holds until the loss underflows.
        return ~settled & (line.value_and_slope(bracket[1])[1] < flat) & (bracket[1] < longest)

    lower, upper = xp.while_loop(
        still_falls, lambda bracket: (bracket[1], 2 * bracket[1]), (xp.zeros_like(first), 1.5 * first)
    )
    lower, upper = xp.where(settled, first, lower), xp.where(settled, first, xp.minimum(upper, longest))
    rise = line.rise()
    n_doublings = xp.where(lower > 0, xp.rint(xp.log2(upper / (1.5 * first))), 0)
    step, count = golden_minimum(rise, lower, upper, line.origin.eps**2 * first, _GOLDEN_RTOL)
    if line.objective.l1_box is not None:  # golden section never tries the end, where the zeros are
        step = xp.where((longest == 1) & (rise(upper) <= 0.9 * rise(step)), upper, step)
    return step, line.value(step), xp.maximum(n_doublings, 0) + count + 2


class _Wolfe(NamedTuple):
    """An interval that holds an acceptable step. `lower` is the best step found so far."""

    trial: Array
    lower: Array
    lower_value: Array
    lower_slope: Array
    upper: Array
    upper_slope: Array
    n_trials: Array
    done: Array


def wolfe(line: Line, hints: LineSearchHints) -> tuple[Array, Array, Array]:
    """Find a step that meets the strong Wolfe conditions: Newton's step first, then safeguarded secants.

    See Nocedal and Wright, Numerical Optimization (2006), section 3.5.
    """
    origin, initial_slope = line.origin, line.initial_slope
    rounding = 16 * origin.eps * origin.size

    def try_step(state: _Wolfe) -> _Wolfe:
        step = state.trial
        value, slope = line.value_and_slope(step)
        decreases = value <= origin.value + _SUFFICIENT_DECREASE * step * initial_slope + rounding
        accepted = hints.settled | (decreases & (abs(slope) <= -hints.flatness * initial_slope))
        if line.objective.l1_box is not None:
            gains_enough = value <= origin.value + step * initial_slope / 10 + rounding
            accepted = accepted | ((step == hints.longest_step) & gains_enough)
        keep = accepted | (decreases & (slope < 0))
        narrowed = _Wolfe(
            trial=step,
            lower=xp.where(keep, step, state.lower),
            lower_value=xp.where(keep, value, state.lower_value),
            lower_slope=xp.where(keep, slope, state.lower_slope),
            upper=xp.where(keep, state.upper, step),
            upper_slope=xp.where(keep, state.upper_slope, slope),
            n_trials=state.n_trials + 1,
            done=accepted | (state.n_trials >= _MAX_TRIALS),
        )
        trial = xp.where(xp.isinf(narrowed.upper), _extrapolate(state, slope), _interpolate(narrowed))
        trial = xp.minimum(trial, hints.longest_step)
        return narrowed._replace(trial=trial, done=narrowed.done | (trial == step))

    zero = xp.zeros_like(initial_slope)
    start = _Wolfe(hints.first_step, zero, origin.value, initial_slope, zero + np.inf, zero, zero, zero > 0)
    end = xp.while_loop(lambda state: ~state.done, try_step, start)
    return end.lower, end.lower_value, end.n_trials


def _secant(a: Array, slope_a: Array, b: Array, slope_b: Array) -> Array:
    return a + (b - a) * (slope_a / (slope_a - slope_b))


def _extrapolate(state: _Wolfe, slope: Array) -> Array:
    """Return the next trial when the last fell short. After one secant, steps at least double."""
    secant = _secant(state.lower, state.lower_slope, state.trial, slope)
    least = xp.where(state.n_trials == 0, 1.1 * state.trial, 2 * state.trial)
    return xp.clip(xp.where(secant > state.trial, secant, np.inf), least, 100 * state.trial)


def _interpolate(state: _Wolfe) -> Array:
    """Return the next trial inside the interval: a secant at first, then bisection of its logarithm.

    An outlier makes a wall in the line, at a step that may be many orders of magnitude below Newton's.
    """
    lower, upper = state.lower, state.upper
    secant = _secant(lower, state.lower_slope, upper, state.upper_slope)
    bisection = xp.where(lower > 0, xp.sqrt(lower) * xp.sqrt(upper), upper * 0.25**state.n_trials)
    return xp.where((state.n_trials <= 3) & (lower < secant) & (secant < upper), secant, bisection)


def golden_minimum(
    f: Callable[[Array], Array], lower: Array, upper: Array, atol: Array, rtol: float = 0.0
) -> tuple[Array, Array]:
    """Shrink [lower, upper] until it is narrower than atol + rtol * |x|, and return the best point tried.

    The count of evaluations comes with it. This is golden-section search (Kiefer 1953).
    With NumPy's bounds, f need not be traceable.
    """
    precision = np.finfo(lower.dtype)
    rtol = max(rtol, 4 * float(precision.eps))

    # A bracket is (lower, upper, best point, best value, count). As one array it is one kernel to update,
    # and on small data launching kernels is most of the cost.
    slot = np.arange(5, dtype=np.int32)

    def is_wide(bracket: Array) -> Array:
        return bracket[1] - bracket[0] > atol + rtol * abs(bracket[2]) + precision.tiny

    def shrink(bracket: Array) -> Array:
        lower, upper, best, best_value, count = bracket
        rightwards = upper - best > best - lower
        probe = best + _SECTION * (xp.where(rightwards, upper, lower) - best)
        value = f(probe).astype(probe.dtype)
        # A tie goes to the left point, so that a flat line search ends at the shortest step.
        better = xp.where(rightwards, value < best_value, value <= best_value)
        # The worse of the two points becomes the end on its side.
        cut = xp.where(
            slot == (rightwards != better).astype(slot.dtype), xp.where(better, best, probe), bracket
        )
        kept = xp.where(better & (slot >= 2), xp.where(slot == 2, probe, value), cut)
        return xp.where(slot == 4, count + 1, kept)

    first = lower + _SECTION * (upper - lower)
    bracket = xp.stack([lower, upper, first, f(first).astype(first.dtype), xp.ones_like(first)])
    bracket = xp.while_loop(is_wide, shrink, bracket)
    return bracket[2], bracket[4]
