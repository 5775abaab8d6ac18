"""What a fit does in its caller's process: warnings, progress bars, Ctrl-C, forks and threads' settings."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jlr.backend.arrays import Array, is_traced, jax
from jlr.backend.threads import submitted
from jlr.designs.staging import aligned_empty
from jlr.model.results import Fit, Status

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


_MESSAGES = {
    Status.SEPARATED: "The classes are separable, wholly or in part{where}: no finite optimum exists, and "
    "some coefficients are arbitrarily large. A penalty (sigma > 0) gives a unique model.",
    Status.MAX_ITER: "The solver reached max_iter{where}{distance}. Raise max_iter, or use solver='auto'.",
    Status.STALLED: "The solver stalled short of tol{where}{distance}. Usual causes are nearly collinear "
    "columns (drop one, or use standardize=True with sigma > 0), float32, and solver='gd' on raw columns.",
    Status.DIVERGED: "The optimiser diverged{where}: the objective rose above its start, or overflowed. "
    "Lower the learning rate, or scale the columns.",
}
Item = TypeVar("Item")

_QUIET_SECONDS = 2.0
_shown = threading.local()
_has_lost_threads = False
Result = TypeVar("Result")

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


class ConvergenceWarning(UserWarning):
    """A fit ended before it reached `tol`."""


class SeparationWarning(UserWarning):
    """The classes are separable, so no finite optimum exists."""


class PrecisionWarning(UserWarning):
    """Float64 data had to be narrowed to float32."""


def caller_level() -> int:
    """Return the `stacklevel` at which a warning points to the first line outside jlr."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level


def warn_of(status: Array, gap: Array, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn once for each way in which some lanes ended badly."""
    status, gap = np.asarray(status), np.asarray(gap)
    if not status.any():
        return
    for outcome, template in _MESSAGES.items():
        lanes = status == outcome
        if not lanes.any():
            continue
        where = f" in {lanes.sum()} of {lanes.size} fits" if lanes.size > 1 else ""
        distance = f", at a relative gap of {gap[lanes].max():.1e}" if np.isfinite(gap[lanes]).all() else ""
        message = template.format(where=where, distance=distance)
        kind = SeparationWarning if outcome == Status.SEPARATED else category
        warnings.warn(message, kind, stacklevel=caller_level())


def with_warnings(result: Fit) -> Fit:
    if not is_traced(result.status, result.gap):
        warn_of(result.status, result.gap)
    return result


def _is_watched() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def _task(description: str, total: int | None) -> Iterator[Any]:
    """Yield a function that sets how much is done. A task inside another shares its display."""
    from rich import progress  # slow to import
    from rich.console import Console

    outer = getattr(_shown, "display", None)
    text = progress.TextColumn("{task.description}", markup=False)
    columns = text, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    display = outer or progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    task, _shown.display = display.add_task(description, total=total), display
    display.start()
    try:
        yield lambda done: display.update(task, completed=done)
    finally:
        display.remove_task(task)
        _shown.display = outer
        if outer is None:
            display.stop()


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show that work of unknown length is going on."""
    if _is_watched():
        with _task(description, None):
            yield
    else:
        yield


def with_progress(steps: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the steps, and once they have taken long, show how far they are."""
    deadline, total = time.monotonic() + _QUIET_SECONDS, len(steps) if isinstance(steps, Sized) else total
    with ExitStack() as stack:
        advance_to = None
        for done, step in enumerate(steps):
            if advance_to is None and time.monotonic() > deadline and _is_watched():
                advance_to = stack.enter_context(_task(description, total))
            if advance_to is not None:
                advance_to(done)
            yield step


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
        _of_thread.flag = aligned_empty((2,), np.dtype(np.uint8), least_cells=0)
        _of_thread.flag[:] = 0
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
        return result_of(submitted(pool, call))
    finally:
        pool.shutdown(wait=False)
