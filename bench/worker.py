"""Times one contestant on one job, in a process of its own. It prints a line of JSON after every run."""

import json
import signal
import statistics
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.contestants import CONTESTANTS
from bench.job import N_FOLDS, REQUIRED_GAP, Job
from bench.timing import seconds_of

TOLERANCES = [10 ** (-step / 2) for step in range(2, 25)]  # loosest first, in half decades
START_UP_SECONDS = 8  # a first call may import and compile


def load(folder: Path) -> tuple[Job, dict]:
    settings = json.loads((folder / "settings.json").read_text())
    y, sigmas = (np.load(folder / f"{name}.npy") for name in ("y", "sigmas"))
    if (folder / "X.npy").exists():
        X = np.load(folder / "X.npy")
    else:
        from scipy import sparse  # here, so that the whole-process rows do not pay for it

        X = sparse.load_npz(folder / "X.npz")
    return Job(X, y, sigmas, folder=folder, **settings["job"]), settings


def timed(name: str, job: Job, tol: float | None, limit: float = np.inf) -> tuple[np.ndarray, float]:
    """Return the models and the seconds. A loop over folds gives up once it is past the limit."""
    contestant = CONTESTANTS[name]
    if job.task == "cv" and not contestant.takes_batches:
        # Neither slicing the folds nor scoring them nor a refit is counted, which favours the peer.
        runs: list[tuple[np.ndarray, float]] = []
        while len(runs) < N_FOLDS and sum(seconds for _, seconds in runs) <= limit:
            runs.append(timed(name, job.training_part(len(runs)), tol))
        return np.stack([models for models, _ in runs]), sum(seconds for _, seconds in runs)
    if job.task in ("many", "bootstrap") and not contestant.takes_batches:
        start = time.perf_counter()
        whole = contestant.run(replace(job, task="fit"), tol)[0] if job.task == "bootstrap" else None
        models = np.concatenate([contestant.run(problem, tol) for problem in job.problems(whole)])
        return models, time.perf_counter() - start
    start = time.perf_counter()
    result = contestant.run(job, tol)
    return result if isinstance(result, tuple) else (result, time.perf_counter() - start)


def timed_process(name: str, job: Job, tol: float | None) -> float:
    command = [sys.executable, "-m", "bench.worker", job.folder, name, json.dumps(tol)]
    return seconds_of(lambda: subprocess.run(command, check=True))


def gap(job: Job, models: np.ndarray) -> float:
    if job.task == "textbook":  # there is no optimum: equal step counts are compared
        return 0.0
    best = np.load(job.folder / ("best-of-folds.npy" if models.ndim == 3 else "best.npy"))
    if models.shape[:-1] != best.shape:  # some folds or sigmas were not reached
        return np.inf
    return float(np.nan_to_num(np.max(job.objectives(models) / best - 1), nan=np.inf))


def race(name: str, folder: Path) -> None:
    job, settings = load(folder)
    report: dict = {}

    def say(**news: object) -> None:
        report.update(news)
        print(json.dumps(report), flush=True)

    for tol in TOLERANCES if CONTESTANTS[name].has_tol else [None]:
        limit = settings["limit"] + (0 if report else START_UP_SECONDS)
        signal.alarm(int(min(1.5 * limit + 5, 900)))  # ends this process, even inside a library's own loop
        models, seconds = timed(name, job, tol, limit)
        signal.alarm(0)
        first = report.get("first", seconds)
        say(outcome="slower", tol=tol, gap=gap(job, models), first=first, at_least=seconds)
        if report["gap"] <= REQUIRED_GAP:
            break
        if seconds > limit:
            return
    else:
        return say(outcome="failed")

    times = []
    while len(times) < settings["repeats"] and (len(times) < 3 or sum(times) < 10):
        times.append(timed_process(name, job, tol) if job.task == "process" else timed(name, job, tol)[1])
        say(outcome="ok", seconds=statistics.median(times), repeats=len(times))
        if min(times) > settings["limit"]:
            return


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, name, *tol = sys.argv[1:]
    try:
        if tol:
            timed(name, load(Path(folder))[0], json.loads(tol[0]))
        else:
            race(name, Path(folder))
    except ImportError as error:
        print(json.dumps({"outcome": "missing", "detail": str(error)}))
