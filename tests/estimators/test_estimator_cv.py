"""`LogisticRegressionCV`, and whole scikit-learn programs with their import line changed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context, linear_model, metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import jlr
from tests import problems

X, y = problems.correlated(240, 6)
LABELS = {
    2: np.array(["no", "yes"])[y.astype(int)],
    3: np.array(list("abc"))[problems.with_classes(X, y, 3).astype(int)],
}
WEIGHT = 1.0 + np.arange(240) % 3
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12}
SAGA = {"solver": "saga", "tol": 1e-10, "max_iter": 10**5, "random_state": 0}

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn is renaming Cs


@pytest.mark.parametrize("k", LABELS)
@pytest.mark.parametrize(
    ("options", "weight"),
    [
        ({}, None),
        ({"class_weight": "balanced", "scoring": "accuracy"}, WEIGHT),
        ({"cv": ShuffleSplit(3, test_size=0.3, random_state=0), "scoring": "matthews_corrcoef"}, WEIGHT),
        ({"scoring": make_scorer(cohen_kappa_score), "fit_intercept": False}, None),
        ({"refit": False}, None),
        ({"l1_ratios": (0.2, 1.0), "Cs": [0.1, 1.0], "cv": 3, **SAGA}, None),
    ],
    ids=["default", "weights", "splitter", "scorer", "no refit", "elastic net"],
)
def test_same_search_as_scikit_learn(k, options, weight):
    options = {
        "Cs": 10,
        "l1_ratios": (0.0,),
        "scoring": "neg_log_loss",
        "use_legacy_attributes": False,
        **TIGHT,
        **options,
    }
    ours, theirs = (
        library.LogisticRegressionCV(**options).fit(X, LABELS[k], sample_weight=weight)
        for library in (jlr, linear_model)
    )
    for name in ("Cs_", "C_", "l1_ratio_", "scores_", "coefs_paths_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5, strict=True, err_msg=name)
    assert ours.n_iter_.shape == theirs.n_iter_.shape


def test_sigmas_groups_and_sparse_input():
    groups = np.arange(240) // 10
    model = jlr.LogisticRegressionCV(sigmas=10, l1_ratios=(0, 1), cv=GroupKFold(3), standardize=True)
    model.fit(sparse.csr_array(X), y, groups=groups)
    search = jlr.cross_validate(X, y, 10, cv=GroupKFold(3), groups=groups, l1_ratio=1, standardize=True)
    assert_allclose(model.sigmas_[1], search.sigmas)
    assert_allclose(model.scores_[:, 1], search.scores, rtol=1e-6)
    assert model.score(X, y) == np.mean(model.predict(X) == y)
    with pytest.raises(ValueError, match="not both"):
        jlr.LogisticRegressionCV(Cs=3, sigmas=3).fit(X, y)


def grid_search(make, X, y):
    pipeline = make_pipeline(MaxAbsScaler(), make(**TIGHT))
    return (
        GridSearchCV(pipeline, {"logisticregression__C": [0.1, 10]}, cv=2, n_jobs=2)
        .fit(X, y)
        .predict_proba(X)
    )


PROGRAMS = {
    "grid search": grid_search,
    "calibration": lambda make, X, y: CalibratedClassifierCV(make(**TIGHT), cv=3).fit(X, y).predict_proba(X),
    "selection": lambda make, X, y: SelectFromModel(make(C=0.05, l1_ratio=1, **SAGA)).fit(X, y).get_support(),
    "elimination": lambda make, X, y: RFE(make(**TIGHT), n_features_to_select=4).fit(X, y).ranking_,
    "one against the rest": lambda make, X, y: OneVsRestClassifier(make(**TIGHT)).fit(X, y).predict_proba(X),
    "held out": lambda make, X, y: cross_val_predict(make(**TIGHT), X, y, method="predict_log_proba"),
    "sparsify": lambda make, X, y: make(**TIGHT).fit(X, y).sparsify().decision_function(X),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_scikit_learn_program_gives_the_same_result(name):
    ours, theirs = (
        PROGRAMS[name](library.LogisticRegression, X, LABELS[3]) for library in (jlr, linear_model)
    )
    assert_allclose(ours, theirs, atol=1e-5)


def test_alpha_is_one_over_c():
    assert jlr.LogisticRegression(alpha=4).fit(X, y).sigma_ == jlr.LogisticRegression(C=0.25).fit(X, y).sigma_
    assert_allclose(jlr.LogisticRegressionCV(alphas=[4, 2]).fit(X, y).Cs_, [0.25, 0.5])


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1"])
@pytest.mark.parametrize("labels", [y + 1, LABELS[2], LABELS[3]], ids=["1 and 2", "text", "three"])
def test_score_is_the_score_that_was_tuned(scoring, labels):
    model = jlr.LogisticRegressionCV(Cs=[1.0], cv=2, scoring=scoring).fit(X, labels)
    truth, probability = labels[:, None] == model.classes_, model.predict_proba(X)
    if scoring == "f1":
        probability = model.predict(X)[:, None] == model.classes_
    if len(model.classes_) == 2:
        truth, probability = truth[:, 1], probability[:, 1]
    keywords = {"average": "macro"} if truth.ndim > 1 else {}
    expected = getattr(metrics, f"{scoring}_score")(truth, probability, sample_weight=WEIGHT, **keywords)
    assert_allclose(model.score(X, labels, WEIGHT), expected)


@pytest.mark.parametrize("model", [jlr.LogisticRegression(), jlr.LogisticRegressionCV(Cs=[1.0], cv=2)])
def test_a_warning_that_is_raised_leaves_the_previous_fit(model):
    before = dict(vars(model.fit(X, y).set_params(max_iter=1)))
    with pytest.raises(jlr.ConvergenceWarning):
        model.fit(X, 1 - y)
    assert all(getattr(model, name) is value for name, value in before.items())


@pytest.mark.parametrize(
    "parameters",
    [
        linear_model.LogisticRegressionCV(Cs=[0.1, 0.5]).get_params(),
        {"Cs": [0.1, 0.5], "l1_ratios": "warn", "scoring": None, "use_legacy_attributes": "warn"},
        {"Cs": [0.1, 0.5], "alphas": 10, "scoring": "warn", "use_legacy_attributes": "deprecated"},
        {"Cs": "deprecated", "alphas": [10, 2], "scoring": "warn", "cv": None},
    ],
)
def test_the_parameters_of_any_scikit_learn(parameters):
    model = jlr.LogisticRegressionCV(**parameters).fit(X, y)
    assert_allclose(
        model.scores_, jlr.LogisticRegressionCV(Cs=[0.1, 0.5], scoring="accuracy").fit(X, y).scores_
    )
    assert model.Cs_.tolist() == [0.1, 0.5]
    assert model.score(X, y) == np.mean(model.predict(X) == y)


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def profit(y, predicted, price):
    return np.mean(price * (y == predicted))


def test_metadata_is_routed_as_by_scikit_learn(routing):
    metadata = {"site": np.arange(240) % 6, "sample_weight": WEIGHT, "price": np.arange(240.0)}

    def searched(make, **options):
        scorer = make_scorer(profit).set_score_request(price=True)
        cv = GroupKFold(3).set_split_request(groups="site")
        model = make(Cs=[0.01, 1], cv=cv, scoring=scorer, l1_ratios=(0,), **options)
        return make_pipeline(MaxAbsScaler(), model.set_fit_request(sample_weight=True)).fit(X, y, **metadata)

    ours = searched(jlr.LogisticRegressionCV)
    theirs = searched(linear_model.LogisticRegressionCV, use_legacy_attributes=False, **TIGHT)
    assert_allclose(ours[-1].scores_, theirs[-1].scores_)
    assert_allclose(ours[-1].coef_, theirs[-1].coef_, atol=1e-5)
    assert ours.score(X, y, price=WEIGHT) == profit(y, ours.predict(X), WEIGHT)


def test_groups_reach_the_splitters_that_request_them(routing):
    groups = np.arange(240) // 20
    for inner, own in [(GroupKFold(3), {"groups": groups}), (KFold(3), {}), (3, {})]:
        model = jlr.LogisticRegressionCV(Cs=[0.01, 1], cv=inner)
        search = GridSearchCV(model, {"standardize": [False]}, cv=GroupKFold(2), error_score="raise")
        found = search.fit(X, y, groups=groups).best_estimator_.scores_
        with config_context(enable_metadata_routing=False):
            assert_allclose(found, model.fit(X, y, **own).scores_)


def test_weights_count_in_a_named_score_under_routing(routing):
    model = jlr.LogisticRegressionCV(Cs=[0.01, 1], cv=3).set_fit_request(sample_weight=True, groups=True)
    metadata = {"sample_weight": WEIGHT, "groups": np.arange(240) // 20}
    found = make_pipeline(model).fit(X, y, **metadata)[-1].scores_
    with config_context(enable_metadata_routing=False):
        assert_allclose(found, model.fit(X, y, **metadata).scores_)
        with pytest.raises(ValueError, match="no parameter 'price'"):
            model.fit(X, y, price=WEIGHT)
