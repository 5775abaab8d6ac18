import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jlr


@given(st.floats(-20, 20), st.floats(0.5, 4))
def test_finds_the_minimum_or_the_nearer_end(centre, power):
    found = jlr.golden_section(lambda x: abs(x - centre) ** power, -10, 10, tol=1e-7)
    assert isinstance(found, np.float64)
    assert abs(found - np.clip(centre, -10, 10)) <= 1e-7


@pytest.mark.parametrize("cos", [math.cos, np.cos, jnp.cos])
def test_plain_bounds_search_in_float64(cos):
    assert abs(jlr.golden_section(cos, 2, 4) - math.pi) < 1e-5


def test_one_evaluation_for_each_shrink():
    points = []
    jlr.golden_section(lambda x: points.append(x) or (x - 3) ** 2, 0, 10)
    assert len(points) == 1 + math.ceil(math.log(1e-6) / math.log(0.618034))


def test_ends_when_the_precision_does():
    assert jlr.golden_section(lambda x: abs(x - 1e9), 0, 1e10, tol=0) == pytest.approx(1e9, rel=1e-14)
    assert jlr.golden_section(lambda x: abs(x - 1e6), jnp.float32(0), 1e7) == pytest.approx(1e6, rel=1e-5)


def test_jit_and_vmap():
    centres = jnp.array([0.5, 2.0, 7.0])
    found = jax.jit(jax.vmap(lambda c: jlr.golden_section(lambda x: (x - c) ** 2, 0, 10)))(centres)
    assert_allclose(found, centres, atol=1e-5)
    found = jax.vmap(lambda upper: jlr.golden_section(lambda x: (x - 3) ** 2, 0, upper))(centres)
    assert_allclose(found, [0.5, 2, 3], atol=1e-5)


def test_derivative_of_the_minimiser(x64):
    def minimiser(a, upper):  # of exp(x) - a x, which is log a
        return jlr.golden_section(lambda x: jnp.exp(x) - a * x, -5, upper, tol=1e-8)

    assert_allclose(jax.grad(minimiser, (0, 1))(4.0, 5.0), [0.25, 0], atol=1e-6)
    assert_allclose(jax.grad(minimiser, (0, 1))(4.0, 1.0), [0, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("f", "lower", "upper", "message"),
    [
        (abs, 2, 1, "must not exceed"),
        (abs, 0, np.inf, "upper must be finite"),
        (lambda x: np.nan, 0, 1, "NaN"),
    ],
)
def test_bad_input(f, lower, upper, message):
    with pytest.raises(ValueError, match=message):
        jlr.golden_section(f, lower, upper)
