"""What jlr tells its user: warnings, and the progress of long runs."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jlr.backend.arrays import Array, is_traced
from jlr.model.results import Fit, Status

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


_MESSAGES = {
    Status.SEPARATED: "The classes are separable, wholly or in part{where}: no finite optimum exists, and "
    "some coefficients are arbitrarily large. A penalty (sigma > 0) gives a unique model.",
    Status.MAX_ITER: "The solver reached max_iter{where}{distance}. Raise max_iter, or use solver='auto'.",
    Status.STALLED: "The solver stalled short of tol{where}{distance}. Usual causes are nearly collinear "
    "columns (drop one, or use standardize=True with sigma > 0), float32, and solver='gd' on raw columns.",
}
Item = TypeVar("Item")

_QUIET_SECONDS = 2.0
_shown = threading.local()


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
