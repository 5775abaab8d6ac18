"""Indicators of many levels are fitted as a sparse X without a matrix, however they are passed."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import jlr
from jlr.engine.plan import plan
from tests import problems, reference

X, y = problems.one_hot(6000, (200, 60, 10))


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float16, sparse.csr_array])
def test_a_ridge_reaches_the_optimum(convert):
    fit = jlr.fit(convert(X), y, sigma=1e-5)
    assert fit.converged
    assert_allclose(fit.objective, jlr.fit(X, y, sigma=1e-5, solver="newton").objective, rtol=1e-6)
    assert reference.violation(fit, X, y, sigma=1e-5) < 1e-3


def test_a_lasso_path_meets_the_optimality_conditions():
    path = jlr.fit_path(X, y, 20, l1_ratio=1)
    assert path.converged.all()
    assert max(reference.violation(fit, X, y, sigma=fit.sigma, l1_ratio=1) for fit in path) < 1e-3


def test_a_bad_cell_is_named():
    holed = X.astype(float)
    holed[4321, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 7"):
        jlr.fit(holed, y, sigma=1e-3)


def test_a_lasso_finds_what_lies_between_two_timestamps():
    rng = np.random.default_rng(1)
    start, duration = 1.7e9 + 3e7 * rng.random(len(y)), 10 * rng.random(len(y))
    labels = rng.random(len(y)) < expit((duration - 5) / 2)
    terms = {"sigma": 1e-3, "l1_ratio": 1}
    fit = jlr.fit(np.column_stack([X, start, start + duration]), labels, **terms)
    # The two coefficients cancel, so the duration is penalised twice.
    plain = jlr.fit(np.column_stack([X, start, duration / 2]), labels, **terms)
    assert_allclose(fit.objective, plain.objective, rtol=1e-6)


def test_a_fit_that_stalls_without_a_matrix_goes_on_with_one(monkeypatch):
    """Rare levels under a ridge of 1e-10 do that, but only in a few lanes of hundreds."""

    def impatient(*problem):
        *earlier, with_matrix = plan(*problem)
        return (*(each._replace(method=replace(each.method, patience=0)) for each in earlier), with_matrix)

    monkeypatch.setattr("jlr.engine.executor.plan", impatient)
    fit = jlr.fit(sparse.csr_array(X), y, sigma=1e-5, dtype=float)
    assert fit.converged
    assert reference.violation(fit, X, y, sigma=1e-5) < 1e-3
