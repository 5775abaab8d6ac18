"""Float64 parity with peers and with equivalent problems, on the CPU and, where there is one, a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import jlr
from tests import problems, reference

X, y = problems.correlated()
LARGE = problems.correlated(30_000, 12)
SIGMAS = np.array([1e-3, 1.0, 0.0, 3e-2])


def flat(fit):
    return np.concatenate([fit.coef, fit.intercept[..., None]], axis=-1)


def tight_newton(X, y, sigma, **options):
    C = 1 / (sigma * len(y)) if sigma else np.inf
    model = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-14, **options).fit(X, y)
    return np.append(model.coef_, model.intercept_)


@pytest.mark.parametrize("line_search", ["wolfe", "golden"])
@pytest.mark.parametrize("solver", ["auto", "cg", "bfgs", "lbfgs", "newton"])
def test_polished_fit_equals_scikit_learn(solver, line_search, device):
    for sigma in (0.0, 0.01):
        fit = jlr.fit(X, y, sigma=sigma, solver=solver, line_search=line_search, tol=0, device=device)
        assert fit.converged
        assert_allclose(flat(fit), tight_newton(X, y, sigma), rtol=0, atol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_polished_fit_equals_scikit_learn_on_large_data(solver, device):
    fit = jlr.fit(*LARGE, sigma=1e-4, tol=0, solver=solver, device=device)
    assert_allclose(flat(fit), tight_newton(*LARGE, 1e-4), rtol=0, atol=1e-10)


def test_without_an_intercept(device):
    fit = jlr.fit(X + 5, y, sigma=0.01, fit_intercept=False, tol=0, device=device)
    assert fit.intercept == 0
    assert_allclose(flat(fit), tight_newton(X + 5, y, 0.01, fit_intercept=False), atol=1e-8)


def test_offsets_weights_and_fractions_equal_statsmodels(device):
    rng = np.random.default_rng(0)
    fractions, weight, offset = rng.beta(1 + 2 * y, 2), rng.uniform(0.5, 4, len(y)), rng.normal(size=len(y))
    design = sm.add_constant(X, prepend=False)
    peer = sm.GLM(fractions, design, sm.families.Binomial(), offset=offset, var_weights=weight).fit(tol=1e-14)
    fit = jlr.fit(X, fractions, sample_weight=weight, offset=offset, tol=0, device=device)
    assert_allclose(flat(fit), peer.params, atol=1e-9)


@pytest.mark.parametrize("line_search", ["auto", "golden"])
@pytest.mark.parametrize("data", [(X, y), LARGE], ids=["small", "large"])
def test_each_lane_equals_a_lone_fit(data, line_search, device):
    path = jlr.fit_path(*data, SIGMAS, line_search=line_search, tol=0, device=device)
    assert path.sigma.tolist() == SIGMAS.tolist()
    assert path.converged.all()
    assert_allclose(
        flat(path), [flat(jlr.fit(*data, sigma=s, tol=0, device=device)) for s in SIGMAS], atol=1e-10
    )


def test_weights_equal_repeated_rows(device):
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    options = {"sigma": 0.05, "standardize": True, "tol": 0, "device": device}
    weighted = jlr.fit(X, y, sample_weight=counts, **options)
    repeated = jlr.fit(X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(flat(weighted), flat(repeated), atol=1e-12)
    assert_allclose(weighted.objective, repeated.objective, rtol=1e-13)


def test_standardize_equals_scaling_by_hand(device):
    raw = X * [1, 1e3, 1e-3, 5, 1, 0] + [0, 1e4, 0, -7, 0, 0.1]
    scale = np.append(raw[:, :5].std(axis=0), 1)
    fit = jlr.fit(raw, y, sigma=0.1, standardize=True, tol=0, device=device)
    assert fit.coef[5] == 0
    assert_allclose(fit.coef * scale, tight_newton((raw - raw.mean(axis=0)) / scale, y, 0.1)[:-1], atol=1e-9)


def test_penalty_factors_equal_scaled_columns(device):
    factor = np.array([1, 4, 9, 0.25, 1, 100])
    fit = jlr.fit(X, y, sigma=0.1, penalty_factor=factor, tol=0, device=device)
    assert_allclose(fit.coef * factor**0.5, tight_newton(X / factor**0.5, y, 0.1)[:-1], atol=1e-9)


@pytest.mark.parametrize("standardize", [False, True])
def test_objective_is_float64_although_the_steps_were_not(standardize, device):
    fit = jlr.fit(*LARGE, sigma=0.1, standardize=standardize, device=device)
    factor = LARGE[0].var(axis=0) if standardize else 1.0
    assert_allclose(
        fit.objective, reference.objective(*fit.params, *LARGE, 0.1, penalty_factor=factor), rtol=1e-13
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-5)])
@pytest.mark.parametrize("data", [(X, y), LARGE], ids=["small", "large"])
def test_device_equals_the_cpu_in_float64(data, dtype, tolerance, device):
    there = jlr.fit_path(*data, SIGMAS, tol=0, dtype=dtype, device=device)
    assert there.converged.all()
    assert_allclose(flat(there), flat(jlr.fit_path(*data, SIGMAS, tol=0, device="cpu")), atol=tolerance)


def test_float32_gradients_are_not_tf32(device):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 1000)).astype("float32"), rng.integers(0, 2, 100)
    coefs = (rng.normal(size=(8, 1000)) / 30).astype("float32")
    found = jax.vmap(lambda coef: jlr.gradient(jlr.Params(coef, 0.0), jnp.asarray(X), y).coef)(coefs)
    exact = np.array(
        [jlr.analytic_gradient(jlr.Params(coef, 0.0), X.astype(float), y).coef for coef in coefs]
    )
    assert np.linalg.norm(found - exact) / np.linalg.norm(exact) < 2e-6
