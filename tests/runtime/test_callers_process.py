"""What a fit does to the process that calls it: signals, BLAS threads and forks."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import joblib
import numpy as np
import optax
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jlr
from jlr.backend.threads import map_tasks, single_threaded_blas
from jlr.engine import compiled
from jlr.runtime.process import in_background
from tests import problems

SLOW = {"solver": optax.sgd(1e-12), "max_iter": 3_000_000, "sigma": 0.1}


@pytest.fixture
def interrupt_in():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    main = threading.main_thread().ident
    yield lambda seconds: threading.Timer(seconds, signal.pthread_kill, (main, signal.SIGINT)).start()
    signal.signal(signal.SIGINT, before)


@pytest.mark.filterwarnings("ignore::jlr.ConvergenceWarning")
@pytest.mark.parametrize("fit", [jlr.fit, lambda X, y, **options: jlr.fit_many(X, [y, 1 - y], **options)])
def test_ctrl_c_ends_a_running_program(fit, monkeypatch, interrupt_in):
    (X, y), solutions, program = problems.base(), [], compiled.program_for
    monkeypatch.setattr("jlr.engine.compiled.is_brief", lambda *_: False)
    fit(X, y, **SLOW | {"max_iter": 1})  # so that the signal finds it compiled

    def watched(*arguments):
        def run(*inputs):
            solutions.append(program(*arguments).run(*inputs))
            interrupt_in(0.05)
            return solutions[-1]

        return compiled.Program(run, has_run=True)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(compiled, "program_for", watched)
        fit(X, y, **SLOW)
    assert np.all(solutions[0].n_iter < SLOW["max_iter"])
    assert np.all(fit(X, y, **SLOW | {"max_iter": 120}).n_iter == 120)  # the next fit is not cut short


@pytest.mark.parametrize("fit", [jlr.fit, lambda X, y, **options: jlr.fit_many(X, [y, 1 - y], **options)])
def test_ctrl_c_ends_a_fit_on_numpy(fit, interrupt_in):
    X, y = problems.base()
    slow = X * np.geomspace(1, 1e-4, X.shape[1])  # gradient descent needs some 1e8 steps
    interrupt_in(0.05)
    with pytest.raises(KeyboardInterrupt):
        fit(slow, y, solver="gd", max_iter=10**9, jit=False)
    assert np.all(fit(X, y, jit=False).converged)


def test_ctrl_c_does_not_wait_for_a_call_that_ignores_signals(interrupt_in):
    release = threading.Event()
    interrupt_in(0.05)
    with pytest.raises(KeyboardInterrupt):
        in_background(lambda: release.wait(60))
    release.set()


def test_blas_gets_its_threads_back_when_the_first_of_two_fits_ends_first():
    entered, may_leave = threading.Event(), threading.Event()

    def second():
        with single_threaded_blas():
            entered.set()
            may_leave.wait()

    with threadpool_limits(2, "blas"):
        before, thread = threadpool_info(), threading.Thread(target=second)
        with single_threaded_blas():
            thread.start()
            entered.wait()
        may_leave.set()
        thread.join()
        assert threadpool_info() == before


def in_child(fit, X, y):
    assert np.isfinite(jlr.loss(fit, X, y) + jlr.predict_proba(fit, X).sum())  # these need no JAX
    assert np.allclose(jlr.fit(X, y).coef, fit.coef, rtol=1e-9)
    assert jlr.bootstrap(X, y, 2).converged.all()
    for call in (lambda: jlr.fit(X, y, jit=True), lambda: jlr.gradient(fit, X, y)):
        with pytest.raises(RuntimeError, match=r"forked.*spawn"):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only there")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fits_on_numpy_and_refuses_to_compile():
    X, y = problems.base()
    child = multiprocessing.get_context("fork").Process(target=in_child, args=(jlr.fit(X, y, jit=True), X, y))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_jlr_takes_as_many_threads_as_blas_may():
    def threads_used():
        with single_threaded_blas():
            return set(map_tasks(lambda _: time.sleep(0.02) or threading.get_ident(), range(4), 1 << 20))

    with threadpool_limits(1, "blas"):
        assert threads_used() == {threading.get_ident()}
    with threadpool_limits(2, "blas"):
        assert len(threads_used()) == min(2, joblib.cpu_count())


def test_threads_change_no_result_and_a_frame_is_not_copied_again_and_again():
    X, y = problems.correlated(60_000, 40)
    alone = jlr.fit(X, y, jit=False)
    tracemalloc.start()
    with threadpool_limits(2, "blas"):
        shared = jlr.fit(by_columns := np.asfortranarray(X), y, dtype=float, jit=False)
    peak = tracemalloc.get_traced_memory()[1] - by_columns.nbytes
    tracemalloc.stop()
    assert shared.objective == pytest.approx(alone.objective, rel=1e-6)
    assert peak < 0.9 * X.nbytes


def test_a_fit_in_a_thread_that_outlives_the_main_one():
    program = """
import threading, jlr, numpy as np
X = np.random.default_rng(0).normal(size=(60_000, 40))
def fit():
    threading.main_thread().join()
    print(jlr.fit(X, X[:, 0] > X[::-1, 1]).converged)
    print(jlr.bootstrap(X[:99, :2], X[:99, 3] > 0, 5000).converged.all())
threading.Thread(target=fit).start()
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).split() == [b"True"] * 2
