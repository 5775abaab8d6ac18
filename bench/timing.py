"""Timing warm calls."""

import statistics
import time
from collections.abc import Callable


def seconds_of(call: Callable) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable, repeats: int, budget: float = float("inf")) -> float:
    """Return the median of `repeats` runs, or of as many as have begun within `budget` seconds."""
    times = [seconds_of(call)]
    while len(times) < repeats and sum(times) < budget:
        times.append(seconds_of(call))
    return statistics.median(times)


def side_by_side(*calls: Callable, n_turns: int = 3) -> list[float]:
    """Return each call's median. They take turns, so that a busy spell of the machine slows all alike."""

    def turn(call: Callable) -> float:
        time.sleep(0.15)  # the last call's BLAS threads spin for a while, on the cores that this one needs
        return median_seconds(call, 21, 0.1)

    turns = [list(map(turn, calls)) for _ in range(n_turns)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]
