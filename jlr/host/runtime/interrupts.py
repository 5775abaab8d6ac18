"""Ending a fit at Ctrl-C. Python sees the signal only in its main thread, and only between calls into XLA."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import jax
import numpy as np

Result = TypeVar("Result")

_ALIGNMENT = 64
_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.default_matmul_precision,
    jax.numpy_rank_promotion,
    jax.numpy_dtype_promotion,
    jax.debug_nans,
    jax.log_compiles,
)
_of_thread = threading.local()


def stop_flag() -> np.ndarray:
    """Return the flag that this thread's programs read in each iteration.

    On a CPU, XLA reads an aligned NumPy array in place, so a running program sees it change.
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
    values = [setting.value for setting in _SETTINGS]

    def with_settings(*arguments: Any) -> Result:
        with ExitStack() as stack:
            for setting, value in zip(_SETTINGS, values, strict=True):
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
