import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import exceptions, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jlr
from tests import problems

X, y = problems.correlated()
LABELS = np.array(["no", "yes"])[y.astype(int)]
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 0.01},
        {"C": np.inf},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {"no": 5}},
    ],
    ids=str,
)
@pytest.mark.parametrize("weight", [None, np.arange(len(y)) % 4], ids=["unweighted", "weighted"])
def test_same_model_as_scikit_learn(options, weight):
    ours = jlr.LogisticRegression(**options).fit(X, LABELS, sample_weight=weight)
    theirs = linear_model.LogisticRegression(**options, **TIGHT).fit(X, LABELS, sample_weight=weight)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, strict=True)
    for name in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-5, strict=True)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


@pytest.mark.parametrize("solver", ["lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "saga"])
def test_scikit_learns_options_are_accepted(solver):
    model = jlr.LogisticRegression(
        solver=solver, penalty="l2", tol=0.1, max_iter=100, random_state=0, n_jobs=-1
    )
    assert np.array_equal(model.fit(X, y).coef_, jlr.LogisticRegression().fit(X, y).coef_)


@pytest.mark.parametrize(
    ("parameters", "alpha"),
    [
        (linear_model.LogisticRegression(C=4).get_params(), 0.25),
        ({"C": "deprecated", "alpha": 3.0, "dual": "deprecated", "intercept_scaling": "deprecated"}, 3),
        ({"C": 4, "alpha": 1.0}, 0.25),
    ],
)
def test_the_parameters_of_any_scikit_learn(parameters, alpha):
    assert_allclose(jlr.LogisticRegression(**parameters).fit(X, y).sigma_, alpha / len(y))


def test_sigma_and_c():
    assert jlr.LogisticRegression(C=0.5).fit(X, y).sigma_ == 2 / len(y)
    assert jlr.LogisticRegression(penalty=None).fit(X, y).sigma_ == 0
    assert_allclose(jlr.LogisticRegression(sigma=0.1).fit(X, y).coef_[0], jlr.fit(X, y, sigma=0.1).coef)
    with pytest.raises(ValueError, match="not both"):
        jlr.LogisticRegression(C=1, sigma=1).fit(X, y)
    with pytest.raises(ValueError, match="C must be a positive"):
        jlr.LogisticRegression(C=0).fit(X, y)


def test_data_frames_pipelines_grid_search_and_pickle():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    searches = [
        GridSearchCV(
            make_pipeline(StandardScaler(), model), {"logisticregression__C": [1e-3, 1]}, scoring="roc_auc"
        )
        for model in (jlr.LogisticRegression(), linear_model.LogisticRegression(**TIGHT))
    ]
    labels = pd.Series(LABELS, dtype=pd.CategoricalDtype(["yes", "no"]))
    ours, theirs = (search.fit(frame, labels).cv_results_["mean_test_score"] for search in searches)
    assert_allclose(ours, theirs)
    model = pickle.loads(pickle.dumps(jlr.LogisticRegression().fit(frame, LABELS)))
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert model.coef_.dtype == np.float64
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("fedcba")])


def test_a_tie_predicts_the_positive_class():
    assert jlr.LogisticRegression().fit([[0], [0]], ["a", "b"]).predict([[0]]) == ["b"]


def test_warm_start():
    model = jlr.LogisticRegression(warm_start=True).fit(X, y)
    assert model.n_iter_[0] > 1
    assert model.fit(X, y).n_iter_[0] <= 1


@pytest.mark.parametrize("category", [jlr.ConvergenceWarning, exceptions.ConvergenceWarning])
def test_convergence_warning_belongs_to_both_libraries(category):
    with pytest.warns(category):
        assert jlr.LogisticRegression(max_iter=1).fit(X, y).status_ is jlr.Status.MAX_ITER


def test_a_failed_fit_leaves_the_last_one_whole():
    model = jlr.LogisticRegression().fit(X, LABELS)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :2] * np.nan, y)
    assert np.array_equal(model.predict(X), expected)


def test_offsets_and_jax_arrays():
    model = jlr.LogisticRegression(sigma=0.1).fit(jnp.float32(X), jnp.int32(y), offset=X[:, 0])
    probability = model.predict_proba(jnp.float32(X), offset=X[:, 0])
    assert isinstance(probability, jax.Array)
    expected = jlr.predict_proba(jlr.fit(X, y, sigma=0.1, offset=X[:, 0]), X, offset=X[:, 0])
    assert_allclose(probability[:, 1], expected, atol=1e-5)
