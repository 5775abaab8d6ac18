"""Line searches. Each returns a step and the objective there."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jlr.maths import golden
from jlr.objective.line import Line


class Outlook(NamedTuple):
    """What the loop knows of a lane's line."""

    settled: jax.Array
    """Nothing is left to gain above rounding error. A search would chase noise, without bound along
    collinear columns, so the lane takes a short Newton step on trust."""
    first_step: jax.Array
    longest_step: jax.Array
    """1 for a proximal step that meets a kink. It is taken whole if it gains enough, to land on zeros."""
    flatness: jax.Array
    """The share of the initial slope that is flat enough to stop at."""

    @classmethod
    def of(
        cls,
        settled: jax.Array,
        first_step: jax.Array,
        first_kink: jax.Array,
        escaping: jax.Array,
        n_iter: jax.Array,
    ) -> "Outlook":
        """`escaping` means that only rows on their way out still move, by 1 logit for each Newton step.

        Long steps speed them up, but overshoot all other directions, so they alternate with plain ones.
        """
        first_step = jnp.where(settled, jnp.minimum(first_step, _LONGEST_TRUSTED_STEP), first_step)
        flatness = jnp.where(escaping, jnp.where(n_iter % 2 == 0, 1e-6, 0.9), _FLAT_ENOUGH)
        return cls(settled, first_step, jnp.maximum(first_kink, 1), flatness)


Search: TypeAlias = Callable[[Line, Outlook], tuple[jax.Array, jax.Array]]

TEXTBOOK_LONGEST_STEP = 10.0
TEXTBOOK_SHORTEST_STEP = 1e-5

_SUFFICIENT_DECREASE = 1e-4
_FLAT_ENOUGH = 0.1  # tight, as conjugate gradients need; a trial costs far less than a pass over X
_GOLDEN_RTOL = 0.05  # a step 2.5% off forgoes under 0.1% of the decrease
_MAX_TRIALS = 60
_LONGEST_TRUSTED_STEP = 2.0


def unit_step(line: Line, outlook: Outlook) -> tuple[jax.Array, jax.Array]:
    """Take the direction as it comes."""
    step = jnp.ones_like(line.initial_slope)
    return step, line.value(step)


def textbook_golden(line: Line, outlook: Outlook) -> tuple[jax.Array, jax.Array]:
    """Golden section on [0, 10], down to 1e-5."""
    zero = jnp.zeros_like(line.initial_slope)
    step = golden.minimise(line.rise(), zero, zero + TEXTBOOK_LONGEST_STEP, TEXTBOOK_SHORTEST_STEP)
    return step, line.value(step)


def bracketed_golden(line: Line, outlook: Outlook) -> tuple[jax.Array, jax.Array]:
    """Golden section on an interval that starts around Newton's step and grows to hold the minimum."""
    settled, first, longest, flatness = outlook
    flat = flatness * line.initial_slope / 10

    def still_falls(bracket: tuple[jax.Array, jax.Array]) -> jax.Array:
        # Not "slope < 0": on separable data that holds until the loss underflows.
        return ~settled & (line.slope(bracket[1]) < flat) & (bracket[1] < longest)

    lower, upper = jax.lax.while_loop(
        still_falls, lambda bracket: (bracket[1], 2 * bracket[1]), (jnp.zeros_like(first), 1.5 * first)
    )
    lower, upper = jnp.where(settled, first, lower), jnp.where(settled, first, jnp.minimum(upper, longest))
    rise = line.rise()
    step = golden.minimise(rise, lower, upper, line.origin.eps**2 * first, _GOLDEN_RTOL)
    if line.objective.kinks is not None:  # golden section never tries the end, where the zeros are
        step = jnp.where((longest == 1) & (rise(upper) <= 0.9 * rise(step)), upper, step)
    return step, line.value(step)


class _Wolfe(NamedTuple):
    """An interval that holds an acceptable step. `lower` is the best step found so far."""

    trial: jax.Array
    lower: jax.Array
    lower_value: jax.Array
    lower_slope: jax.Array
    upper: jax.Array
    upper_slope: jax.Array
    n_trials: jax.Array
    done: jax.Array


def wolfe(line: Line, outlook: Outlook) -> tuple[jax.Array, jax.Array]:
    """Find a step that meets the strong Wolfe conditions: Newton's step first, then safeguarded secants."""
    origin, initial_slope = line.origin, line.initial_slope
    rounding = 16 * origin.eps * origin.value

    def try_step(state: _Wolfe) -> _Wolfe:
        step = state.trial
        value, slope = line.value(step), line.slope(step)
        decreases = value <= origin.value + _SUFFICIENT_DECREASE * step * initial_slope + rounding
        accepted = outlook.settled | (decreases & (jnp.abs(slope) <= -outlook.flatness * initial_slope))
        if line.objective.kinks is not None:
            gains_enough = value <= origin.value + step * initial_slope / 10 + rounding
            accepted |= (step == outlook.longest_step) & gains_enough
        keep = accepted | (decreases & (slope < 0))
        narrowed = _Wolfe(
            trial=step,
            lower=jnp.where(keep, step, state.lower),
            lower_value=jnp.where(keep, value, state.lower_value),
            lower_slope=jnp.where(keep, slope, state.lower_slope),
            upper=jnp.where(keep, state.upper, step),
            upper_slope=jnp.where(keep, state.upper_slope, slope),
            n_trials=state.n_trials + 1,
            done=accepted | (state.n_trials >= _MAX_TRIALS),
        )
        trial = jnp.where(jnp.isinf(narrowed.upper), _extrapolate(state, slope), _interpolate(narrowed))
        trial = jnp.minimum(trial, outlook.longest_step)
        return narrowed._replace(trial=trial, done=narrowed.done | (trial == step))

    zero = jnp.zeros_like(initial_slope)
    start = _Wolfe(
        outlook.first_step, zero, origin.value, initial_slope, zero + jnp.inf, zero, zero, zero > 0
    )
    end = jax.lax.while_loop(lambda state: ~state.done, try_step, start)
    return end.lower, end.lower_value


def _secant(a: jax.Array, slope_a: jax.Array, b: jax.Array, slope_b: jax.Array) -> jax.Array:
    return a + (b - a) * (slope_a / (slope_a - slope_b))


def _extrapolate(state: _Wolfe, slope: jax.Array) -> jax.Array:
    """Return the next trial when the last fell short. After one secant, steps at least double."""
    secant = _secant(state.lower, state.lower_slope, state.trial, slope)
    least = jnp.where(state.n_trials == 0, 1.1, 2) * state.trial
    return jnp.clip(jnp.where(secant > state.trial, secant, jnp.inf), least, 100 * state.trial)


def _interpolate(state: _Wolfe) -> jax.Array:
    """Return the next trial inside the interval: a secant at first, then bisection of its logarithm.

    An outlier makes a wall in the line, at a step that may be many orders of magnitude below Newton's.
    """
    lower, upper = state.lower, state.upper
    secant = _secant(lower, state.lower_slope, upper, state.upper_slope)
    bisection = jnp.where(lower > 0, jnp.sqrt(lower) * jnp.sqrt(upper), upper * 0.25**state.n_trials)
    return jnp.where((state.n_trials <= 3) & (lower < secant) & (secant < upper), secant, bisection)
