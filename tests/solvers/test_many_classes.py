"""Fits whose classes share one matrix between the columns."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import jlr
from jlr.engine.matrices import Matrix
from tests import reference

N_CLASSES, N_COLUMNS = 40, 14


def embeddings(seed=0, n_rows=400):
    """Classes of uneven sizes, in four clusters."""
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(N_CLASSES), (N_CLASSES * rng.random(n_rows - N_CLASSES) ** 2).astype(int)]
    means = 2 * rng.normal(size=(4, N_COLUMNS))[np.arange(N_CLASSES) % 4] + rng.normal(
        size=(N_CLASSES, N_COLUMNS)
    )
    return means[y] + rng.normal(size=(n_rows, N_COLUMNS)), y


def gap(fit, X, y, sigma, weight=None, fit_intercept=True):
    total = len(y) if weight is None else weight.sum()
    peer = LogisticRegression(
        C=1 / (sigma * total), solver="newton-cholesky", tol=1e-12, fit_intercept=fit_intercept
    )
    peer.fit(X, y, sample_weight=weight)
    least = reference.objective(peer.coef_, peer.intercept_, X, y, sigma, weight)
    return reference.objective(fit.coef, fit.intercept, X, y, sigma, weight) / least - 1


def as_given(X):
    return X


def raw(X):
    return (X + 5) * np.geomspace(0.01, 100, N_COLUMNS)


def with_twins(X):
    return np.column_stack([X, X[:, 0] + 1e-5 * X[:, 1] ** 2, X[:, 2], np.ones(len(X))])


def with_outlier(X):
    return X * np.r_[1e3, np.ones(len(X) - 1)][:, None]


@pytest.mark.parametrize("sigma", [0.1, 1e-4])
@pytest.mark.parametrize("change", [as_given, raw, with_twins, with_outlier])
def test_the_optimum_is_scikit_learns(change, sigma, attempts):
    X, y = embeddings()
    fit = jlr.fit(change(X), y, sigma=sigma)
    assert attempts()[0].matrix == Matrix.KRONECKER or change in (raw, with_outlier)
    assert fit.converged
    assert gap(fit, change(X), y, sigma) < 1e-6


@pytest.mark.parametrize("options", [{"fit_intercept": False}, {"jit": True}, {"device": "all"}])
def test_with_weights(options, attempts, set_threshold):
    set_threshold("POOLED_CLASSES", N_CLASSES)  # since each device pads its rows
    (X, y), weight = embeddings(1), np.random.default_rng(0).lognormal(size=400)
    options = {"device": jax.devices("cpu")} if "device" in options else options
    fit = jlr.fit(X, y, sigma=0.01, sample_weight=weight, **options)
    assert [attempt.matrix for attempt in attempts()] == [Matrix.KRONECKER]
    assert gap(fit, X, y, 0.01, weight, options.get("fit_intercept", True)) < 1e-6


@pytest.mark.parametrize("jit", [False, True])
def test_a_path_with_uneven_penalties_is_optimal(jit, attempts):
    (X, y), factor = embeddings(2), np.geomspace(0.01, 100, N_COLUMNS)
    path = jlr.fit_path(X, y, [1, 0.1, 0.01], penalty_factor=factor, jit=jit)
    assert {attempt.matrix for attempt in attempts()} == {Matrix.KRONECKER}
    for lane, sigma in enumerate([1, 0.1, 0.01]):
        model = jlr.Params(path.coef[lane] * factor**0.5, path.intercept[lane])
        assert gap(model, X / factor**0.5, y, sigma) < 1e-6


def test_a_class_without_weight_leaves_the_others_as_they_were():
    X, y = embeddings(3)
    kept = y < N_CLASSES - 1
    with pytest.warns(jlr.SeparationWarning):
        fit = jlr.fit(X, y, sigma=0.01, sample_weight=1.0 * kept)
    assert gap(jlr.Params(fit.coef[:-1], fit.intercept[:-1]), X[kept], y[kept], 0.01) < 1e-6


def test_a_timestamp_beside_its_twin_gets_fuller_matrices(attempts):
    X, y = embeddings(4)
    X[:, 0] = 1.7e9 + 1e6 * X[:, 0]
    X[:, 1] += X[:, 0]
    fit = jlr.fit(X, y, sigma=0.01)
    assert Matrix.KRONECKER not in {attempt.matrix for attempt in attempts()}
    assert reference.gain_between_twins(fit, X, y, 2, sigma=0.01) < 1e-6


def test_dead_columns_do_not_cost_float32(attempts):
    X, y = embeddings(5)
    X[:, 3] *= 1e-33
    fit = jlr.fit(X, y, sigma=0.01)
    assert [attempt.dtype for attempt in attempts()] == [np.float32]
    assert gap(fit, X, y, 0.01) < 1e-6
