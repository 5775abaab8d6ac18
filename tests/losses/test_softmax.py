"""Three or more classes, through every function and solver."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression

import jlr
from tests import problems, reference

X, y = problems.clustered(300, 5, 4, distance=1)
RNG = np.random.default_rng(1)
PARAMS = jlr.Params(RNG.normal(size=(4, 5)), RNG.normal(size=4))
TERMS = {"sigma": 0.1, "sample_weight": RNG.random(300), "offset": RNG.normal(size=(300, 4))}


def tight_peer(X, y, sigma):
    return LogisticRegression(C=1 / (sigma * len(y)), solver="newton-cholesky", tol=1e-13, max_iter=500).fit(
        X, y
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, jnp.asarray])
def test_loss_and_its_three_gradients(convert, x64):
    terms = {**TERMS, "l1_ratio": 0.3}
    assert_allclose(jlr.loss(PARAMS, convert(X), y, **terms), reference.objective(*PARAMS, X, y, **terms))
    check = jlr.check_gradient(PARAMS, convert(X), y, **terms)
    assert check.ok
    assert check.analytic.coef.shape == (4, 5)
    assert abs(check.analytic.coef).min() > 1e-4


def test_extreme_scores():
    params = jlr.Params(np.zeros((3, 1)), np.array([-1000.0, -1001, -1002]))
    assert_allclose(jlr.predict_proba(params, [[0]]), [[0.665, 0.245, 0.090]], atol=5e-4)
    params = jlr.Params(np.zeros((3, 1)), np.array([0.0, -50, -800]))
    assert_allclose([jlr.loss(params, [[1]], [label]) for label in range(3)], [np.exp(-50), 50, 800])
    for gradient in (jlr.gradient, jlr.analytic_gradient):
        assert_allclose(gradient(params, [[1]], [0]).intercept, [-np.exp(-50), np.exp(-50), 0])


def test_weights_set_the_probabilities():
    fit = jlr.fit(np.ones((3, 1)), [0, 1, 2], sample_weight=[1, 2, 7])
    assert_allclose(jlr.predict_proba(fit, [[1]]), [[0.1, 0.2, 0.7]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "newton", "line_search": "golden"},
        {"solver": "cg"},
        {"solver": "bfgs"},
        {"solver": "lbfgs", "line_search": "golden"},
        {"solver": "gd", "tol": 1e-6},
        {"solver": optax.lbfgs()},
    ],
    ids=lambda options: str(options)[:45],
)
def test_every_solver_matches_scikit_learn(options, device):
    fit, peer = jlr.fit(X, y, sigma=0.05, **options), tight_peer(X, y, 0.05)
    assert fit.n_classes == 4
    assert abs(fit.intercept.sum()) < 1e-12
    best = reference.objective(peer.coef_, peer.intercept_, X, y, 0.05)
    assert_allclose(reference.objective(*fit.params, X, y, 0.05), best, rtol=1e-6)


def test_weights_offsets_and_factors_meet_the_optimality_conditions():
    terms = {**TERMS, "penalty_factor": np.arange(5.0)}
    fit = jlr.fit(X, y, tol=0, init=PARAMS, **terms)
    assert reference.violation(fit, X, y, **terms) < 1e-12
    assert_allclose(fit.coef.sum(axis=0), 0, atol=1e-12)


def test_raw_digits():
    X, y = load_digits(return_X_y=True)
    fit, peer = jlr.fit(X, y, sigma=1 / len(y)), tight_peer(X, y, 1 / len(y))
    assert_allclose(
        fit.objective, reference.objective(peer.coef_, peer.intercept_, X, y, 1 / len(y)), rtol=1e-6
    )


@pytest.mark.parametrize(("distance", "scale"), [(3, 1), (8, 1), (8, 30), (20, 30)])
def test_groups_of_similar_classes_do_not_fool_the_stopping_rule(distance, scale):
    X, y = problems.clustered(3000, 50, 8, distance=distance)
    fit = jlr.fit(scale * X, y, sigma=1 / 3000)
    best = jlr.fit(scale * X, y, sigma=1 / 3000, solver="newton", tol=1e-13, init=fit)
    assert reference.violation(best, scale * X, y, 1 / 3000) < 1e-10
    assert fit.objective / best.objective - 1 < 1e-6


@pytest.mark.parametrize("make", [make for make in problems.AWKWARD if make != problems.outliers])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 8, 4), (3000, 50, 8)])
def test_raw_data(make, n, d, k):
    X, y = make(n, d, np.random.default_rng(7))
    y = problems.with_classes(X, np.maximum(y, np.arange(n) < k), k)
    fit = jlr.fit(X, y, sigma=1 / n)
    best = jlr.fit(X, y, sigma=1 / n, solver="newton", tol=1e-13, init=fit)
    assert reference.violation(best, X, y, 1 / n) < 1e-7
    assert fit.objective / best.objective - 1 < 1e-6


def test_a_partly_separable_class_is_reported_and_the_rest_reach_their_limit():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(jlr.SeparationWarning):
        fit = jlr.fit(X, y)
    assert fit.status == jlr.Status.SEPARATED
    assert_allclose(fit.coef[2] - fit.coef[1], jlr.fit(X[50:], y[50:] - 1).coef, rtol=1e-3)


def test_a_weightless_class_gets_no_probability():
    with pytest.warns(jlr.SeparationWarning):
        fit = jlr.fit(X, y, sigma=0.1, sample_weight=y < 3)
    expected = jlr.predict_proba(jlr.fit(X[y < 3], y[y < 3], sigma=0.1), X)
    assert_allclose(jlr.predict_proba(fit, X), np.pad(expected, ((0, 0), (0, 1))), atol=1e-6)


def test_paths_keep_their_lanes_and_traced_labels_need_a_count(x64):
    path = jlr.fit_path(X, y, 7)
    assert jlr.predict_proba(path, X).shape == (7, 300, 4)
    traced = jax.jit(lambda y: jlr.fit(X, y, sigma=path.sigma[3], n_classes=4))
    assert_allclose(traced(y).coef, path.coef[3], atol=1e-6)
    assert traced(y + 1).status == jlr.Status.INVALID_INPUT


PEER_SCORES = {
    "neg_log_loss": lambda y, p: -metrics.log_loss(y, p),
    "neg_brier_score": lambda y, p: -metrics.brier_score_loss(y, p),
    "accuracy": lambda y, p: metrics.accuracy_score(y, p.argmax(axis=1)),
    "balanced_accuracy": lambda y, p: metrics.balanced_accuracy_score(y, p.argmax(axis=1)),
    "f1": lambda y, p: metrics.f1_score(y, p.argmax(axis=1), average="macro"),
    "roc_auc": lambda y, p: metrics.roc_auc_score(y, p, multi_class="ovr"),
}


@pytest.mark.parametrize("name", PEER_SCORES)
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_cross_validation_scores(name, convert, x64):
    ids = np.arange(300) // 100
    scores = jlr.cross_validate(convert(X), y, [0.5, 0.01], cv=ids, scoring=name).scores
    held_out = tight_peer(X[ids != 1], y[ids != 1], 0.01).predict_proba(X[ids == 1])
    assert_allclose(scores[1, 1], PEER_SCORES[name](y[ids == 1], held_out), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore::jlr.SeparationWarning")
def test_a_class_missing_from_a_fold():
    X, y = np.zeros((10, 1)), np.repeat([0, 1, 2], [5, 4, 1])
    with pytest.warns(UserWarning, match="class is missing"):
        search = jlr.cross_validate(X, y, 3)
    assert np.isfinite(search.scores).all()
    with pytest.warns(UserWarning, match="class is missing"):
        model = jlr.LogisticRegressionCV(Cs=3).fit(X, y)
    assert np.isfinite(model.scores_).all()
    assert_allclose(model.predict_proba(X[:1]), [[0.5, 0.4, 0.1]])


def test_many_small_classes_are_no_id():
    fit = jlr.fit(np.random.default_rng(0).normal(size=(2400, 8)), np.arange(2400) % 1500, sigma=0.1)
    assert fit.converged
    assert fit.coef.shape == (1500, 8)
