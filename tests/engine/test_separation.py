import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlr
from tests import problems, reference

TINY = np.array([[0.0], [0], [2], [1]]), np.array([1, 1, 0, 0])


def separated_fit(X, y, **options):
    with pytest.warns(jlr.SeparationWarning):
        fit = jlr.fit(X, y, **options)
    assert (fit.status, fit.gap, fit.converged) == (jlr.Status.SEPARATED, np.inf, False)
    assert np.isfinite(fit.coef).all()
    return fit


@pytest.mark.parametrize(
    "options", [{}, {"line_search": "golden"}, {"solver": "lbfgs"}, {"dtype": "float32"}, {"tol": 0}], ids=str
)
def test_complete_separation(options):
    fit = separated_fit(*TINY, **options)
    assert np.array_equal(jlr.predict_proba(fit, TINY[0]) >= 0.5, TINY[1])


@pytest.mark.parametrize("shape", [(30_000, 12), (60, 700)])
def test_noise_free_labels_are_separated(shape):
    X, _ = problems.correlated(*shape)
    y = X[:, :3].sum(axis=1) > 0.5
    assert np.array_equal(jlr.predict_proba(separated_fit(X, y), X) >= 0.5, y)


def test_each_lane_has_its_own_status_under_a_trace(x64):
    path = jax.jit(jlr.fit_path)(*TINY, np.array([0.1, 0.0, 1e-12]))
    assert path.status.tolist() == [jlr.Status.CONVERGED, jlr.Status.SEPARATED, jlr.Status.CONVERGED]


def test_only_unpenalised_columns_can_separate():
    X, y = problems.base()
    X[:, 1] = y + X[:, 1] / 100
    separated_fit(X, y, sigma=0.1, penalty_factor=[1, 0])
    assert jlr.fit(X, y, sigma=0.1, penalty_factor=[0, 1]).converged


def test_rows_without_weight_do_not_prevent_separation():
    separated_fit(np.vstack([TINY[0], [[3]]]), np.append(TINY[1], 1), sample_weight=[1, 1, 1, 1, 0])


def test_an_offset_that_classifies_is_not_separation():
    X, y = problems.base()
    assert jlr.fit(X, y, offset=20 * (2 * y - 1)).converged


@pytest.mark.parametrize("levels", [(0, 1), (1, 0), (3.5, 1e-9)])
def test_quasi_separation(levels):
    X, y = np.repeat(levels, 10)[:, None], np.append(np.arange(10) % 2, np.ones(10))
    assert_allclose(jlr.predict_proba(separated_fit(X, y), X)[[0, -1]], [0.5, 1], atol=1e-6)


@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_a_rare_level_with_one_class_is_quasi_separation(n_rows):
    X, y = problems.correlated(n_rows, 12)
    X[:, 0], X[7:10, 0], y[7:10] = 0, 1, 1
    fit = separated_fit(X, y)
    assert_allclose(fit.coef[1:], jlr.fit(X[X[:, 0] == 0, 1:], y[X[:, 0] == 0]).coef, atol=1e-3)


def test_a_large_but_finite_optimum_is_not_separation():
    x = np.append(np.linspace(-100, 100, 200), [-1e-3, 1e-3])
    X, y = np.column_stack([x, x]), np.append(x[:200] > 0, [1, 0])
    fit = jlr.fit(X, y)
    assert fit.converged
    assert fit.coef.sum() > 10
    assert reference.gap(fit, X, y) < 1e-6
