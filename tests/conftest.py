import os
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test workers share one GPU
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # and the cores

os.environ.setdefault("MPLBACKEND", "agg")

import jax
import pytest
from hypothesis import settings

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


# These check interfaces on small data, so compiling is nearly all of their time.
UNOPTIMISED = {
    "bad_input",
    "command",
    "derivatives",
    "devices",
    "estimator",
    "estimator_checks",
    "estimator_cv",
    "examples",
    "functions",
    "identification",
    "inference",
    "kernel",
    "model_file",
    "plots",
    "streaming",
}


@pytest.fixture(autouse=True)
def quick_compilation(request):
    is_listed = request.path.stem.removeprefix("test_") in UNOPTIMISED
    jax.config.update("jax_disable_most_optimizations", is_listed or request.path.parent.name != "tests")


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
