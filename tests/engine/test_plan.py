"""Which attempts each kind of problem gets. Switching a fast route off changes no result, but fails here."""

import numpy as np
import pytest
from scipy import sparse

import jlr
from jlr.engine.lane_counts import folds_per_run, sigmas_per_run
from jlr.engine.matrices import Matrix
from jlr.engine.plan import plan
from jlr.engine.shape import Request, Shape
from jlr.solvers import point
from tests import problems

RIDGE = Request(may_try_float32=True, is_well_posed=True, is_compiled=True)
LASSO = RIDGE._replace(has_l1=True, is_nonsmooth=True)
ONE_HOT = Shape(32768, 1530, 1, n_stored=1 << 18)


def described(attempt):
    method = attempt.method
    is_sampled = getattr(getattr(method.preconditioner, "gram", None), "n_rows", None)
    words = attempt.dtype, type(method.direction).__name__, type(method.preconditioner).__name__
    return " ".join(map(str, words)) + " sampled" * bool(is_sampled)


@pytest.mark.parametrize(
    ("shape", "request_", "first"),
    [
        (Shape(512, 10, 1), RIDGE, "float64 Newton Cholesky"),
        (Shape(512, 10, 1), LASSO, "float64 Newton ProximalMatrix"),
        (Shape(1 << 19, 100, 1), RIDGE, "float32 Newton Cholesky sampled"),
        (Shape(1 << 19, 100, 1), RIDGE._replace(may_try_float32=False), "float64 Newton Cholesky sampled"),
        (Shape(1 << 16, 1000, 1), RIDGE, "float32 LBFGS Cholesky sampled"),
        (Shape(20_480, 784, 10), RIDGE, "float32 LBFGS Blocks sampled"),
        (Shape(128, 7000, 1), RIDGE, "float32 ConjugateGradient Diagonal"),
        (Shape(128, 7000, 1), LASSO, "float32 Newton Products"),
        (Shape(128, 7000, 1), RIDGE._replace(block_size=4), "float64 Newton BlockedProducts"),
        (Shape(1024, 1000, 1), RIDGE._replace(is_one_firm_ridge=True), "float32 ConjugateGradient Diagonal"),
        (ONE_HOT, RIDGE, "float32 ConjugateGradient Diagonal"),
        (ONE_HOT, RIDGE._replace(is_compiled=False), "float32 Newton Products"),
        (ONE_HOT, RIDGE._replace(is_well_posed=False), "float32 LBFGS Cholesky sampled"),
    ],
)
def test_the_first_attempt(shape, request_, first):
    assert described(plan(shape, request_, 1)[0]) == first


@pytest.mark.parametrize(
    ("shape", "matrices"),
    [
        (Shape(128, 7000, 1), [Matrix.NONE, Matrix.NONE, Matrix.ROW_SPACE, Matrix.COLUMN_BLOCK]),
        (ONE_HOT, [Matrix.NONE, Matrix.NONE, Matrix.COLUMN_BLOCK, Matrix.WHOLE]),
        (Shape(4096, 100, 10), [Matrix.CLASS_BLOCKS, Matrix.CLASS_BLOCKS, Matrix.WHOLE, Matrix.COLUMN_BLOCK]),
    ],
)
def test_float32_is_followed_by_float64_and_then_by_fuller_models(shape, matrices):
    attempts = plan(shape, RIDGE, 1)
    assert [attempt.matrix for attempt in attempts] == matrices
    assert [attempt.dtype.itemsize for attempt in attempts] == [4, 8, 8, 8]
    assert [attempt.is_fallback for attempt in attempts] == [False, False, True, True]


def test_a_named_solver_gets_one_attempt_with_all_iterations():
    request = Request(solver="gd", max_iter=77, takes_shortcuts=False, may_switch=False)
    (attempt,) = plan(Shape(1 << 19, 100, 1), request, 1)
    assert (attempt.max_iter, attempt.dtype) == (77, np.float64)


def test_many_problems_warm_up_and_sigmas_share_a_hessian():
    assert plan(Shape(256, 10, 1, n_problems=5000, is_stack=True), RIDGE, 1)[0].method.warm_up
    assert plan(Shape(1 << 16, 200, 1), RIDGE, 16)[0].method.preconditioner.gram.shared


def test_small_grids_and_folds_take_few_runs():
    shape = Shape(1024, 12, 1)
    assert sigmas_per_run(shape, RIDGE._replace(n_sigmas=16)) == (16, 16)
    assert folds_per_run(shape, RIDGE._replace(n_sigmas=16), 5) == 5
    assert sum(sigmas_per_run(Shape(1024, 30, 1), LASSO._replace(n_sigmas=100, is_compiled=False))) == 100


def test_a_large_fit_needs_only_its_float32_attempt_and_stays_in_float32(attempts, monkeypatch):
    dtypes, move = set(), point.Line.point

    def watched(*arguments):
        found = move(*arguments)
        dtypes.update(part.dtype for part in found)
        return found

    monkeypatch.setattr(point.Line, "point", watched)
    X, y = problems.correlated(30_000, 40)
    for labels in (y, problems.with_classes(X, y, 9)):
        jlr.fit(X, labels, sigma=1e-3, jit=False)
        jlr.fit_path(X, labels, [1e-2, 1e-3], l1_ratio=0.5, jit=False)
    jlr.fit(*problems.correlated(100, 900), sigma=0.1, jit=False)
    assert {attempt.dtype for attempt in attempts()} == dtypes == {np.dtype(np.float32)}


def test_collinear_columns_go_on_in_float64(attempts, caplog):
    jlr.fit(*problems.collinear(30_000, 8, np.random.default_rng(0)))
    assert "Float32 left some lanes in doubt (STALLED)" in caplog.text
    assert [attempt.dtype.itemsize for attempt in attempts()] == [4, 8]


def test_timestamps_beside_levels_get_a_block_at_once(attempts):
    rng = np.random.default_rng(0)
    jlr.fit(*problems.with_twins(problems.levels(8000, 2100, rng), rng), sigma=1e-4)
    assert [attempt.matrix for attempt in attempts()] == [Matrix.COLUMN_BLOCK]


def test_dense_indicators_are_fitted_as_sparse_ones(attempts, caplog):
    X, y = problems.one_hot(6000, (200, 60, 10))
    jlr.fit(X, y, sigma=1e-4)
    assert "sparse copy" in caplog.text
    of_dense = attempts()
    jlr.fit(sparse.csr_array(X), y, sigma=1e-4)
    assert of_dense == attempts()


def test_a_wide_lasso_is_screened(attempts, caplog):
    jlr.fit(*problems.correlated(60, 700), sigma=0.05, l1_ratio=1)
    assert "working set of 128 columns" in caplog.text
