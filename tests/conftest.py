import logging
import math
import os
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test workers share one GPU
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # and the cores

os.environ.setdefault("MPLBACKEND", "agg")

import jax
import pytest
from hypothesis import settings

from jlr.engine import lane_counts, matrices, plan, thresholds
from jlr.engine.runners import CompileBudget, budget_for

if jax.__version_info__ < (0, 11):  # the older emitters compile faster
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false " + os.environ.get("XLA_FLAGS", "")
jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="compile every fit that leaves jit at 'auto'")


@pytest.fixture(autouse=True)
def backend(request, monkeypatch):
    """Under jit="auto" a test stays on NumPy, however slow the machine is and whatever ran before it."""
    budget_for.cache_clear()
    seconds = 0 if request.config.getoption("--compiled") else math.inf
    monkeypatch.setattr(CompileBudget, "compile_seconds", lambda _: seconds)
    # Compiling is most of the suite's time. Only the tests of accuracy get the programs that users get.
    jax.config.update("jax_disable_most_optimizations", request.path.stem != "test_both_ways")


@pytest.fixture
def set_threshold(monkeypatch):
    def forget_plans():
        for function in (vars(plan) | vars(matrices) | vars(lane_counts)).values():
            getattr(function, "cache_clear", list)()

    yield lambda name, value: (monkeypatch.setattr(thresholds, name, value), forget_plans())
    forget_plans()


@pytest.fixture
def attempts(caplog):
    """A function that returns the attempts that have run since its last call."""

    def since_last_call():
        found = [record.attempt for record in caplog.records if hasattr(record, "attempt")]
        caplog.clear()
        return found

    caplog.set_level(logging.DEBUG, "jlr")
    return since_last_call


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def data_folder():
    if "JLR_DATA" not in os.environ:
        pytest.skip("JLR_DATA is not set")
    return Path(os.environ["JLR_DATA"])


@pytest.fixture
def compilations():
    """The list of traces and compilations so far in the test. Clear it after a warm-up call."""
    events = []

    def listen(event, duration, **details):
        if event.endswith(("jaxpr_trace_duration", "backend_compile_duration")):
            events.append((event, details))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
