"""The loss, its gradients and predictions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import jlr
from jlr.losses.binary import Binary
from tests import problems, reference

X, y = problems.correlated()
rng = np.random.default_rng(1)
PARAMS = jlr.Params(rng.normal(size=6), 0.4)
TERMS = {
    "sigma": 0.3,
    "sample_weight": rng.uniform(0, 3, len(y)),
    "offset": rng.normal(size=len(y)),
    "penalty_factor": np.arange(6.0),
}
KEYWORDS = [{}, TERMS, {**TERMS, "l1_ratio": 0.4, "standardize": True}]


def flat(params):
    return np.append(params.coef, params.intercept)


def test_loss_equals_the_formula():
    assert_allclose(jlr.loss(PARAMS, X, y, **TERMS), reference.objective(*PARAMS, X, y, **TERMS), rtol=1e-14)


def test_standardised_elastic_net_penalises_the_scaled_coefficients():
    weight = TERMS["sample_weight"]
    scaled = PARAMS.coef * np.sqrt(np.diag(np.cov(X.T, aweights=weight, ddof=0)))
    penalty = 0.3 * np.sum(0.4 * np.abs(scaled) + 0.6 / 2 * scaled**2)
    value = jlr.loss(PARAMS, X, y, sigma=0.3, l1_ratio=0.4, standardize=True, sample_weight=weight)
    assert_allclose(value, reference.objective(*PARAMS, X, y, sample_weight=weight) + penalty, rtol=1e-13)


@pytest.mark.parametrize("keywords", KEYWORDS)
def test_autodiff_equals_the_hand_formula(keywords, device):
    autodiff, analytic = (f(PARAMS, X, y, **keywords) for f in (jlr.gradient, jlr.analytic_gradient))
    assert_allclose(flat(autodiff), flat(analytic), rtol=0, atol=1e-12)


def test_hand_formula_is_the_textbook_one():
    residual = y - expit(X @ PARAMS.coef + PARAMS.intercept)
    assert_allclose(
        flat(jlr.analytic_gradient(PARAMS, X, y)), -np.append(residual @ X, residual.sum()) / len(y)
    )


@given(st.integers(0, 10_000), st.sampled_from(problems.AWKWARD), st.floats(0, 1))
def test_gradient_check_passes_on_awkward_columns(seed, make, l1_ratio):
    rng = np.random.default_rng(seed)
    X, y = make(100, 6, rng)
    params = jlr.Params(rng.normal(size=6) / np.abs(X).max(axis=0) * (rng.random(6) < 0.8), rng.normal())
    check = jlr.check_gradient(params, X, y, sigma=0.1, l1_ratio=l1_ratio)
    assert check.ok
    assert check.max_error < 1e-12


def test_gradient_check_catches_a_wrong_formula(monkeypatch):
    monkeypatch.setattr(Binary, "gradient_by_hand", lambda _, logits, y: expit(1.000001 * logits) - y)
    assert not jlr.check_gradient(PARAMS, X, y).ok


def test_gradient_check_uses_float64_for_float32_input():
    for check in (jlr.check_gradient, jax.jit(jlr.check_gradient)):
        result = check(jax.tree.map(jnp.float32, PARAMS), jnp.float32(X), jnp.float32(y))
        assert result.ok
        assert result.max_error < 1e-12
        assert result.autodiff.coef.dtype == jnp.float32


@pytest.mark.parametrize(
    ("logit", "label", "value", "slope", "curvature"),
    [
        (0.0, 0, np.log(2), 0.5, 0.25),
        (0.0, 1, np.log(2), -0.5, 0.25),
        (37.42994775, 0, 37.42994775, 1.0, np.exp(-37.42994775)),  # 5.55e-17
        (37.0, 1, np.exp(-37), -np.exp(-37), np.exp(-37)),
        (-37.0, 0, np.exp(-37), np.exp(-37), np.exp(-37)),
        (800.0, 0, 800.0, 1.0, 0.0),
        (800.0, 1, 0.0, 0.0, 0.0),
        (-800.0, 0, 0.0, 0.0, 0.0),
        (-800.0, 1, 800.0, -1.0, 0.0),
    ],
)
def test_values_and_derivatives_are_exact_at_the_edges(logit, label, value, slope, curvature, x64):
    def loss(z):
        return jlr.loss(jlr.Params([0.0], z), [[1.0]], [label])

    assert_allclose([loss(logit), loss(jnp.float64(logit))], value, rtol=1e-14)
    assert_allclose(jax.grad(loss)(logit), slope, rtol=1e-14)
    assert_allclose(jax.grad(jax.grad(loss))(logit), curvature, rtol=1e-14)
    for gradient in (jlr.gradient, jlr.analytic_gradient):
        assert_allclose(gradient(jlr.Params([0.0], logit), [[1.0]], [label]).intercept, slope, rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_row_loss_is_right_to_rounding_error(dtype, x64):
    logits = np.linspace(-60, 60, 20_001).astype(dtype)
    exact = np.logaddexp(0, logits.astype(float))
    assert_allclose(Binary().value(jnp.asarray(logits), 0), exact, rtol=4 * np.finfo(dtype).eps)


def test_l1_has_derivative_zero_at_zero():
    zero = jlr.Params(np.zeros(6), 0.0)
    for gradient in (jlr.gradient, jlr.analytic_gradient):
        assert_allclose(gradient(zero, X, y, sigma=5, l1_ratio=1).coef, gradient(zero, X, y).coef)


@pytest.mark.parametrize("function", [jlr.loss, jlr.gradient, jlr.analytic_gradient])
def test_jit_and_vmap_give_the_same_values(function, x64):
    sigmas, keywords = np.array([0.0, 0.1, 2.0]), KEYWORDS[-1]
    batched = jax.jit(
        jax.vmap(lambda sigma, X: function(PARAMS, X, y, **{**keywords, "sigma": sigma}), (0, None))
    )
    looped = [function(PARAMS, X, y, **{**keywords, "sigma": sigma}) for sigma in sigmas]
    jax.tree.map(lambda a, *b: assert_allclose(a, b, rtol=1e-12), batched(sigmas, X), *looped)


def test_grad_of_loss_is_the_gradient(x64):
    assert_allclose(
        flat(jax.grad(jlr.loss)(PARAMS, X, y, **TERMS)), flat(jlr.gradient(PARAMS, X, y, **TERMS))
    )


def test_predict_proba():
    expected = expit(X @ PARAMS.coef + PARAMS.intercept + TERMS["offset"])
    assert_allclose(jlr.predict_proba(PARAMS, X, offset=TERMS["offset"]), expected, rtol=1e-13)
    assert jlr.predict_proba(jlr.Params([1.0], 0.0), [[-800], [0], [800]]).tolist() == [0, 0.5, 1]


def test_predict_proba_keeps_the_lanes_of_a_fit(x64):
    path = jlr.fit_path(X, y, [1.0, 0.1, 0.01])
    expected = expit(path.coef @ X.T + path.intercept[:, None])
    assert_allclose(jlr.predict_proba(path, X), expected)
    assert_allclose(jax.jit(jax.vmap(jlr.predict_proba, (0, None)))(path, X), expected)
