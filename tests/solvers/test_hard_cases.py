"""Inputs that other libraries get silently wrong, at default settings."""

import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import jlr
from tests import problems, reference

X, y = problems.base()


def test_base_fit():
    fit = jlr.fit(X, y)
    assert_allclose([fit.intercept, *fit.coef], [-0.0593, 1.17912, 2.35124], atol=5e-5)
    assert_allclose(fit.objective, 0.402691, atol=1e-6)


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    "columns",
    [X * [1e7, 1] + [1.7e9, 0], X * [1, 1e-6], X * [1e-60, 1e60], X + np.array([1.7e9, 0])],
    ids=["timestamp", "tiny", "beyond float32", "narrow timestamp"],
)
def test_scales_and_shifts_change_nothing(columns, copies):
    fit = jlr.fit(np.tile(columns, (copies, 1)), np.tile(y, copies))
    assert_allclose(reference.objective(*fit.params, columns, y), 0.402691, atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_large_mean_in_float32(convert, dtype):
    columns = (X * [0.01, 1] + [100, 0]).astype("float32")
    fit = jlr.fit(convert(columns), y, dtype=dtype)
    assert fit.coef.dtype == np.float32
    assert_allclose(reference.objective(*fit.params, columns, y), 0.4027, atol=5e-5)


def test_raw_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_allclose(jlr.LogisticRegression().fit(X, y).coef_, peer.coef_, atol=1e-5)


def test_the_intercept_is_not_penalised():
    X = np.random.default_rng(0).random((10, 4))
    assert_allclose(
        jlr.LogisticRegression(C=1e-7).fit(X, np.arange(10) < 7).intercept_, np.log(7 / 3), atol=1e-5
    )


def test_extreme_value():
    model = jlr.LogisticRegression().fit([[0], [1e100]], [0, 1])
    assert model.status_ == jlr.Status.CONVERGED
    assert_allclose(model.predict_proba([[0], [1e100]]), np.eye(2), atol=1e-100)


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize("sentinel", [1e9, 9.97e36, 1e99])
def test_a_sentinel_does_not_hide_its_column(sentinel, copies):
    columns, labels = np.vstack([np.tile(X, (copies, 1)), [0, sentinel]]), np.append(np.tile(y, copies), 1)
    assert_allclose(jlr.fit(columns, labels).coef, [1.17912, 2.35124], atol=1e-3)


def test_heavy_weights():
    weight = np.where(np.arange(500) < 5, 1000, 1)
    model = jlr.LogisticRegression().fit(X, y, sample_weight=weight)
    assert_allclose([*model.intercept_, *model.coef_[0]], [-0.486, 2.970, 12.518], atol=1e-3)
    assert_allclose(
        jlr.LogisticRegression().fit(X.repeat(weight, axis=0), y.repeat(weight)).coef_, model.coef_
    )


def test_offset():
    fit = jlr.fit(np.ones((10, 1)), np.arange(10) < 7, offset=np.full(10, 2))
    assert_allclose([fit.intercept, *fit.coef], [-1.1527, 0], atol=1e-4)


def test_fractional_targets():
    fit = jlr.fit([[0], [1]], [0.2, 0.9])
    assert_allclose([fit.intercept, *fit.coef], [-1.3863, 3.5835], atol=1e-4)


def test_two_by_two_table():
    fit = jlr.fit([[0], [0], [1], [1]], [1, 0, 1, 0], sample_weight=[10, 20, 30, 40])
    assert_allclose(fit.coef, 0.4055, atol=1e-4)


def test_dummy_trap_and_duplicates_fit_with_moderate_coefficients():
    indicators = np.eye(3)[np.arange(500) % 3]
    fit = jlr.fit(np.column_stack([X, indicators, X[:, 0]]), y)
    assert_allclose(fit.objective, jlr.fit(np.column_stack([X, indicators[:, :2]]), y).objective, rtol=1e-10)
    assert np.abs(fit.coef).max() < 3
    assert_allclose(fit.coef[0], fit.coef[-1], atol=1e-4)


@pytest.mark.parametrize("difference", [1e-4, 1e-5, 1e-6])
def test_nearly_collinear_columns_give_up_their_difference(difference):
    fit = jlr.fit(np.column_stack([X[:, 0], X[:, 0] + difference * X[:, 1]]), y)
    assert_allclose(fit.objective, 0.402691, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_raw_powers_of_a_column(dtype):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (500, 1))
    powers, labels = (x ** np.arange(1, 8)).astype(dtype), rng.logistic(size=500) < 3 * np.sin(x[:, 0])
    fit = jlr.fit(powers, labels, sigma=0.002)
    assert reference.gap(fit, powers, labels.astype(float), sigma=0.002) < 1e-6


def test_collinearity_beyond_a_matrixs_precision_is_solved_or_not_called_converged():
    columns = np.column_stack([X[:, 0], X[:, 0] + 1e-10 * X[:, 1]])
    fit = jlr.fit(columns, y)
    assert fit.converged
    assert_allclose(fit.objective, reference.minimum(X, y), rtol=1e-6)
    with pytest.warns(jlr.ConvergenceWarning, match="collinear"):
        assert jlr.fit(columns, y, solver="newton").status == jlr.Status.STALLED


@pytest.mark.parametrize("name", ["saheart_esl_4_2", "ucla_admissions", "ex2data1", "watermelon3a"])
def test_published_tables(name, data_folder):
    table = json.loads((data_folder / "tables/published.json").read_text(encoding="utf-8"))[name]
    frame = pd.read_csv(data_folder / "tables" / table["file"])
    terms = [term.partition("=") for term in table["terms"][1:]]
    columns = [frame[column].astype(str) == level if level else frame[column] for column, _, level in terms]
    fit = jlr.fit(pd.concat(columns, axis=1), frame[table["target"]])
    assert_allclose([fit.intercept, *fit.coef], table["coef"], atol=6e-4 if name == "ex2data1" else 1e-5)


@pytest.mark.parametrize("name", ["flights", "a9a", "ijcnn1", "leukemia"])
def test_real_sets_reach_the_optimum(name, data_folder):
    stored = np.load(data_folder / "bench" / f"{name}.npz")
    X, y = stored["X"].astype(float), stored["y"]
    fit = jlr.fit(X, y, sigma=1 / len(y))
    # The optimum lies in the span of the rows, which is the smaller problem for wide data.
    span = X @ np.linalg.qr(X.T)[0] if X.shape[1] > len(X) else X
    best = reference.minimum(span, y, sigma=1 / len(y))
    assert reference.objective(*fit.params, X, y, 1 / len(y)) / best - 1 < 1e-6
