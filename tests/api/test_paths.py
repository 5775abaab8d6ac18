"""Paths and their cross-validation."""

import pickle
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model, model_selection
from sklearn import metrics as sk
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jlr
from tests import problems

X, y = problems.correlated()
SIGMAS = np.array([10, 1, 0.1, 0.01, 1e-4])
IDS = np.arange(len(y)) % 5


def peer_scores(X, y, sigma, cv, scoring, *steps):
    """Score scikit-learn fold by fold, since C depends on the number of training rows."""
    for train, test in cv:
        model = linear_model.LogisticRegression(
            C=1 / (sigma * len(train)), solver="newton-cholesky", tol=1e-12
        )
        yield sk.get_scorer(scoring)(make_pipeline(*steps, model).fit(X[train], y[train]), X[test], y[test])


@pytest.mark.parametrize("scale", [1, 1e4, np.logspace(-3, 3, 6)])
@pytest.mark.parametrize("standardize", [False, True])
def test_default_grid_spans_null_to_unpenalised(scale, standardize):
    path = jlr.fit_path(X * scale, y, 5, standardize=standardize)
    ratios = path.sigma[1:] / path.sigma[:-1]
    assert len(path) == 5
    assert ratios[0] < 1
    assert_allclose(ratios, ratios[0])
    assert np.abs(jlr.predict_proba(path[0], X * scale) - y.mean()).max() < 0.02
    assert_allclose(path.coef[-1], jlr.fit(X * scale, y).coef, rtol=2e-3)


def test_a_fit_is_a_pytree_of_lanes():
    path = jlr.fit_path(X, y, SIGMAS)
    assert [lane.sigma for lane in path] == SIGMAS.tolist()
    assert (path.coef.shape, path[1:3].coef.shape, path[-1].coef.shape) == ((5, 6), (2, 6), (6,))
    assert path[0].intercept.shape == ()
    assert len(jax.tree.leaves(path)) == 7
    assert pickle.loads(pickle.dumps(path)).n_classes == 2
    assert "CONVERGED" in repr(path)
    with pytest.raises(IndexError):
        path[5]
    with pytest.raises(TypeError, match="single model"):
        path[0][0]


def test_init_may_hold_one_model_per_sigma():
    assert jlr.fit_path(X, y, SIGMAS, init=jlr.fit_path(X, y, SIGMAS)).n_iter.max() <= 1


def test_chunks_change_nothing(set_threshold):
    sigmas = np.array([0.1, 0.0, 1.0, 0.1, 0.99, 1e-6, 0.98, 0.97, 30, 0.0, 2.0])
    whole = jlr.cross_validate(X, y, sigmas, tol=0)
    set_threshold("LANE_BYTES", 300_000)
    chunked = jlr.cross_validate(X, y, sigmas, tol=0)
    assert_allclose(chunked.path.coef, whole.path.coef, atol=1e-10)
    assert_allclose(chunked.scores, whole.scores, atol=1e-10)


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_log_loss",
        "neg_brier_score",
        "roc_auc",
        "average_precision",
        "accuracy",
        "balanced_accuracy",
        "f1",
        "recall",
    ],
)
def test_scores_equal_scikit_learn(scoring):
    folds = list(model_selection.StratifiedKFold(5, shuffle=True, random_state=3).split(X, y))
    result = jlr.cross_validate(X, y, SIGMAS, seed=3, scoring=scoring)
    assert_allclose(result.scores.T, [list(peer_scores(X, y, s, folds, scoring)) for s in SIGMAS], atol=1e-6)


def test_scores_on_large_sorted_data_equal_scikit_learn():
    X, y = problems.sorted_by_class(20_000, 12, np.random.default_rng(0))
    sigmas, folds = np.geomspace(1, 1e-5, 24), list(model_selection.StratifiedKFold(3).split(X, y))
    scores = jlr.cross_validate(X, y, sigmas, cv=folds).scores
    for lane in (0, 9, 22):
        assert_allclose(
            scores[:, lane], list(peer_scores(X, y, sigmas[lane], folds, "neg_log_loss")), rtol=1e-4
        )


def test_standardising_happens_inside_each_fold():
    raw = X * np.logspace(-2, 2, 6)
    raw[IDS == 0, 0] *= 100
    folds = list(model_selection.PredefinedSplit(IDS).split())
    expected = [list(peer_scores(raw, y, s, folds, "neg_brier_score", StandardScaler())) for s in SIGMAS]
    result = jlr.cross_validate(raw, y, SIGMAS, cv=IDS, standardize=True, scoring="neg_brier_score")
    assert_allclose(result.scores.T, expected, atol=1e-6)


def test_weights_and_offsets_count_in_fits_and_scores():
    rng = np.random.default_rng(0)
    counts, offset = rng.integers(0, 3, len(y)), rng.normal(size=len(y))
    weighted = jlr.cross_validate(X, y, SIGMAS, cv=IDS, sample_weight=counts, offset=offset)
    rows = np.arange(len(y)).repeat(counts)
    repeated = jlr.cross_validate(X[rows], y[rows], SIGMAS, cv=IDS[rows], offset=offset[rows])
    assert_allclose(weighted.scores, repeated.scores, atol=1e-7)
    fold = jlr.fit(X[IDS > 0], y[IDS > 0], sigma=0.1, sample_weight=counts[IDS > 0], offset=offset[IDS > 0])
    held_out = jlr.loss(
        fold, X[IDS == 0], y[IDS == 0], sample_weight=counts[IDS == 0], offset=offset[IDS == 0]
    )
    assert_allclose(weighted.scores[0, 2], -held_out, atol=1e-7)


