"""Races every contestant on one workload."""

import json
import math
import os
import signal
import subprocess
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from bench.contestants import CONTESTANTS, jlr_function
from bench.job import N_FOLDS, Job
from bench.worker import timed
from bench.workloads import Workload

ROOT = Path(__file__).parent.parent


def race(
    workload: Workload, names: list[str], scale: float, repeats: int, device: str | None, patience: float
) -> dict:
    """Return each contestant's report. A peer is stopped at `patience` times the fastest peer's time."""
    X, y = workload.make(scale)
    reports: dict[str, dict] = {}
    with tempfile.TemporaryDirectory() as temporary:
        settings = {name: getattr(workload, name) for name in ("l1_ratio", "task", "line_search")}
        settings["device"] = device
        job = Job(X, y, workload.sigmas(X, y), folder=Path(temporary), **settings)
        arrays = {"y": y, "sigmas": job.sigmas, **_best_objectives(job, workload.favourite)}
        for name, array in arrays.items():
            np.save(job.folder / f"{name}.npy", array)
        if job.is_sparse:
            sparse.save_npz(job.folder / "X.npz", X, compressed=False)
        else:
            np.save(job.folder / "X.npy", X)
        # The likely fastest peer comes first, since its time is the limit for the others.
        for name in sorted(names, key=lambda name: (not name.startswith("jlr"), name != workload.favourite)):
            if job.task in CONTESTANTS[name].tasks and job.needs <= set(CONTESTANTS[name].can):
                limit = patience * fastest_peer(reports)[1]
                (job.folder / "settings.json").write_text(
                    json.dumps({"job": settings, "repeats": repeats, "limit": limit})
                )
                reports[name] = _run_worker(name, job.folder, deadline=min(900, 20 + 8 * limit))
    return {"title": workload.title, "shape": X.shape, "target": workload.target, "contestants": reports}


def fastest_peer(reports: dict[str, dict]) -> tuple[str | None, float]:
    times = {name: report["seconds"] for name, report in reports.items() if report["outcome"] == "ok"}
    peers = [(name, seconds) for name, seconds in times.items() if not name.startswith("jlr")]
    return min(peers, key=lambda peer: peer[1], default=(None, math.inf))


def _best_objectives(job: Job, favourite: str) -> dict[str, np.ndarray]:
    def best(part: Job) -> np.ndarray:
        candidates = [jlr_function(replace(part, line_search="auto", device="cpu"), 1e-12)]
        with suppress(ImportError), warnings.catch_warnings(action="ignore"):
            candidates.append(timed(favourite, part, 3e-7)[0])
        return np.min([part.objectives(models) for models in candidates], axis=0)

    if job.task == "textbook":
        return {}
    if job.task == "cv":
        return {
            "best": best(replace(job, task="path")),
            "best-of-folds": np.stack([best(job.training_part(k)) for k in range(N_FOLDS)]),
        }
    return {"best": best(job)}


def _run_worker(name: str, folder: Path, deadline: float) -> dict:
    python = CONTESTANTS[name].python
    if python is None:
        return {"outcome": "missing", "detail": "it needs an environment of its own"}
    # These pin OpenBLAS to older kernels, which would slow the peers.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    with subprocess.Popen(
        [python, "-m", "bench.worker", folder, name],
        cwd=ROOT,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # so that a deadline also ends the R that it may have started
    ) as worker:
        try:
            output, errors = worker.communicate(timeout=deadline)
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(worker.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            output, errors = worker.communicate()
            last = _last_report(output)
            is_timed = last.get("outcome") == "ok"
            return last if is_timed else {**last, "outcome": "timed out", "deadline": deadline}
    if worker.returncode == -signal.SIGALRM:
        return {**_last_report(output), "outcome": "timed out"}
    if worker.returncode:
        return {**_last_report(output), "outcome": "failed", "detail": errors.strip()[-300:]}
    return _last_report(output)


def _last_report(output: str) -> dict:
    lines = [line for line in output.splitlines() if line.startswith("{")]
    return json.loads(lines[-1]) if lines else {}
