"""`golden_section`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jlr.backend.arrays import Array, is_jax, is_traced
from jlr.inputs.checks import Checks
from jlr.solvers.line_search import golden_minimum


def golden_section(
    f: Callable[[Any], Any], lower: ArrayLike, upper: ArrayLike, *, tol: float = 1e-5
) -> Array:
    """Return the minimiser of a unimodal function on [lower, upper], to within `tol`.

    With plain numbers for bounds, f can be any Python function, and the search runs in float64. With JAX
    bounds, or where f closes over traced values, it runs in JAX and works under `jit`, `vmap` and `grad`.
    Values of f place a smooth minimum only to about the square root of their precision.

    Examples
    --------
    >>> import math
    >>> print(f"{golden_section(math.cos, 2, 4):.4f}")
    3.1416
    """
    in_jax = is_jax(lower, upper, tol)
    dtype = np.dtype(jnp.result_type(lower, upper, float) if in_jax else float)
    checks = Checks(np.promote_types(dtype, np.float32))
    a, b = checks.numbers("lower", lower, ()), checks.numbers("upper", upper, ())
    checks.require(a <= b, lambda: f"lower must not exceed upper, but they are {a} and {b}.")
    width = checks.numbers("tol", tol, (), least=0)
    if not in_jax:
        try:
            with jax.enable_x64(True):
                return golden_minimum(partial(_concrete_value, f), a[()], b[()], width)[0]
        except _Traced:
            checks.dtype = jnp.result_type(float)
    a, b, width = (jnp.asarray(value, checks.dtype) for value in (a, b, width))
    converted, captured = jax.closure_convert(f, a)
    return jnp.where(checks.valid, _search(converted, a, b, width, *captured), jnp.nan)


class _Traced(Exception):
    """f belongs to a JAX transformation."""


def _concrete_value(f: Callable[[Any], Any], x: Array) -> np.float64:
    value = f(np.float64(x))
    if is_traced(value):
        raise _Traced
    if np.isnan(value):
        raise ValueError(f"f({x}) is NaN.")
    return np.float64(value)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _search(f: Callable[..., Any], lower: Array, upper: Array, tol: Array, *captured: jax.Array) -> Array:
    return golden_minimum(lambda x: jnp.asarray(f(x, *captured)), lower, upper, tol)[0]


@_search.defjvp
def _search_derivative(f: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A minimiser inside the interval keeps f' = 0; one at an end moves with that end."""
    lower, upper, _, *captured = primals
    d_lower, d_upper, _, *d_captured = tangents
    x = _search(f, *primals)
    slope = jax.grad(f)
    curvature = jax.grad(slope)(x, *captured)
    slope_at_x, d_slope = jax.jvp(partial(slope, x), captured, d_captured)
    margin = primals[2] + 4 * jnp.finfo(x.dtype).eps * abs(x)
    at_lower, at_upper = (x - lower <= margin) & (slope_at_x > 0), (upper - x <= margin) & (slope_at_x < 0)
    inside = -d_slope / jnp.where(at_lower | at_upper, 1, curvature)
    return x, jnp.where(at_lower, d_lower, jnp.where(at_upper, d_upper, inside.astype(x.dtype)))
