"""Properties: the defaults reach the optimum on awkward data, and `converged` never lies."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jlr
from tests import problems, reference

SEEDS = st.integers(0, 10_000)
SIGMAS = st.sampled_from([0.0, 1e-9, 1e-4, 0.1])
each_kind = pytest.mark.parametrize("make", problems.AWKWARD)


def fit_quietly(X, y, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jlr.SeparationWarning)
        warnings.simplefilter("ignore", jlr.ConvergenceWarning)
        return jlr.fit(X, y, **options)


def assert_optimal(fit, X, y, **problem):
    if fit.status == jlr.Status.SEPARATED:
        assert problem["sigma"] == 0
    else:
        assert fit.converged
        assert reference.gap(fit, X, y, **problem) < 1e-6


@each_kind
@given(seed=SEEDS, sigma=SIGMAS, weighted=st.booleans(), with_offset=st.booleans())
def test_small_data(make, seed, sigma, weighted, with_offset):
    rng = np.random.default_rng(seed)
    X, y = make(300, 8, rng)
    problem = {"sigma": sigma, "sample_weight": rng.lognormal(0, 2 * weighted, 300)}
    problem["offset"] = rng.normal(0, 3 * with_offset, 300)
    assert_optimal(fit_quietly(X, y, **problem), X, y, **problem)


@each_kind
@settings(max_examples=6)
@given(seed=SEEDS, sigma=SIGMAS)
def test_data_large_enough_for_float32_steps_and_a_sampled_hessian(make, seed, sigma):
    X, y = make(20_000, 12, np.random.default_rng(seed))
    assert_optimal(fit_quietly(X, y, sigma=sigma), X, y, sigma=sigma)


@pytest.mark.parametrize(("seed", "solver"), [(22, "lbfgs"), (102, "auto")])
def test_outliers_that_a_sample_misses_or_inflates_leave_the_margin_whole(seed, solver):
    X, y = problems.outliers(20_000, 12, np.random.default_rng(seed))
    assert reference.gap(jlr.fit(X, y, sigma=0.01, solver=solver), X, y, sigma=0.01) < 3e-7


@each_kind
def test_lanes_that_share_a_hessian_and_start_from_each_other(make):
    X, y = make(20_000, 12, np.random.default_rng(0))
    path = jlr.fit_path(X, y, np.random.default_rng(0).permutation(np.geomspace(10, 1e-8, 24)))
    assert path.converged.all()
    for lane in (0, 7, 15, np.argmin(path.sigma)):
        assert reference.gap(path[lane], X, y, sigma=path.sigma[lane]) < 1e-6


@each_kind
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_softmax_lanes_that_share_a_hessian(make, l1_ratio):
    X, y = make(3000, 10, np.random.default_rng(0))
    y, options = problems.with_classes(X, y, 3), {"l1_ratio": l1_ratio, "standardize": True}
    path = jlr.fit_path(X, y, np.geomspace(0.1, 1e-6, 16), **options)
    assert path.converged.all()
    for lane in path[::5]:
        exact = fit_quietly(X, y, sigma=lane.sigma, solver="newton", tol=1e-11, init=lane, **options)
        assert lane.objective / exact.objective - 1 < 1e-6


@each_kind
@pytest.mark.parametrize(
    "options", [{"solver": "cg"}, {"solver": "lbfgs"}, {"line_search": "golden"}], ids=str
)
def test_other_solvers(make, options):
    for seed in (13, 15, 19):
        X, y = make(300, 8, np.random.default_rng(seed))
        assert_optimal(jlr.fit(X, y, sigma=1e-3, **options), X, y, sigma=1e-3)


def test_a_stale_hessian_causes_no_stall_however_the_rounding_falls():
    rng = np.random.default_rng(13)
    X, y = problems.outliers(300, 8, rng)
    for _ in range(150):  # about one in a hundred goes idle while an outlier's curvature is out of date
        assert jlr.fit(X * (1 + 1e-15 * rng.normal(size=X.shape)), y, sigma=1e-3, solver="lbfgs").converged


@pytest.mark.parametrize(
    "make", [problems.unscaled, problems.shifted, problems.heavy_tailed, problems.imbalanced]
)
def test_more_columns_than_rows(make):
    X, y = make(60, 600, np.random.default_rng(0))
    fit = jlr.fit(X, y, sigma=0.02)
    assert fit.converged
    assert fit.objective / jlr.fit(X, y, sigma=0.02, solver="newton", tol=1e-12).objective - 1 < 1e-6


@pytest.mark.parametrize("make", [kind for kind in problems.AWKWARD if kind is not problems.collinear])
@settings(max_examples=8)
@given(seed=SEEDS, on_device=st.booleans())
def test_float32_is_right_or_says_that_it_is_not(make, seed, on_device):
    X, y = make(300, 8, np.random.default_rng(seed))
    X = X.astype("float32")
    fit = fit_quietly(jnp.asarray(X) if on_device else X, y, sigma=1e-4)
    if make is problems.shifted and not fit.converged:  # float32 cannot hold the intercept of such columns
        assert fit.status == jlr.Status.STALLED
    else:
        assert fit.converged
        assert reference.gap(fit, X, y, sigma=1e-4) < 1e-5


@given(SEEDS)
def test_row_order_and_label_swaps_do_not_matter(seed):
    X, y = problems.correlated(300, 8, seed)
    order = np.random.default_rng(seed).permutation(len(y))
    fit, mirrored = jlr.fit(X, y, tol=0), jlr.fit(X[order], 1 - y[order], tol=0)
    assert_allclose(-mirrored.coef, fit.coef, atol=1e-10)


@pytest.mark.parametrize("sigma", [1e-5, 3e-5, 1e-4])
def test_a_weak_lasso_sees_between_nearly_collinear_columns(sigma):
    for seed in range(8):
        X, y = problems.nearly_collinear(20_000, 30, np.random.default_rng(seed))
        fit, best = (jlr.fit(X, y, sigma=sigma, l1_ratio=1, tol=tol) for tol in (None, 0))
        assert fit.objective / best.objective - 1 < 3e-7
