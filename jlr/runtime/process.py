"""What a fit must respect in its caller's process: forks, Ctrl-C, and the JAX settings of each thread."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from jlr.backend.arrays import jax

_has_lost_threads = False
Result = TypeVar("Result")

_ALIGNMENT = 64
_JAX_SETTINGS = (
    "enable_x64",
    "default_device",
    "default_matmul_precision",
    "numpy_rank_promotion",
    "numpy_dtype_promotion",
    "debug_nans",
    "log_compiles",
)
_of_thread = threading.local()


def _note_fork() -> None:
    global _has_lost_threads
    bridge = sys.modules.get("jax._src.xla_bridge")  # JAX has no public way to ask without starting
    _has_lost_threads = bool(getattr(bridge, "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def has_lost_threads() -> bool:
    """XLA's threads do not survive a fork, so a child of a process that has used JAX would wait forever."""
    return _has_lost_threads


def refuse_after_fork() -> None:
    if _has_lost_threads:
        raise RuntimeError(
            "This process was forked after its parent had used JAX, which cannot run in it. Pass NumPy "
            "arrays with jit='auto', or start workers with multiprocessing.get_context('spawn') or joblib."
        )


def stop_flag() -> np.ndarray:
    """Return the flag that this thread's fits read in each iteration, and that Ctrl-C sets.

    Python sees the signal only in its main thread, and only between calls into XLA. On a CPU, XLA reads
    an aligned NumPy array in place, so a running program sees it change.
    """
    if getattr(_of_thread, "flag", None) is None or _of_thread.flag[0]:
        buffer = np.zeros(2 * _ALIGNMENT, np.uint8)
        _of_thread.flag = buffer[-buffer.ctypes.data % _ALIGNMENT :][:2]
    return _of_thread.flag


@contextmanager
def stopping_on_error(flag: np.ndarray) -> Iterator[None]:
    """Stop the programs that read the flag, if the caller leaves without their results."""
    try:
        yield
    except BaseException:
        flag[:] = 1
        raise


def with_callers_settings(call: Callable[..., Result]) -> Callable[..., Result]:
    """Return the function with this thread's JAX settings, which another thread would lack."""
    settings = [getattr(jax, name) for name in _JAX_SETTINGS if "jax" in sys.modules]
    values = [setting.value for setting in settings]

    def with_settings(*arguments: Any) -> Result:
        with ExitStack() as stack:
            for setting, value in zip(settings, values, strict=True):
                stack.enter_context(setting(value))
            return call(*arguments)

    return with_settings


def result_of(future: Future[Result]) -> Result:
    """Wait in short spells. One long wait ignores Ctrl-C on Windows, and once Polars has set its handler."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def in_background(call: Callable[[], Result]) -> Result:
    """Wait for a call in another thread, so that Ctrl-C need not wait for it.

    Python's exit does wait. It would abort if the thread came back from XLA while it shuts down.
    """
    pool = ThreadPoolExecutor(1, "jlr")
    try:
        return result_of(pool.submit(call))
    finally:
        pool.shutdown(wait=False)
