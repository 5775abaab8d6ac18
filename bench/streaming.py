"""A 4 GB file, fitted as a memmap: its passes, its private memory, and its time beside the fit in memory."""

import json
import re
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.special import expit

from bench import children
from bench.timing import median_seconds
from bench.workloads import synthetic

_ROWS, _COLUMNS, _CHUNK_ROWS = 5_000_000, 100, 250_000


def measure(scale: float, device: str | None) -> dict[str, float | None]:
    n_rows = max(1000, int(_ROWS * scale))
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder), n_rows)
        command = ["-m", "bench.streaming", folder]
        outputs = [children.python([*command, mode, device or ""]) for mode in ("memmap", "memory")]
    on_disk, in_memory = map(json.loads, outputs)
    excess = on_disk["objective"] / in_memory["objective"] - 1
    size = f"{n_rows * _COLUMNS * 8 / 1e9:.3g} GB"
    return {
        f"seconds for {size} as a memmap": on_disk["seconds"],
        f"seconds for {size} in memory": in_memory["seconds"],
        "the memmap's time over that in memory (limit 2)": on_disk["seconds"] / in_memory["seconds"],
        "its passes over the file (limit 10)": on_disk["passes"],
        "its process's peak private memory, in MB (limit 1,000)": on_disk["private"],
        "its objective over that in memory, less 1 (limit 1e-6)": excess,
    }


def _write(folder: Path, n_rows: int) -> None:
    """Raw, correlated columns. Each chunk adds its own noise to the first, and draws its own labels."""
    first, rng = synthetic(min(n_rows, _CHUNK_ROWS), _COLUMNS, raw=True)(1)[0], np.random.default_rng(1)
    mean, spread = first.mean(axis=0), first.std(axis=0)
    coef = rng.normal(size=_COLUMNS) / spread
    coef *= 2 / (first @ coef).std()
    X, y = np.lib.format.open_memmap(folder / "X.npy", "w+", float, (n_rows, _COLUMNS)), np.empty(n_rows)
    for start in range(0, n_rows, _CHUNK_ROWS):
        chunk = (first + spread * (rng.random(first.shape, np.float32) - 0.5))[: n_rows - start]
        rows = slice(start, start + len(chunk))
        X[rows], y[rows] = chunk, rng.random(len(chunk)) < expit((chunk - mean) @ coef)
    X.flush()
    np.save(folder / "y.npy", y)


def _fit(folder: Path, mode: str, device: str | None) -> dict:
    import jlr

    X, y = (np.load(folder / f"{name}.npy", "r" if mode == "memmap" else None) for name in "Xy")
    peaks, done, passes = [], threading.Event(), []

    def watch() -> None:  # the file's own pages are the system's cache, which RssAnon leaves out
        with suppress(OSError):
            while not done.wait(0.005):
                status = Path("/proc/self/status").read_text()
                peaks.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1000)

    def counted_chunks():
        passes.append(None)
        chunks = (slice(start, start + _CHUNK_ROWS) for start in range(0, len(y), _CHUNK_ROWS))
        return ((X[rows], y[rows]) for rows in chunks)

    options = {"sigma": 1 / len(y), "device": device, "jit": True}
    threading.Thread(target=watch).start()
    try:
        objective = float(jlr.fit(X, y, **options).objective)
    finally:
        done.set()
    if mode == "memmap":
        jlr.fit(counted_chunks, **options)
    seconds = median_seconds(lambda: jlr.fit(X, y, **options), 5)
    return {
        "seconds": seconds,
        "objective": objective,
        "passes": len(passes),
        "private": max(peaks, default=None),
    }


if __name__ == "__main__":
    print(json.dumps(_fit(Path(sys.argv[1]), sys.argv[2], sys.argv[3] or None)))
