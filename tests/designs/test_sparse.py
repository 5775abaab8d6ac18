"""Sparse X gives what dense X gives, and wide X needs no d x d matrix."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import jlr
from tests import problems, reference

X, y = problems.correlated(300, 9)
X = np.round(X * (abs(X) > 1) * 10)
X[:, 3], X[7] = 0, 0


def with_duplicates(X):
    cells = sparse.csr_array(X)
    return sparse.csr_array(
        (cells.data.repeat(2) / 2, cells.indices.repeat(2), 2 * cells.indptr), shape=X.shape
    )


FORMATS = [
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.coo_array,
    sparse.lil_matrix,
    sparse.dok_array,
    sparse.bsr_array,
    with_duplicates,
    lambda X: sparse.csr_array(X.astype(np.int8)),
    lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    lambda X: BCOO.fromdense(X, nse=X.size),
    BCSR.fromdense,
]


@pytest.mark.parametrize("convert", FORMATS)
def test_every_format_equals_dense(convert, x64, device):
    terms = {"sigma": 0.01, "standardize": True, "sample_weight": np.arange(300) % 4}
    fit, expected = jlr.fit(convert(X), y, **terms), jlr.fit(X, y, **terms)
    assert isinstance(fit.coef, jax.Array) == hasattr(convert(X), "nse")
    assert_allclose(fit.coef, expected.coef, atol=1e-9)
    assert_allclose(jlr.predict_proba(fit, convert(X)), jlr.predict_proba(expected, X), atol=1e-8)
    assert_allclose(jlr.loss(fit, convert(X), y, **terms), expected.objective)
    assert jlr.check_gradient(jlr.Params(np.ones(9) / 9, 1.0), convert(X), y, **terms).ok


def test_the_callers_matrix_is_left_alone():
    cells = with_duplicates(X)
    before = cells.data.copy()
    jlr.fit(cells, y)
    assert np.array_equal(cells.data, before)


def test_sparse_arrays_under_transformations(x64):
    expected = jlr.fit_path(X, y, [0.1, 0.01], standardize=True)
    traced = jax.jit(lambda X: jlr.fit_path(X, y, [0.1, 0.01], standardize=True))(BCOO.fromdense(X))
    mapped = jax.vmap(lambda sigma: jlr.fit(sparse.csr_array(X), y, sigma=sigma, standardize=True))(
        expected.sigma
    )
    for fit in (traced, mapped):
        assert_allclose(fit.coef, expected.coef, atol=1e-7)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_timestamp_among_sparse_columns(standardize):
    X, y = problems.correlated(20_000, 40)
    X = X * (abs(X) > 1.5)
    X[:, 0] = 1.7e9 + 3 * (y + np.random.default_rng(0).normal(size=len(y)))
    fits = [
        jlr.fit(storage(X), y, sigma=1e-3, standardize=standardize)
        for storage in (np.asarray, sparse.csr_array)
    ]
    assert_allclose(fits[1].objective, fits[0].objective, rtol=1e-7)


def test_cross_validation_and_separation():
    searches = [
        jlr.cross_validate(storage(X), y, 5, standardize=True) for storage in (np.asarray, sparse.csr_array)
    ]
    assert_allclose(searches[1].scores, searches[0].scores, rtol=1e-7)
    with pytest.warns(jlr.SeparationWarning):
        jlr.fit(sparse.csr_array(np.column_stack([X, y * (np.arange(300) < 20)])), y)


def test_a_separated_level_is_found_among_thousands_of_columns():
    X = sparse.csr_array(np.pad(np.repeat([[0.0], [1.0]], 10, axis=0), ((0, 0), (0, 2500))))
    with pytest.warns(jlr.SeparationWarning):
        assert jlr.fit(X, np.arange(20) >= 5).status == jlr.Status.SEPARATED


def test_a_matrix_without_cells():
    assert_allclose(jlr.fit(sparse.csr_array((10, 2)), np.arange(10) < 7).intercept, np.log(7 / 3))


@pytest.mark.parametrize("k", [2, 5])
def test_a_matrix_that_could_never_be_dense(k):
    rng = np.random.default_rng(0)
    n, d = 20_000, 300_000  # 48 GB if dense
    words = (d ** rng.random((n, 12))).astype(int)
    X = sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(12), words.ravel())), shape=(n, d))
    y = (X @ rng.normal(size=(d, k)) + 2 * rng.gumbel(size=(n, k))).argmax(axis=1)
    tracemalloc.start()
    fit = jlr.fit(X, y, sigma=10 / n)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    peer = LogisticRegression(C=0.1, solver="newton-cg", tol=1e-8).fit(X, y)
    best = jlr.loss(jlr.Params(peer.coef_.squeeze(), peer.intercept_.squeeze()), X, y, sigma=10 / n)
    assert_allclose(fit.objective, best, rtol=1e-6)


@pytest.mark.parametrize("make", [problems.unscaled, problems.heavy_tailed, problems.shifted])
def test_wide_raw_data_reaches_the_optimum(make):
    X, y = make(100, 3000, np.random.default_rng(0))
    fit, centred = jlr.fit(X, y, sigma=0.01), X - np.median(X, axis=0)
    # The optimum lies in the span of the rows.
    best = reference.minimum(centred @ np.linalg.svd(centred, full_matrices=False)[2].T, y, sigma=0.01)
    assert_allclose(fit.objective, best, rtol=1e-6)
