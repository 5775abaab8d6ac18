"""The proximal step, against a closed form and against SciPy."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from jlr.penalties.l1_box import L1Box
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.proximal import Answer, Quadratic, active_set, projected_cg
from tests.solvers.one_lane import CONTEXT

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the solver's runner does


def quadratic(matrix, gradient, theta, l1, bound=np.inf):
    ones = np.ones(len(theta))
    box = L1Box(l1 * ones, -bound * ones, bound * ones).seen_from(theta)
    return Quadratic(gradient, partial(np.matmul, matrix), matrix.diagonal(), box, is_smooth=False)


def by_active_set(problem, matrix):
    untried = Answer(np.zeros(len(matrix)), np.float64(0), np.False_)
    return active_set(problem, partial(Factor.of, matrix, CONTEXT), untried, CONTEXT)


def drawn(seed, bound):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(30, 8)) + 2 * rng.normal(size=(30, 1))
    theta = np.clip(rng.normal(size=8) * (rng.random(8) < 0.5), -bound, bound)
    return columns.T @ columns / 30, rng.normal(size=8), theta


def test_with_a_diagonal_hessian_it_is_soft_thresholding():
    curvature, gradient, theta = (
        np.array([1, 2, 4, 1.0]),
        np.array([3, -0.5, 1, -9]),
        np.array([0, 0, 0.3, 0.5]),
    )
    target = theta - gradient / curvature
    expected = np.clip(np.sign(target) * np.maximum(abs(target) - 1 / curvature, 0), -3, 3)
    matrix = np.diag(curvature)
    found = theta + by_active_set(quadratic(matrix, gradient, theta, 1, 3), matrix).step
    assert_allclose(found, expected, rtol=1e-9)  # which holds the zeros to be exact


@given(seed=st.integers(0, 999), l1=st.sampled_from([0, 0.1, 1]), bound=st.sampled_from([0.5, np.inf]))
def test_the_active_set_method_finds_the_minimum_and_cg_most_of_it(seed, l1, bound):
    matrix, gradient, theta = drawn(seed, bound)

    def value(parts):  # smooth in the positive and negative parts of the new coefficients
        step = parts[:8] - parts[8:] - theta
        return gradient @ step + step @ matrix @ step / 2 + l1 * (parts.sum() - abs(theta).sum())

    best = minimize(value, np.zeros(16), bounds=[(0, bound)] * 16, method="SLSQP", tol=1e-14).fun
    problem = quadratic(matrix, gradient, theta, l1, bound)
    exact, rough = by_active_set(problem, matrix), projected_cg(problem, None, np.float64(1e-9), 200, CONTEXT)
    assert exact.solved
    assert exact.gain == pytest.approx(-best, rel=1e-6, abs=1e-9)
    assert rough.solved
    assert 0.7 * exact.gain <= problem.gain(rough.step) <= exact.gain + 1e-9
    assert (abs(theta + rough.step) <= bound + 1e-15).all()


@given(seed=st.integers(0, 999))
def test_at_the_optimum_cg_proves_that_nothing_is_left(seed):
    matrix, gradient, theta = drawn(seed, np.inf)
    step = by_active_set(quadratic(matrix, gradient, theta, 0.3), matrix).step
    problem = quadratic(matrix, gradient + matrix @ step, theta + step, 0.3)
    answer = projected_cg(problem, None, np.float64(1e-7), 200, CONTEXT)
    assert answer.solved
    assert answer.gain <= 1e-7
