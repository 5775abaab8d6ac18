"""NumPy's lanes compute what a loop over the lanes would."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jlr
from jlr.backend import linalg, threads, xp
from jlr.backend.axes import SIGMAS, Axes
from jlr.backend.lanes import FOLD, SIGMA
from jlr.designs.host import HostMatrix
from tests import problems

SHARED = np.arange(12.0).reshape(3, 4)


def halvings(value):
    return xp.while_loop(lambda state: state[0] > 1, lambda state: (state[0] / 2, state[1] + 1), (value, 0))[
        1
    ]


def solved(matrix, vector):
    lower = linalg.cholesky(linalg.gram_of(matrix) + np.eye(4))
    return linalg.cholesky_solve(lower, linalg.prepare_solves(lower), vector)


FUNCTIONS = [  # of a matrix (3, 4) for each fold, and a vector (4,) for each sigma
    lambda A, v: A * v - SHARED / v[0] + 2 ** v.sum(),
    lambda A, v: xp.where(v < A, A.max(), xp.exp(v)).sum(axis=0),
    lambda A, v: xp.matmul(A, v) + xp.matmul(SHARED, v) + xp.matmul(v, A.T) + xp.matmul(A, SHARED[0]),
    lambda A, v: xp.matmul(SHARED.T, A) + xp.matmul(A.T, A) + xp.diag(v) + xp.matmul(v, v),
    lambda A, v: xp.concatenate([A, v[None], SHARED]).T.reshape(2, -1)[..., 1:],
    lambda A, v: xp.append(A, v[:3]) + xp.append(v, 1),
    lambda A, v: xp.set_at(A, np.s_[1:, 2], v[0]) + xp.set_at(SHARED, 0, v),
    lambda A, v: xp.take(A, xp.largest_positions(v, 2), axis=-1),
    lambda A, v: xp.cond(v[0] > A[0, 0], lambda: v, lambda: A[1]),
    lambda A, v: xp.map_first_axis(lambda row: xp.norm(row - v), A),
    lambda A, v: halvings(10 * abs(v[0] * A[0, 0])),
    solved,
]


@pytest.mark.parametrize("function", FUNCTIONS)
@given(n_folds=st.integers(1, 4), n_sigmas=st.integers(1, 4), seed=st.integers(0, 99))
def test_lanes_equal_a_loop(function, n_folds, n_sigmas, seed):
    rng = np.random.default_rng(seed)
    matrices, vectors = rng.normal(size=(n_folds, 3, 4)), rng.normal(size=(n_sigmas, 4))
    over_sigmas = xp.vmap(lambda A, v: function(A, v) * np.float64(1), (None, 0), SIGMA, n_sigmas)
    found = xp.vmap(over_sigmas, (0, None), FOLD, n_folds)(matrices, vectors)
    assert_allclose(found, [[function(A, v) for v in vectors] for A in matrices], rtol=1e-10, atol=1e-12)


def test_values_are_combined_over_the_named_axes_only():
    def combined(value):
        return SIGMAS.largest(value), Axes((FOLD, SIGMA)).mean(value)

    largest, mean = xp.vmap(xp.vmap(combined, (0,), SIGMA, 4), (0,), FOLD, 3)(SHARED)
    assert (largest == [[3], [7], [11]]).all()
    assert (mean == np.full((3, 4), 5.5)).all()


def test_a_failed_factorisation_spoils_only_its_own_lane():
    lowers = xp.vmap(linalg.cholesky, (0,), SIGMA, 2)(np.array([4 * np.eye(2), -np.eye(2)]))
    assert (lowers[0] == 2 * np.eye(2)).all()
    assert np.isnan(lowers[1]).all()


def test_a_large_triangle_is_solved_by_halves():
    rng = np.random.default_rng(0)
    matrix, vector = linalg.gram_of(rng.normal(size=(400, 131))), rng.normal(size=131)
    lower = linalg.cholesky(matrix)
    assert_allclose(matrix @ linalg.cholesky_solve(lower, linalg.prepare_solves(lower), vector), vector)


def test_blocks_of_rows_add_up_to_all_rows():
    values = np.random.default_rng(0).normal(size=(3, 1, threads.ELEMENTWISE_CELLS + 5))
    assert (xp.map_rows(np.multiply, values, 2.0) == 2 * values).all()
    assert_allclose(
        xp.sum_rows(lambda block: (block.sum(), abs(block).sum()), values), [values.sum(), abs(values).sum()]
    )


def test_sigmas_that_have_ended_cost_no_more_work(monkeypatch):
    X, y = problems.clustered(2000, 40, 10, distance=1)
    sigmas, widths, multiply = np.geomspace(10, 1e-5, 8), [], HostMatrix.times_rows
    monkeypatch.setattr(
        HostMatrix, "times_rows", lambda X, rows: widths.append(len(rows)) or multiply(X, rows)
    )
    path = jlr.fit_path(X, y, sigmas)
    assert widths[-1] < max(widths) / 2
    for sigma, objective in zip(sigmas, path.objective, strict=True):
        assert objective == pytest.approx(jlr.fit(X, y, sigma=sigma, tol=1e-10).objective, rel=1e-6)
