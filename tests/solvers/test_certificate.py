"""The certificate, against the true gap by an independent solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jlr
from jlr.solvers.certificate import certified_decrease, jitter_hides_curvature
from jlr.solvers.hessians.cholesky import Cholesky
from jlr.solvers.hessians.diagonal import Diagonal
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.point import Line
from tests import problems, reference
from tests.solvers.one_lane import CONTEXT, objective_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the solver's runner does


def optimum(X, y, sigma=0.0):
    fit = jlr.fit(X, y, sigma=sigma, tol=0)
    return np.append(fit.coef, fit.intercept)


def decrement_and_certificate(objective, theta, modelled_at, is_fresh=False):
    model = Cholesky(Gram()).build(objective, objective.at(modelled_at), None, CONTEXT)
    point = objective.at(theta)
    gradient = objective.gradient(point)
    newton, decrement = model.newton(point, gradient)
    return decrement, certified_decrease(
        Line.through(objective, point, gradient, newton), model.rows, is_fresh
    )


@given(seed=st.integers(0, 999), sigma=st.sampled_from([0, 0.01]), staleness=st.sampled_from([0, 0.3, 1]))
def test_it_bounds_the_true_gap_however_stale_the_model_is(seed, sigma, staleness):
    X, y = problems.correlated(seed=seed)
    objective = objective_of(X, y, sigma)
    theta = optimum(X, y, sigma) + 1e-4 * np.random.default_rng(seed).normal(size=X.shape[1] + 1)
    decrement, certified = decrement_and_certificate(objective, theta, (1 - staleness) * theta)
    true_gap = objective.at(theta).value - reference.minimum(X, y, sigma=sigma)
    assert certified >= 0.99 * true_gap
    if not staleness:
        assert certified == pytest.approx(decrement, rel=1e-6)


@pytest.mark.parametrize("is_fresh", [False, True])
def test_an_outlier_that_hides_the_other_rows_voids_it(is_fresh):
    X, y = problems.correlated(d=1)
    best = optimum(X, y)
    X, y = np.vstack([X, 1e12 * np.sign(best[0])]), np.append(y, 1)
    objective, theta = (
        objective_of(X, y),
        np.array([25e-12 * np.sign(best[0]), np.log(y.mean() / (1 - y.mean()))]),
    )
    decrement, certified = decrement_and_certificate(objective, theta, theta, is_fresh)
    assert decrement < 1e-4 < 0.05 < objective.at(theta).value - objective.at(best).value
    assert certified == np.inf


@given(seed=st.integers(0, 999), closeness=st.sampled_from([1, 1e-3, 1e-6]))
def test_the_ridges_bound_holds_however_the_columns_are_related(seed, closeness):
    X, y = problems.correlated(seed=seed)
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    objective = objective_of(X, y, 1e-3)
    point = objective.at(optimum(X, y, 1e-3) + 1e-2 * np.array([1, -1, 0, 0, 0, 0, 0]))
    _, bound = Diagonal().build(objective, point, None, CONTEXT).newton(point, objective.gradient(point))
    assert bound >= 0.99 * (point.value - reference.minimum(X, y, sigma=1e-3))


@pytest.mark.parametrize(("difference", "is_hidden"), [(1, False), (1e-7, True), (0, False)])
def test_near_twins_are_told_from_exact_ones(difference, is_hidden):
    X, y = problems.correlated()
    X[:, 1] = X[:, 0] + difference * X[:, 1]
    objective = objective_of(X, y)
    point = objective.at(np.zeros(X.shape[1] + 1))
    model = Cholesky(Gram()).build(objective, point, None, CONTEXT)
    assert jitter_hides_curvature(objective, point, model, CONTEXT) == is_hidden