def test_splitters_whose_training_rows_are_not_all_the_rest():
    splitter = model_selection.TimeSeriesSplit(5)
    expected = list(peer_scores(X, y, 0.1, splitter.split(X), "neg_log_loss"))
    assert_allclose(jlr.cross_validate(X, y, SIGMAS, cv=splitter).scores[:, 2], expected, atol=1e-6)


def test_groups_stay_together():
    groups = np.arange(len(y)) // 10
    splitter = model_selection.StratifiedGroupKFold(5, shuffle=True, random_state=0)
    expected = list(peer_scores(X, y, 0.1, splitter.split(X, y, groups), "neg_log_loss"))
    assert_allclose(jlr.cross_validate(X, y, SIGMAS, groups=groups).scores[:, 2], expected, atol=1e-6)


def test_the_choice_of_sigma():
    result = jlr.cross_validate(X, y, SIGMAS[::-1])
    mean, error = result.scores.mean(axis=0), result.scores.std(axis=0, ddof=1) / np.sqrt(5)
    best = mean.argmax()
    assert result.best_sigma == result.sigmas[best] == result.best.sigma
    assert result.sigma_1se == result.sigmas[mean >= mean[best] - error[best]].max() > result.best_sigma
    assert_allclose(result.best.coef, jlr.fit(X, y, sigma=result.best_sigma).coef, atol=1e-6)


def test_functions_as_scorers():
    expected = jlr.cross_validate(X, y, SIGMAS).scores
    for scoring in (
        jlr.metrics.log_loss,
        sk.log_loss,
        lambda truth, probability: -sk.log_loss(truth, probability),
    ):
        assert_allclose(jlr.cross_validate(X, y, SIGMAS, scoring=scoring).scores, expected)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore::jlr.SeparationWarning")
def test_a_class_missing_from_a_fold_gives_finite_scores_and_a_warning():
    with pytest.warns(UserWarning, match="class is missing"):
        result = jlr.cross_validate(np.zeros((10, 1)), np.arange(10) == 0, 3)
    assert np.isfinite(result.scores).all()
    assert_allclose(jlr.predict_proba(result.best, [[0]]), 0.1)


def test_folds_without_a_defined_score_are_left_out():
    ids = np.where((IDS == 0) & (y == 1), 1, IDS)
    with pytest.warns(UserWarning, match="undefined in 1 of the folds"):
        result = jlr.cross_validate(X, y, SIGMAS, cv=ids, scoring="roc_auc")
    assert result.best_sigma == SIGMAS[result.scores[1:].mean(axis=0).argmax()]


def test_under_jit(x64):
    traced = jax.jit(lambda X, y: jlr.cross_validate(X, y, 5, cv=IDS, scoring="roc_auc"))(X, y)
    direct = jlr.cross_validate(X, y, 5, cv=IDS, scoring="roc_auc")
    assert_allclose(traced.scores, direct.scores, atol=1e-9)
    assert_allclose(traced.best.coef, direct.best.coef, atol=1e-6)


def test_the_params_of_lanes_are_no_softmax(x64):
    path = jlr.fit_path(X, y, SIGMAS)
    coef, intercept = params = pickle.loads(pickle.dumps(path.params))
    expected = expit(coef @ X.T + intercept[:, None])
    assert_allclose(jlr.predict_proba(params, X), expected)
    assert_allclose(jax.jit(jlr.predict_proba)(jax.tree.map(lambda a: a[:2], params), X), expected[:2])
    assert_allclose(jlr.predict_proba(jax.tree.map(lambda a: a[:1], params), X), expected[:1])
    assert_allclose(jlr.fit_path(X, y, SIGMAS, init=params).objective, path.objective)
    losses = jax.vmap(lambda lane, sigma: jlr.loss(lane, X, y, sigma=sigma))(params, SIGMAS)
    assert_allclose(losses, path.objective)
    jax.eval_shape(jax.vmap(lambda p: jax.tree.map(jax.numpy.subtract, p, jlr.gradient(p, X, y))), params)
    for function in (jlr.hessian, jlr.gradient, jlr.analytic_gradient, jlr.check_gradient):
        with pytest.raises(ValueError, match="it holds several"):
            function(params, X, y)
    for init in (path, params):
        for function in (jlr.fit, partial(jlr.fit_many, sigma=[1, 2])):
            with pytest.raises(ValueError, match="init is for 2 classes, but y has 5"):
                function(X, IDS, init=init)


def test_rows_of_fold_minus_one_only_train():
    ids = IDS - 1
    expected = list(peer_scores(X, y, 0.1, model_selection.PredefinedSplit(ids).split(), "neg_log_loss"))
    assert_allclose(jlr.cross_validate(X, y, SIGMAS, cv=ids).scores[:, 2], expected, rtol=1e-5)
    one_fold = np.where(ids == 0, 0, -1)
    model = jlr.LogisticRegressionCV(sigmas=SIGMAS, cv=one_fold.tolist()).fit(X, y)
    assert_allclose(model.scores_[:, 0, 2], expected[:1], rtol=1e-5)
    with pytest.raises(ValueError, match="at least two folds"):
        jlr.cross_validate(X, y, SIGMAS, cv=np.full(len(y), -1))
