"""Memmaps and sources of chunks reach the optimum of all rows, in few passes and little memory."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jlr
from jlr.engine import thresholds
from jlr.streaming import reservoir
from tests import problems, reference

X, y = problems.unscaled(60_000, 8, np.random.default_rng(0))


class Chunks:
    def __init__(self, *arrays, size=7001):
        self.arrays, self.size, self.n_passes = arrays, size, 0

    def __iter__(self):
        self.n_passes += 1
        for start in range(0, len(self.arrays[1]), self.size):
            yield tuple(array[start : start + self.size] for array in self.arrays)


@pytest.mark.parametrize("make", problems.AWKWARD)
def test_awkward_data(make):
    X, y = make(60_000, 8, np.random.default_rng(1))
    source = Chunks(X, y)
    fit = jlr.fit(source, sigma=1e-5)
    assert fit.converged
    assert reference.gap(fit, X, y, sigma=1e-5) < 1e-6
    assert_allclose(fit.objective, jlr.loss(fit, X, y, sigma=1e-5), rtol=1e-9)
    assert source.n_passes <= 10


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"standardize": True}),
        (2, {"l1_ratio": 1, "bounds": (-0.01, None)}),
        (3, {"fit_intercept": False}),
    ],
)
def test_polished_fits_equal_those_in_memory(n_classes, options):
    rng = np.random.default_rng(0)
    labels = y + (n_classes - 2) * (rng.random(len(y)) < 0.3)
    weight, offset = rng.integers(4, size=len(y)), rng.normal(size=(len(y), 3) if n_classes > 2 else len(y))
    streamed = jlr.fit(Chunks(X, labels, weight, offset), sigma=0.01, tol=0, **options)
    whole = jlr.fit(X, labels, sigma=0.01, tol=0, sample_weight=weight, offset=offset, **options)
    assert_allclose(streamed.coef, whole.coef, rtol=0, atol=1e-8)
    assert_allclose(streamed.intercept, whole.intercept, rtol=0, atol=1e-8)
    assert_array_equal(streamed.coef == 0, whole.coef == 0)


def test_a_path_shares_its_passes():
    source, options = Chunks(sparse.csr_array(X), y), {"l1_ratio": 0.5, "standardize": True}
    streamed, whole = jlr.fit_path(source, sigmas=12, **options), jlr.fit_path(X, y, 12, **options)
    assert_allclose(streamed.sigma, whole.sigma, rtol=1e-9)
    assert_allclose(streamed.objective, whole.objective, rtol=1e-6)
    assert source.n_passes <= 10


def test_more_columns_than_the_sample_can_model(monkeypatch):
    monkeypatch.setattr(reservoir, "_MOST_CELLS", 1)
    X, y = problems.correlated(4000, 150, np.random.default_rng(0))
    assert reference.gap(jlr.fit(Chunks(X, y, size=500), sigma=1e-3), X, y, sigma=1e-3) < 1e-6


def test_a_memmap_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "LARGEST_COPIED_MEMMAP", 0)
    X, y = problems.unscaled(2_000_000, 8, np.random.default_rng(0))
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    on_disk = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = jlr.LogisticRegression(sigma=1e-5).fit(on_disk, y)
    tracemalloc.start()
    fit, peak = jlr.fit(on_disk, y, sigma=1e-5), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < on_disk.nbytes
    assert fit.coef.dtype == np.float32
    assert_array_equal(fit.coef, model.coef_[0])
    assert_allclose(jlr.loss(fit, X, y, sigma=1e-5), jlr.fit(X, y, sigma=1e-5).objective, rtol=1e-5)


def test_data_too_large_for_the_gpu_is_streamed(monkeypatch):
    monkeypatch.setattr(thresholds, "LARGEST_COPIED_MEMMAP", 0)
    monkeypatch.setattr("jlr.api.fits.free_bytes", lambda device: X.nbytes)
    assert_allclose(jlr.fit(X, y).coef, jlr.fit(Chunks(X, y)).coef, rtol=1e-9)


@pytest.mark.parametrize(("n_exceptions", "status"), [(0, jlr.Status.SEPARATED), (1, jlr.Status.CONVERGED)])
def test_one_row_decides_whether_a_level_is_separated(n_exceptions, status):
    level = np.arange(len(y)) % 3 == 0
    labels = np.where(level, 1, y)
    labels[30_003 : 30_003 + n_exceptions] = 0
    columns = np.column_stack([X[:, 1:], level])
    with warnings.catch_warnings(action="ignore", category=jlr.SeparationWarning):
        streamed, whole = jlr.fit(Chunks(columns, labels)), jlr.fit(columns, labels)
    assert streamed.status == whole.status == status
    assert_allclose(streamed.objective, whole.objective, rtol=1e-6)


def test_an_offset_that_classifies_every_row_is_no_separation():
    offset = 6 * y - 3.0
    streamed, whole = jlr.fit(Chunks(X, y, np.ones(len(y)), offset)), jlr.fit(X, y, offset=offset)
    assert streamed.converged
    assert_allclose(streamed.objective, whole.objective, rtol=1e-6)


def test_complete_separation():
    labels = X[:, 0] + X[:, 1] > np.median(X[:, 0] + X[:, 1])
    with pytest.warns(jlr.SeparationWarning):
        fit = jlr.fit(Chunks(X, labels))
    assert_array_equal(jlr.predict_proba(fit, X) > 0.5, labels)


def test_sources_that_cannot_be_fitted():
    spent, bad = iter(Chunks(X, y)), X.copy()
    bad[50_000, 2] = np.nan
    for source, options, message in (
        (iter(Chunks(X, y)), {}, "can be read only once"),
        (lambda: spent, {}, "same rows on every pass"),
        (X, {}, "y is missing"),
        ([[1, 2], [3, 4]], {}, "source of"),
        ([], {}, "no rows"),
        ([(X, y), (X[:, 1:], y)], {}, "starts at row 60000: X has 7 columns"),
        (Chunks(bad, y), {}, "NaN at row 50000, column 2"),
        (Chunks(X, y + 1), {}, "no row has class 0"),
        (Chunks(X, y), {"solver": "gd"}, "needs X in memory"),
        (Chunks(X, y), {"sample_weight": y}, "go in the chunks"),
    ):
        with pytest.raises(ValueError, match=message):
            jlr.fit(source, **options)
