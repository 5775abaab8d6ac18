"""L1, the elastic net and bounds: exact zeros, at the true optimum."""

import shutil
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression

import jlr
from bench import contestants
from bench.job import Job
from tests import problems, reference

X, y = problems.correlated(200, 12)
LABELS = {2: y, 3: problems.with_classes(X, y, 3)}


@pytest.mark.parametrize("k", LABELS)
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("weight", [None, np.arange(200) % 3], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_same_objective_and_support_as_scikit_learn(k, l1_ratio, weight, storage, device):
    terms = {"sigma": 0.02, "l1_ratio": l1_ratio, "sample_weight": weight}
    C = 1 / (0.02 * (200 if weight is None else weight.sum()))
    peer = LogisticRegression(
        C=C, l1_ratio=l1_ratio, solver="saga", tol=1e-11, max_iter=10**5, random_state=0
    )
    peer.fit(X, LABELS[k], sample_weight=weight)
    fit = jlr.fit(storage(X), LABELS[k], **terms)
    best = reference.objective(peer.coef_.squeeze(), peer.intercept_.squeeze(), X, LABELS[k], **terms)
    assert_allclose([fit.objective, reference.objective(*fit.params, X, LABELS[k], **terms)], best, rtol=1e-8)
    assert_array_equal(fit.coef == 0, peer.coef_.squeeze() == 0)
    assert (fit.coef == 0).any() == (l1_ratio > 0)


@pytest.mark.parametrize(("peer", "k"), [("glmnet", 2), ("glmnet", 3), ("skglm", 2)])
@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
@pytest.mark.filterwarnings("default")
def test_paths_match_glmnet_and_skglm(peer, k, l1_ratio, tmp_path):
    if peer == "glmnet" and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    path = jlr.fit_path(X, LABELS[k], 10, l1_ratio=l1_ratio)
    job = Job(X, LABELS[k], path.sigma, l1_ratio, "path", "auto", None, tmp_path)
    try:
        models = contestants.glmnet(job, 1e-7)[0] if peer == "glmnet" else contestants.skglm(job, 1e-10)
    except ImportError:
        pytest.skip(f"{peer} is not installed")
    assert_allclose(path.objective, job.objectives(models), rtol=1e-7)
    assert_array_equal(path.coef == 0, models.reshape(*path.coef.shape[:-1], -1)[..., :-1] == 0)


@pytest.mark.parametrize("make", problems.AWKWARD)
@pytest.mark.parametrize(("n", "d"), [(300, 8), (20_000, 30), (100, 700)])
def test_raw_data(make, n, d):
    if make == problems.rare_levels and d > n:
        pytest.skip("its levels need more rows")
    X, y = make(n, d, np.random.default_rng(101))
    terms = {"sigma": 0.2 / n, "l1_ratio": 1.0}
    fit, best = jlr.fit(X, y, **terms), jlr.fit(X, y, tol=0, **terms)
    assert reference.violation(best, X, y, **terms) < 1e-7
    assert fit.objective / best.objective - 1 < 1e-6


@pytest.mark.parametrize(
    ("n", "d", "k", "storage"),
    [
        (60, 2000, 2, np.asarray),
        (60, 2000, 3, np.asarray),
        (300, 9000, 2, sparse.csr_array),
        (20_000, 40, 2, np.asarray),
    ],
)
def test_every_lane_of_a_path_is_optimal_in_every_column(n, d, k, storage):
    X, y = problems.correlated(n, d)
    X, y = X * ((abs(X) > 3) | (np.arange(d) == 0) | (storage is np.asarray)), problems.with_classes(X, y, k)
    factor = np.append([0.0, 5.0], np.ones(d - 2))
    path = jlr.fit_path(storage(X), y, 40, l1_ratio=0.9, penalty_factor=factor)
    for fit in path:
        assert reference.violation(fit, X, y, fit.sigma, penalty_factor=factor, l1_ratio=0.9) < 2e-4
        assert (fit.coef == 0).sum() == (abs(fit.coef) < 1e-9).sum()
    assert np.count_nonzero(path.coef[-1]) > 20


@pytest.mark.parametrize("standardize", [False, True])
def test_the_default_grid_starts_where_the_first_column_enters(standardize):
    raw = X * np.geomspace(0.1, 100, 12) + 50
    path = jlr.fit_path(raw, y, l1_ratio=1, standardize=standardize)
    assert not path.coef[0].any()
    assert jlr.fit(raw, y, sigma=0.999 * path.sigma[0], l1_ratio=1, standardize=standardize).coef.any()
    assert_allclose(path.objective[-1], jlr.fit(raw, y).objective, rtol=5e-3)


def test_a_penalty_factor_of_zero_frees_its_column():
    X, y = problems.base()
    fit = jlr.fit(X, y, sigma=1e12, l1_ratio=1, penalty_factor=[0, 1])
    assert fit.coef[1] == 0
    assert_allclose(fit.coef[0], jlr.fit(X[:, :1], y).coef[0], rtol=1e-7)


@pytest.mark.parametrize(
    "options", [{"line_search": "golden"}, {"solver": "newton"}, {"dtype": "float32"}], ids=str
)
def test_other_methods_find_the_same_zeros(options):
    sigmas, terms = [0.1, 0.02, 0.004], {"l1_ratio": 0.8, "bounds": (-0.25, None)}
    path, best = jlr.fit_path(X, y, sigmas, **terms, **options), jlr.fit_path(X, y, sigmas, **terms, tol=0)
    assert_allclose(path.objective, best.objective, rtol=1e-6)
    for kink in (0, -0.25):
        assert_array_equal(path.coef == kink, best.coef == kink)
        assert (path.coef == kink).any()


@pytest.mark.parametrize("k", LABELS)
@pytest.mark.parametrize(
    "bounds", [(0, np.inf), (-0.1, 0.2), (np.linspace(-1, 0.3, 12), 0.3)], ids=["sign", "box", "each"]
)
@pytest.mark.parametrize("copies", [1, 100])
def test_bounds_match_scipy(k, bounds, copies):
    shape = (13,) if k == 2 else (k, 13)
    lower, upper = (
        np.broadcast_to(np.append(side + np.zeros(12), end), shape).ravel()
        for side, end in zip(bounds, (-np.inf, np.inf), strict=True)
    )

    def objective(flat):
        theta = flat.reshape(shape)
        return reference.objective(theta[..., :-1], theta[..., -1], X, LABELS[k], 0.01)

    peer = optimize.minimize(
        objective, np.clip(0, lower, upper), bounds=optimize.Bounds(lower, upper), tol=1e-14
    )
    fit = jlr.fit(np.tile(X, (copies, 1)), np.tile(LABELS[k], copies), sigma=0.01, bounds=bounds)
    assert_allclose(fit.objective, peer.fun, rtol=1e-7)
    assert reference.violation(fit, X, LABELS[k], 0.01, bounds=bounds) < 1e-4


def test_bounds_hold_on_wide_data():
    X, y = problems.correlated(60, 2000)
    terms = {"sigma": 0.01, "l1_ratio": 1, "bounds": (np.append(0.1, np.zeros(1999)), 0.3)}
    assert reference.violation(jlr.fit(X, y, **terms), X, y, **terms) < 1e-5


def test_a_bound_prevents_separation_only_on_its_own_side():
    X, y = np.repeat([[0.0], [1.0]], 10, axis=0), np.arange(20) >= 5
    assert jlr.fit(X, y, bounds=(None, 20)).coef == pytest.approx(20, abs=8)
    with pytest.warns(jlr.SeparationWarning):
        jlr.fit(X, y, bounds=(0, None))


def test_the_ratio_and_the_bounds_may_be_traced(x64):
    ratios = jnp.array([0.0, 0.3, 1.0])
    fits = jax.vmap(lambda ratio: jlr.fit(X, y, sigma=0.03, l1_ratio=ratio, bounds=(ratio - 1, None)))(ratios)
    for fit, ratio in zip(fits, np.asarray(ratios), strict=True):
        assert reference.violation(fit, X, y, 0.03, l1_ratio=ratio, bounds=(ratio - 1, np.inf)) < 1e-6


def test_cross_validation_of_a_wide_lasso_equals_separate_fits():
    X, y = problems.correlated(90, 1500)
    ids = np.arange(90) % 3
    search = jlr.cross_validate(X, y, 20, cv=ids, l1_ratio=1, standardize=True)
    alone = jlr.fit(X[ids > 0], y[ids > 0], sigma=search.sigmas[12], l1_ratio=1, standardize=True)
    assert_allclose(-search.scores[0, 12], jlr.loss(alone, X[ids == 0], y[ids == 0]), rtol=1e-4)


@pytest.mark.parametrize(("ord", "k"), [(1, 2), (2, 2), (2, 3)])
@pytest.mark.parametrize("limit", [1e-3, 0.7])
def test_fit_to_norm_finds_the_constrained_optimum(ord, k, limit):
    fit = jlr.fit_to_norm(X, LABELS[k], limit, ord=ord)
    assert limit * (1 - 1e-6) <= np.linalg.norm(fit.coef.ravel(), ord) <= limit
    # On the boundary, and optimal for a positive multiplier: those are the constrained problem's conditions.
    assert reference.violation(fit, X, LABELS[k], fit.sigma, l1_ratio=2 - ord) < 1e-7


def test_fit_to_norm_at_the_extremes(x64):
    slack = jlr.fit_to_norm(X, y, 100)
    assert slack.sigma == 0
    assert_allclose(slack.coef, jlr.fit(X, y).coef, atol=1e-6)
    separable = jlr.fit_to_norm(X, X[:, 0] > 0, 40)
    assert_allclose(np.linalg.norm(separable.coef), 40, rtol=1e-5)
    traced = jax.jit(lambda limit: jlr.fit_to_norm(X, y, limit))(0.5)
    assert_allclose(np.linalg.norm(traced.coef), 0.5, rtol=1e-6)
    with pytest.raises(ValueError, match="No sigma brings"):
        jlr.fit_to_norm(X, y, 1e-3, penalty_factor=np.arange(12))
    with pytest.raises(ValueError, match="must be positive"):
        jlr.fit_to_norm(X, y, 0)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_last_step_does_not_overshoot_on_an_outlier(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2500, 20))
    y = (X @ rng.normal(size=(20, 6)) / 4 + rng.gumbel(size=(2500, 6))).argmax(axis=1)
    X[3] *= 1e5
    path = partial(jlr.fit_path, X, y, np.geomspace(0.3, 1e-4, 25), l1_ratio=0.5, standardize=True)
    assert (path().objective / path(tol=1e-11).objective).max() < 1 + 1e-6
