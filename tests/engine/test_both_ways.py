"""NumPy and the compiled program are each other's test: the same status, and the same optimum."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jlr
from tests import problems, reference

PENALTIES = {
    "smooth": [{"sigma": 0.0}, {"sigma": 0.01}, {"sigma": 0.1, "standardize": True}],
    "proximal": [{"sigma": 0.01, "l1_ratio": 1}, {"sigma": 0.02, "l1_ratio": 0.5}, {"bounds": (-0.2, 0.3)}],
}


def both(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=jlr.SeparationWarning):
        return [function(*arguments, **options, jit=jit) for jit in (False, True)]


def assert_agree(on_numpy, compiled):
    assert_array_equal(on_numpy.status, compiled.status)
    has_optimum = np.asarray(compiled.status != jlr.Status.SEPARATED)
    assert_array_equal(compiled.converged, has_optimum)
    assert_allclose(*(np.asarray(fit.objective)[has_optimum] for fit in (on_numpy, compiled)), rtol=1e-6)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", PENALTIES)
@pytest.mark.parametrize("k", [2, 3])
def test_polished_coefficients(k, kind, storage):
    X, y = problems.correlated()
    X, y = storage(X * (abs(X) > 0.3)), y if k == 2 else problems.with_classes(X, y, k)
    for terms in PENALTIES[kind]:
        for weight in (None, np.random.default_rng(0).lognormal(0, 1, len(y))):
            on_numpy, compiled = both(jlr.fit, X, y, **terms, sample_weight=weight, tol=0)
            assert_agree(on_numpy, compiled)
            assert_allclose(jlr.predict_proba(on_numpy, X), jlr.predict_proba(compiled, X), atol=1e-9)
            if k == 2 or "bounds" not in terms:  # inside bounds, a shift of all classes is free
                assert_allclose(on_numpy.coef, compiled.coef, atol=1e-9)


@pytest.mark.parametrize("n_rows", [300, 20_000])
@pytest.mark.parametrize("make", problems.AWKWARD)
def test_hard_columns(make, n_rows):
    for seed, sigma in enumerate((0.0, 1e-6, 1e-2)):
        rng = np.random.default_rng(seed)
        X, y = make(n_rows, 8, rng)
        terms = {"sigma": sigma, "sample_weight": rng.lognormal(0, seed, n_rows)}
        on_numpy, compiled = both(jlr.fit, X, y, **terms)
        assert_agree(on_numpy, compiled)
        assert not compiled.converged or reference.gap(compiled, X, y, **terms) < 1e-6


@pytest.mark.parametrize(("is_wide", "l1_ratio"), [(True, 0), (True, 1), (False, 0), (False, 1)])
def test_near_twins_without_a_matrix(is_wide, l1_ratio):
    rng = np.random.default_rng(0)
    X, y = problems.with_twins(
        rng.normal(size=(100, 600)) if is_wide else problems.levels(8000, 2100, rng), rng
    )
    terms = {"sigma": 1 / len(y), "l1_ratio": l1_ratio}
    on_numpy, compiled = both(jlr.fit, X, y, **terms)
    assert_agree(on_numpy, compiled)
    assert reference.gain_between_twins(compiled, X, y, 2, **terms) < 1e-6


LARGER = {
    "class blocks": lambda: problems.clustered(3000, 50, 8),
    "one-hot": lambda: problems.one_hot(6000, (200, 60, 10)),
    "wide": lambda: problems.correlated(60, 700),
}


@pytest.mark.parametrize("name", LARGER)
def test_other_models_of_the_hessian(name):
    assert_agree(*both(jlr.fit, *LARGER[name](), sigma=1e-3))


@pytest.mark.parametrize(("n_rows", "l1_ratio"), [(400, 0), (400, 1), (20_000, 0)])
def test_paths_and_folds(n_rows, l1_ratio):
    on_numpy, compiled = both(
        jlr.cross_validate, *problems.correlated(n_rows, 12), 40, cv=3, l1_ratio=l1_ratio
    )
    assert_agree(on_numpy.path, compiled.path)
    assert_allclose(on_numpy.scores, compiled.scores, rtol=1e-4)


def test_many_problems_and_resamples():
    X, y = problems.correlated(600, 4)
    assert_agree(*both(jlr.fit_many, X.reshape(6, 100, 4), y.reshape(6, 100), sigma=0.01))
    assert_agree(*both(jlr.bootstrap, X, y, 50))


def test_chunks():
    X, y = problems.correlated(30_000, 5)
    assert_agree(*both(jlr.fit_path, [(X[:9000], y[:9000]), (X[9000:], y[9000:])], sigmas=[0.1, 0]))


@pytest.mark.parametrize("solver", ["gd", "cg", "bfgs", "lbfgs"])
def test_named_solvers_take_the_same_steps(solver):
    options = {"sigma": 0.1, "solver": solver, "line_search": "golden", "history": True}
    on_numpy, compiled = both(jlr.fit, *problems.base(), **options)
    assert_allclose(on_numpy.history.objective[:3], compiled.history.objective[:3], rtol=1e-5)
    assert_agree(on_numpy, compiled)


def test_estimators_and_tables():
    X, y = problems.correlated()
    on_numpy, compiled = (jlr.LogisticRegression(jit=jit).fit(X, y) for jit in (False, True))
    assert_allclose(on_numpy.coef_, compiled.coef_, atol=1e-9)
    on_numpy, compiled = both(jlr.logit, "y ~ a + b", {"y": y, "a": X[:, 0], "b": X[:, 1]})
    assert_allclose(on_numpy.table, compiled.table, rtol=1e-9)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_offset_that_saturates_every_row(sign):
    X, y = problems.correlated(20_000, 8)
    assert_agree(*both(jlr.fit, X, y, sigma=0.1, offset=sign * 1e3 * (2 * y - 1)))


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_cells_whose_squares_overflow_or_underflow_are_refused(storage, jit):
    X, y = problems.correlated()
    tiny = storage(X * [1, 1e-170, 1, 1, 1, 1])
    for options in ({}, {"sigma": 0.1, "standardize": True}):
        with pytest.raises(ValueError, match="column 1 has no cell above"):
            jlr.fit(tiny, y, **options, jit=jit)
    assert jlr.fit(tiny, y, sigma=0.1, jit=jit).converged
    X, y = problems.correlated(20_000)
    X[7, 2] = 1e200
    with pytest.raises(ValueError, match="too large"):
        jlr.fit(storage(X), y, jit=jit)
