"""Times one contestant on one job, in a process of its own. It prints a line of JSON after every run."""

import gc
import importlib
import json
import signal
import statistics
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.contestants import CONTESTANTS, is_peer
from bench.job import N_FOLDS, REQUIRED_GAP, TOLERANCES, Job

START_UP_SECONDS = 8  # a first call may import and compile


def load(folder: Path, fields: dict) -> Job:
    y, sigmas = (np.load(folder / f"{name}.npy") for name in ("y", "sigmas"))
    if (folder / "X.npy").exists():
        X = np.load(folder / "X.npy")
    else:
        from scipy import sparse

        X = sparse.load_npz(folder / "X.npz")
    job = Job(X, y, sigmas, folder=folder, **fields)
    if cached := {"table": "frame", "kernel": "gamma"}.get(job.task):
        getattr(job, cached)  # part of the data, and so not to be timed
    return job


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


def gap(job: Job, models: np.ndarray) -> float:
    if job.task == "textbook":  # there is no optimum: equal step counts are compared
        return 0.0
    best = np.load(job.folder / ("best-of-folds.npy" if models.ndim == 3 else "best.npy"))
    if models.shape[:-1] != best.shape:  # some folds or sigmas were not reached
        return np.inf
    gaps = job.objectives(models) / best - 1
    if gaps.min() < -REQUIRED_GAP / 10:
        raise RuntimeError(f"it beats the best objective by {-gaps.min():.0e}, so that is no optimum")
    return float(np.nan_to_num(gaps.max(), nan=np.inf))


def warm_calls(name: str, job: Job, limit: float, repeats: int, budget: float) -> None:
    """Find the loosest tolerance that reaches the gap, note what the call imports, and then repeat it."""
    report: dict = {}

    def say(**news: object) -> None:
        report.update(news)
        print(json.dumps(report), flush=True)

    for tol in TOLERANCES if CONTESTANTS[name].has_tol else [None]:
        is_warm = bool(report)
        allowed = limit + (0 if is_warm else START_UP_SECONDS)
        signal.alarm(int(min(1.5 * allowed + 5, 900)))  # ends this process, even inside a library's own loop
        models, seconds = timed(name, job, tol, allowed)
        signal.alarm(0)
        say(outcome="slower", tol=tol, gap=gap(job, models), at_least=seconds)
        if report["gap"] <= REQUIRED_GAP:
            break
        if seconds > allowed:
            return
    else:
        return say(outcome="failed")

    (job.folder / "modules.json").write_text(json.dumps(list(sys.modules)))
    if "warm" not in CONTESTANTS[name].timings:
        return say(outcome="ok")
    times = [seconds if is_warm else timed(name, job, tol)[1]]
    while True:
        say(outcome="ok", warm=statistics.median(times), repeats=len(times))
        if len(times) >= repeats or sum(times) >= budget or min(times) > limit:
            return
        times.append(timed(name, job, tol)[1])


def first_call(name: str, job: Job, tol: float | None) -> None:
    """Import every module that `warm_calls` found to be needed, however lazily, and then time one call."""
    for module in json.loads((job.folder / "modules.json").read_text()):
        with suppress(ImportError):  # some entries are aliases, which only their owners can make
            importlib.import_module(module)
    gc.collect()  # or the call might pay for the imports' garbage
    models, seconds = timed(name, job, tol)
    report = {"outcome": "ok", "first": seconds}
    if not is_peer(name) and (excess := gap(job, models)) > REQUIRED_GAP:
        report = {"outcome": "failed", "gap": excess}
    print(json.dumps(report))


if __name__ == "__main__":
    folder, name, mode, options = sys.argv[1:]
    job = load(Path(folder), json.loads(Path(folder, "job.json").read_text()))
    try:
        {"warm": warm_calls, "first": first_call}[mode](name, job, **json.loads(options))
    except ImportError as error:
        print(json.dumps({"outcome": "missing", "detail": str(error)}))
