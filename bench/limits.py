"""jlr's memory, and how its time grows with the rows and with nearly collinear columns."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench.timing import median_seconds, side_by_side
from bench.workloads import synthetic, timestamps

_PROC = Path("/proc/self")


def measure(scale: float, device: str | None) -> dict[str, float | None]:
    import jlr

    running = {"device": device, "jit": True}
    small, large = (synthetic(n_rows, 100, raw=True)(scale) for n_rows in (100_000, 1_000_000))
    fit_small, fit_large = (partial(jlr.fit, *data, sigma=1e-5, **running) for data in (small, large))

    def path(n_sigmas: int) -> Callable:
        return partial(jlr.fit_path, *small, np.geomspace(1, 1e-5, n_sigmas), **running)

    fit_small(), fit_large()
    growth = median_seconds(fit_large, 7) / median_seconds(fit_small, 7)
    copies = _peak(fit_large, large[0].nbytes)
    twins = timestamps(100_000, 2100)(scale)
    penalties = [partial(jlr.fit, *twins, sigma=1e-5, l1_ratio=ratio, **running) for ratio in (0, 1)]
    for fit in penalties:
        fit()
    ridge, lasso = side_by_side(*penalties)
    return {
        "seconds for a ridge on two timestamps beside 2,100 levels": ridge,
        "time for the lasso over that (limit 3)": lasso / ridge,
        "time for 1,000,000 rows over time for 100,000 (limit 12)": growth,
        "peak memory of a fit, in copies of its 1,000,000 x 100 X (limit 1)": copies,
        "peak memory of 32 sigmas on 100,000 x 100, in MB": _peak(path(32), 1e6),
        "peak memory of 1,024 sigmas on the same, in MB": _peak(path(1024), 1e6),
    }


def _peak(call: Callable, unit: float) -> float | None:
    """Return how far a warm call raises the resident memory. Only Linux can reset the peak."""
    if not (_PROC / "clear_refs").exists():
        return None

    def read(field: str) -> int:
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", (_PROC / "status").read_text())[1])

    call()
    (_PROC / "clear_refs").write_text("5")
    before = read("VmRSS")
    call()
    return (read("VmHWM") - before) / unit
