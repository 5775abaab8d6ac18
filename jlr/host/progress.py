"""A progress bar for long runs."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Step = TypeVar("Step")

_QUIET_SECONDS = 2.0


def with_progress(steps: Sequence[Step], description: str) -> Iterator[Step]:
    """Yield the steps. If they take long and standard error is a terminal, show there how far they are."""
    deadline = time.monotonic() + _QUIET_SECONDS
    for done, step in enumerate(steps):
        if time.monotonic() > deadline and sys.stderr is not None and sys.stderr.isatty():
            from rich.console import Console  # slow to import
            from rich.progress import track

            console = Console(stderr=True)
            yield from track(steps[done:], description, len(steps), done, console=console, transient=True)
            return
        yield step
