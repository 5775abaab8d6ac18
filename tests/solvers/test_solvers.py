"""The solvers, their statuses and their histories."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import jlr
from tests import problems, reference

X, y = problems.correlated()
IRIS = tuple(part[:100] for part in load_iris(return_X_y=True))
TEXTBOOK = {"solver": "gd", "fit_intercept": False}
NAMED = ["auto", "gd", "cg", "bfgs", "lbfgs", "newton"]


@pytest.mark.filterwarnings("ignore::jlr.ConvergenceWarning", "ignore::jlr.SeparationWarning")
@pytest.mark.parametrize(
    ("steps", "coef", "loss"),
    [
        (1, [0.06176, -0.04369, 0.18580, 0.07172], 0.6116),
        (2, [-0.03859, -0.13186, 0.19434, 0.08229], 0.5374),
        (10, [-0.16167, -0.55038, 0.81281, 0.34592], 0.2210),
        (100, [-1.1045, -3.6599, 5.5728, 2.5781], 0.000315),
    ],
)
def test_textbook_run(steps, coef, loss):
    fit = jlr.fit(*IRIS, max_iter=steps, **TEXTBOOK)
    assert fit.n_iter == steps
    assert_allclose(fit.coef, coef, atol=1e-3)
    assert_allclose(fit.objective, loss, rtol=2e-3)


def test_textbook_weights_grow_without_end_until_penalised():
    with pytest.warns(jlr.SeparationWarning):
        fits = [jlr.fit(*IRIS, max_iter=steps, **TEXTBOOK) for steps in (100, 600, 2000)]
    assert [fit.n_iter for fit in fits] == [100, 600, 2000]
    assert all(fit.status == jlr.Status.SEPARATED and fit.gap == np.inf for fit in fits)
    assert np.all(np.diff([np.linalg.norm(fit.coef) for fit in fits]) > 10)
    assert np.array_equal(jlr.predict_proba(fits[0], IRIS[0]) >= 0.5, IRIS[1])

    path = jlr.fit_path(*IRIS, [0.1, 1.0], line_search="golden", **TEXTBOOK)
    assert path.converged.all()
    assert np.abs(path.coef).max() < 1.5
    assert_allclose(path.coef[0], jlr.fit(*IRIS, sigma=0.1, **TEXTBOOK).coef, atol=1e-4)


@pytest.mark.parametrize("line_search", ["wolfe", "golden"])
@pytest.mark.parametrize("solver", NAMED)
def test_every_solver_descends_to_the_optimum(solver, line_search):
    path = jlr.fit_path(X, y, [0.3, 1e-3], solver=solver, line_search=line_search, history=True)
    assert path.history.objective.shape == (2, path.n_iter.max())
    for fit in path:
        assert fit.converged
        assert reference.gap(fit, X, y, sigma=fit.sigma) < 1e-6
        objective, gradient_norm, step = (column[: fit.n_iter] for column in fit.history[:3])
        assert np.all(np.diff(objective) < 1e-15)
        assert np.all(step > 0)
        assert np.isnan(fit.history.objective[fit.n_iter :]).all()
        assert_allclose(objective[-1], fit.objective)
        gradient = np.append(*jlr.analytic_gradient(fit, X, y, sigma=fit.sigma))
        assert_allclose(gradient_norm[-1], np.linalg.norm(gradient), atol=1e-12)


def test_history_reports_the_gradient_of_the_callers_columns():
    with pytest.warns(jlr.ConvergenceWarning):
        fit = jlr.fit(X + 50, y, max_iter=2, history=True)
    assert_allclose(fit.history.gradient_norm[-1], np.linalg.norm(np.append(*jlr.gradient(fit, X + 50, y))))


@pytest.mark.parametrize("solver", ["auto", "cg", "bfgs", "lbfgs", "newton"])
def test_iterations_do_not_depend_on_the_columns_scales(solver):
    plain, raw = (jlr.fit(columns, y, solver=solver) for columns in (X, X * np.logspace(-6, 6, 6) + 1))
    assert plain.n_iter == raw.n_iter
    assert_allclose(raw.objective, plain.objective, rtol=1e-9)


@pytest.mark.parametrize("optimiser", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_optax_optimisers_stop_by_the_same_rule(optimiser):
    fit = jlr.fit(X, y, sigma=0.01, solver=optimiser)
    assert fit.converged
    assert reference.gap(fit, X, y, sigma=0.01) < 1e-6


def test_optax_takes_its_own_steps():
    with pytest.warns(jlr.ConvergenceWarning, match="max_iter"):
        path = jlr.fit_path(X + 3, y, [0.1, 1.0], solver=optax.sgd(0.01), max_iter=3)
    params = jlr.Params(np.zeros(6), 0.0)
    for _ in range(3):
        params = jlr.Params(
            *(p - 0.01 * g for p, g in zip(params, jlr.gradient(params, X + 3, y, sigma=0.1), strict=True))
        )
    assert_allclose(path.coef[0], params.coef, rtol=1e-12)


def test_a_diverging_optimiser_ends_finite_and_unconverged():
    with pytest.warns(jlr.ConvergenceWarning):
        fit = jlr.fit(X, y, sigma=1.0, solver=optax.sgd(100.0))
    assert np.isfinite(fit.coef).all()
    assert fit.status == jlr.Status.DIVERGED


def test_gradient_descent_does_not_claim_an_optimum_that_scaling_hides():
    X, y = problems.base()
    with pytest.warns(jlr.ConvergenceWarning):
        fit = jlr.fit(X * [1, 1e-6], y, solver="gd")
    assert fit.status == jlr.Status.STALLED
    assert fit.gap > 0.1


@pytest.mark.parametrize("max_iter", [0, 1, 2])
def test_max_iter_reports_the_gap_where_it_stopped(max_iter):
    with pytest.warns(jlr.ConvergenceWarning, match="max_iter") as caught:
        fit = jlr.fit(X, y, max_iter=max_iter)
    assert caught[0].filename == __file__
    assert (fit.status, fit.n_iter) == (jlr.Status.MAX_ITER, max_iter)
    assert 0.5 < fit.gap / reference.gap(fit, X, y) < 2


def test_a_tolerance_beyond_the_precision_stalls():
    with pytest.warns(jlr.ConvergenceWarning, match="stalled"):
        fit = jlr.fit(X, y, tol=1e-25, dtype="float32")
    assert fit.status == jlr.Status.STALLED
    assert reference.gap(fit, X, y) < 1e-9


def test_a_start_at_the_optimum_ends_at_once_and_a_wild_one_does_no_harm():
    best = jlr.fit(X + 100, y, sigma=0.01)
    assert jlr.fit(X + 100, y, sigma=0.01, init=best).n_iter <= 1
    wild = jlr.fit(X + 100, y, sigma=0.01, init=jlr.Params(np.full(6, 1e6), -3.0))
    assert_allclose(wild.objective, best.objective, rtol=1e-9)


@pytest.mark.parametrize("size", [30.0, 1000.0])
def test_offsets_that_saturate_every_row(size):
    offset = size * np.where(np.arange(len(y)) % 2, 1, -1)
    fit = jlr.fit(X, y, sigma=1e-3, offset=offset)
    assert reference.gap(fit, X, y, sigma=1e-3, offset=offset) < 1e-6
