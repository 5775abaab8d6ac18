"""Progress of long runs, shown on standard error if that is a terminal."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

Step = TypeVar("Step")

_QUIET_SECONDS = 2.0
_shown = threading.local()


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


def with_progress(steps: Iterable[Step], description: str, total: int | None = None) -> Iterator[Step]:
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
