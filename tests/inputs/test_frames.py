"""A frame's columns are known by their names, in pandas and in polars."""

import datetime
from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jlr
from tests import problems, reference

X, Y = problems.correlated(200, 3)
NAMES, SHUFFLED = ("dose", "age", "bmi"), ["bmi", "dose", "age"]
FACTOR = np.array([0.0, 1, 30])
ESTIMATORS = [jlr.LogisticRegression, jlr.LogisticRegressionCV, jlr.KernelLogisticRegression]


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def make(request):
    return request.param


@pytest.fixture
def frame(make):
    return make(dict(zip(NAMES, X.T, strict=True)))


def by_name(values):
    return pd.Series(values, NAMES)[["age", "bmi", "dose"]]


@pytest.mark.parametrize(
    "fitted",
    [
        jlr.fit,
        partial(jlr.fit_path, sigmas=[1, 0.1]),
        partial(jlr.fit_many, sigma=[1, 0.1]),
        partial(jlr.fit_to_norm, max_norm=0.5),
        partial(jlr.bootstrap, n_resamples=2),
        lambda X, y: jlr.cross_validate(X, y, [1, 0.1], cv=2).best,
        lambda X, y: jlr.fit([(X[:90], y[:90]), (X[90:], y[90:])]),
    ],
)
def test_every_fit_knows_its_columns(fitted, frame):
    model = fitted(frame, Y)
    assert model.feature_names == NAMES
    expected = expit(model.coef @ X.T + model.intercept[..., None])
    assert_allclose(jlr.predict_proba(model, frame[SHUFFLED]), expected)
    assert_allclose(jlr.predict_proba(model, X), expected)


def test_names_outlast_transformations_and_files(frame, x64, tmp_path):
    for function in (jlr.fit, partial(jlr.bootstrap, n_resamples=2)):
        assert jax.eval_shape(lambda sigma, f=function: f(frame, Y, sigma=sigma), 0.1).feature_names == NAMES
    model = jlr.fit(frame, Y)
    assert_allclose(jax.jit(lambda fit: jlr.loss(fit, frame[SHUFFLED], Y))(model), model.objective)
    jlr.save(model, tmp_path / "model.jlr")
    assert jlr.load(tmp_path / "model.jlr").feature_names == NAMES


def test_losses_and_gradients_follow_the_models_order(frame):
    model, options = jlr.fit(frame, Y), {"sigma": 0.1, "penalty_factor": by_name(FACTOR)}
    shuffled, plain = (model, frame[SHUFFLED], Y), {"sigma": 0.1, "penalty_factor": FACTOR}
    assert_allclose(jlr.loss(*shuffled, **options), reference.objective(*model.params, X, Y, **plain))
    expected = jlr.analytic_gradient(model, X, Y, **plain).coef
    for gradient in (jlr.gradient, jlr.analytic_gradient):
        assert_allclose(gradient(*shuffled, **options).coef, expected)
    assert_allclose(jlr.check_gradient(*shuffled, **options).analytic.coef, expected)
    with pytest.raises(ValueError, match="penalty_factor could follow either"):
        jlr.loss(*shuffled, **plain)


def test_options_that_name_columns(frame):
    upper = np.array([np.inf, -0.7, np.inf])
    expected = jlr.fit(X, Y, sigma=0.1, penalty_factor=FACTOR, bounds=(None, upper)).coef
    options = {"sigma": 0.1, "penalty_factor": by_name(FACTOR), "bounds": (None, by_name(upper))}
    assert_allclose(jlr.fit(frame, Y, **options).coef, expected)
    assert_allclose(jlr.LogisticRegression(**options).fit(frame, Y).coef_[0], expected)
    model = jlr.fit(frame, Y)
    assert_allclose(jlr.fit(frame[SHUFFLED], Y, init=model, max_iter=0).coef, model.coef[[2, 0, 1]])


