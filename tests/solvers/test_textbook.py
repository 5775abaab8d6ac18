"""`precondition=False` against the formulas of Nocedal and Wright, and what a history records."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jlr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 6)) * [1, 2, 3, 0.5, 1, 5] + 1
y = (X[:, 0] - X[:, 1] > RNG.logistic(size=200)).astype(float)
ONES = np.c_[X, np.ones(200)]


def gradient(theta):
    return (1 / (1 + np.exp(-ONES @ theta)) - y) @ ONES / 200 + 0.01 * np.append(theta[:-1], 0)


def updated(inverse, s, change):
    left = np.eye(7) - np.outer(s, change) / (s @ change)
    return left @ inverse @ left.T + np.outer(s, s) / (s @ change)


def direction(solver, thetas, last):
    gradients = [gradient(theta) for theta in thetas]
    if len(thetas) == 1:
        return -gradients[0]
    pairs = list(zip(np.diff(thetas, axis=0), np.diff(gradients, axis=0), strict=True))
    s, change = pairs[-1]
    if solver == "cg":
        return -gradients[-1] + max(0, gradients[-1] @ change / (gradients[-2] @ gradients[-2])) * last
    inverse = np.eye(7) * (1 if solver == "bfgs" else s @ change / (change @ change))
    for pair in pairs if solver == "bfgs" else pairs[-10:]:
        inverse = updated(inverse, *pair)
    return -inverse @ gradients[-1]


@pytest.mark.parametrize(
    ("solver", "jit"), [("cg", False), ("bfgs", False), ("lbfgs", False), ("lbfgs", True)]
)
def test_the_iterates_are_the_textbooks(solver, jit):
    fit = jlr.fit(X, y, sigma=0.01, solver=solver, precondition=False, history=True, tol=1e-13, jit=jit)
    assert fit.converged
    thetas, last = [np.zeros(7)], None
    for step in fit.history.step[:13]:
        last = direction(solver, thetas, last)
        thetas.append(thetas[-1] + step * last)
    assert_allclose(np.column_stack(fit.history.params)[:13], thetas[1:], atol=1e-7)


def test_a_history_holds_iterates_in_the_callers_units_and_counts_evaluations(tmp_path):
    raw = X + 1e4
    path = jlr.fit_path(raw, y, [1, 0.01], history=True)
    history = path[1].history
    n_iter = path.n_iter[1]
    iterates = type(history.params)(*(part[:n_iter] for part in history.params))
    assert_allclose(jlr.loss(iterates, raw, y, sigma=0.01), history.objective[:n_iter], rtol=1e-10)
    assert (np.diff(history.n_evaluations[:n_iter]) >= 1).all()
    golden = jlr.fit(raw, y, sigma=0.01, history=True, line_search="golden")
    assert golden.history.n_evaluations[1] > 2 * history.n_evaluations[1]
    jlr.save(path, tmp_path / "path.jlr")
    assert_allclose(jlr.load(tmp_path / "path.jlr").history.params.coef, path.history.params.coef)


@pytest.mark.parametrize("sigma", [0.0, 1.0])  # it oscillates, or it overflows
def test_a_diverging_optimiser_is_named(sigma):
    with pytest.warns(jlr.ConvergenceWarning, match="diverged"):
        assert jlr.fit(X, y, sigma=sigma, solver=optax.sgd(1e3)).status == jlr.Status.DIVERGED
