import os
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test workers share one GPU
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # and the cores

os.environ.setdefault("MPLBACKEND", "agg")

import jax
import pytest
from hypothesis import settings

if jax.__version_info__ < (0, 11):  # they compile faster; an optimised solver chooses for itself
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


# Compiling is nearly all of the suite's time. Only the tests of accuracy get the programs that users get.
OPTIMISED = {"test_hard_cases", "test_parity", "test_paths", "test_raw_data"}


@pytest.fixture(autouse=True)
def quick_compilation(request):
    jax.config.update("jax_disable_most_optimizations", request.path.stem not in OPTIMISED)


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
