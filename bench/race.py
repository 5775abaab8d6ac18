"""Races every contestant on one workload."""

import json
import math
import os
import signal
import statistics
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import children
from bench.contestants import CONTESTANTS, is_peer, jlr_function
from bench.job import N_FOLDS, Job, save_data
from bench.settings import Settings
from bench.worker import timed
from bench.workloads import Workload

_LONGEST_SECONDS = 900


def race(workload: Workload, settings: Settings) -> dict:
    """Return each contestant's report, with its "first" and "warm" seconds if it got that far."""
    X, y = workload.make(settings.scale)
    reports: dict[str, dict] = {}
    with tempfile.TemporaryDirectory() as temporary:
        fields = {name: getattr(workload, name) for name in ("l1_ratio", "task", "line_search")}
        fields["device"] = settings.device
        job = Job(X, y, workload.sigmas(X, y), folder=Path(temporary), **fields)
        best = _best_objectives(job, () if settings.quick else workload.favourites)
        for name, array in {"sigmas": job.sigmas, **best}.items():
            np.save(job.folder / f"{name}.npy", array)
        save_data(job.folder, X, y)
        (job.folder / "job.json").write_text(json.dumps(fields))
        for name in _entrants(workload, settings):
            if CONTESTANTS[name].enters(job):
                reports[name] = _time(name, job.folder, reports, settings)
    targets = {"first": workload.first_target, "warm": workload.target}
    return {"title": workload.title, "shape": X.shape, "targets": targets, "contestants": reports}


def fastest_peer(reports: dict[str, dict], timing: str) -> tuple[str | None, float]:
    return fastest(reports, timing, list(filter(is_peer, reports)))


def fastest(reports: dict[str, dict], timing: str, names: list[str]) -> tuple[str | None, float]:
    times = {name: reports[name][timing] for name in names if timing in reports.get(name, {})}
    return min(times.items(), key=lambda item: item[1], default=(None, math.inf))


def _entrants(workload: Workload, settings: Settings) -> list[str]:
    """The favourites come before the other peers, since their times are the limits for those."""
    own = [name for name in CONTESTANTS if not is_peer(name)]
    peers = dict.fromkeys([*workload.favourites, *filter(is_peer, CONTESTANTS)])
    if settings.quick:
        own.remove("jlr estimator")
        peers = workload.favourites
    return own + [name for name in peers if any(text in name for text in settings.peers.split(","))]


def _time(name: str, folder: Path, rivals: dict[str, dict], settings: Settings) -> dict:
    """A peer is stopped once it can be the fastest neither warm nor, if it is Python's, on its first call."""
    timings = CONTESTANTS[name].timings
    limit = settings.patience * max(fastest_peer(rivals, timing)[1] for timing in timings)
    options = {"limit": limit, "repeats": settings.repeats, "budget": settings.budget}
    deadline = min(_LONGEST_SECONDS, 20 + 8 * limit)
    report = _run_worker(name, folder, "warm", options, deadline)
    if report["outcome"] != "ok" or "first" not in timings or report.get("warm", 0) > limit:
        return report
    times: list[float] = []
    while len(times) < settings.processes and sum(times) < settings.budget and min(times, default=0) <= limit:
        call = _run_worker(name, folder, "first", {"tol": report["tol"]}, deadline)
        if call["outcome"] != "ok":
            return report | call
        times.append(call["first"])
    return report | {"first": statistics.median(times), "processes": len(times)}


def _best_objectives(job: Job, peers: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Take the better of tight fits by jlr, and by the first of the peers that this process can run."""

    def best(part: Job) -> np.ndarray:
        candidates = [jlr_function("auto", replace(part, line_search="auto", device="cpu"), 1e-12)]
        for peer in peers:
            with suppress(ImportError):
                candidates.append(timed(peer, part, 3e-7)[0])
                break
        return np.min([part.objectives(models) for models in candidates], axis=0)

    if job.task == "textbook":
        return {}
    if job.task == "cv":
        return {
            "best": best(replace(job, task="path")),
            "best-of-folds": np.stack([best(job.training_part(k)) for k in range(N_FOLDS)]),
        }
    return {"best": best(job)}


def _run_worker(name: str, folder: Path, mode: str, options: dict, deadline: float) -> dict:
    python = CONTESTANTS[name].python
    if python is None:
        return {"outcome": "missing", "detail": "it needs an environment of its own"}
    with subprocess.Popen(
        [python, "-m", "bench.worker", folder, name, mode, json.dumps(options)],
        cwd=children.ROOT,
        env=children.environment(),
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
