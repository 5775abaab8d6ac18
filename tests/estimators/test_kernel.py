import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import make_moons
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jlr
from tests import problems

X, y = make_moons(120, noise=0.25, random_state=0)
GAMMA = 1 / (2 * X.var())


@pytest.mark.parametrize(
    ("kernel", "gram"),
    [
        ("rbf", pairwise.rbf_kernel(X, gamma=GAMMA)),
        ("poly", pairwise.polynomial_kernel(X, gamma=GAMMA)),
        ("linear", X @ X.T),
        (pairwise.laplacian_kernel, pairwise.laplacian_kernel(X)),
    ],
    ids=["rbf", "poly", "linear", "callable"],
)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_the_exact_model_meets_the_representer_conditions(kernel, gram, storage):
    model = jlr.KernelLogisticRegression(C=3, kernel=kernel).fit(storage(X), y)
    logits = model.decision_function(storage(X))
    assert model.n_landmarks_ == len(X)
    assert_allclose(logits, 3 * gram @ (y - expit(logits)) + model.intercept_, atol=1e-5)


@pytest.mark.parametrize("k", [2, 4])
def test_landmarks_give_scikit_learns_nystroem_model(k):
    X, y = problems.clustered(2500, 6, k)
    peer = make_pipeline(
        Nystroem(gamma=0.1, n_components=60, random_state=0),
        LogisticRegression(solver="newton-cholesky", tol=1e-12),
    )
    model = jlr.KernelLogisticRegression(gamma=0.1, n_landmarks=60).fit(X, y)
    assert_allclose(model.predict_proba(X), peer.fit(X, y).predict_proba(X), atol=2e-4)


def test_large_data_gets_repeatable_landmarks():
    X, y = make_moons(3000, noise=0.25, random_state=0)
    first, second = (jlr.KernelLogisticRegression().fit(X, y) for _ in range(2))
    assert first.n_landmarks_ == 1000
    assert np.array_equal(first.coef_, second.coef_)
    assert first.score(X, y) > 0.93


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_standardize_equals_a_scaler_even_on_timestamps(storage, kernel):
    raw = X * [100, 1] + [1.7e9, 0.5]
    model = jlr.KernelLogisticRegression(kernel=kernel, standardize=True).fit(storage(raw), y)
    scaled = make_pipeline(StandardScaler(), jlr.KernelLogisticRegression(kernel=kernel)).fit(X, y)
    assert_allclose(model.predict_proba(storage(raw)), scaled.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_landmarks": None}, "exact kernel on 12,000 rows.*n_landmarks='auto'"),
        ({"n_landmarks": 0}, "n_landmarks must be"),
        ({"kernel": "sigmoid"}, "kernel must be"),
        ({"kernel": lambda a, b: -a @ b.T}, "positive semi-definite"),
        ({"kernel": lambda a, b: (a * b).sum()}, "one value a pair of rows"),
        ({"kernel": "poly", "degree": 900}, "NaN or infinity"),
        ({"gamma": -1}, "gamma must not be negative"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jlr.KernelLogisticRegression(**options).fit(np.tile(X, (100, 1)), np.tile(y, 100))


def test_published_figures_of_ex2data1_and_ex2data2(data_folder):
    published = json.loads((data_folder / "tables/published.json").read_text(encoding="utf-8"))

    def read(name):
        frame = pd.read_csv(data_folder / "tables" / f"{name}.csv").to_numpy()
        return published[name], frame[:, :2], frame[:, 2]

    def gradient(params, X, y, **terms):
        coef, intercept = jlr.gradient(params, X, y, **terms)
        return [intercept, *coef[:4]]

    table, X, y = read("ex2data1")
    zero, fit = jlr.Params(np.zeros(2), 0.0), jlr.fit(X, y)
    assert_allclose(gradient(zero, X, y), table["grad_at_zero"], atol=5e-5)
    assert_allclose(
        [jlr.loss(zero, X, y), fit.objective], [table["cost_at_zero"], table["cost_at_optimum"]], atol=5e-4
    )
    assert_allclose(jlr.predict_proba(fit, [[45, 85]]), table["prob_at_45_85"], atol=table["prob_tolerance"])
    assert np.mean((jlr.predict_proba(fit, X) >= 0.5) == y) == table["train_accuracy"]

    table, X, y = read("ex2data2")
    powers = np.column_stack([X[:, 0] ** (i - j) * X[:, 1] ** j for i in range(1, 7) for j in range(i + 1)])
    zero, ones = jlr.Params(np.zeros(27), 0.0), jlr.Params(np.ones(27), 1.0)
    assert_allclose(gradient(zero, powers, y), table["grad_at_zero_first5"], atol=5e-5)
    assert_allclose(jlr.loss(ones, powers, y, sigma=10 / len(y)), table["cost_at_ones_lambda10"], atol=5e-3)
    assert_allclose(
        gradient(ones, powers, y, sigma=10 / len(y)), table["grad_at_ones_lambda10_first5"], atol=5e-5
    )
    assert_allclose(
        jlr.LogisticRegression(C=1).fit(powers, y).score(powers, y),
        table["train_accuracy_lambda1"],
        atol=5e-4,
    )
    assert jlr.KernelLogisticRegression().fit(X, y).score(X, y) > 0.8