def test_chunks_and_stacks_in_different_orders(frame):
    chunks = [(frame[:90], Y[:90]), (frame[90:][SHUFFLED], Y[90:])]
    model = jlr.fit(chunks, sigma=0.1, penalty_factor=by_name(FACTOR))
    assert reference.gap(model, X, Y, sigma=0.1, penalty_factor=FACTOR) < 1e-6
    assert_array_equal(*jlr.fit_many([frame, frame[SHUFFLED]], Y).coef)
    with pytest.raises(ValueError, match=r"row 90: .* lacks 'bmi'"):
        jlr.fit([chunks[0], (frame[90:][["age", "dose"]], Y[90:])])


def test_other_columns_are_refused(frame, make):
    other = make(dict(zip(("dose", "age", "weight"), X.T, strict=True)))
    model = jlr.fit(frame, Y)
    with pytest.raises(ValueError, match="lacks 'bmi', and also has 'weight'"):
        jlr.predict_proba(model, other)
    with pytest.raises(ValueError, match="init must name the columns of X"):
        jlr.fit(other, Y, init=model)


def test_numbered_and_repeated_names():
    numbered, twins = pd.DataFrame(X), pd.DataFrame(X, columns=["a", "a", "b"])
    model = jlr.fit(numbered, Y)
    expected = jlr.predict_proba(model, X)
    assert_allclose(jlr.predict_proba(model, numbered[[2, 0, 1]]), expected)
    assert_allclose(jlr.predict_proba(model, twins), expected)
    assert_allclose(jlr.predict_proba(jlr.fit(twins, Y), numbered), expected)
    with pytest.raises(ValueError, match="several are named 'a'"):
        jlr.predict_proba(jlr.fit(twins, Y), twins.iloc[:, ::-1])


SITE = np.arange(200) % 3


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"age": X[:, 0], "site": pd.Categorical(SITE)}),
        pd.DataFrame({"age": X[:, 0], "site": pd.Categorical(np.array(list("abc"))[SITE])}),
        pl.DataFrame({"age": X[:, 0], "site": pl.Series(SITE.astype(str), dtype=pl.Categorical)}),
        pl.DataFrame({"age": X[:, 0], "site": pl.Series(SITE.astype(str), dtype=pl.Enum(list("012")))}),
    ],
)
def test_a_categorical_is_no_quantity(frame):
    calls = [jlr.fit, jlr.bootstrap, partial(jlr.fit_many, sigma=[1, 2]), lambda *chunk: jlr.fit([chunk])]
    calls += [partial(jlr.loss, jlr.Params([0, 0], 0)), *(estimator().fit for estimator in ESTIMATORS)]
    for call in calls:
        with pytest.raises(ValueError, match=r"'site' .* 3 levels.* OneHotEncoder.* jlr\.logit"):
            call(frame, Y)


def test_an_estimator_refuses_numbered_columns_in_another_order():
    model = jlr.LogisticRegression().fit(pd.DataFrame(X), Y)
    assert_allclose(model.predict_proba(pd.DataFrame(X, columns=[1, 2, 3])), model.predict_proba(X))
    with pytest.raises(ValueError, match="another order"):
        model.predict_proba(pd.DataFrame(X)[[2, 0, 1]])


def test_ordered_and_two_level_categoricals_are_numbers():
    frame = pd.DataFrame({"grade": pd.Categorical(SITE, ordered=True), "sex": pd.Categorical(SITE % 2)})
    assert_allclose(jlr.predict_proba(jlr.Params([1, 2], 0), frame), expit(SITE + 2 * (SITE % 2)))


@pytest.mark.parametrize("call", [jlr.fit, jlr.LogisticRegression().fit])
def test_columns_that_hold_no_numbers(make, call):
    with pytest.raises(ValueError, match="column 'city'"):
        call(make({"age": [1.0, 2.0], "city": ["Oslo", "Rome"]}), [0, 1])
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        call(make({"age": [1.0, 2.0], "visits": [3, None]}), [0, 1])
    with pytest.raises(ValueError, match="dates"):
        call(pl.DataFrame({"age": [1.0, 2.0], "day": [datetime.date(2020, 1, 1)] * 2}), [0, 1])


def test_mixed_types_keep_their_digits(make):
    frame = make({"small": np.float32([0.5]), "id": [2**24 + 1], "flag": [True]})
    assert jlr.predict_proba(jlr.Params([2, 1, 1], -(2**24) - 3), frame) == 0.5
